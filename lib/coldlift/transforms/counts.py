"""Counts of exposures and clicks, by item, user, day and quarter hour."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import narwhals as nw

from coldlift.config.inputs import CHANNELS
from coldlift.policy.delivery.traffic_forecast import MINUTES_PER_BIN
from coldlift.transforms.frames import Frame, add_epoch, collect_rows, union_frames

_CHANNEL_TOTALS = {
    name: nw.col(f"natural_{name}") + nw.col(f"boost_{name}") for name in ("exposures", "clicks")
}


def deduplicate_exposures(events: Frame) -> Frame:
    """Return the `item_id` and `event_time` of each exposure. Rows that share an `event_id` count once."""
    has_no_id = nw.col("event_id").is_null()
    groups = events.filter(~has_no_id).group_by("user_id", "item_id", "event_id")
    parts = events.filter(has_no_id), groups.agg(event_time=nw.col("event_time").min())
    return union_frames(*(rows.select("item_id", "event_time") for rows in parts))


def count_item_and_user_events(events: Frame) -> Frame:
    """Return the rows of `counts`: exposures and clicks by channel, for each item and user on each day."""
    item_counts = count_events_by_id(events, "item_id", "item")
    return union_frames(item_counts, count_events_by_id(events, "user_id", "user"))


def count_events_by_id(events: Frame, id_column: str, level: str) -> Frame:
    """Return the rows of `counts` at `level`: one for each value of `id_column` on each day."""
    sums = {
        f"{channel}_{column}s": nw.when(nw.col("channel") == channel).then(column).otherwise(0).sum()
        for channel in CHANNELS
        for column in ("exposure", "click")
    }
    totals = events.group_by(id_column, "day").agg(**sums)
    return totals.select(
        nw.col(id_column).alias("id"), "day", nw.col(*sums).cast(nw.Int64), level=nw.lit(level)
    )


def filter_counts(counts: Frame, entity_type: str) -> Frame:
    """Return the "item" or "user" rows of `counts`, with its id column and total `exposures` and `clicks`."""
    rows = counts.filter(nw.col("level") == entity_type)
    return rows.with_columns(nw.col("id").alias(f"{entity_type}_id"), **_CHANNEL_TOTALS)


def sum_counts_by_day(counts: Frame) -> Frame:
    """Return each `day` with its `exposures`, `clicks`, `boost_exposures` and `boost_clicks`.

    Anonymous traffic is included.
    """
    sums = _CHANNEL_TOTALS | {name: nw.col(name) for name in ("boost_exposures", "boost_clicks")}
    rows = counts.filter(nw.col("level").is_in(["item", "anonymous"]))
    return rows.group_by("day").agg(**{name: values.sum() for name, values in sums.items()})


def aggregate_by_quarter_hour(events: Frame, timezone: str, **sums: nw.Expr) -> list[Any]:
    """Return a dictionary for each quarter hour of `events`, with the aggregations `sums`.

    `day` and `quarter` (0 to 95) are local to `timezone`, and None if `event_time` is null. When the clock
    is set back, two rows have the same `day` and `quarter`.
    """
    bin_seconds, zone = 60 * MINUTES_PER_BIN, ZoneInfo(timezone)
    bins = add_epoch(events, "bin", "event_time", "s").with_columns(nw.col("bin") // bin_seconds)
    rows = collect_rows(bins.group_by("bin").agg(**sums))
    for row in rows:  # time zone conversion is slow, so it is done for each bin and not for each event
        row.update(day=None, quarter=None)
        if (index := row.pop("bin")) is not None:
            start = datetime.fromtimestamp(index * bin_seconds, zone)
            row.update(day=start.date(), quarter=(60 * start.hour + start.minute) // MINUTES_PER_BIN)
    return rows
