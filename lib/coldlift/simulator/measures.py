"""The metrics of a simulated run, as in section 4 of AliBoost."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self, cast

import numpy as np
from scipy import stats

from coldlift.policy.metrics import ecosystem
from coldlift.policy.metrics.ecosystem import LOW_VIEW_THRESHOLD
from coldlift.simulator.interfaces import LoggedEvents
from coldlift.simulator.loop import HISTORY_DAYS
from coldlift.simulator.response_model import NEW_ITEM_DAYS

AGE_LIMITS_DAYS = (3, 7, NEW_ITEM_DAYS)
OUTCOME_NAMES = ("views", "clicks", "pay", "gmv")

_MATURE_WINDOW_DAYS = 3  # from the age `NEW_ITEM_DAYS`, over which an item's lasting traffic is measured


class RelativeChange(NamedTuple):
    """A relative change, and the half-width of its 95% interval over seeds, which is NaN for one seed."""

    value: float
    margin: float


@dataclass(frozen=True)
class DailyItemTotals:
    """Each array has a row for each day of boosting, and a column for each item."""

    age_days: np.ndarray
    views: np.ndarray
    boosted: np.ndarray
    clicks: np.ndarray
    boosted_clicks: np.ndarray
    pay: np.ndarray
    gmv: np.ndarray

    @classmethod
    def from_events(cls, daily_events: Iterable[LoggedEvents], launch_days: np.ndarray) -> Self:
        """Sum `daily_events` by item. They start at day 0, and the first `HISTORY_DAYS` are dropped."""

        def sum_by_item(events: LoggedEvents) -> list[np.ndarray]:
            is_boost, clicks = events["boost"], events["click"]
            weights = (None, is_boost, clicks, is_boost & clicks, events["pay"], events["gmv"])
            return [np.bincount(events["item"], weight, len(launch_days)) for weight in weights]

        totals = np.array([*map(sum_by_item, daily_events)], np.float32)[HISTORY_DAYS:]
        return cls(HISTORY_DAYS + np.arange(len(totals))[:, None] - launch_days, *totals.swapaxes(0, 1))

    def compute_mature_means(self, outcome: str) -> np.ndarray:
        """Return the daily mean of `outcome` for each item whose mature window is in the run's last third."""
        start = -max(len(self.age_days) // 3, _MATURE_WINDOW_DAYS)
        days_mature = self.age_days[start:] - NEW_ITEM_DAYS
        is_in_window = (days_mature >= 0) & (days_mature < _MATURE_WINDOW_DAYS)
        sums = (getattr(self, outcome)[start:] * is_in_window).sum(0)
        return sums[is_in_window.sum(0) == _MATURE_WINDOW_DAYS] / _MATURE_WINDOW_DAYS

    def compute_metrics(self) -> dict[str, float]:
        """Return daily means and ratios, without the run's first third, in which the initial queue drains."""
        is_measured = np.arange(len(self.age_days))[:, None] >= len(self.age_days) // 3
        age_masks = {f"under_{age}": is_measured & (self.age_days < age) for age in AGE_LIMITS_DAYS}
        means = {
            f"{group}_{name}": (getattr(self, name) * mask).sum(dtype=float) / is_measured.sum()
            for group, mask in ({"platform": is_measured} | age_masks).items()
            for name in (*OUTCOME_NAMES, "boosted", "boosted_clicks")
        }
        cold = f"under_{NEW_ITEM_DAYS}"
        is_new, mature_views = age_masks[cold] & (self.age_days >= 0), self.compute_mature_means("views")
        hot_thresholds = ecosystem.compute_hot_threshold(self.views.sum(1), (self.views > 0).sum(1))
        cold_views, cold_boosted = means[f"{cold}_views"], means[f"{cold}_boosted"]
        shares = ecosystem.compute_cold_traffic_shares(cold_views, cold_boosted, means["platform_views"])
        return means | {
            "few_views": _divide_or_nan(int((mature_views < LOW_VIEW_THRESHOLD).sum()), len(mature_views)),
            "few_views_while_new": ((self.views < LOW_VIEW_THRESHOLD) & is_new).sum() / is_new.sum(),
            "cold_ctr": _divide_or_nan(means[f"{cold}_clicks"], cold_views),
            "platform_ctr": _divide_or_nan(means["platform_clicks"], means["platform_views"]),
            "boosted_ctr": _divide_or_nan(means["platform_boosted_clicks"], means["platform_boosted"]),
            **{name: np.nan if share is None else cast(float, share) for name, share in shares.items()},
            "hot_items": ((self.views >= hot_thresholds[:, None]) & is_new).sum() / is_measured.sum(),
        }

    def compute_retention(self, top_count: int, gap_days: int) -> float:
        """Return the mean share of a day's `top_count` most viewed items that still are `gap_days` later."""
        rankings = np.argsort(-self.views, axis=1, kind="stable").tolist()
        pairs = zip(rankings, rankings[gap_days:], strict=False)
        return np.array([ecosystem.compute_top_item_retention(*pair, top_count) for pair in pairs]).mean()


def compute_relative_change(values: Iterable[float], baseline_values: Iterable[float]) -> RelativeChange:
    """Return the relative change of the mean from `baseline_values` to `values`, which are paired by seed."""
    treatment, baseline = np.array([*values]), np.array([*baseline_values])
    ratio = _divide_or_nan(treatment.sum(), baseline.sum())
    if len(treatment) < 2 or np.isnan(ratio):
        return RelativeChange(ratio - 1, np.nan)
    standard_error = stats.sem(treatment - ratio * baseline) / baseline.mean()
    return RelativeChange(ratio - 1, stats.t.ppf(0.975, len(treatment) - 1) * standard_error)


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else np.nan
