"""Estimating how many events a log is missing, by comparison with the baseline traffic.

Low traffic cannot be distinguished from lost events, so both count as lost. That can only underdeliver.
"""

from typing import Any

import numpy as np

# Long windows make fewer independent tests, and only they have enough events in a small log.
_MIN_Z_SCORE_BY_WINDOW_MINUTES = dict.fromkeys((15, 30, 60, 120, 240), 3.5) | {480: 3.0, 960: 2.0, 1440: 2.0}
_MIN_COMPLETE_RATIO = 0.75  # of the baseline traffic; ordinary days vary by less
_EVENTS_PER_SESSION = 10  # events are clustered in sessions, which multiplies their variance
_MIN_DAILY_MISSING_SHARE, _MIN_USABLE_RATIO = 0.1, 0.1
_SAFETY_Z_SCORE = 2.0


def estimate_missing_events(
    logged_counts: np.ndarray, expected_counts: np.ndarray, bin_minutes: int = 1
) -> np.ndarray:
    """Return `expected_counts - logged_counts` in each window with significantly too few events, else 0."""
    logged_sums, expected_sums = (np.r_[0, np.cumsum(counts)] for counts in (logged_counts, expected_counts))
    is_incomplete = np.zeros(len(logged_counts), bool)
    for minutes, min_z_score in _MIN_Z_SCORE_BY_WINDOW_MINUTES.items():
        if (width := minutes // bin_minutes) <= len(logged_counts):
            logged, expected = (sums[width:] - sums[:-width] for sums in (logged_sums, expected_sums))
            is_significant = expected - logged > min_z_score * np.sqrt(_EVENTS_PER_SESSION * expected)
            is_deficient = is_significant & (logged < _MIN_COMPLETE_RATIO * expected)
            is_incomplete |= np.convolve(is_deficient, np.ones(width)) > 0
    return np.where(is_incomplete, expected_counts - logged_counts, 0.0)


def estimate_missing_ratio(logged_counts: np.ndarray, expected_counts: np.ndarray, bin_minutes: int) -> float:
    """Return the missing events per logged event over a whole day, or 0 if few are missing.

    The ratio is infinite if `logged_counts` is too low to extrapolate from.
    """
    missing_count = estimate_missing_events(logged_counts, expected_counts, bin_minutes).sum()
    if missing_count < _MIN_DAILY_MISSING_SHARE * expected_counts.sum():
        return 0.0
    is_unusable = logged_counts.sum() < _MIN_USABLE_RATIO * expected_counts.sum()
    return np.inf if is_unusable else float(missing_count / logged_counts.sum())


def compute_safety_margin(unlogged_count: Any, logged_count: Any) -> Any:
    """Return the margin that turns `unlogged_count`, extrapolated from `logged_count`, into an upper bound.

    It covers the sampling error of both counts, which may be arrays or DataFrame expressions.
    """
    return _SAFETY_Z_SCORE * (unlogged_count + unlogged_count**2 / logged_count) ** 0.5
