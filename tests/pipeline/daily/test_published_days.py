"""The demo's published tables equal values that pandas computes independently from its inputs."""

import math
from datetime import UTC, datetime, time, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable
from pyspark.sql import Window
from pyspark.sql import functions as F

from coldlift import demo, pipeline
from reference_model import ReferenceModel
from warehouse_reader import (
    get_cold_item_ids,
    read_input_events,
    read_input_items,
    read_run_statuses,
    read_stored_table,
)


@pytest.fixture(scope="module")
def events(config):
    """The input events, with the attributes of their items."""
    return read_input_events(config).join(read_input_items(config), on="item_id")


def select_week(events, end_date):
    return events[events["day"].between(end_date - timedelta(6), end_date)]


@pytest.fixture(scope="module")
def predict_reference_ctrs(config, demo_dates):
    """A function that returns a pair's foundation and cold scores on the last day, by `ReferenceModel`."""
    first_date, last_date = demo_dates[0], demo_dates[-1]
    weights = read_stored_table(config, "weights")
    weight_dates = np.where(weights["part"].isin(["head", "cold"]), last_date, first_date)
    model = ReferenceModel(weights[weights["date"] == weight_dates].to_dict("records"))
    users = read_stored_table(config, "user_features", last_date).set_index("user_id").to_dict("index")
    items = read_stored_table(config, "item_features", last_date).set_index("item_id").to_dict("index")

    def predict_ctrs(user_id, item_id):
        user = users[user_id] | {"user_embedding": model.parts["user"].get(user_id)}
        embeddings = {f"{part}_embedding": model.parts[part].get(item_id) for part in ("item", "cold")}
        item = items[item_id] | embeddings
        return model.predict_ctrs(user, item | {"age_days": (last_date - item["launched_on"]).days + 1})

    return predict_ctrs


def test_every_table_uses_delta_reader_version_1(config):
    table_directories = Path(config.warehouse).iterdir()
    assert {DeltaTable(directory).protocol().min_reader_version for directory in table_directories} == {1}


def test_the_demo_admits_promotes_and_exits(config, demo_dates):
    assert read_run_statuses(config) == ["complete"] * 3
    assert {"admit", "promote", "exit"} <= set(read_stored_table(config, "transitions")["action"])
    lines = demo.format_sample_transitions(config, demo_dates[-1])
    assert any(" exit: CTR " in line and " exposures" in line for line in lines)


def test_every_event_is_counted_once_although_late_days_are_read_again(config, demo_dates, events):
    items = read_stored_table(config, "item_features", demo_dates[-1]).set_index("item_id")
    for channel in ("natural", "boost"):
        expected = events[events["channel"] == channel].groupby("item_id")["click"].agg(["size", "sum"])
        actual = items[[f"{channel}_exposures", f"{channel}_clicks"]]
        np.testing.assert_array_equal(actual, expected.reindex(items.index, fill_value=0))
    users = read_stored_table(config, "user_features", demo_dates[-1]).set_index("user_id")
    expected_clicks = events.groupby("user_id")["click"].sum().reindex(users.index, fill_value=0)
    np.testing.assert_array_equal(users["user_clicks"], expected_clicks)


def test_the_foundation_is_frozen_and_the_head_is_updated_each_day(config, demo_dates):
    weights = read_stored_table(config, "weights")
    assert set(weights[weights["part"] == "foundation"]["date"]) == {demo_dates[0]}
    output_weights = weights.query("part == 'head' and key == 'w_out'")["values"]
    assert len({values.tobytes() for values in output_weights}) == 3


def test_the_foundation_has_no_embedding_of_a_cold_item(config, demo_dates):
    embedded_ids = set(read_stored_table(config, "weights").query("part == 'item'")["key"])
    assert embedded_ids
    assert not embedded_ids & get_cold_item_ids(config, demo_dates[0])


def test_p40_is_the_percentile_of_the_reference_cold_scores(config, demo_dates, predict_reference_ctrs):
    user_ids = read_stored_table(config, "user_sample", demo_dates[-1])["user_id"]
    potentials = read_stored_table(config, "potentials", demo_dates[-1]).sort_values("item_id")
    for item in potentials[::9].itertuples():
        cold_scores = [predict_reference_ctrs(user_id, item.item_id)[1] for user_id in user_ids]
        assert item.p40 == pytest.approx(np.percentile(cold_scores, 40), rel=1e-5)


