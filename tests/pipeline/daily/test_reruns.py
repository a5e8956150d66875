"""Reruns, replays and fencing, and the state of the warehouse after a run is refused."""

from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest

from coldlift import pipeline
from coldlift.config import load
from coldlift.errors import ColdliftError, DataError, StateError
from coldlift.pipeline.context import create_context
from coldlift.pipeline.daily import spark_inputs
from coldlift.store import tables
from coldlift.store.run_history import RunRecord
from coldlift.store.run_table import read_run_history, write_run_record
from coldlift.store.warehouse import Warehouse
from coldlift.transforms import frames
from coldlift.transforms.frames import spark_rank
from warehouse_reader import (
    find_differing_tables,
    read_input_events,
    read_run_statuses,
    read_stored_table,
    read_table_versions,
)


@pytest.fixture
def alternative_spark_settings(spark, monkeypatch):
    """Partitioning and a session time zone that differ from those of the demo's run."""
    for module in (frames, spark_rank):
        monkeypatch.setattr(module, "MAX_ROWS_PER_RANGE", 30)  # rank in ranges, as with millions of items
    settings = {"spark.sql.shuffle.partitions": "3", "spark.sql.session.timeZone": "Asia/Tokyo"}
    original_settings = {key: spark.conf.get(key) for key in settings}
    for key, value in settings.items():
        spark.conf.set(key, value)
    yield
    for key, value in original_settings.items():
        spark.conf.set(key, value)


@pytest.mark.slow
def test_catching_up_after_a_failed_replay_gives_the_same_tables_with_other_spark_settings(
    spark, config, load_config, demo_dates, alternative_spark_settings
):
    def fail_at_bids(run_date, job):
        if job == "bids":
            raise ColdliftError("injected job failure")
        return nullcontext()

    rerun_config, strict_config = load_config(), load_config("stages.gammas=[2, 3, 4]")
    with pytest.raises(ColdliftError, match="injected job failure"):
        pipeline.run(strict_config, demo_dates[1], demo_dates[2], spark=spark, progress=fail_at_bids)
    assert read_run_statuses(rerun_config) == ["complete", "running", "complete"]
    assert "item_state" in find_differing_tables(config, rerun_config)

    # Neither a new pause nor these settings may apply retroactively to days that were served.
    pipeline.pause(rerun_config, spark=spark)
    changed_config = load_config("stages.shadow=true", "experiment.name=other")
    results = pipeline.run(changed_config, demo_dates[2], spark=spark)
    assert [result.date for result in results] == demo_dates[1:]
    pipeline.resume(rerun_config, spark=spark)
    pipeline.run_job("pace", rerun_config, demo_dates[2], spark=spark)
    assert sorted(find_differing_tables(config, rerun_config)) == ["control_counts", "pauses"]
    assert read_run_statuses(rerun_config) == ["complete"] * 3
    assert spark.conf.get("spark.sql.session.timeZone") == "Asia/Tokyo"


@pytest.mark.parametrize(
    ("job", "offset_days", "message"),
    [
        ("ingest", -1, "replay through the latest day"),
        ("train", 1, "train comes after ingest"),
        ("ingest", 2, "Catch up with"),
    ],
)
def test_a_job_out_of_order_is_refused(spark, config, demo_dates, job, offset_days, message):
    with pytest.raises(StateError, match=message):
        pipeline.run_job(job, config, demo_dates[-1] + timedelta(offset_days), spark=spark)


@pytest.mark.parametrize(
    ("override", "offset_days", "message"),
    [
        ("inputs.events.columns.click=clicked", 0, "inputs.events.columns.click: cannot evaluate `clicked`"),
        ("inputs.events.columns.click=click * 7", 0, "rows rejected.*click is not 0, 1, true or false"),
        ("inputs.items.columns.item_id=upper(item_id)", 0, "No item_id of inputs.events, such as 'i000"),
        ("inputs.users.path=missing.csv", 0, "Cannot read inputs.users.*missing.csv"),
        ("inputs.events.where=hour(event_time) < 2", 0, "on a usual day"),
        ("inputs.events.where=event_time < '2026-03-07 14:00'", 0, "no events in hours that usually bring"),
        ("inputs.events.columns.click=if(dt = '2026-03-07', 0, click)", 0, "2026-03-07 has no clicks"),
        (
            "inputs.events.columns.click=if(dt = '2026-03-07' AND channel = 'boost', 0, click)",
            0,
            "2026-03-07 has 0 clicks on .* boosted exposures",
        ),
        ("inputs.items.where=launched_at < '2026-02-20'", 0, r"inputs.items has \d+ (cold )?items, against"),
        ("stages.eligible=price", 0, "stages.eligible is of type .* It must be a condition"),
        (
            "inputs.blend_log.columns={request_id: '1', item_id: 'concat(item_id, user_id)'}",
            0,
            "limit of 10,000",
        ),
        ("inputs.events.columns.score=-1000000", 0, "The mean of score over recent events is -"),
        ("inputs.blend_log.columns.shown=score", 0, "inputs.blend_log: .* rejected.*shown is not 0, 1"),
        ("blend.plans=[{name: a, where: adz = 1, bias: 1}]", 0, "blend.plans.a.where: cannot evaluate"),
        ("seed=0", 1, "has no events. The last day before it that has any is 2026-03-07"),
    ],
)
def test_invalid_input_is_reported_and_changes_no_table(
    spark, config, demo_dates, override, offset_days, message
):
    # On the shared warehouse, as Delta would replay the log of every table of a copy.
    invalid_config = load(Path(config.warehouse).with_name("coldlift.yaml"), [override])
    expected_versions = read_table_versions(config)
    with pytest.raises(ColdliftError, match=message):
        pipeline.run(invalid_config, demo_dates[-1] + timedelta(offset_days), spark=spark)
    assert read_table_versions(config) == expected_versions


