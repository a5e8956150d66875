"""`ingest` on the in-memory inputs."""

from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest
from xxhash import xxh64_intdigest

from coldlift.config.loading import validate_config
from coldlift.engine.day import prepare_run
from coldlift.engine.jobs.ingest import run_ingest
from coldlift.engine.memory.backend import MemoryBackend
from coldlift.engine.memory.inputs import MemoryInputs
from coldlift.errors import ConfigError, DataError
from coldlift.store import tables
from coldlift.transforms.frames import collect_rows

DAY = date(2026, 3, 10)
ITEMS = pd.DataFrame(
    {
        "item_id": [1.0, " 2", b"3"],
        "category": ["toys", None, "toys"],
        "launched_at": [None, "2026-03-10 23:30", "2026-03-11 00:00"],
        "available": [False, None, True],
        "price": [1, float("inf"), 3],
    }
)


def create_inputs(items=ITEMS, *overrides):
    sources = {"events": {"table": "a.events"}, "items": {"table": "a.items", "numeric": ["price"]}}
    settings = {"warehouse": "unused", "timezone": "Asia/Kolkata", "inputs": sources}
    config = validate_config(settings, overrides, Path(), "test")
    return MemoryInputs(config, pd.DataFrame({"user_id": []}), items)


def create_events(day, row_count):
    return pd.DataFrame({"user_id": range(row_count), "item_id": 1, "event_time": f"{day} 01:00", "click": 0})


def ingest_day(backend, run_date):
    """Run `ingest`, mark `run_date` as published, and return the job's result."""
    context = prepare_run(backend.inputs.config, backend, backend.history, run_date)
    result = run_ingest(context)
    backend.save_record(replace(context.apply_result(result).record, status="complete", was_published=True))
    return result


def test_each_event_is_recorded_once_unless_it_arrives_after_late_days():
    backend = MemoryBackend(inputs := create_inputs())
    for age, row_count in ((30, 5), (0, 10), (-1, 20)):
        inputs.add_events(create_events(DAY - timedelta(age), row_count))
    assert ingest_day(backend, DAY).metrics["events.accepted"] == 15
    for age, row_count in ((2, 7), (1, 1), (0, 2)):
        inputs.add_events(create_events(DAY - timedelta(age), row_count))
    metrics = ingest_day(backend, DAY + timedelta(1)).metrics
    assert (metrics["events.accepted"], metrics["events.too_late"]) == (1 + 2 + 20, 7)
    inputs.add_events(create_events(DAY + timedelta(2), 15))
    metrics = ingest_day(backend, DAY + timedelta(2)).metrics
    assert (metrics["events.accepted"], metrics["events.too_late"]) == (15, 0)


def test_an_empty_day_fails_before_any_write_unless_the_config_accepts_it():
    backend = MemoryBackend(inputs := create_inputs())
    inputs.add_events(create_events(DAY, 10))
    ingest_day(backend, DAY)
    with pytest.raises(DataError, match="2026-03-11 has no events"):
        ingest_day(backend, DAY + timedelta(1))
    assert not collect_rows(backend.read_table(tables.ITEM_FEATURES, DAY + timedelta(1)))
    inputs.config = create_inputs(ITEMS, "quality.min_volume_ratio=0").config
    result = ingest_day(backend, DAY + timedelta(1))
    assert (result.record_changes["is_incomplete"], result.metrics["clicks_missing"]) == (True, 0)


def test_a_day_lists_the_items_launched_before_its_end_with_their_features():
    backend = MemoryBackend(inputs := create_inputs())
    inputs.add_events(create_events(DAY, 10))
    ingest_day(backend, DAY)
    signed_hash = (xxh64_intdigest(b"toys", xxh64_intdigest(b"category", 42)) + 2**63) % 2**64 - 2**63
    items = collect_rows(backend.read_table(tables.ITEM_FEATURES))
    assert {row["item_id"]: (row["item_tokens"], row["item_numbers"], row["available"]) for row in items} == {
        "1": ([1 + signed_hash % (2**15 - 1)], [1.0], False),
        "2": ([0], [None], True),
    }


def test_an_item_is_available_and_matches_conditions_from_its_launch():
    inputs = create_inputs()
    for minute, available_ids, matching_ids in ((29, ["2"], ["1"]), (30, ["2", "3"], ["1", "3"])):
        inputs.now = datetime(2026, 3, 10, 18, minute, tzinfo=UTC)
        matches = inputs.match_conditions({"sale": "category = 'toys'"}, "{}")
        assert [row["item_id"] for row in collect_rows(inputs.read_available_items())] == available_ids
        assert [row["item_id"] for row in collect_rows(matches)] == matching_ids


@pytest.mark.parametrize(
    ("condition", "message"),
    [("size = 1", "cannot evaluate"), ("price +", "cannot evaluate"), ("price", "of type")],
)
def test_an_invalid_condition_names_its_config_key(condition, message):
    with pytest.raises(ConfigError, match=f"stages.eligible.*{message}"):
        create_inputs().match_conditions({"eligible": condition}, "stages.{}")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"user_id": " "}, "user_id is missing in 2 of 2 rows"),
        ({"click": 2}, "cannot read click"),
        ({"event_time": 1_700_000_000}, "a number, not a time"),
        ({"channel": "ad"}, "channel must be natural or boost"),
    ],
)
def test_an_invalid_event_is_an_error(changes, message):
    with pytest.raises(DataError, match=message):
        create_inputs().add_events(create_events(DAY, 2).assign(**changes))


def test_an_item_that_is_listed_twice_is_an_error():
    with pytest.raises(DataError, match="item_id '1' more than once"):
        create_inputs(ITEMS.assign(item_id=[1, "1", 2]))
