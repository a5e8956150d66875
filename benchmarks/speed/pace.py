"""The time of one slot of `pace` for a million active trials, after twelve hours of prices and events."""

import shutil
from datetime import timedelta
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from benchmarks.speed.measurement import measure_usage
from benchmarks.speed.synthetic_log import SMALL_LOG, SyntheticLog
from coldlift import pipeline
from coldlift.config import load
from coldlift.policy.delivery.traffic_forecast import get_day_end
from coldlift.store import tables
from coldlift.store.warehouse import Warehouse

ITEM_COUNT, EVENTS_PER_ITEM = 1_000_000, 10
PUBLISHED_DATE = SMALL_LOG.first_run_date
MIDNIGHT, SLOT_DURATION = get_day_end(PUBLISHED_DATE, "UTC"), timedelta(minutes=15)
STORED_SLOT_STARTS = [MIDNIGHT + index * SLOT_DURATION for index in range(48)]
TIMED_SLOT_STARTS = [MIDNIGHT + index * SLOT_DURATION for index in range(48, 51)]


def run_benchmark(spark: SparkSession, output_directory: Path, scale: float) -> None:
    item_count = round(ITEM_COUNT * scale)
    directory = output_directory / f"pace-{item_count}"
    if not (directory / "ready").exists():
        shutil.rmtree(directory, ignore_errors=True)
        _write_trials(spark, directory, item_count)
        _write_morning_events(spark, directory / "events", item_count)
        (directory / "ready").touch()
    config = load(directory / "coldlift.yaml")
    warehouse, is_timed = Warehouse(spark, config.warehouse), f"slot >= TIMESTAMP '{TIMED_SLOT_STARTS[0]}'"
    no_prices = warehouse.create_empty_dataframe(tables.PRICES)
    warehouse.replace_partition(tables.PRICES, PUBLISHED_DATE, no_prices, where=is_timed)
    for slot_start in TIMED_SLOT_STARTS:
        with measure_usage() as usage:
            result = pipeline.pace_slot(config, slot_start, spark=spark)
        assert result.metrics and result.metrics["items"] == item_count
        print(f"{result.slot_start:%R}: {usage.seconds:.0f} s, {result.metrics}", flush=True)


def _write_trials(spark: SparkSession, directory: Path, item_count: int) -> None:
    """Publish a day of `SMALL_LOG`, and replicate one trial's curve and prices to `item_count` items."""
    config = SMALL_LOG.write_inputs(spark, directory)
    pipeline.run(config, PUBLISHED_DATE, spark=spark)
    warehouse = Warehouse(spark, config.warehouse)
    item_ids = spark.range(item_count).select(F.concat(F.lit("i"), F.col("id")).alias("item_id"))
    for table in (tables.CURVES, tables.PRICES):
        template_row = warehouse.read_table(table).drop("item_id").limit(1)
        rows = item_ids.crossJoin(F.broadcast(spark.createDataFrame(template_row.toArrow())))
        if table is tables.PRICES:
            slots = spark.range(1).select(F.explode(F.lit(STORED_SLOT_STARTS)).alias("slot"))
            rows = slots.repartition(len(STORED_SLOT_STARTS), "slot").crossJoin(
                F.broadcast(rows.drop("slot"))
            )
            rows = rows.withColumns({"valid_until": F.col("slot") + 2 * SLOT_DURATION, "flow": F.rand(0)})
        warehouse.replace_partition(table, PUBLISHED_DATE, rows)
    catalog = SyntheticLog(1000 * item_count).generate_items(spark)  # it has `item_count` warm items
    catalog.write.mode("overwrite").parquet(str(directory / "items"))


def _write_morning_events(spark: SparkSession, events_directory: Path, item_count: int) -> None:
    """Replace the log with the twelve hours from `MIDNIGHT`. A twentieth of its events are boosts."""
    log = SyntheticLog(2 * EVENTS_PER_ITEM * item_count, day_count=1)
    events = log.generate_events(spark, SMALL_LOG.day_count).where(F.hour("event_time") < 12)
    is_boost = F.pmod(F.xxhash64("event_time"), F.lit(20)) == 0
    trial_id = F.concat(F.lit("i"), F.pmod(F.xxhash64("event_time", "user_id"), F.lit(item_count)))
    item_id = F.when(is_boost, trial_id).otherwise(F.col("item_id"))
    events = events.withColumns({"item_id": item_id, "channel": F.when(is_boost, "boost")})
    # Earlier days have no `channel`, and Spark would infer the schema from them.
    for partition_directory in events_directory.iterdir():
        shutil.rmtree(partition_directory)
    events.write.parquet(str(events_directory / f"dt={MIDNIGHT.date()}"))
