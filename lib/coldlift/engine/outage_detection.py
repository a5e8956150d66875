"""Identifying the trials whose `deadline` is extended by one day because of an outage or a pause."""

from operator import itemgetter
from typing import NamedTuple

import narwhals as nw
import numpy as np

from coldlift.engine.context import RunContext
from coldlift.policy.delivery.pacing import NON_EXTENDING_HALTS
from coldlift.policy.delivery.traffic_forecast import get_day_end, get_day_start
from coldlift.policy.trials import outages
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY
from coldlift.transforms.counts import aggregate_by_quarter_hour
from coldlift.transforms.frames import Frame, add_lookup, collect_rows, is_empty
from coldlift.transforms.prices import add_minute


class StoppedTrials(NamedTuple):
    state: Frame  # with `stopped`
    reason: str
    is_blind: bool  # deliveries were due, and the day's log has none


def mark_stopped_trials(context: RunContext, state: Frame, boosted_exposures: int) -> StoppedTrials:
    """Add `stopped` to yesterday's `state`. `boosted_exposures` is today's total."""
    is_due = (nw.col("status") == "active") & ~nw.col("shadow") & (nw.col("spent") < nw.col("budget"))
    if (priced_items := _find_priced_items(context)) is None:
        state = state.with_columns(is_priced=nw.lit(True))
    else:
        state = state.join(priced_items, "item_id", "left")
    records = context.history.records
    was_blind = context.date > context.first_date and bool(records[context.date - ONE_DAY].is_blind)
    is_blind = not (context.config.stages.shadow or boosted_exposures) and (
        was_blind or not is_empty(state.filter(is_due, nw.col("is_priced")))
    )
    if context.record.is_incomplete:
        stopped, reason = nw.lit(True), "the day's log is incomplete"
    elif is_blind:
        stopped, reason = is_due, "no event of the day has channel = 'boost'"
    elif was_blind:
        stopped, reason = is_due, "deliveries were throttled, because the previous day's log has none"
    elif boosted_exposures >= outages.MIN_MISSING_COUNT and _is_partly_served(context):
        stopped, reason = is_due, "boosts began late or ended early"
    else:
        stopped = is_due & nw.col("is_priced").is_null()
        reason = "they are paused, or had no price for most of the day"
    return StoppedTrials(state.with_columns(stopped=stopped).drop("is_priced"), reason, is_blind)


def _is_partly_served(context: RunContext) -> bool:
    """Whether under `MIN_SERVED_SHARE` of today's exposures lie between its first and its last boost."""
    events = context.read_since(tables.EVENTS, context.date)
    sums = {"total": nw.col("exposure").sum(), "boosted": (nw.col("channel") == "boost").cast(nw.Int64).sum()}
    rows = aggregate_by_quarter_hour(events, context.config.timezone, **sums)
    _, _, exposures, boosted = zip(*sorted(map(itemgetter("day", "quarter", *sums), rows)), strict=True)
    return outages.compute_served_share(np.array(exposures), np.array(boosted)) < outages.MIN_SERVED_SHARE


def _find_priced_items(context: RunContext) -> Frame | None:
    """Return the items that had a price for `MIN_SERVED_SHARE` of today, or None if it has no stored slot."""
    day_start = get_day_start(context.date, context.config.timezone)
    day_end = get_day_end(context.date, context.config.timezone)
    day_minutes = int((day_end - day_start).total_seconds()) // 60
    prices = context.read_date_range(tables.PRICES, context.first_date, context.date - ONE_DAY)
    prices = prices.filter(nw.col("slot") >= day_start, nw.col("slot") < day_end)
    prices = add_minute(add_minute(prices, "start", "slot", day_start), "end", "valid_until", day_start)
    if not (slots := collect_rows(prices.group_by("start").agg(end=nw.col("end").max()))):
        return None
    starts, ends = np.transpose(sorted(map(itemgetter("start", "end"), slots)))
    minutes_by_start = np.bincount(starts, outages.compute_active_minutes(starts, ends, day_minutes))
    served = prices.filter(nw.col("halt").is_null() | nw.col("halt").is_in(NON_EXTENDING_HALTS))
    served = add_lookup(served, "minutes", "start", minutes_by_start)
    totals = served.group_by("item_id").agg(minutes=nw.col("minutes").sum())
    priced_items = totals.filter(nw.col("minutes") >= outages.MIN_SERVED_SHARE * day_minutes)
    return priced_items.select("item_id", is_priced=nw.lit(True))
