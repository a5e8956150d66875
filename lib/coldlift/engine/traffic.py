"""Statistics of the platform's recent traffic: its volume, its natural CTR and the gaps in its log."""

from collections import defaultdict
from datetime import date, timedelta
from statistics import median_low
from typing import NamedTuple

import narwhals as nw
import numpy as np

from coldlift.config import Config
from coldlift.engine.context import RunContext
from coldlift.errors import DataError
from coldlift.policy.delivery.completeness import estimate_missing_ratio
from coldlift.policy.delivery.traffic_forecast import BINS_PER_DAY, MINUTES_PER_BIN, compute_baseline_traffic
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY
from coldlift.transforms.counts import aggregate_by_quarter_hour, filter_counts
from coldlift.transforms.frames import Frame, collect_rows


class TrafficSummary(NamedTuple):
    day_count: int  # recent days that have events
    capacity_exposures: (
        int  # what `stages.capacity_share` applies to: the baseline, or today's count if lower
    )
    baseline_exposures: int  # on the median day
    boosted_exposures: int  # today
    natural_ctr: float


class LogCompleteness(NamedTuple):
    baseline_traffic: list[float]  # exposures in each quarter hour of local time
    missing_ratios: dict[date, float]  # missing events per logged event, on each incomplete day


def get_recent_traffic(context: RunContext) -> TrafficSummary:
    """Query the recent `counts`. An incomplete day does not lower `capacity_exposures`."""
    counts = context.read_since(tables.COUNTS, context.recent_start_date)
    traffic = summarize_traffic(counts, context.config, context.recent_start_date, context.date)
    if context.record.is_incomplete:
        return traffic._replace(capacity_exposures=traffic.baseline_exposures)
    return traffic


def summarize_traffic(counts: Frame, config: Config, start_date: date, end_date: date) -> TrafficSummary:
    """Summarize the `counts` of the days from `start_date` through `end_date`, which is today."""
    sums = {name: nw.col(name).sum() for name in ("exposures", "natural_exposures", "natural_clicks")}
    days = collect_rows(filter_counts(counts, "item").group_by("day").agg(**sums))
    clicks, exposures = (sum(row[name] for row in days) for name in ("natural_clicks", "natural_exposures"))
    require_natural_clicks(config, start_date, end_date, min(clicks, exposures))
    today = next((row for row in days if row["day"] == end_date), dict.fromkeys(sums, 0))
    baseline = median_low(row["exposures"] for row in days)
    boosted, natural_ctr = today["exposures"] - today["natural_exposures"], min(clicks / exposures, 1.0)
    return TrafficSummary(len(days), min(today["exposures"], baseline), baseline, boosted, natural_ctr)


def estimate_log_completeness(context: RunContext) -> LogCompleteness:
    """Compare each recent day on which trials were served with the baseline of all recent days."""
    events = context.read_since(tables.EVENTS, context.recent_start_date)
    logged = defaultdict[date, np.ndarray](lambda: np.zeros(BINS_PER_DAY))
    for row in aggregate_by_quarter_hour(events, context.config.timezone, total=nw.col("exposure").sum()):
        logged[row["day"]][row["quarter"]] += row["total"]
    baseline = compute_baseline_traffic(np.array([logged[day] for day in sorted(logged)]))
    first_served_date = max(context.first_date + ONE_DAY, context.recent_start_date)
    days = (context.date - timedelta(age) for age in range((context.date - first_served_date).days + 1))
    ratios = {day: estimate_missing_ratio(logged[day], baseline, MINUTES_PER_BIN) for day in days}
    return LogCompleteness(baseline.tolist(), {day: ratio for day, ratio in ratios.items() if ratio})


def require_natural_clicks(config: Config, start_date: date, end_date: date, click_count: int) -> None:
    """Raise `DataError` if `click_count`, the natural clicks from `start_date` through `end_date`, is 0."""
    if not click_count:
        source = "event_id, inputs.clicks" if config.inputs.clicks else "click"
        raise DataError(
            f"inputs.events has no natural clicks from {start_date} to {end_date}, so there is no "
            f"benchmark CTR to evaluate items against. Check {source} and channel."
        )
