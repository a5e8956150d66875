"""The demo's plans on Spark: their published parameters, their attribution, `what_if` and `anchors`."""

from datetime import timedelta

import mlflow
import pandas as pd
import pytest

from coldlift import cli, pipeline
from coldlift.errors import ConfigError
from coldlift.serving import Booster
from coldlift.tracking.runs import resolve_tracking_uri
from warehouse_reader import read_input_events, read_input_items, read_stored_table, read_table_versions

CONFIGURED_PLANS = ["ads", "alliance", "festival"]
EFFECT_COLUMNS = [
    "exposures",
    "replayed",
    "matched",
    "lift_vv",
    "displaced",
    "boost_spent",
    "cost",
    "shapley_cost",
]


def index_by_plan(rows):
    """Return `rows` as a DataFrame indexed by `plan`, without the total of all plans."""
    return pd.DataFrame(rows).dropna(subset="plan").set_index("plan").sort_index()


def read_plan_roi(config, run_date):
    return index_by_plan(read_stored_table(config, "plan_roi", run_date))


@pytest.fixture(scope="module")
def blend_log(config, demo_dates):
    """The logged candidates of the demo's last date."""
    return pd.read_parquet(f"{config.inputs.blend_log.path}/dt={demo_dates[-1]}")


def test_plan_items_are_the_items_that_meet_each_condition(config, demo_dates):
    items = read_input_items(config)
    actual = read_stored_table(config, "plan_items", demo_dates[-1]).groupby("plan")["item_id"].agg(set)
    assert actual.to_dict() == {plan: {*items.query(f"{plan} == 1").index} for plan in CONFIGURED_PLANS}


def test_spark_and_the_in_memory_engine_give_the_same_biases_and_effects(config, demo_dates, demo_engine):
    for run_date in demo_dates:
        actual = index_by_plan(read_stored_table(config, "plan_params", run_date))
        expected = index_by_plan(demo_engine.read_table("plan_params", run_date))
        assert actual["bias"].to_dict() == pytest.approx(expected["bias"].to_dict())
    actual = read_plan_roi(config, demo_dates[-1])
    expected = index_by_plan(demo_engine.read_table("plan_roi", demo_dates[-1]))
    pd.testing.assert_frame_equal(actual[EFFECT_COLUMNS], expected[EFFECT_COLUMNS])


def test_serving_reproduces_the_logged_slates_and_the_stored_lift_and_cost(config, demo_dates, blend_log):
    now = blend_log["event_time"].min().tz_localize("UTC") + timedelta(hours=1)
    booster, lift, cost = Booster(config.warehouse, refresh_seconds=None, clock=lambda: now), 0, 0
    ad_ids = {*read_stored_table(config, "plan_items", demo_dates[-2]).query("plan == 'ads'")["item_id"]}
    for _, rows in blend_log[blend_log["plan_slot"] == pd.Timestamp(demo_dates[-1])].groupby("request_id"):
        slate_size, delivered = rows["shown"].sum(), rows["item_id"][rows["channel"] == "boost"]
        blend = booster.blend(rows["item_id"], rows["score"], slate_size, delivered=delivered)
        assert {*blend.shown} == {*rows["item_id"][rows["shown"]]}
        scores_without_ads = blend.final - blend.boosts["ads"]
        indices = sorted(range(len(rows)), key=lambda index: -scores_without_ads[index])[:slate_size]
        lift += len(ad_ids & {*blend.shown}) - len(ad_ids & {blend.item_ids[index] for index in indices})
        cost += blend.aligned[indices].sum() - blend.aligned[:slate_size].sum()

    actual = read_plan_roi(config, demo_dates[-1]).loc["ads"]
    assert (actual["lift_vv"], actual["cost"], actual["roi"]) == pytest.approx((lift, cost, lift / cost))
    assert actual["traffic_share"] == pytest.approx(blend_log.query("shown")["item_id"].isin(ad_ids).mean())
    assert (actual["replay_match"], actual["assumed"]) == (1, False)


