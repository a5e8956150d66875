"""The speed factor of each slot. It replaces Eq. 19 to 21, which do not retain the price level.

Each item computes the share of its audience that its target requires, and looks up the price on its curve.
Its yield, the ratio of actual to expected deliveries, corrects for competition and for errors in the curve.
"""

from typing import TypedDict

import numpy as np

from coldlift.policy.delivery.bid_landscape import compute_speed_factor
from coldlift.policy.delivery.completeness import compute_safety_margin
from coldlift.policy.delivery.traffic_forecast import SlotForecast
from coldlift.policy.rates import compute_smoothed_ctr
from coldlift.schemas.delivery import Curves
from coldlift.schemas.fields import Column, NullAsFalse, NullAsZero

HALT_DESCRIPTIONS = {
    "no_audience": "it has no audience",
    "spent": "its budget is spent",
    "no_events": "the log has stopped",
    "stage_ended": "its stage has ended, and awaits a verdict",
    "unavailable": "it is unavailable",
    "paused": "it is paused",
    "shadow": "its trial is in shadow mode",
}
# Every other halt costs a trial time in which it could have been delivered.
NON_EXTENDING_HALTS = ("no_audience", "spent")

PRICE_TTL_SLOTS = 2  # a slot's prices must stay valid while the next slot is computed
PROBE_DELIVERY_SHARE = 0.1  # of the target, while the log shows no deliveries: enough to detect recovery
PACING_TOLERANCE = 0.1  # the accepted relative deviation of a day's deliveries from its target

_MIN_AUDIENCE_SHARE = 1e-9
_PRIOR_DELIVERIES, _MIN_MISSING_DELIVERIES = 3.0, 200
# Of a day's target. Overspend is irreversible, so pacing reserves the standard deviation of that many.
_FINAL_UNREPORTED_SHARE = 0.08


class PacingInputs(Curves):
    """Each trial's published curve, and its state at the start of a slot. `SlotForecast` has the weights."""

    available: Column[NullAsFalse]  # null for an item that the catalog does not list as available
    paused: Column[bool]
    spent: Column[NullAsZero[int]]  # the boosted exposures that were logged since the published date
    delivered: Column[NullAsZero[float]]  # boosted exposures, weighted by `recency_weights`
    expected: Column[NullAsZero[float]]  # the `flow` of earlier slots, weighted by `weighted_traffic`
    unreported: Column[NullAsZero[float]]  # the `flow` of earlier slots, weighted by `unreported_traffic`


class SlotPrices(TypedDict):
    speed_factor: Column[float]
    share: Column[float]  # of the audience, whose bids win at `speed_factor`
    flow: Column[float]  # the expected deliveries per day of traffic
    remaining: Column[int]  # of the budget
    halt: Column[str | None]  # a key of `HALT_DESCRIPTIONS`, if the item must not be delivered


def estimate_platform_yield(
    delivered_count: float, expected_count: float, is_blind: bool = False
) -> float | None:
    """Return the deliveries per expected delivery over all items, or None if the log does not record them.

    `is_blind` means that a whole day logged no delivery and none has been logged since. It gives None even
    if `expected_count` is small.
    """
    if is_blind or (not delivered_count and expected_count >= _MIN_MISSING_DELIVERIES):
        return None
    return compute_smoothed_ctr(delivered_count, expected_count, 1.0, _PRIOR_DELIVERIES)


def compute_slot_prices(
    items: PacingInputs, forecast: SlotForecast, baseline_yield: float | None
) -> SlotPrices:
    """Price `items` for one slot. `baseline_yield` is from `estimate_platform_yield`."""
    spent, delivered, target = items["spent"], items["delivered"], items["target"]
    if baseline_yield is None:  # compensating for deliveries that were only unlogged would spend them twice
        item_yield, estimated_spend = 1.0, np.maximum(spent, target * forecast.elapsed_traffic)
    else:
        item_yield = compute_smoothed_ctr(delivered, items["expected"], baseline_yield, _PRIOR_DELIVERIES)
        unlogged = item_yield * items["unreported"]
        margin = compute_safety_margin(unlogged * forecast.overdue_share, delivered + _PRIOR_DELIVERIES)
        estimated_spend = spent + unlogged + margin
    max_spend = items["left"] - np.sqrt(_FINAL_UNREPORTED_SHARE * target)
    planned_spend = np.minimum(target * forecast.traffic_to_horizon, max_spend)
    required_deliveries = (planned_spend - estimated_spend) * forecast.slot_share
    supply = np.maximum(item_yield * items["reach"] * forecast.slot_traffic, 1e-12)
    share = np.clip(required_deliveries / supply, _MIN_AUDIENCE_SHARE, 1)
    if baseline_yield is None:
        share *= PROBE_DELIVERY_SHARE
    remaining = np.maximum(np.round(items["left"] - estimated_spend), 0).astype(np.int64)

    halt = np.full(len(share), None, object)  # the last assignment takes precedence
    halt[items["reach"] <= 0] = "no_audience"
    halt[remaining == 0] = "spent"
    halt[forecast.is_log_stalled] = "no_events"
    halt[items["days_left"] <= forecast.elapsed_days] = "stage_ended"
    halt[~items["available"]] = "unavailable"
    halt[items["paused"]] = "paused"
    halt[items["shadow"]] = "shadow"
    is_served = ~halt.astype(bool)
    return SlotPrices(
        speed_factor=compute_speed_factor(np.array(list(items["curve"])), share),
        share=share,
        flow=share * items["reach"] * is_served,
        remaining=remaining * is_served,
        halt=halt,
    )