def test_a_refused_first_day_writes_only_its_rejected_rows(spark, load_config, demo_dates):
    config = load_config(
        "warehouse=new_warehouse",
        "inputs.events.columns.user_id=nullif(user_id, 'u000001')",
        "quality.max_rejected_share=0",
    )
    with pytest.raises(DataError, match="user_id is missing"):
        pipeline.run(config, demo_dates[0], spark=spark)
    assert list(read_table_versions(config)) == ["rejected"]
    events = read_input_events(config)
    expected_count = sum((events["user_id"] == "u000001") & (events["day"] <= demo_dates[0]))
    assert len(read_stored_table(config, "rejected")) == expected_count


@pytest.mark.slow
def test_late_events_are_counted_once_and_earlier_transitions_are_unchanged(
    spark, config, load_config, demo_dates, monkeypatch
):
    monkeypatch.setattr(spark_inputs, "MIN_BULK_EVENT_COUNT", 0)  # use the queries for a large log
    rerun_config, event_date, run_date = load_config(), demo_dates[1], demo_dates[-1]
    item_id = read_stored_table(config, "transitions", demo_dates[0])["item_id"].min()
    late_events = pd.DataFrame(
        {"user_id": "late", "item_id": item_id, "click": [1, 0, 0], "channel": "boost", "score": 1.0}
    )
    late_events["event_time"] = pd.Timestamp(event_date) + pd.Timedelta(hours=5)
    events_path = Path(rerun_config.inputs.events.path, f"dt={event_date}", "late.parquet")
    late_events.astype({"click": "int32"}).to_parquet(events_path, index=False, coerce_timestamps="us")
    for job in ("ingest", "train", "potentials", "stages"):
        pipeline.run_job(job, rerun_config, run_date, spark=spark)

    original_state = read_stored_table(config, "item_state", run_date).set_index("item_id")
    state = read_stored_table(rerun_config, "item_state", run_date).set_index("item_id")
    added_spend = state["spent"] - original_state["spent"]
    assert added_spend[added_spend != 0].to_dict() == {item_id: 3}
    original_transitions = read_stored_table(config, "transitions", event_date)
    assert read_stored_table(rerun_config, "transitions", event_date).equals(original_transitions)
    assert read_run_statuses(rerun_config) == ["complete", "complete", "running"]


def test_the_writes_of_a_superseded_attempt_are_skipped(spark, load_config, demo_dates):
    config = load_config()
    warehouse = Warehouse(spark, config.warehouse)

    def start_attempt(user_id):
        context = create_context(config, warehouse, read_run_history(warehouse), demo_dates[-1])
        context.write_rows(tables.USER_SAMPLE, [{"user_id": user_id}])
        return context

    older_context = start_attempt("older")
    start_attempt("newer")
    older_context.write_rows(tables.USER_SAMPLE, [{"user_id": "older again"}])
    with pytest.raises(StateError, match="was superseded by attempt"):
        older_context.backend.save_record(replace(older_context.record, status="complete"))
    assert read_stored_table(config, "user_sample", demo_dates[-1])["user_id"].tolist() == ["newer"]
    assert read_run_statuses(config)[-1] == "running"


def test_a_warehouse_of_a_newer_format_is_refused_and_not_modified(spark, load_config, demo_dates):
    config, run_date = load_config(), demo_dates[-1]
    record = RunRecord(run_date, format_version=99)
    write_run_record(Warehouse(spark, config.warehouse), record, fencing_token=2**62)
    original_paths = sorted(Path(config.warehouse).rglob("*"))
    args_by_function = {
        pipeline.run: [run_date],
        pipeline.pace_slot: [],
        pipeline.evaluate: [run_date],
        pipeline.study_anchors: [run_date],
        pipeline.pause: [],
        pipeline.resume: [],
        pipeline.forget: [["u000001"]],
        pipeline.maintain: [],
    }
    for function, args in args_by_function.items():
        with pytest.raises(StateError, match="in format 99"):
            function(config, *args, spark=spark)
    assert sorted(Path(config.warehouse).rglob("*")) == original_paths
