"""The platform's traffic at the start of a slot: reported, not yet reported, and forecast.

Time is in whole minutes since the end of the published date. Traffic is in days of baseline traffic.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from statistics import median_high
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from coldlift.policy.delivery.completeness import estimate_missing_events

MINUTES_PER_BIN, BINS_PER_DAY = 15, 96
LOOKBACK_MINUTES = 12 * 60  # the window in which actual and expected deliveries are compared

_MINUTE = timedelta(minutes=1)
_DECAY_MINUTES = 8 * 60
_CORRECTION_HORIZON_MINUTES = 3 * 60  # a deviation from the target is corrected within this time
_LEVEL_WINDOW_MINUTES = 30  # the level of traffic, relative to the baseline, is measured over this time
_LEVEL_HORIZON_MINUTES = 60  # and is assumed to persist for this time
_PRIOR_EVENTS = 100  # keeps a few events from distorting the baseline or the level
_MIN_SURPLUS_SHARE = 0.05
_OUTAGE_WINDOW_MINUTES, _MIN_MISSING_EVENTS, _MIN_REPORTED_RATIO = 3 * 60, 200, 0.1


def compute_baseline_traffic(exposures: np.ndarray) -> np.ndarray:
    """Return a typical day's exposures per quarter hour. `exposures` has such a row for each recent day.

    Medians make the result robust to one busy or incomplete day.
    """
    smoothed = (np.roll(exposures, -1, axis=1) + 2 * exposures + np.roll(exposures, 1, axis=1)) / 4
    profile = np.median(smoothed, axis=0) + _PRIOR_EVENTS / BINS_PER_DAY / len(exposures)
    return profile / profile.sum() * median_high(exposures.sum(axis=1))


def get_day_start(day: date, timezone: str) -> datetime:
    return datetime.combine(day, time(), ZoneInfo(timezone)).astimezone(UTC)


def get_day_end(day: date, timezone: str) -> datetime:
    return get_day_start(day + timedelta(1), timezone)


def to_local_date(timestamp: datetime, timezone: str) -> date:
    return timestamp.astimezone(ZoneInfo(timezone)).date()


@dataclass(frozen=True)
class SlotForecast:
    """The traffic figures of one slot, which are the same for every item."""

    elapsed_days: int  # whole days since the published date
    elapsed_traffic: float  # the daily targets that should be spent by the start of the slot
    traffic_to_horizon: float  # the daily targets that should be spent by the correction horizon
    slot_share: float  # the slot's share of the traffic until that horizon
    slot_traffic: float  # the traffic expected in the slot
    is_log_stalled: bool  # the log has stopped, so the spend is unknown
    recency_weights: np.ndarray  # for each minute from -LOOKBACK_MINUTES: the weight of a delivery in it
    weighted_traffic: np.ndarray  # for each earlier slot: its reported traffic, weighted by `recency_weights`
    unreported_traffic: np.ndarray  # for each earlier slot: its traffic that is not in the log yet
    overdue_share: float = 0.0  # the share of `unreported_traffic` that is overdue, and may never arrive


class TrafficForecast:
    """The traffic per minute of `day_count` days after `published_date`. A day of any length sums to 1."""

    def __init__(
        self,
        baseline_traffic: Sequence[float] | np.ndarray,
        published_date: date,
        timezone: str,
        day_count: int,
    ) -> None:
        self.origin = get_day_end(published_date, timezone)
        self.daily_exposures = float(np.sum(baseline_traffic))
        midnights = [get_day_end(published_date + timedelta(days), timezone) for days in range(day_count + 1)]
        self._midnight_minutes = np.array([self.to_minute_offset(midnight) for midnight in midnights])
        times = pd.date_range(self.to_timestamp(-LOOKBACK_MINUTES), midnights[-1], freq="min")[:-1]
        local_minutes = (
            times.tz_convert(timezone).tz_localize(None).to_numpy("datetime64[m]").astype(np.int64)
        )
        traffic = np.take(baseline_traffic, local_minutes // MINUTES_PER_BIN % BINS_PER_DAY)
        minutes = np.arange(len(traffic)) - LOOKBACK_MINUTES
        day_indices = np.searchsorted(self._midnight_minutes, minutes, side="right")
        totals = np.r_[self.daily_exposures * MINUTES_PER_BIN, np.bincount(day_indices, traffic)[1:]]
        self._traffic_by_minute = traffic / totals[day_indices]

    def to_minute_offset(self, timestamp: datetime) -> int:
        return (timestamp - self.origin) // _MINUTE

    def to_timestamp(self, minute_offset: int) -> datetime:
        return self.origin + int(minute_offset) * _MINUTE

    def count_surplus(self, reported_counts: np.ndarray) -> float:
        """Return the events of `reported_counts` above the baseline up to its last event, or 0 if few."""
        expected = self._traffic_by_minute[: _find_log_end(reported_counts)].sum() * self.daily_exposures
        surplus = float(reported_counts.sum() - expected)
        return surplus if surplus > _MIN_SURPLUS_SHARE * expected else 0.0

    def forecast_slot(
        self,
        start_minute: int,
        end_minute: int,
        reported_counts: np.ndarray,
        previous_slots: np.ndarray,
        log_delay_minutes: int,
    ) -> SlotForecast:
        """Return the forecast of the slot from `start_minute` to `end_minute`.

        Args:
            reported_counts: The logged exposures in each minute from -LOOKBACK_MINUTES to `start_minute`.
            previous_slots: A row for each earlier slot, in order: its start minute and its expiry minute.
            log_delay_minutes: The log is due up to this long ago, or up to its last event if that is earlier.
                Events that are missing from the due part are overdue.
        """
        # `now`, `log_end`, `due_end` and `horizon` are indices into arrays that start at -LOOKBACK_MINUTES.
        now, log_end = start_minute + LOOKBACK_MINUTES, _find_log_end(reported_counts)
        due_end = max(min(now - log_delay_minutes, log_end), 0)
        baseline, reported = self._traffic_by_minute, reported_counts / self.daily_exposures
        prior, level_start = _PRIOR_EVENTS / self.daily_exposures, max(due_end - _LEVEL_WINDOW_MINUTES, 0)
        windows = slice(level_start, due_end), slice(level_start, now)
        # At least 1, because a log that has started to lose events would otherwise lower the prices.
        level = max(
            1.0, *((reported[span].sum() + prior) / (baseline[span].sum() + prior) for span in windows)
        )
        minutes, overdue = np.arange(now) - LOOKBACK_MINUTES, np.zeros(now)
        due_counts = baseline[:due_end] * self.daily_exposures
        overdue[:due_end] = estimate_missing_events(reported_counts[:due_end], due_counts)
        overdue *= (minutes >= 0) / self.daily_exposures

        # Each minute's row of `previous_slots`, counted from 1. It is 0 if no prices were valid.
        slot_numbers = np.searchsorted(previous_slots[:, 0], minutes, side="right")
        slot_numbers[minutes >= np.r_[0, previous_slots[:, 1]][slot_numbers]] = 0
        ages, is_due, is_priced = start_minute - minutes, np.arange(now) < due_end, slot_numbers > 0
        recency_weights = np.exp(-ages / _DECAY_MINUTES) * (is_due & (ages <= LOOKBACK_MINUTES) & is_priced)
        pending = (level * baseline[:now] - reported) * (~is_due & (minutes >= 0))
        unreported = np.maximum(np.bincount(slot_numbers, pending + overdue, len(previous_slots) + 1)[1:], 0)

        elapsed_days = int(np.searchsorted(self._midnight_minutes, start_minute, side="right")) - 1
        next_midnight = int(self._midnight_minutes[elapsed_days + 1])
        horizon = LOOKBACK_MINUTES + max(
            min(start_minute + _CORRECTION_HORIZON_MINUTES, next_midnight), end_minute
        )
        slot_baseline = baseline[now : end_minute + LOOKBACK_MINUTES]
        return SlotForecast(
            elapsed_days=elapsed_days,
            elapsed_traffic=baseline[LOOKBACK_MINUTES:now].sum(),
            traffic_to_horizon=baseline[LOOKBACK_MINUTES:horizon].sum(),
            slot_share=slot_baseline.sum() / baseline[now:horizon].sum(),
            slot_traffic=slot_baseline.sum() + (level - 1) * slot_baseline[:_LEVEL_HORIZON_MINUTES].sum(),
            is_log_stalled=start_minute > 0 and self._is_log_stalled(reported_counts, due_end),
            recency_weights=recency_weights,
            weighted_traffic=np.bincount(slot_numbers, recency_weights * reported, len(previous_slots) + 1)[
                1:
            ],
            unreported_traffic=unreported,
            overdue_share=float(np.clip(overdue[is_priced].sum() / max(unreported.sum(), 1e-12), 0, 1)),
        )

    def _is_log_stalled(self, reported_counts: np.ndarray, due_end: int) -> bool:
        """Whether the outage window has no events, or very few before the index `due_end`."""
        now, log_end = len(reported_counts), _find_log_end(reported_counts)
        missing_count = self._traffic_by_minute[log_end:now].sum() * self.daily_exposures
        if now - log_end >= _OUTAGE_WINDOW_MINUTES and missing_count >= _MIN_MISSING_EVENTS:
            return True
        window = slice(max(due_end - _OUTAGE_WINDOW_MINUTES, 0), due_end)
        due_count = self._traffic_by_minute[window].sum() * self.daily_exposures
        reported_count = reported_counts[window].sum()
        return bool(due_count >= _MIN_MISSING_EVENTS and reported_count < _MIN_REPORTED_RATIO * due_count)


def _find_log_end(reported_counts: np.ndarray) -> int:
    """Return the index after the last minute that has an event."""
    return int(np.flatnonzero(reported_counts).max(initial=-1)) + 1