def test_the_rank_of_every_cold_item_equals_cume_dist(spark, config, demo_dates):
    potentials = spark.read.format("delta").load(f"{config.warehouse}/potentials")
    expected_rank = 100 * F.cume_dist().over(Window.partitionBy("date").orderBy("p40"))
    rows = potentials.withColumn("expected_rank", expected_rank).toPandas()
    np.testing.assert_allclose(rows["rank"], rows["expected_rank"], rtol=1e-12)
    assert (rows["stage"] == 1 + (rows["rank"] >= 70).astype(int) + (rows["rank"] >= 90)).all()
    assert set(rows[rows["date"] == demo_dates[-1]]["item_id"]) == get_cold_item_ids(config, demo_dates[-1])


def test_spent_counts_every_boosted_exposure_and_no_natural_one(config, demo_dates, events):
    state = read_stored_table(config, "item_state", demo_dates[-1]).set_index("item_id")
    boost_counts = events[events["channel"] == "boost"].groupby("item_id").size()
    np.testing.assert_array_equal(state["spent"], boost_counts.reindex(state.index, fill_value=0))
    assert 0 < state["spent"].sum() <= state["budget"].sum()


def test_a_transition_records_its_boost_counts_and_the_natural_ctr_of_its_category(
    config, demo_dates, events
):
    natural_events = select_week(events, demo_dates[-1]).query("channel == 'natural'")
    category_counts = natural_events.groupby("category")["click"].agg(["sum", "size"])
    prior_exposures = 10 / natural_events["click"].mean()
    benchmark_ctrs = (category_counts["sum"] + 10) / (category_counts["size"] + prior_exposures)
    transitions = read_stored_table(config, "transitions", demo_dates[-1])
    evaluated_trials = transitions.query("action in ('promote', 'exit', 'graduate')")
    assert len(evaluated_trials)
    for row in evaluated_trials.itertuples():
        boosts = events[(events["item_id"] == row.item_id) & (events["channel"] == "boost")]
        assert (row.exposures, row.clicks) == (len(boosts), boosts["click"].sum())
        assert row.benchmark_ctr == pytest.approx(benchmark_ctrs[boosts["category"].iloc[0]])
        assert row.threshold == pytest.approx(row.benchmark_ctr * config.stages.gammas[row.from_stage - 1])


def test_targets_are_within_capacity_and_the_highest_ranks_are_admitted_first(config, demo_dates, events):
    for run_date in demo_dates:
        capacity = config.stages.capacity_share * sum(events["day"] == run_date)
        assert read_stored_table(config, "item_state", run_date)["target"].sum() <= capacity
    state = read_stored_table(config, "item_state", demo_dates[0])
    items = state.merge(read_stored_table(config, "potentials", demo_dates[0]), on="item_id")
    assert items.query("status == 'queued'")["rank"].max() < items.query("status == 'active'")["rank"].min()


def test_user_factors_are_computed_from_fatigue_and_activity(config, demo_dates, events):
    recent_events = select_week(events, demo_dates[-1])
    exposure_counts = recent_events.groupby("user_id").size()
    cold_events = recent_events[recent_events["day"] - recent_events["launched_at"] < timedelta(30)]
    factors = read_stored_table(config, "user_factors", demo_dates[-1])
    assert set(factors["user_id"]) == set(exposure_counts.index)
    for user in factors[::7].itertuples():
        user_events = cold_events[cold_events["user_id"] == user.user_id]
        click_times = user_events[user_events["click"] == 1]["event_time"]
        fatigue = sum(user_events["event_time"] > click_times.max()) if len(click_times) else len(user_events)
        less_active_count = sum(exposure_counts < exposure_counts[user.user_id])
        activity_decile = 1 + 10 * less_active_count // len(exposure_counts)
        assert (user.tired, user.active) == (fatigue, activity_decile)
        assert user.factor == pytest.approx(math.log(math.e + fatigue) / math.sqrt(activity_decile))


def test_no_slate_has_more_than_two_boosts(config):
    candidates = pd.read_parquet(config.inputs.blend_log.path).query("channel == 'boost'")
    assert candidates.groupby("request_id").size().max() == 2


