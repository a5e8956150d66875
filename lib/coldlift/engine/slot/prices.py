"""Writing the prices of one slot, from a published date and the events since."""

from dataclasses import dataclass
from datetime import datetime

import narwhals as nw
import numpy as np

from coldlift.engine.context import JobResult, RunContext
from coldlift.policy.delivery.pacing import PROBE_DELIVERY_SHARE, estimate_platform_yield
from coldlift.policy.delivery.traffic_forecast import LOOKBACK_MINUTES, TrafficForecast
from coldlift.policy.pauses import PauseCommand
from coldlift.store import tables
from coldlift.transforms import prices
from coldlift.transforms.anonymous import select_anonymous_events
from coldlift.transforms.frames import Frame, cache_rows, collect_rows, select_distinct, to_arrow

_NO_BOOSTS_WARNING = (
    "Recent events should have channel = 'boost', and none has. "
    f"Until some do, items get {PROBE_DELIVERY_SHARE:.0%} of their plan."
)


@dataclass(frozen=True)
class PricingSlot:
    """A slot's times, in UTC, and the inputs as they were when it was priced."""

    start: datetime
    end: datetime
    valid_until: datetime
    log_delay_minutes: int
    active_pauses: list[PauseCommand]
    exposures: Frame  # at least from `LOOKBACK_MINUTES` before the end of the published date
    available_items: Frame | None = None  # None if the catalog was not read

    @property
    def pauses_applied_at(self) -> datetime | None:
        return self.active_pauses[-1].at if self.active_pauses else None


def write_slot_prices(context: RunContext, slot: PricingSlot, items: Frame) -> JobResult | None:
    """Write the `prices` of `items`, which are the rows of `curves` with `available` and `paused`.

    If a later slot has begun, write nothing and return None: the stored rows record what was served.
    """
    config, record = context.config, context.record
    assert record.usual_traffic  # `stages` sets it before a date is published
    # The forecast covers the longest stage, and the slots that close it.
    traffic = TrafficForecast(record.usual_traffic, context.date, config.timezone, config.stages.days + 3)
    to_minute, lookback_start = traffic.to_minute_offset, traffic.to_timestamp(-LOOKBACK_MINUTES)
    is_recent = nw.col("event_time").is_between(lookback_start, slot.start, closed="left")
    exposures, is_recent_price = slot.exposures.filter(is_recent), nw.col("valid_until") >= lookback_start
    history = context.backend.read_table(tables.PRICES).filter(is_recent_price)
    history = history.with_columns(is_paced=~nw.col("flow").is_null())
    stored_slots, reported_counts = context.run_tasks(
        lambda: collect_rows(select_distinct(history, "date", "slot", "valid_until", "is_paced")),
        lambda: _count_by_minute(exposures, lookback_start, slot.start),
    )
    now = context.backend.get_time()
    if any(slot.start < row["slot"] <= now for row in stored_slots):
        return None

    earlier_slots = (row for row in stored_slots if row["is_paced"] and row["slot"] < slot.start)
    # A slot's shadow rows expire at once. Sorting lets the dictionary keep its latest expiry.
    expiries = dict(sorted((to_minute(row["slot"]), to_minute(row["valid_until"])) for row in earlier_slots))
    user_counts = reported_counts
    if surplus := traffic.count_surplus(reported_counts):
        # A crawler gets no boosts, so its events would lower the yield and thus the prices. Only the surplus
        # is subtracted, because the baseline includes a typical day's anonymous traffic.
        anonymous_events = select_anonymous_events(exposures, config.timezone)
        anonymous = _count_by_minute(anonymous_events, lookback_start, slot.start)
        user_counts = reported_counts - anonymous * min(surplus / max(anonymous.sum(), 1), 1)
    previous_slots = np.array([*expiries.items()], int).reshape(-1, 2)
    forecast = traffic.forecast_slot(
        to_minute(slot.start), to_minute(slot.end), user_counts, previous_slots, slot.log_delay_minutes
    )
    warnings = [_describe_stalled_log(traffic, reported_counts)] if forecast.is_log_stalled else []

    stored_events = context.read_since(tables.EVENTS, context.date).filter(is_recent)
    deliveries = prices.aggregate_deliveries(exposures, stored_events, traffic.origin, slot.start, forecast)
    items = cache_rows(items.join(deliveries, on="item_id", how="left"))
    oldest_date = min((row["date"] for row in stored_slots), default=context.date)
    recent_prices = context.backend.read_table(tables.PRICES, oldest_date).filter(is_recent_price)
    expected = prices.compute_expected_deliveries(recent_prices, [*expiries], traffic.origin, forecast)
    expected = cache_rows(expected)
    unavailable = nw.col("available").is_null().cast(nw.Int64).sum()
    sums = items.select(nw.col("spent", "delivered").sum(), items=nw.len(), unavailable=unavailable)
    (totals,), expected_count = context.run_tasks(
        lambda: collect_rows(sums),
        lambda: prices.sum_expected_deliveries(expected, context.read_partition(tables.CURVES), context.date),
    )
    is_blind = bool(record.is_blind) and not totals["spent"]
    if (baseline_yield := estimate_platform_yield(totals["delivered"], expected_count, is_blind)) is None:
        warnings.append(_NO_BOOSTS_WARNING)

    rows = prices.reprice_items(items, expected, forecast, baseline_yield).with_columns(
        slot=nw.lit(slot.start),
        # Shadow prices expire at once, so that no reader can deliver them.
        valid_until=nw.when("shadow").then(nw.lit(slot.start)).otherwise(nw.lit(slot.valid_until)),
        top_k=nw.lit(config.bidding.top_k),
        experiment=nw.lit(record.experiment.name),
        user_holdout=nw.lit(record.experiment.user_holdout),
        edition=nw.lit(record.edition),
        pauses_applied_at=nw.lit(slot.pauses_applied_at),
    )
    context.backend.replace_slot(tables.PRICES, context.date, rows, slot.start)
    return JobResult({name: totals[name] for name in ("items", "unavailable", "spent")}, warnings)


def _count_by_minute(exposures: Frame, start_time: datetime, end_time: datetime) -> np.ndarray:
    """Return the number of `exposures` in each minute from `start_time` to `end_time`, which contain them."""
    groups = prices.add_minute(exposures, "minute", "event_time", start_time).group_by("minute")
    minutes, counts = (column.to_numpy() for column in to_arrow(groups.agg(count=nw.len())).columns)
    return np.bincount(minutes, counts, int((end_time - start_time).total_seconds()) // 60).astype(float)


def _describe_stalled_log(traffic: TrafficForecast, reported_counts: np.ndarray) -> str:
    last_event = "over 12 hours old"
    if reported_counts.any():
        last_minute = int(np.flatnonzero(reported_counts)[-1]) - LOOKBACK_MINUTES
        last_event = f"from {traffic.to_timestamp(last_minute):%F %R} UTC"
    return (
        "inputs.events has had almost no events for 3 hours, so nothing is boosted until it does. "
        f"The last is {last_event}."
    )
