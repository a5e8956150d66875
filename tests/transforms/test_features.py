"""Launch dates and availability in the daily item snapshot."""

from datetime import UTC, date, datetime, time, timedelta

import narwhals as nw
import polars as pl
import pyarrow as pa

from coldlift.schemas.fields import to_arrow_schema
from coldlift.store import tables
from coldlift.transforms.features import build_item_snapshot
from coldlift.transforms.frames import collect_rows

RUN_DATE = date(2026, 3, 10)
ITEM_SCHEMA = to_arrow_schema(tables.ITEM_FEATURES.schema)


def create_frame(schema, rows):
    return nw.from_native(pl.LazyFrame(pa.Table.from_pylist(rows, schema)))


def create_catalog(launch_dates, unavailable_ids=()):
    rows = [
        {
            "item_id": item_id,
            "launched_at": day and datetime.combine(day, time(12), UTC),
            "available": False if item_id in unavailable_ids else None,
        }
        for item_id, day in launch_dates.items()
    ]
    features = [field for field in ITEM_SCHEMA if field.name.startswith("item_")]
    attributes = map(ITEM_SCHEMA.field, ("category", "seller_id", "available"))
    return create_frame(pa.schema([*features, *attributes, ("launched_at", pa.timestamp("us", "UTC"))]), rows)


def create_counts(item_days):
    """Each of `item_days` is an `item_id`, a day, and its natural exposures."""
    zeros = dict.fromkeys(("natural_clicks", "boost_exposures", "boost_clicks"), 0)
    rows = [
        {"level": "item", "id": item_id, "day": day, "natural_exposures": count, **zeros}
        for item_id, day, count in item_days
    ]
    return create_frame(to_arrow_schema(tables.COUNTS.schema), rows)


def test_the_launch_date_is_launched_at_or_the_first_event_or_the_date_added():
    stated_date, event_date, first_date = (RUN_DATE - timedelta(age) for age in (5, 3, 1))
    counts = create_counts(
        (item_id, event_date + timedelta(offset), 1) for item_id in ("shown", "unlisted") for offset in (0, 1)
    )
    catalog = create_catalog({"dated": stated_date, "shown": None, "idle": None}, ["shown"])
    first = build_item_snapshot(create_frame(ITEM_SCHEMA, []), catalog, counts, first_date, True, "UTC")
    catalog = create_catalog(dict.fromkeys(("shown", "idle", "added")), ["shown"])
    second = collect_rows(build_item_snapshot(first, catalog, create_counts([]), RUN_DATE, False, "UTC"))
    assert {
        row["item_id"]: (row["launched_on"], row["available"], row["natural_exposures"]) for row in second
    } == {
        "dated": (stated_date, False, 0),
        "shown": (event_date, False, 2),
        "idle": (None, True, 0),
        "unlisted": (event_date, False, 2),
        "added": (RUN_DATE, True, 0),
    }


def test_the_launch_date_is_robust_to_a_wrong_clock_a_relisting_and_a_future_launched_at():
    old, recent, future = RUN_DATE - timedelta(60), RUN_DATE - timedelta(3), RUN_DATE + timedelta(20)
    # item_id: launched_at, previous launch date and exposures, new exposures by day, expected date
    cases = {
        "wrong clock": (None, None, {date(2001, 1, 1): 1, recent: 5}, recent),
        "relisted before the first run": (RUN_DATE, None, {old: 700}, old),
        "relisted": (RUN_DATE, (old, 700), {}, old),
        "previewed": (RUN_DATE, None, {old: 3}, RUN_DATE),
        "previewed often": (RUN_DATE, (old, 10), {old: 5, recent: 5}, old),
        "shown on the day before": (RUN_DATE, None, {old: 3, RUN_DATE - timedelta(1): 700}, RUN_DATE),
        "moved while shown": (future, (recent, 40), {}, recent),
        "postponed": (future, (recent, 0), {}, future),
        "corrected to earlier": (old, (recent, 40), {}, old),
    }
    catalog = create_catalog({name: case[0] for name, case in cases.items()})
    previous_rows = [
        {"item_id": name, "launched_on": previous[0], "natural_exposures": previous[1], "boost_exposures": 0}
        for name, (_, previous, _, _) in cases.items()
        if previous
    ]
    counts = create_counts((name, *entry) for name, case in cases.items() for entry in case[2].items())
    previous_items = create_frame(ITEM_SCHEMA, previous_rows)
    items = build_item_snapshot(previous_items, catalog, counts, RUN_DATE, False, "UTC", log_start_date=old)
    actual = {row["item_id"]: row["launched_on"] for row in collect_rows(items)}
    assert actual == {name: case[3] for name, case in cases.items()}
