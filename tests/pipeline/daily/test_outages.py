"""Trials on a day of the demo with missing prices, missing events, or a bot."""

import shutil
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest

from coldlift import pipeline
from warehouse_reader import delete_run_date, get_cold_item_ids, read_input_events, read_stored_table


def get_frozen_trials(config, run_dates):
    """Return the trials whose deadline the last date moved by a day, and all that were active before it."""
    previous = read_stored_table(config, "item_state", run_dates[-2]).query("status == 'active'")
    current = read_stored_table(config, "item_state", run_dates[-1])
    trials = previous.merge(current, on="item_id", suffixes=("_previous", ""))
    verdicts = read_stored_table(config, "transitions", run_dates[-1]).query("action != 'withdraw'")
    has_verdict = trials["item_id"].isin(verdicts["item_id"])
    is_extended = trials["deadline"] == trials["deadline_previous"] + timedelta(1)
    return set(trials["item_id"][is_extended & ~has_verdict]), set(trials["item_id"])


def get_underspent_trials(config, run_dates):
    """Return the trials that were active before the last date, and had budget left at its end."""
    previous, current = (
        read_stored_table(config, "item_state", day).set_index("item_id") for day in run_dates[-2:]
    )
    active = previous.query("status == 'active'")
    return set(active.index[current["spent"][active.index] < active["budget"]])


def test_a_trial_without_a_price_for_most_of_the_day_has_its_deadline_extended(
    spark, load_config, demo_dates
):
    config, run_date = load_config(), demo_dates[-1]
    item_ids = get_underspent_trials(config, demo_dates) & get_cold_item_ids(config, run_date)
    halted_id, unpriced_id = sorted(item_ids)[:2]
    prices = f"delta.`{config.warehouse}/prices`"
    spark.sql(f"UPDATE {prices} SET halt = 'no_events' WHERE item_id = '{halted_id}'")
    spark.sql(f"DELETE FROM {prices} WHERE item_id = '{unpriced_id}'")
    result = pipeline.run_job("stages", config, run_date, spark=spark)
    assert get_frozen_trials(config, demo_dates)[0] == {halted_id, unpriced_id}
    assert result.warnings[0].startswith("The day does not count for 2 trials")


def test_a_day_without_boosted_events_extends_every_deadline(spark, load_config, demo_dates):
    config, run_date = load_config(), demo_dates[-1]
    counts = f"delta.`{config.warehouse}/counts`"
    spark.sql(f"UPDATE {counts} SET boost_exposures = 0, boost_clicks = 0 WHERE date = '{run_date}'")
    pipeline.run_job("stages", config, run_date, spark=spark)
    frozen_ids, active_ids = get_frozen_trials(config, demo_dates)
    assert frozen_ids == get_underspent_trials(config, demo_dates) == active_ids != set()
    assert read_stored_table(config, "runs", run_date)["is_blind"].item()


@pytest.mark.slow
def test_an_accepted_empty_day_starves_no_trial_and_its_late_events_count_once(
    spark, config, load_config, demo_dates, tmp_path
):
    lenient_config, run_date = load_config("quality.min_volume_ratio=0"), demo_dates[-1]
    delete_run_date(lenient_config, run_date)
    events_directory = Path(lenient_config.inputs.events.path, f"dt={run_date}")
    shutil.move(events_directory, tmp_path / "delayed")
    (result,) = pipeline.run(lenient_config, run_date, spark=spark)
    assert (result.status, result.warnings[0]) == (
        "complete",
        "The day is accepted, though it has no events.",
    )
    frozen_ids, active_ids = get_frozen_trials(lenient_config, demo_dates)
    assert frozen_ids == active_ids
    previous, current = (
        read_stored_table(lenient_config, "item_state", day).set_index("item_id") for day in demo_dates[-2:]
    )
    assert current["unlogged"][previous.index].tolist() == previous["target"].tolist()
    assert current["target"].sum() > 0.8 * previous["target"].sum()

    prices = read_stored_table(lenient_config, "prices", run_date)
    assert 0 < prices["flow"].sum() < 0.11 * prices["target"].sum()

    shutil.move(tmp_path / "delayed", events_directory)
    pipeline.run_job("ingest", lenient_config, run_date + timedelta(1), spark=spark)
    actual_counts = read_stored_table(lenient_config, "events").groupby("day").size()
    assert actual_counts.equals(read_stored_table(config, "events").groupby("day").size())


@pytest.mark.slow
def test_an_account_with_a_fifth_of_the_rows_changes_no_verdict_and_no_lift(spark, load_config, demo_dates):
    config, run_date = load_config(), demo_dates[-1]
    expected_lift = pipeline.measure_lift(config, spark=spark).rows
    events = read_input_events(config).query("day == @run_date").drop(columns=["day", "dt"])
    bot_events = events.query("channel == 'natural'").sample(len(events) // 4, random_state=0)
    bot_path = Path(config.inputs.events.path, f"dt={run_date}", "bot.parquet")
    bot_events.assign(user_id="bot", click=1).astype({"click": "int32"}).to_parquet(bot_path, index=False)

    def read_verdicts():
        rows = read_stored_table(config, "transitions", run_date).query("from_stage > 0")
        return rows.sort_values("item_id", ignore_index=True)

    expected_verdicts = read_verdicts()
    (result,) = pipeline.run(config, run_date, spark=spark)
    assert result.warnings[0].startswith("20% of events are anonymous traffic")
    pd.testing.assert_frame_equal(read_verdicts(), expected_verdicts)
    actual_lift = pipeline.measure_lift(config, spark=spark).rows
    pd.testing.assert_frame_equal(pd.DataFrame(actual_lift), pd.DataFrame(expected_lift))