def test_each_gained_exposure_displaces_one_and_shapley_costs_sum_to_the_total(config, demo_dates):
    effects = read_stored_table(config, "plan_effects", demo_dates[-1])
    plan_roi = read_plan_roi(config, demo_dates[-1])
    assert plan_roi["shapley_cost"].sum() == pytest.approx(effects["cost"][effects["plan"].isna()].sum())
    assert effects.groupby("plan")["displaced"].sum()["ads"] == plan_roi["lift_vv"]["ads"] > 0


def test_the_first_date_is_replayed_with_its_own_parameters_and_marked_as_assumed(config, demo_dates):
    ads_row = read_plan_roi(config, demo_dates[0]).loc["ads"]
    assert ads_row["assumed"]
    assert ads_row["replay_match"] < 1
    assert ads_row["replayed"] > ads_row["exposures"]


def test_score_distributions_are_stored_in_delta_and_mlflow(config, demo_dates, blend_log):
    series = read_stored_table(config, "score_distributions", demo_dates[-1]).fillna({"plan": ""})
    series = series.set_index(["kind", "plan"]).sort_index()
    assert series["percentiles"]["raw", ""][49] == pytest.approx(blend_log["score"].median())
    assert 0 < series["drift"]["aligned", ""] < 0.25
    run_id = read_stored_table(config, "runs", demo_dates[-1])["mlflow_run_id"].item()
    metrics = mlflow.MlflowClient(resolve_tracking_uri(config)).get_run(run_id).data.metrics
    assert metrics["scores.raw.p50"] == series["percentiles"]["raw", ""][49]
    assert metrics["scores.boost.inflation"] == series["inflation"]["boost", ""]
    assert metrics["plans.ads.roi"] == read_plan_roi(config, demo_dates[-1])["roi"]["ads"]


def test_what_if_without_a_plan_recovers_its_cost_and_writes_nothing(spark, config, demo_dates):
    table_versions, ads_row = read_table_versions(config), read_plan_roi(config, demo_dates[-2]).loc["ads"]
    result = pipeline.what_if(config, demo_dates[-2], without=["ads"], spark=spark)
    assert result.changed_rows[-1]["value"] - result.logged_rows[-1]["value"] == pytest.approx(
        ads_row["cost"]
    )
    assert index_by_plan(result.changed_rows)["replayed"]["ads"] == ads_row["replayed"] - ads_row["lift_vv"]
    assert read_table_versions(config) == table_versions


def test_what_if_solves_for_the_target_share_of_a_new_plan(spark, config, config_path, demo_dates, capsys):
    changes = ("expensive.where=price > 40", "expensive.target_share=0.3", "ads.target_share=0.99")
    change_options = [f"--change={change}" for change in changes]
    cli.main(["attribute", f"--config={config_path}", f"--date={demo_dates[-1]}", *change_options])
    output = capsys.readouterr()
    assert "expensive would need a bias of" in output.out
    assert "Not every target can be met:" in output.err
    with pytest.raises(ConfigError, match="'adz' is not a plan of 2026-03-07: ads, alliance, cold_start"):
        pipeline.what_if(config, demo_dates[-1], without=["adz"], spark=spark)


def test_anchors_measures_each_outcome_and_leaves_the_date_published(
    spark, config_path, load_config, demo_dates, capsys
):
    cli.main(["anchors", f"--config={config_path}", f"--date={demo_dates[-1]}"])
    anchors = read_stored_table(load_config(), "anchors").set_index("outcome")
    expected = read_input_events(load_config())[["click", "completion"]].mean()
    assert anchors["density"].to_dict() == pytest.approx(expected.to_dict())
    assert f"Recommended: {anchors['recommended'].idxmax()}." in capsys.readouterr().out
    assert set(read_stored_table(load_config(), "runs")["status"]) == {"complete"}
