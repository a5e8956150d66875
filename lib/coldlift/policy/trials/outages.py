"""Detecting outages: a log that lacks events or clicks, and trials that were unserved for most of a day."""

from collections.abc import Mapping, Sequence
from datetime import date
from statistics import median
from typing import NamedTuple

import numpy as np

from coldlift.policy.delivery.traffic_forecast import BINS_PER_DAY

MIN_SERVED_SHARE = 0.5  # of a day, for it to count toward a stage's deadline
MIN_MISSING_COUNT = 200  # fewer events may be missing by chance

_MAX_LOST_SHARE = 0.25  # of a day's baseline traffic
_OUTAGE_VOLUME_RATIO = 0.1  # of the baseline traffic at that time of day
_MIN_CLICK_COUNT, _MIN_BOOST_CLICK_COUNT = 50, 20
_MAX_OUTLIER_SHARE, _MAX_GAP_DAYS = 0.01, 180


class EventVolume(NamedTuple):
    events: int
    clicks: int


def detect_volume_shortfall(
    counts_by_bin: np.ndarray,
    previous_volumes: Sequence[EventVolume],
    baseline_traffic: Sequence[float] | None,
    min_volume_ratio: float,
) -> str | None:
    """Describe what a day's log lacks, or return None if it is complete.

    It is incomplete with under `min_volume_ratio` of the median events or clicks in `previous_volumes`, or
    with a gap of hours. `counts_by_bin` has a row of events and a row of clicks, by quarter hour.
    """
    baseline = [*map(median, zip(*previous_volumes, strict=True))] or [1, 0]
    shares = np.zeros(BINS_PER_DAY)
    if baseline_traffic is not None:
        shares = np.divide(baseline_traffic, np.sum(baseline_traffic))
    for name, counts, expected in zip(EventVolume._fields, counts_by_bin, baseline, strict=True):
        if name == "clicks" and expected < _MIN_CLICK_COUNT:
            continue
        if (total := counts.sum()) < min_volume_ratio * expected:
            return f"{total:,} {name}, against {expected:,.0f} on a usual day" if total else f"no {name}"
        # Events cluster in sessions, so a gap is detected over two hours, then widened to recover its edges.
        min_counts = _OUTAGE_VOLUME_RATIO * expected * _compute_rolling_sum(shares, 4)
        is_gap = _compute_rolling_sum(_compute_rolling_sum(counts, 4) < min_counts, 2) > 0
        lost_share = shares[is_gap].sum()
        if lost_share > _MAX_LOST_SHARE and lost_share * expected >= MIN_MISSING_COUNT:
            return f"almost no {name} in hours that usually bring {lost_share:.0%} of them"
    return None


def find_missing_boost_clicks(
    natural: EventVolume,
    boosted: EventVolume,
    previous_volumes: Sequence[EventVolume],
    min_volume_ratio: float,
) -> str | None:
    """Describe the shortfall, if `boosted` has under `min_volume_ratio` of the CTR of `previous_volumes`.

    With few previous clicks, the limit is a tenth of the `natural` CTR, as new items may be far below it.
    """
    previous_events, previous_clicks = np.sum([EventVolume(0, 0), *previous_volumes], axis=0)
    ctr = natural.clicks / max(natural.events, 1)
    if previous_clicks >= _MIN_BOOST_CLICK_COUNT:
        ctr = min(ctr, previous_clicks / previous_events)
    else:
        min_volume_ratio = min(min_volume_ratio, _OUTAGE_VOLUME_RATIO)
    expected = boosted.events * ctr
    if expected >= _MIN_BOOST_CLICK_COUNT and boosted.clicks < min_volume_ratio * expected:
        return f"{boosted.clicks:,} clicks on {boosted.events:,} boosted exposures, not about {expected:,.0f}"
    return None


def find_log_start(event_counts: Mapping[date, int]) -> date:
    """Return the first day of the log, ignoring earlier outliers from devices with a wrong clock.

    Outliers are a small share of `event_counts` that a gap follows. The gap must exceed `_MAX_GAP_DAYS`,
    unless they are negligible compared with a typical day.
    """
    days = sorted(event_counts)
    counts = np.array([event_counts[day] for day in days])
    typical_count = np.quantile(counts, 0.5, weights=counts, method="inverted_cdf")
    max_start_index = int(np.searchsorted(np.cumsum(counts), _MAX_OUTLIER_SHARE * counts.sum(), "right"))
    start_index = 0
    for index in range(1, max_start_index + 1):
        is_negligible = counts[start_index:index].sum() < _MAX_OUTLIER_SHARE * typical_count
        if (days[index] - days[index - 1]).days > (1 if is_negligible else _MAX_GAP_DAYS):
            start_index = index
    return days[start_index]


def compute_served_share(exposures: np.ndarray, boosted_exposures: np.ndarray) -> float:
    """Return the share of `exposures` from the first time bin that has `boosted_exposures` to the last."""
    served_bins = np.flatnonzero(boosted_exposures)
    return exposures[served_bins[0] : served_bins[-1] + 1].sum() / exposures.sum()


def compute_active_minutes(
    start_minutes: np.ndarray, end_minutes: np.ndarray, day_minutes: int
) -> np.ndarray:
    """Return how long each slot was active: until it expired, the next one started or the day ended."""
    return np.minimum(end_minutes, np.r_[start_minutes[1:], day_minutes]) - start_minutes


def _compute_rolling_sum(counts_by_bin: np.ndarray, radius: int) -> np.ndarray:
    return np.sum([np.roll(counts_by_bin, shift) for shift in range(-radius, radius + 1)], axis=0)
