"""The distribution of traffic between cold and established items (AliBoost 4.1.2 and 4.6)."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from coldlift.policy.rates import divide_or_none
from coldlift.schemas.fields import Column
from coldlift.schemas.metrics import AmplificationCurve, EcosystemRow, TrafficMetrics

LOW_VIEW_THRESHOLD = 10
RETENTION_TOP_COUNTS, RETENTION_LAG_DAYS = (100, 1000), (1, 7, 14, 21, 30)  # Table 6, plus a lag of 1
CTR_RATIO_BIN_EDGES = (0.5, 1.0, 1.5, 2.0, 3.0)  # boosted CTR divided by the platform's natural CTR

_HOT_VIEW_MULTIPLIER = 5


class ItemGroups(TypedDict):
    """One day's items, grouped by the first three fields. The other fields are sums over a group."""

    cold: Column[bool]
    available: Column[bool]
    views: Column[int]  # of each item in the group
    item_count: Column[int]
    boosted_views: Column[int]
    boosted_clicks: Column[int]
    unboosted_clicks: Column[float]  # the clicks expected of the boosted views at each item's natural CTR


class CtrBin(NamedTuple):
    """The counts since admission of the items whose boosted CTR is in one bin."""

    item_count: int
    natural_exposures: int
    boost_exposures: int
    boost_clicks: int


class ColdTrafficShares(TypedDict):
    traffic_share: float | None
    natural_per_boosted: float | None


def compute_hot_threshold(view_count: np.ndarray | int, viewed_item_count: np.ndarray | int) -> np.ndarray:
    """Return the daily views at which an item is hot: a multiple of the mean over viewed items.

    The paper's fixed threshold of 10,000 suits only a platform of its size.
    """
    return _HOT_VIEW_MULTIPLIER * view_count / np.maximum(viewed_item_count, 1)


def compute_cold_traffic_shares(
    cold_views: float, cold_boosted_views: float, total_views: float
) -> ColdTrafficShares:
    """Eq. 24 and 25: cold items' share of views, and their natural views per boosted view."""
    return {
        "traffic_share": divide_or_none(cold_views, total_views),
        "natural_per_boosted": divide_or_none(cold_views - cold_boosted_views, cold_boosted_views),
    }


def compute_traffic_metrics(groups: ItemGroups, gamma: float, hot_threshold: float | None) -> TrafficMetrics:
    """Return one day's metrics. Eq. 3 held if boosted clicks were at least `gamma` times `unboosted_clicks`.

    If `hot_threshold` is None, it is computed from `groups`.
    """
    item_counts, item_views, is_cold = groups["item_count"], groups["views"], groups["cold"]
    views, is_available_cold = item_counts * item_views, is_cold & groups["available"]
    min_hot_views = hot_threshold or compute_hot_threshold(views.sum(), item_counts[item_views > 0].sum())
    boosted_clicks, unboosted_clicks = groups["boosted_clicks"].sum(), groups["unboosted_clicks"].sum()
    ctr_ratio = divide_or_none(boosted_clicks, unboosted_clicks)
    is_hot: np.ndarray = (item_views > 0) & (item_views >= min_hot_views)
    has_few_views: np.ndarray = item_views < LOW_VIEW_THRESHOLD
    cold_views = int(views[is_cold].sum())
    return {
        "views": int(views.sum()),
        "cold_views": cold_views,
        "cold_items": int(item_counts[is_available_cold].sum()),
        "few_views": int(item_counts[is_available_cold & has_few_views].sum()),
        "hot_items": int(item_counts[is_cold & is_hot].sum()),
        "boosted_views": int(groups["boosted_views"].sum()),
        "boosted_clicks": int(boosted_clicks),
        "unboosted_clicks": float(unboosted_clicks),
        **compute_cold_traffic_shares(cold_views, groups["boosted_views"][is_cold].sum(), views.sum()),
        "ctr_ratio": ctr_ratio,
        "undisturbed": None if ctr_ratio is None else ctr_ratio >= gamma,
    }


def compute_top_item_retention(
    earlier_item_ids: Sequence[Any], later_item_ids: Sequence[Any], top_count: int
) -> float | None:
    """Return the share of the earlier top items that remain top items. Both lists are by descending views."""
    earlier_top_ids = set(earlier_item_ids[:top_count])
    return divide_or_none(len(earlier_top_ids & set(later_item_ids[:top_count])), len(earlier_top_ids))


def compute_amplification(ctr_bins: Sequence[CtrBin]) -> AmplificationCurve:
    """Return the alpha of Eq. 1, natural views per boosted view, as a function of the boosted CTR.

    The curve is observational: some of the natural views would have occurred without a boost.
    """
    return {
        "amplification_ctrs": [ctr_bin.boost_clicks / ctr_bin.boost_exposures for ctr_bin in ctr_bins],
        "amplification": [ctr_bin.natural_exposures / ctr_bin.boost_exposures for ctr_bin in ctr_bins],
        "amplification_items": [ctr_bin.item_count for ctr_bin in ctr_bins],
    }


def to_ecosystem_metrics(row: EcosystemRow) -> dict[str, float]:
    """Flatten `row` into metrics. The amplification curve's points are numbered from 1, by ascending CTR."""
    metrics = {name: value for name, value in row.items() if isinstance(value, int | float)}
    for index, (ctr, alpha) in enumerate(
        zip(row["amplification_ctrs"], row["amplification"], strict=True), 1
    ):
        metrics |= {f"amplification.ctr_{index}": ctr, f"amplification.alpha_{index}": alpha}
    return metrics
