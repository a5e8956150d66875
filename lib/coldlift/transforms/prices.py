"""Each item's price for a slot, and the actual and expected deliveries that correct it."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import partial

import narwhals as nw
import numpy as np

from coldlift.policy.delivery.pacing import PacingInputs, SlotPrices, compute_slot_prices
from coldlift.policy.delivery.traffic_forecast import LOOKBACK_MINUTES, SlotForecast
from coldlift.transforms.counts import deduplicate_exposures
from coldlift.transforms.frames import (
    Frame,
    add_epoch,
    add_lookup,
    apply_rule,
    cache_rows,
    collect_rows,
    sum_as_fixed_point,
    union_frames,
)

_IS_BOOST = nw.col("channel") == "boost"


def add_minute(rows: Frame, name: str, column: str, origin: datetime) -> Frame:
    """Add `name`, the whole minutes from `origin` to the timestamp `column`, rounded down."""
    # The half second keeps an inexact division from putting the start of a minute into the previous one.
    seconds = nw.col(name) - (int(origin.timestamp()) - 0.5)
    return add_epoch(rows, name, column, "s").with_columns((seconds / 60).floor().cast(nw.Int32))


def aggregate_deliveries(
    events: Frame, stored_events: Frame, origin: datetime, slot_start: datetime, forecast: SlotForecast
) -> Frame:
    """Count each item's boosted `events`: `spent` net of `stored_events`, `delivered` weighted by recency.

    `stored_events` ends at `origin`, and lacks any earlier event that arrived late.
    """
    logged = deduplicate_exposures(cache_rows(events.filter(_IS_BOOST)))
    logged = add_minute(logged, "minute", "event_time", slot_start - timedelta(minutes=LOOKBACK_MINUTES))
    logged = add_lookup(logged, "weight", "minute", forecast.recency_weights[-LOOKBACK_MINUTES:])
    stored = stored_events.filter(_IS_BOOST).select("item_id", "event_time", change=nw.col("exposure") * -1)
    totals = (
        union_frames(logged.with_columns(change=nw.lit(1)), stored)
        .group_by("item_id")
        .agg(
            unstored=nw.col("change").sum(),
            since_origin=(nw.col("event_time") >= origin).cast(nw.Int64).sum(),
            delivered=sum_as_fixed_point(nw.col("weight")),
        )
    )
    return totals.select("item_id", "delivered", spent=nw.max_horizontal("unstored", "since_origin"))


def deduct_deliveries(items: Frame, events: Frame) -> Frame:
    """Return `items`, with their boosted `events` subtracted from the budget that is `left`."""
    boosted = deduplicate_exposures(events.filter(_IS_BOOST, ~nw.col("event_time").is_null()))
    counts = boosted.group_by("item_id").agg(boost_count=nw.len())
    left = (nw.col("left") - nw.col("boost_count").fill_null(0)).clip(lower_bound=0)
    return items.join(counts, on="item_id", how="left").with_columns(left=left).drop("boost_count")


def compute_expected_deliveries(
    prices: Frame, slot_start_minutes: Sequence[int], origin: datetime, forecast: SlotForecast
) -> Frame:
    """Return the `expected` and `unreported` deliveries of each row of `prices`: its `flow` times traffic.

    `slot_start_minutes` count from `origin`, and match the earlier slots of `forecast`.
    """
    is_relevant = (forecast.weighted_traffic > 0) | (forecast.unreported_traffic > 0)
    minutes = np.array(slot_start_minutes, int)[is_relevant]
    first_minute, last_minute = minutes[[0, -1]].tolist() if len(minutes) else (0, -1)
    first_slot, last_slot = (origin + timedelta(minutes=minute) for minute in (first_minute, last_minute))
    rows = prices.filter(nw.col("slot").is_between(first_slot, last_slot), nw.col("flow") > 0)
    rows = add_minute(rows, "minute", "slot", first_slot)
    for name, traffic in (
        ("expected", forecast.weighted_traffic),
        ("unreported", forecast.unreported_traffic),
    ):
        by_minute = np.bincount(minutes - first_minute, traffic[is_relevant], 1).astype(float)
        rows = add_lookup(rows, name, "minute", by_minute)
    return rows.select("date", "item_id", nw.col("expected", "unreported") * nw.col("flow"))


def sum_expected_deliveries(expected_deliveries: Frame, active_trials: Frame, published_date: date) -> float:
    """Return the `expected` deliveries of `active_trials`. Only another date's prices have other items."""
    is_current = nw.col("date") == published_date
    earlier = expected_deliveries.filter(~is_current).join(active_trials, on="item_id", how="semi")
    rows = union_frames(earlier, expected_deliveries.filter(is_current))
    return collect_rows(rows.select(total=sum_as_fixed_point(nw.col("expected"))))[0]["total"]


def reprice_items(
    items: Frame, expected_deliveries: Frame, forecast: SlotForecast, baseline_yield: float | None
) -> Frame:
    """Return `compute_slot_prices` of `items`, with `shadow` and the columns that `prices` copies."""
    sums = {name: sum_as_fixed_point(nw.col(name)) for name in ("expected", "unreported")}
    rows = items.join(expected_deliveries.group_by("item_id").agg(**sums), on="item_id", how="left")
    rule = partial(compute_slot_prices, forecast=forecast, baseline_yield=baseline_yield)
    return apply_rule(
        rows, rule, PacingInputs, SlotPrices, "item_id", "p40", "floor", "target", "reach", "shadow"
    )
