"""Labelling, splitting and sampling training examples."""

from datetime import UTC, date, datetime

import narwhals as nw
import polars as pl
import pytest

from coldlift.config.settings import Config, ModelConfig, StageConfig
from coldlift.engine.memory.backend import MemoryBackend
from coldlift.model.spec import ModelSpec
from coldlift.store import tables
from coldlift.transforms import examples
from coldlift.transforms.counts import count_item_and_user_events
from coldlift.transforms.examples import SizedDataFrame
from coldlift.transforms.features import build_item_snapshot, build_user_snapshot
from coldlift.transforms.frames import collect_rows, count_rows, union_frames

create_frame = MemoryBackend(None).create_frame


def to_date(day):
    return date(2024, 1, day)


def create_config(source_weights=(), max_age_days=30):
    model, stages = ModelConfig(source_weights=dict(source_weights)), StageConfig(max_age_days=max_age_days)
    return Config.model_construct(model=model, stages=stages)


def create_events(*exposures):
    """Each of `exposures` is a `user_id`, an `item_id`, a day of January 2024, a `click` and a `channel`."""
    rows = [
        {"user_id": user_id, "item_id": item_id, "day": to_date(day), "click": click, "channel": channel}
        | {"event_time": datetime(2024, 1, day, 12, tzinfo=UTC), "exposure": 1}
        for user_id, item_id, day, click, channel in exposures
    ]
    return create_frame(tables.EVENTS, rows)


def create_items(**launch_days):
    rows = [{"item_id": item_id, "launched_on": to_date(day)} for item_id, day in launch_days.items()]
    return create_frame(tables.ITEM_FEATURES, rows)


def create_examples(item_ids):
    rows = pl.LazyFrame({"user_id": range(len(item_ids)), "item_id": item_ids}).with_columns(event_time=0)
    return SizedDataFrame(nw.from_native(rows), len(item_ids))


def collect_tuples(rows, *columns):
    return sorted((tuple(row.values()) for row in collect_rows(rows.select(*columns))), key=repr)


def test_examples_are_downsampled_to_max_rows():
    config = Config.model_construct(model=ModelConfig(max_rows=5000), seed=0)
    assert 4800 < count_rows(examples.downsample_rows(create_examples([0] * 20_000), config).rows) < 5200


@pytest.mark.parametrize("has_candidate_keys", [False, True])
def test_only_an_item_over_the_row_cap_is_downsampled(monkeypatch, has_candidate_keys):
    monkeypatch.setattr(examples, "MAX_ROWS_PER_ID", 1000)
    candidate_keys = nw.from_native(pl.LazyFrame({"item_id": [0, 1]})) if has_candidate_keys else None
    rows, row_count = examples.cap_rows_per_key(
        create_examples([1] * 900 + [0] * 8100), "item_id", 0, candidate_keys
    )
    item_counts = dict(collect_tuples(rows.group_by("item_id").agg(count=nw.len()), "item_id", "count"))
    assert (row_count, item_counts[1]) == (1900, 900)
    assert 900 < item_counts[0] < 1100


def test_the_counts_of_an_example_are_those_from_before_its_day():
    events = create_events(
        ("u", "a", 1, 1, "natural"),
        ("v", "b", 1, 0, "natural"),
        ("u", "a", 2, 1, "boost"),
        ("u", "b", 2, 0, "natural"),
        ("v", "a", 3, 1, "natural"),
    )
    counts = count_item_and_user_events(events)
    catalog = create_items(a=1, b=1).select(
        *("item_id", "seller_id", "available", "item_tokens", "item_numbers", "item_labels", "item_vector"),
        category=nw.lit("c"),
        launched_at=nw.lit(None, nw.Datetime("us", "UTC")),
    )
    items = build_item_snapshot(create_items(), catalog, counts, to_date(3), True, "UTC")
    users = build_user_snapshot(create_frame(tables.USER_FEATURES, []), None, counts)
    rows = examples.label_events(events, items, create_config()).join(users, "user_id")
    actual = examples.compute_point_in_time_counts(rows, counts, items)
    columns = ("natural_clicks", "boost_exposures", "user_exposures", "category_exposures", "category_clicks")
    assert collect_tuples(actual, "age_days", "item_id", *columns) == [
        (0, "a", 0, 0, 0, 0, 0),
        (0, "b", 0, 0, 0, 0, 0),
        (1, "a", 1, 0, 1, 2, 1),
        (1, "b", 0, 0, 1, 2, 1),
        (2, "a", 1, 1, 1, 3, 1),
    ]


def test_the_weight_is_that_of_the_source_or_the_channel_or_one():
    events = create_events(("u", "a", 1, 0, "boost"), ("u", "a", 2, 0, "boost"), ("u", "a", 3, 0, "natural"))
    events = events.with_columns(source=nw.when(nw.col("day") == to_date(1)).then(nw.lit("search")))
    rows = examples.label_events(events, create_items(a=1), create_config({"search": 0.5, "boost": 2.0}))
    assert collect_tuples(rows, "age_days", "weight") == [(0, 0.5), (1, 2.0), (2, 1.0)]


def test_head_and_foundation_rows_are_disjoint_and_the_foundation_gets_no_cold_id():
    cold_exposures = [("u", "new", day, 0, "natural") for day in range(20, 25)]
    events = create_events(*cold_exposures, ("u", "old", 24, 0, "natural"))
    click_history = create_events(("u", "old", 15, 1, "natural"))
    counts, items = count_item_and_user_events(events), create_items(old=1, new=20)
    sources = examples.FeatureSources(union_frames(events, click_history), counts, items, None)
    foundation, head = examples.split_foundation_and_head(
        sources, nw.col("cold"), create_config(max_age_days=10)
    )
    rows = examples.build_foundation_examples(foundation.rows, sources, ModelSpec((), (), (), (), 1, (1,)))
    actual = collect_tuples(rows.with_columns(day=nw.col("event_time").dt.date()), "item_id", "day")
    assert actual == [("old", to_date(24)), (None, to_date(20)), (None, to_date(21))]
    assert collect_tuples(head.rows, "item_id", "day") == [("new", to_date(day)) for day in (22, 23, 24)]
    assert (foundation.row_count, head.row_count) == (3, 3)