def test_each_active_item_bids_its_predicted_ctr_for_users_above_its_floor(
    config, demo_dates, predict_reference_ctrs
):
    bids = read_stored_table(config, "bids", demo_dates[-1])
    state = read_stored_table(config, "item_state", demo_dates[-1])
    assert set(bids["item_id"]) == set(state.query("status == 'active'")["item_id"])
    offers = bids.merge(read_stored_table(config, "prices", demo_dates[-1]), on="item_id")
    assert (offers["bid"] > offers["floor"]).mean() > 0.95
    assert not bids.duplicated(["user_id", "item_id"]).any()
    for row in bids[::500].itertuples():
        assert row.bid == pytest.approx(predict_reference_ctrs(row.user_id, row.item_id)[1], rel=1e-5)


def test_daily_prices_start_at_midnight_with_the_remaining_budgets(config, demo_dates):
    state = read_stored_table(config, "item_state", demo_dates[-1])
    prices = read_stored_table(config, "prices", demo_dates[-1]).merge(state, on="item_id")
    midnight = datetime.combine(demo_dates[-1] + timedelta(1), time(), UTC)
    validity_periods = set(zip(prices["slot"], prices["valid_until"], strict=True))
    assert validity_periods == {(midnight, midnight + timedelta(1))}
    assert (prices["remaining"] == prices["budget"] - prices["spent"]).all()
    assert (prices[["p40", "speed_factor", "floor"]] > 0).all(axis=None)


def test_the_winning_bids_at_daily_prices_meet_the_target_unless_the_floor_binds(config, demo_dates):
    bids = read_stored_table(config, "bids", demo_dates[0])
    factors = read_stored_table(config, "user_factors", demo_dates[0])
    prices = read_stored_table(config, "prices", demo_dates[0])
    offers = bids.merge(factors, on="user_id").merge(prices, on="item_id")
    for _, item_offers in offers.groupby("item_id"):
        above_floor = item_offers[item_offers["bid"] > item_offers["floor"]]
        user_prices = above_floor["p40"] * above_floor["speed_factor"] * above_floor["factor"]
        winning_bids = above_floor[above_floor["bid"] > user_prices]
        expected = min(item_offers["target"].iloc[0], above_floor["visit_rate"].sum())
        assert winning_bids["visit_rate"].sum() == pytest.approx(expected, rel=0.15)
        assert len(above_floor) >= 0.05 * len(item_offers)


def test_alignment_scales_the_weekly_mean_score_to_the_mean_anchor(config, demo_dates, events):
    (row,) = read_stored_table(config, "alignment", demo_dates[-1]).itertuples()
    recent_events = select_week(events, demo_dates[-1])
    assert (row.anchor, row.score_from, row.rows) == ("completion", "events", len(recent_events))
    mean_score, mean_anchor = recent_events["score"].mean(), recent_events["completion"].mean()
    expected = (mean_score, mean_anchor, mean_anchor / mean_score)
    assert (row.mu_score, row.mu_anchor, row.scale) == pytest.approx(expected)


def test_score_pairs_scores_known_and_unknown_users_and_items(
    spark, load_config, demo_dates, predict_reference_ctrs, tmp_path
):
    config = load_config()
    warm_id, cold_id = "i000400", max(get_cold_item_ids(config, demo_dates[-2]))
    known_pairs = [("u000003", warm_id), ("u000003", cold_id)]
    pairs = [*known_pairs, ("0042", cold_id), ("u000003", "new"), ("0042", "new")]
    pd.DataFrame(pairs, columns=["user_id", "item_id"]).to_csv(tmp_path / "pairs.csv", index=False)
    pipeline.score_pairs(config, demo_dates[-1], str(tmp_path / "pairs.csv"), spark=spark)
    rows = read_stored_table(config, "scores").set_index(["user_id", "item_id"])
    scores = rows[["foundation_score", "cold_score"]]
    assert sorted(scores.index) == sorted(pairs)
    assert ((scores > 0.01) & (scores < 0.6)).all(axis=None)
    for pair in known_pairs:
        assert scores.loc[pair].tolist() == pytest.approx(predict_reference_ctrs(*pair), rel=1e-5)
