"""Sample sizes and date ranges of the events that each training step reads."""

from collections.abc import Iterable, Mapping
from datetime import date, timedelta
from itertools import accumulate

from coldlift.model.columns import count_values_per_row
from coldlift.model.spec import ModelSpec

# The gate's share of recent cold events. No seed is negative, so its hash is independent of other samples.
VALIDATION_SHARE, MAX_VALIDATION_ROWS, VALIDATION_SALT = 0.1, 200_000, -1

_MAX_ROWS_PER_SHARD = 500_000
_MAX_VALUES_PER_SHARD = 60_000_000  # the tighter limit when rows have wide vectors
_SAMPLE_TO_SHARD_RATIO = 0.6
_MIN_REFIT_DAYS = 30


def compute_rows_per_shard(spec: ModelSpec) -> int:
    return min(_MAX_ROWS_PER_SHARD, _MAX_VALUES_PER_SHARD // count_values_per_row(spec))


def compute_task_sample_fraction(row_count: int, spec: ModelSpec) -> float:
    """Return the fraction of `row_count` rows to sample for a fit that runs in a single task."""
    return _SAMPLE_TO_SHARD_RATIO * compute_rows_per_shard(spec) / max(row_count, 1)


def find_window_start_date(min_row_count: float, row_counts_by_date: Mapping[date, float]) -> date | None:
    """Return the latest date from which there are `min_row_count` rows, or None if there are fewer."""
    days = sorted(row_counts_by_date, reverse=True)
    totals = accumulate(row_counts_by_date[day] for day in days)
    return next((day for day, total in zip(days, totals, strict=True) if total >= min_row_count), None)


def find_refit_start_date(
    row_counts_by_date: Mapping[date, float], run_date: date, max_rows: int
) -> date | None:
    """Return the latest date that gives `_MIN_REFIT_DAYS` and `max_rows`, or None for all history."""
    start_date = find_window_start_date(max_rows, row_counts_by_date) or date.min
    start_date = min(start_date, run_date - timedelta(_MIN_REFIT_DAYS - 1))
    # The partition of the first run holds the events of all earlier days.
    return start_date if start_date > min(row_counts_by_date) else None


def split_at_median_hour(row_counts_by_hour: Iterable[tuple[int, int]]) -> tuple[int, int, int]:
    """Return the hour of the median row, the count of rows through that hour, and the count after it."""
    counts = sorted(row_counts_by_hour)
    total_count, cumulative_count, median_hour = sum(count for _, count in counts), 0, 0
    for median_hour, count in counts:  # noqa: B007
        cumulative_count += count
        if cumulative_count >= total_count / 2:
            break
    return median_hour, cumulative_count, total_count - cumulative_count
