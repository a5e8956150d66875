"""`pace_slot` and `follow`, on 2026-03-08: the day after the demo's last published date."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pytest

from coldlift import cli, pipeline
from coldlift.config import load
from coldlift.engine.context import RunContext
from coldlift.engine.memory.backend import MemoryBackend
from coldlift.engine.slot.run import run_slot
from coldlift.errors import ConfigError, StateError
from coldlift.policy.blending.pid_controller import compute_pid_bias
from coldlift.serving import Booster
from coldlift.store import tables
from coldlift.store.run_table import read_run_history
from coldlift.store.warehouse import Warehouse
from warehouse_reader import read_input_events, read_input_items, read_stored_table, read_table_versions

MIDNIGHT = datetime(2026, 3, 8, tzinfo=UTC)


def to_timestamp(hours):
    return MIDNIGHT + timedelta(hours=hours)


def to_event_time(hours):
    return to_timestamp(hours).replace(tzinfo=None)


def read_slot_prices(config, hours):
    prices = read_stored_table(config, "prices").set_index("item_id").sort_index()
    return prices[prices["slot"] == to_timestamp(hours)]


def list_active_item_ids(config, run_date):
    return sorted(read_stored_table(config, "curves", run_date)["item_id"])


def write_events(config, partition_date, events):
    """Add a file of `events` to the input partition of `partition_date`, and return its path."""
    path = Path(config.inputs.events.path, f"dt={partition_date}", "added.parquet")
    path.parent.mkdir(exist_ok=True)
    events.drop(columns=["day", "dt"]).to_parquet(path, index=False, coerce_timestamps="us")
    return path


def add_next_day_events(config, last_date):
    """Repeat the events of `last_date` a day later, and return an overspent and an undelivered item.

    The first has 1,000 boosts at 09:00, and the second has no events. The other trials get 2 to about 30
    additional boosts at 08:00, so that some are close to their targets.
    """
    overspent_id, undelivered_id, *other_ids = list_active_item_ids(config, last_date)
    events = read_input_events(config).query("day == @last_date and item_id != @undelivered_id")
    events["event_time"] += pd.Timedelta(days=1)
    burst = events[:1000].assign(item_id=overspent_id, channel="boost", event_time=to_event_time(9))
    item_ids = np.repeat(other_ids, 2 * np.arange(1, len(other_ids) + 1))
    boosts = burst[: len(item_ids)].assign(item_id=item_ids, event_time=to_event_time(8))
    write_events(config, MIDNIGHT.date(), pd.concat([events, burst, boosts]))
    return overspent_id, undelivered_id


@pytest.fixture(scope="module")
def paced_demo(spark, config, demo_dates, tmp_path_factory):
    """A copy of the demo in which `follow` priced 09:00 and 09:15, after `add_next_day_events`."""
    directory = shutil.copytree(Path(config.warehouse).parent, tmp_path_factory.mktemp("paced") / "copy")
    config, now = load(directory / "coldlift.yaml"), to_timestamp(9.1)
    overspent_id, undelivered_id = add_next_day_events(config, demo_dates[-1])

    def advance_clock(seconds):
        nonlocal now
        now += timedelta(seconds=seconds)

    results = pipeline.follow(config, spark=spark, clock=lambda: now, sleep=advance_clock)
    assert [result.slot_start for result in islice(results, 2)] == [to_timestamp(9), to_timestamp(9.25)]
    results.close()
    return SimpleNamespace(config=config, overspent_id=overspent_id, undelivered_id=undelivered_id)


def test_slot_counts_only_earlier_events_and_halts_an_item_whose_budget_is_spent(paced_demo):
    config, overspent_id, undelivered_id = (
        paced_demo.config,
        paced_demo.overspent_id,
        paced_demo.undelivered_id,
    )
    assert read_slot_prices(config, 9)["remaining"][overspent_id] > 0
    prices = read_slot_prices(config, 9.25)
    assert (prices["remaining"][overspent_id], prices["halt"][overspent_id]) == (0, "spent")
    assert prices["share"][undelivered_id] == 1
    assert set(prices["valid_until"]) == {to_timestamp(9.75)}
    booster = Booster(config.warehouse, refresh_seconds=None, clock=lambda: to_timestamp(9.3))
    assert booster.decide("anyone", [overspent_id, undelivered_id], [0.9, 0.9]).delivered == [undelivered_id]


def test_slot_adjusts_each_plan_bias_by_its_share_since_midnight(paced_demo, demo_dates):
    config, last_date = paced_demo.config, demo_dates[-1]

    def read_ads_rows(table):
        return read_stored_table(config, table, last_date).query("plan == 'ads'")

    events = read_input_events(config).query("day > @last_date")
    minutes = (events["event_time"] - pd.Timestamp(MIDNIGHT.date())) // pd.Timedelta(minutes=1)
    ad_ids = read_ads_rows("plan_items")["item_id"]
    ad_counts, all_counts = np.bincount(minutes, events["item_id"].isin(ad_ids)), np.bincount(minutes)
    (plan,) = read_ads_rows("plan_params").itertuples()
    biases = read_ads_rows("plan_slots").set_index("slot")["bias"]
    expected_bias = compute_pid_bias(0.08, plan.goal, plan.curve, ad_counts[:555], all_counts[:555])
    assert biases[MIDNIGHT] == plan.bias != biases[to_timestamp(9.25)] == expected_bias
    booster_after_expiry = Booster(config.warehouse, refresh_seconds=None, clock=lambda: to_timestamp(20))
    assert booster_after_expiry.blend([ad_ids.min()], [1.0], 1).boosts["ads"].tolist() == [plan.bias]


def test_spark_and_the_memory_backend_compute_the_same_prices(spark, paced_demo, demo_dates):
    config, last_date = paced_demo.config, demo_dates[-1]
    events = pl.from_pandas(read_input_events(config)[["user_id", "item_id", "event_time", "channel"]])
    event_time = pl.col("event_time").dt.cast_time_unit("us").dt.replace_time_zone("UTC")
    exposures = events.lazy().with_columns(event_time, event_id=pl.lit(None, pl.String))
    items = pl.LazyFrame({"item_id": list(read_input_items(config).index)})
    inputs = SimpleNamespace(
        read_exposures=lambda *dates: nw.from_native(exposures),
        read_available_items=lambda: nw.from_native(items),
    )
    backend, warehouse = MemoryBackend(inputs), Warehouse(spark, config.warehouse)
    for table in (tables.CURVES, tables.EVENTS, tables.PRICES):
        rows = pl.DataFrame(warehouse.read_table(table).toArrow()).lazy()
        if table is tables.PRICES:
            rows = rows.filter(pl.col("slot") <= MIDNIGHT)
        for run_date in demo_dates:
            backend.replace_partition(table, run_date, nw.from_native(rows.filter(date=run_date)))
    history = read_run_history(warehouse)
    for hours in (9, 9.25):
        run_slot(RunContext(config, backend, history, history.records[last_date]), to_timestamp(hours))
    actual = (
        backend.read_table(tables.PRICES)
        .to_native()
        .filter(slot=to_timestamp(9.25))
        .sort("item_id")
        .collect()
    )
    for name in ("speed_factor", "share", "flow", "remaining"):
        np.testing.assert_allclose(actual[name], read_slot_prices(config, 9.25)[name], rtol=1e-5)
    assert len(set(actual["share"])) > 3


@pytest.mark.slow
def test_slot_can_be_repeated_until_a_later_slot_has_begun(spark, paced_demo, demo_dates, capsys):
    config = paced_demo.config
    original_prices, versions = read_slot_prices(config, 9.25), read_table_versions(config)
    config_path = Path(config.warehouse).with_name("coldlift.yaml")
    cli.main(["pace", f"--config={config_path}", "--at=2026-03-08 17:20+08:00"])
    assert capsys.readouterr().out.startswith(f"2026-03-08 09:15 UTC: items {len(original_prices)}, ")
    pd.testing.assert_frame_equal(read_slot_prices(config, 9.25), original_prices)
    assert pipeline.pace_slot(config, "2026-03-08T09:00", spark=spark).metrics is None
    pipeline.run_job("pace", config, demo_dates[-1], spark=spark)
    new_versions = {name: versions[name] + 1 for name in ("prices", "plan_slots")}
    assert read_table_versions(config) == versions | new_versions


def test_unfinished_run_falls_back_to_the_previous_date_and_unavailable_items_are_halted(
    spark, load_config, demo_dates
):
    config, (previous_date, last_date) = load_config(), demo_dates[-2:]
    add_next_day_events(config, last_date)
    spark.sql(f"UPDATE delta.`{config.warehouse}/runs` SET status = 'running' WHERE date = '{last_date}'")
    active_ids = list_active_item_ids(config, previous_date)
    sold_out_id, removed_id = active_ids[:2]
    member_id = read_stored_table(config, "plan_items", previous_date)["item_id"].min()
    items = read_input_items(config).drop(removed_id)
    items.assign(available=~items.index.isin([sold_out_id, member_id])).to_csv(config.inputs.items.path)
    boosts = read_input_events(config).query("channel == 'boost' and day >= @last_date")
    boosts = boosts[boosts["event_time"] < to_event_time(1)]
    write_events(config, "2026-03-01", boosts)  # duplicates, in a partition that the slot must not read

    result = pipeline.pace_slot(config, to_timestamp(1), spark=spark)
    assert (result.date, result.metrics["unavailable"]) == (previous_date, 2)
    assert result.metrics["spent"] == boosts["item_id"].isin(active_ids).sum()
    assert member_id in set(read_stored_table(config, "plan_exclusions", previous_date)["item_id"])
    prices = read_slot_prices(config, 1)
    assert prices.query("halt == 'unavailable'")["remaining"].to_dict() == {sold_out_id: 0, removed_id: 0}
    assert set(prices["halt"]) == {"unavailable", "stage_ended"}  # the demo's stages last one day


def test_late_boosts_and_boosts_with_a_null_click_count_as_spent(spark, load_config, demo_dates):
    config = load_config()
    late_id, null_click_id = list_active_item_ids(config, demo_dates[-1])[:2]
    boosts = read_input_events(config)[:10].assign(channel="boost")
    late_boosts = boosts.assign(item_id=late_id, event_time=to_event_time(-0.1))
    null_clicks = boosts.assign(item_id=null_click_id, event_time=to_event_time(0.1), click=None)
    write_events(config, demo_dates[-1], pd.concat([late_boosts, null_clicks]).astype({"click": "Int32"}))
    assert pipeline.pace_slot(config, to_timestamp(0.25), spark=spark).metrics["spent"] == 20


def test_repeating_the_daily_job_does_not_restore_spent_budget(spark, load_config, demo_dates):
    config = load_config()
    original_remaining = read_slot_prices(config, 0)["remaining"]
    overspent_id, undelivered_id = add_next_day_events(config, demo_dates[-1])
    pipeline.run_job("pace", config, demo_dates[-1], spark=spark)
    remaining = read_slot_prices(config, 0)["remaining"]
    assert (remaining[overspent_id], remaining[undelivered_id]) == (0, original_remaining[undelivered_id])


@pytest.mark.slow
def test_crawler_with_four_times_the_daily_traffic_does_not_lower_prices(spark, load_config, demo_dates):
    config, last_date = load_config(), demo_dates[-1]
    events = read_input_events(config).query("day == @last_date")
    path = write_events(
        config, last_date, pd.concat([events] * 4).assign(user_id="crawler", channel="natural")
    )
    pipeline.pace_slot(config, MIDNIGHT, spark=spark)
    flow_with_crawler = read_slot_prices(config, 0)["flow"].sum()
    path.unlink()
    pipeline.pace_slot(config, MIDNIGHT, spark=spark)
    assert flow_with_crawler == pytest.approx(read_slot_prices(config, 0)["flow"].sum(), rel=0.02)


def test_log_without_boosts_does_not_lower_prices(spark, load_config, demo_dates):
    config = load_config("inputs.events.columns.channel=concat('natural')")
    add_next_day_events(config, demo_dates[-1])
    result = pipeline.pace_slot(config, to_timestamp(12), spark=spark)
    assert "should have channel = 'boost'" in result.warnings[0]
    prices = read_slot_prices(config, 12)
    assert prices["flow"].sum() < 0.13 * prices["target"].sum()


def test_slot_is_retried_when_a_daily_job_commits_during_its_write(
    spark, load_config, demo_dates, tmp_path, monkeypatch
):
    if spark.sparkContext.defaultParallelism < 2:
        pytest.skip("The blocked task occupies one core, and the daily job needs another.")
    config, write_rows = load_config(), Warehouse.replace_matching_rows
    write_started, job_committed, errors = tmp_path / "write_started", tmp_path / "job_committed", []

    def wait_for_file(path):
        deadline = time.monotonic() + 180
        while not path.exists():
            if time.monotonic() > deadline:
                raise TimeoutError(path)
            time.sleep(0.05)

    def block_task(batches):
        # Delta takes its snapshot before it runs this task, and checks for conflicts afterwards.
        write_started.touch()
        wait_for_file(job_committed)
        yield from batches

    def block_first_write(warehouse, table, partition_date, rows, where):
        if table is tables.PRICES and not write_started.exists():
            rows = rows.repartition(1).mapInArrow(block_task, rows.schema)
        try:
            write_rows(warehouse, table, partition_date, rows, where)
        except Exception as error:
            errors.append((table.name, where, str(error)))
            raise

    monkeypatch.setattr(Warehouse, "replace_matching_rows", block_first_write)
    version = read_table_versions(config)["prices"]
    with ThreadPoolExecutor() as executor:
        slot_future = executor.submit(pipeline.pace_slot, config, to_timestamp(0.25), spark=spark)
        try:
            wait_for_file(write_started)
            pipeline.run_job("pace", config, demo_dates[-1], spark=spark)
        finally:
            job_committed.touch()
    assert slot_future.result().metrics is not None
    ((where, message),) = [(where, message) for name, where, message in errors if name == "prices"]
    assert "00:15" in where
    assert "DELTA_CONCURRENT_" in message
    assert len(read_slot_prices(config, 0.25)) == len(read_slot_prices(config, 0)) > 0
    assert read_table_versions(config)["prices"] == version + 2


def test_stalled_log_halts_every_item(spark, load_config):
    config = load_config()
    result = pipeline.pace_slot(config, to_timestamp(10), spark=spark)
    assert result.warnings[0].startswith("inputs.events has had almost no events for 3 hours")
    assert "The last is from 2026-03-07 23:" in result.warnings[0]
    assert set(read_slot_prices(config, 10)["halt"]) == {"no_events"}


@pytest.mark.parametrize(
    ("at", "error_type", "message"),
    [
        ("2026-03-05T12:00", StateError, "No day before 2026-03-05 is complete"),
        ("2026-04-01T12:00", StateError, "Catch up with: coldlift run --date 2026-03-31"),
        ("noon", ConfigError, "not a time"),
        ("0001-01-01", ConfigError, "not from 1990 to 2099"),
    ],
)
def test_slot_that_cannot_be_priced_raises(spark, config, at, error_type, message):
    with pytest.raises(error_type, match=message):
        pipeline.pace_slot(config, at, spark=spark)


def test_follow_logs_a_failed_slot_and_waits_for_the_next(spark, config, caplog):
    def interrupt_sleep(seconds):
        raise InterruptedError(seconds)

    with pytest.raises(InterruptedError, match="540"):
        next(pipeline.follow(config, spark=spark, clock=lambda: to_timestamp(1000.1), sleep=interrupt_sleep))
    assert "has no prices. The newest complete day is 2026-03-07" in caplog.text
