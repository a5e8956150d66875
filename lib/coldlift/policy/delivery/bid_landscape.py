"""Each item's floor (Eq. 3), and its curve: the speed factor at which each share of its audience wins."""

from typing import TypedDict

import numpy as np

from coldlift.policy.rates import compute_natural_ctr
from coldlift.policy.trials.grading import TOP_USER_PERCENTILE
from coldlift.schemas.fields import Column, Float32

# The knots of a curve range from the whole audience down to 1/64 of it.
_KNOT_SHARES = np.r_[1, 0.98, 0.93, 0.84, 0.5 ** (np.arange(1, 13) / 2)]
_KNOT_HALVINGS = -np.log2(_KNOT_SHARES)
_TAIL_START_KNOT = -7
_MIN_TAIL_SLOPE = 0.04  # per halving, so that a price can exclude an audience whose bids are all equal
_STRICT_BOUND_FACTOR = 1 - 1e-5  # a bid must exceed its price, also in single precision


class FloorInputs(TypedDict):
    item_id: Column[str]
    p40: Column[float]
    p95: Column[float]
    natural_exposures: Column[int]
    natural_clicks: Column[int]
    cold_category_ctr: Column[float]


class AudienceBids(FloorInputs):
    """Each list has a value for each user of the item's audience. It is null if there is no audience."""

    bids: Column[list[float] | None]
    factors: Column[list[float] | None]
    visit_rates: Column[list[float] | None]


class BidLandscape(TypedDict):
    floor: Column[float]
    reach: Column[float]  # the daily visits of the users whose bid exceeds `floor`
    curve: Column[
        list[Float32]
    ]  # for each knot, the log of the `bid / (p40 * factor)` that its share exceeds


def compute_floor(items: FloorInputs, gamma: float) -> np.ndarray:
    """Eq. 3 as a lower bound on delivered bids, capped at `p95` so that an item's top users can win."""
    return np.minimum(gamma * compute_natural_ctr(items), items["p95"] * _STRICT_BOUND_FACTOR)


def build_bid_landscape(items: AudienceBids, gamma: float) -> BidLandscape:
    """Summarize each item's bids, weighted by `visit_rates`. The floor is capped so that the top bids win."""
    floor = compute_floor(items, gamma)
    reach, curve = np.zeros(len(floor)), np.zeros((len(floor), len(_KNOT_SHARES)), np.float32)
    for index, bids in enumerate(items["bids"]):
        if bids is None or not np.any(bids):
            continue
        top_bid = np.percentile(bids, TOP_USER_PERCENTILE, method="lower")
        floor[index] = min(floor[index], top_bid * _STRICT_BOUND_FACTOR)
        is_above = bids > floor[index]
        ratios = bids[is_above] / (max(items["p40"][index], 1e-12) * items["factors"][index][is_above])
        visit_rates = items["visit_rates"][index][is_above]
        order = np.lexsort((visit_rates, -ratios))
        cumulative_visits = np.cumsum(visit_rates[order])
        reach[index] = cumulative_visits[-1]
        midpoints = cumulative_visits - visit_rates[order] / 2
        curve[index] = np.interp(_KNOT_SHARES * reach[index], midpoints, np.log(ratios[order]))
    return BidLandscape(floor=floor, reach=reach, curve=curve)


def compute_speed_factor(curves: np.ndarray, audience_share: np.ndarray) -> np.ndarray:
    """Return the S of Eq. 18 at which `audience_share` of each audience wins.

    `curves` has a row for each item. Past its last knot, a curve is extrapolated with an exponential tail.
    """
    halvings, rows = -np.log2(audience_share), np.arange(len(audience_share))
    knots = np.searchsorted(_KNOT_HALVINGS, halvings, side="right") - 1
    tail_width = _KNOT_HALVINGS[-1] - _KNOT_HALVINGS[_TAIL_START_KNOT]
    tail_slope = np.maximum((curves[:, -1] - curves[:, _TAIL_START_KNOT]) / tail_width, _MIN_TAIL_SLOPE)
    slopes = np.column_stack([np.diff(curves) / np.diff(_KNOT_HALVINGS), tail_slope])
    log_factors = curves[rows, knots] + (halvings - _KNOT_HALVINGS[knots]) * slopes[rows, knots]
    return np.exp(log_factors) * _STRICT_BOUND_FACTOR
