"""Irregular logs: duplicate files, late events and clicks, invalid rows, and a daylight saving change."""

from datetime import UTC, date, datetime, timedelta

import pandas as pd
import pytest

from coldlift import pipeline
from coldlift.config import load
from coldlift.config.loading import validate_config
from coldlift.engine.context import RunContext
from coldlift.errors import ConfigError
from coldlift.inputs.deduplication import select_new_events
from coldlift.inputs.parsing import select_accepted_rows
from coldlift.inputs.reader import InputReader
from coldlift.pipeline.spark_backend import SparkBackend
from coldlift.store import session, tables
from coldlift.store.run_history import ONE_DAY, RunHistory, RunRecord
from coldlift.store.warehouse import Warehouse
from warehouse_reader import read_stored_table

DAY, CLOCK_CHANGE_DAY = date(2026, 3, 10), date(2026, 11, 1)
CLOCK_CHANGE_CONFIG = """\
warehouse: warehouse
timezone: America/New_York
quality: {max_rejected_share: 0.5}
inputs:
  events: {path: events.csv, format: csv}
  clicks: {path: clicks.csv, format: csv}
  items: {path: items.csv, format: csv}
"""
# On 1 November 2026 the clocks are set back, so that day lasts from 04:00 UTC to 05:00 on the next day.
CLOCK_CHANGE_FILES = {
    "coldlift.yaml": CLOCK_CHANGE_CONFIG,
    "events.csv": """\
event_time,item_id,event_id,user_id
2026-11-02T04:59:00Z,a,last,u
2026-11-01T05:30:00Z,a,summer,u
2026-11-01T06:30:00Z,a,winter,u
2026-11-01T05:30:00Z,a,summer,u
2026-11-01T03:59:00Z,unknown,eve,v
2026-11-02T05:00:00Z,a,tomorrow,u
2026-11-01T12:00:00Z,a,,v
1793534400000,a,millis,v
""",
    "clicks.csv": """\
event_id,event_time
summer,2026-11-01 12:00
summer,2026-11-01 12:01
eve,2026-11-01 00:01
last,2026-11-02 00:01
stray,2026-11-01 12:00
winter,never
""",
    "items.csv": "item_id,category\na,x\na,x\ntwice,x\ntwice,y\nb,x\nc,x\nTotal,\n",
}


@pytest.fixture
def clock_change_config(tmp_path):
    for name, text in CLOCK_CHANGE_FILES.items():
        (tmp_path / name).write_text(text)
    return load(tmp_path / "coldlift.yaml")


def create_config(directory, file_format="parquet"):
    inputs = {name: {"path": name, "format": file_format} for name in ("events", "items")}
    (directory / "events").mkdir()
    return validate_config({"warehouse": "warehouse", "inputs": inputs}, (), directory, "test")


def create_events(day, user_ids):
    return pd.DataFrame({"user_id": user_ids, "item_id": "a", "event_time": f"{day} 12:00:00", "click": 0})


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_a_duplicate_file_counts_once_and_equal_rows_within_it_count_separately(spark, tmp_path, file_format):
    config, events = create_config(tmp_path, file_format), create_events(DAY, ["u", "u", "v"])
    files = {"1": events, "1 (copy)": events[::-1], "2": create_events(DAY, ["u", "v", "w"])}
    for name, rows in files.items():
        getattr(rows, f"to_{file_format}")(tmp_path / "events" / f"{name}.{file_format}", index=False)
    reader = InputReader(spark, config)
    assert sorted(row.user_id for row in reader.read_log("events", DAY, DAY).collect()) == [*"uuuvvw"]
    assert list(reader.duplicate_files.values()) == [3]


def test_events_that_arrive_after_late_days_are_counted_and_reported(spark, tmp_path):
    config, days = create_config(tmp_path), [DAY - timedelta(age) for age in (0, 2, 3)]
    pd.concat(create_events(day, [*"uvwxy"]) for day in days).to_parquet(tmp_path / "events" / "all.parquet")
    previous = RunRecord(DAY - ONE_DAY, was_published=True, log_volumes={str(day): 1 for day in days[1:]})
    history = RunHistory({previous.date: previous})
    backend = SparkBackend(config, Warehouse(spark, config.warehouse), history)
    context = RunContext(config, backend, history, RunRecord(DAY))
    late_count, _, warnings = backend.inputs.count_late_events(context)
    assert late_count == 4
    assert warnings[0].startswith("4 events arrived more than late_days (2) after their day")


def test_a_day_that_has_not_ended_cannot_be_run(tmp_path):
    with pytest.raises(ConfigError, match="has not ended in UTC"):
        pipeline.run(create_config(tmp_path), DAY, until=datetime.now(UTC).date() + ONE_DAY)


def test_across_a_clock_change_each_event_and_click_counts_once_and_every_row_is_classified(
    spark, clock_change_config
):
    config = clock_change_config
    metrics = pipeline.run_job("ingest", config, CLOCK_CHANGE_DAY, spark=spark).metrics["ingest"]
    row_counts = {
        name: [metrics[f"{name}.{part}"] for part in ("read", "accepted", "rejected", "repeated")]
        for name in ("events", "clicks", "items")
    }
    assert row_counts == {"events": [7, 4, 2, 1], "clicks": [5, 3, 1, 1], "items": [7, 3, 3, 1]}
    assert len(read_stored_table(config, "rejected")) == 6
    events = {
        row.event_id: (row.day.day, row.click) for row in read_stored_table(config, "events").itertuples()
    }
    assert events == {"eve": (31, 1), "summer": (1, 1), "winter": (1, 0), "last": (1, 0)}
    available = read_stored_table(config, "item_features").set_index("item_id")["available"].to_dict()
    assert available == {"a": True, "b": True, "c": True, "unknown": False}


def test_a_click_of_the_next_day_is_recorded_late_and_is_not_a_same_day_click(spark, clock_change_config):
    config, next_day = clock_change_config, CLOCK_CHANGE_DAY + ONE_DAY

    def read_events(end_date, **options):
        reader = InputReader(spark, config)
        return select_accepted_rows(reader.read_events(CLOCK_CHANGE_DAY - ONE_DAY, end_date, **options))

    with session.use_session_timezone(spark, config.timezone):
        no_events = Warehouse(spark, config.warehouse).create_empty_dataframe(tables.EVENTS)
        stored_events = select_new_events(read_events(CLOCK_CHANGE_DAY), no_events)
        new_events = select_new_events(read_events(next_day), stored_events).collect()
        same_day_clicks = read_events(next_day, same_day_clicks_only=True).where("click = 1").collect()
    actual = {row.event_id: (row.exposure, row.click) for row in new_events}
    assert actual == {"last": (0, 1), "tomorrow": (1, 0)}
    assert {row.event_id for row in same_day_clicks} == {"summer"}
