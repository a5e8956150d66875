"""Holdouts and `lift` on the demo's warehouse, compared with pandas on its input log."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from coldlift import cli, pipeline
from coldlift.engine.context import RunContext
from coldlift.errors import StateError
from coldlift.pipeline.analysis.lift import find_holdout_start_dates
from coldlift.policy.metrics.lift import ArmStatistics, estimate_lift, select_overall_lift
from coldlift.store.run_history import RunHistory, RunRecord
from demo_reference import get_mlflow_run, read_events_with_items
from warehouse_reader import get_cold_item_ids, is_held_out, read_input_items, read_stored_table

MEASURE_COLUMNS = {"views": "views", "clicks": "click", "payments": "pay", "gmv": "gmv"}


def filter_segment(rows, lift_row):
    """Return the `rows` in the segment of `lift_row`. A NaN `max_age_days` matches every age."""
    rows = rows[~(rows["age"] >= lift_row.max_age_days)]
    return rows if pd.isna(lift_row.category) else rows[rows["category"] == lift_row.category]


def test_held_out_items_get_no_trial_and_held_out_users_no_bids(config, demo_dates):
    trials = read_stored_table(config, "item_state", demo_dates[-1])
    has_holdout_status = trials["status"] == "holdout"
    assert (has_holdout_status == [is_held_out("item", item_id) for item_id in trials["item_id"]]).all()
    assert 10 < sum(has_holdout_status) < len(trials) / 2
    bids, boosts = (
        read_stored_table(config, "bids"),
        read_events_with_items(config).query("channel == 'boost'"),
    )
    for unit in ("item", "user"):
        assert not any(is_held_out(unit, unit_id) for unit_id in {*bids[f"{unit}_id"], *boosts[f"{unit}_id"]})
    assert set(read_stored_table(config, "prices")["user_holdout"]) == {0.2}


def test_each_segment_is_compared_by_the_randomized_unit(spark, config_path, load_config, demo_dates, capsys):
    cli.main(["lift", "--config", str(config_path)])
    assert "overstates the platform's gain" in capsys.readouterr().out
    config = load_config()
    lift_rows = read_stored_table(config, "lift", demo_dates[-1])
    assert lift_rows["category"].nunique() == 6
    assert {3, 7, 30} < set(lift_rows["max_age_days"])

    events = read_events_with_items(config)
    events = events[events["day"] > demo_dates[0]]
    items = read_stored_table(config, "item_state", demo_dates[-2]).set_index("item_id")
    items = items.join(read_input_items(config))
    items["age"] = pd.to_timedelta(items["queued_on"] - items["launched_at"]).dt.days + 1
    enrolled_events = events.join(items["queued_on"], on="item_id", how="inner").query("day > queued_on")
    for row in lift_rows.itertuples():
        unit_ids = filter_segment(items, row).index if row.unit == "item" else events["user_id"].unique()
        segment_events = filter_segment(enrolled_events if row.unit == "item" else events, row)
        totals = segment_events.groupby(f"{row.unit}_id")[MEASURE_COLUMNS[row.measure]].sum()
        values = totals.reindex(unit_ids, fill_value=0).to_numpy()
        holdout_mask = np.array([is_held_out(row.unit, unit_id) for unit_id in unit_ids])
        expected = estimate_lift(
            *map(ArmStatistics.from_values, (values[~holdout_mask], values[holdout_mask]))
        )
        assert (row.boosted_units, row.held_out_units) == (sum(~holdout_mask), sum(holdout_mask))
        actual = [getattr(row, name) for name in expected]
        assert actual == pytest.approx(np.array([*expected.values()], float), nan_ok=True)

    overall_row = lift_rows.query("unit == 'user' and measure == 'clicks' and max_age_days.isna()")
    metrics = get_mlflow_run(config, demo_dates[-1]).data.metrics
    assert metrics["lift.user.all.clicks_low"] == overall_row["low"].item()


def test_old_and_undated_items_are_in_no_age_segment_of_the_user_holdout(spark, load_config, demo_dates):
    config = load_config()
    spark.sql(
        f"UPDATE delta.`{config.warehouse}/item_features` "
        "SET launched_on = CASE WHEN category = 'books' THEN NULL ELSE DATE '2020-01-01' END "
        f"WHERE launched_on < '{demo_dates[0] - timedelta(30)}'"
    )
    view_counts = {
        row["max_age_days"]: row["boosted_mean"] * row["boosted_units"]
        + row["held_out_mean"] * row["held_out_units"]
        for row in pipeline.measure_lift(config, spark=spark).rows
        if (row["unit"], row["measure"], row["category"]) == ("user", "views", None)
    }
    events = read_events_with_items(config)
    ages = events[events["day"] > demo_dates[0]]["age"]
    assert view_counts[None] == pytest.approx(len(ages))
    for max_age_days in (3, 7, 30):
        assert view_counts[max_age_days] == pytest.approx(sum(ages < max_age_days))


def test_an_experiment_is_measured_from_its_last_change():
    def find_start_offsets(*daily_configs):
        dates = [date(2024, 5, 1) + timedelta(offset) for offset in range(len(daily_configs))]
        records = {
            day: RunRecord(day, was_published=True, config=config)
            for day, config in zip(dates, daily_configs, strict=True)
        }
        context = RunContext(None, None, RunHistory(records), records[dates[-1]])
        return {unit: dates.index(start) for unit, start in find_holdout_start_dates(context).items()}

    base, widened = ({"experiment": {"item_holdout": share, "user_holdout": 0.1}} for share in (0.1, 0.2))
    assert (
        find_start_offsets(base) == find_start_offsets({}, base) == find_start_offsets(base, {}, base) == {}
    )
    assert find_start_offsets({}, base, base) == {"item": 1}
    # The user holdout applied to only part of its first day.
    assert find_start_offsets({}, base, base, widened, {}) == {"item": 3, "user": 2}
    assert find_start_offsets(base | {"stages": {"shadow": True}}, base, base) == {"item": 1, "user": 1}


def test_items_that_enroll_again_after_an_earlier_experiment_are_in_neither_arm(
    spark, load_config, demo_dates
):
    config, (first_date, second_date, _) = load_config(), demo_dates
    renamed = """replace(config, '"name": "coldlift"', '"name": "earlier"')"""
    spark.sql(f"UPDATE delta.`{config.warehouse}/runs` SET config = {renamed} WHERE date = '{first_date}'")
    spark.sql(
        f"UPDATE delta.`{config.warehouse}/item_state` SET enrolled_on = '{second_date}' "
        f"WHERE date > '{first_date}' AND status = 'queued'"
    )
    row = select_overall_lift(pipeline.measure_lift(config, spark=spark).rows, "item")["views"]
    new_item_ids = get_cold_item_ids(config, second_date) - get_cold_item_ids(config, first_date)
    assert row["boosted_units"] + row["held_out_units"] == len(new_item_ids)


def test_a_day_without_a_holdout_is_rejected(spark, config, demo_dates):
    with pytest.raises(StateError, match="No holdout was in force throughout 2026-03-05"):
        pipeline.measure_lift(config, demo_dates[0], spark=spark)
