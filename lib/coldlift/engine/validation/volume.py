"""Profiling the event log, and detecting a day whose events or clicks are missing."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import narwhals as nw
import numpy as np

from coldlift.config.settings import Config, QualityConfig
from coldlift.engine.context import RunContext
from coldlift.errors import DataError
from coldlift.policy.delivery.traffic_forecast import BINS_PER_DAY
from coldlift.policy.trials import outages
from coldlift.policy.trials.outages import EventVolume
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY
from coldlift.transforms.counts import aggregate_by_quarter_hour, sum_counts_by_day
from coldlift.transforms.frames import Frame, add_hash_fraction, add_local_date, collect_rows

_ID_MATCH_SAMPLE_SIZE = 200_000
_MAX_BOOSTS_PER_USER = 10


@dataclass(frozen=True)
class EventProfile:
    """The accepted `events` that were read, and their counts by day."""

    events: Frame
    quarter_hour_counts: defaultdict[date, np.ndarray]  # a row of events, and a row of clicks
    boosted_volumes: defaultdict[date, EventVolume]
    rejected_count: int
    id_match_rates: dict[str, float]  # by entity type, the share of events whose id is in its catalog

    @property
    def volumes(self) -> dict[date, EventVolume]:
        days = self.quarter_hour_counts.items()
        return {day: EventVolume(*counts.sum(1).tolist()) for day, counts in days if counts.any()}

    def count_events(self, start_date: date = date.min, end_date: date = date.max) -> int:
        return sum(volume.events for day, volume in self.volumes.items() if start_date <= day <= end_date)

    def count_run_events(self, context: RunContext) -> int:
        """Return the events of `context.date`, or on the first date those of all history."""
        return self.count_events(date.min if context.date == context.first_date else context.date)


class RecordedVolumes(NamedTuple):
    """The recent days' volumes, as earlier runs recorded them."""

    total: dict[date, EventVolume]
    boosted: list[EventVolume]


def profile_events(events: Frame, catalogs: Mapping[str, Frame], timezone: str) -> EventProfile:
    """Count `events`, and look a sample of their ids up in the "item" and "user" `catalogs`, if any.

    A row whose `event_time` is null counts as rejected.
    """
    counts = defaultdict[date, np.ndarray](lambda: np.zeros((2, BINS_PER_DAY), int))
    boosted, rejected_count = defaultdict[date, EventVolume](lambda: EventVolume(0, 0)), 0
    is_boost, click = (nw.col("channel") == "boost").cast(nw.Int32), nw.col("click")
    sums = {"clicks": click.sum(), "boosts": is_boost.sum(), "boost_clicks": (is_boost * click).sum()}
    for row in aggregate_by_quarter_hour(events, timezone, row_count=nw.len(), **sums):
        if day := row["day"]:
            counts[day][:, row["quarter"]] += row["row_count"], row["clicks"]
            boosted[day] = EventVolume(
                boosted[day].events + row["boosts"], boosted[day].clicks + row["boost_clicks"]
            )
        else:
            rejected_count = row["row_count"]
    accepted = events.drop_nulls("event_time")
    event_count = sum(int(day_counts[0].sum()) for day_counts in counts.values())
    match_rates = _compute_id_match_rates(accepted, event_count, catalogs) if catalogs else {}
    return EventProfile(accepted, counts, boosted, rejected_count, match_rates)


def _compute_id_match_rates(
    events: Frame, event_count: int, catalogs: Mapping[str, Frame]
) -> dict[str, float]:
    is_sampled = nw.col("hash_fraction") < _ID_MATCH_SAMPLE_SIZE / max(event_count, 1)
    sample = add_hash_fraction(events, "hash_fraction", 0).filter(is_sampled)
    for entity_type, catalog in catalogs.items():
        ids = catalog.select(f"{entity_type}_id", nw.lit(True).alias(entity_type))
        sample = sample.join(ids, on=f"{entity_type}_id", how="left")
    (counts,) = collect_rows(sample.select(nw.len(), nw.col(*catalogs).count()))
    return {name: counts[name] / counts["len"] if counts["len"] else 1 for name in catalogs}


def read_recorded_volumes(context: RunContext) -> RecordedVolumes:
    counts = context.read_since(tables.COUNTS, context.recent_start_date - ONE_DAY, context.date - ONE_DAY)
    rows = collect_rows(sum_counts_by_day(counts))
    return RecordedVolumes(
        {row["day"]: EventVolume(row["exposures"], row["clicks"]) for row in rows},
        [EventVolume(row["boost_exposures"], row["boost_clicks"]) for row in rows],
    )


def check_daily_volume(
    context: RunContext, profile: EventProfile, recorded: RecordedVolumes
) -> tuple[str | None, bool]:
    """Return what the log of `context.date` is missing, if anything, and whether that is only clicks.

    Raises:
        DataError: The log is empty, or the day is incomplete and `quality.min_volume_ratio` is not 0.
    """
    config, run_date = context.config, context.date
    require_events(volumes := recorded.total | profile.volumes, run_date)
    is_first_run, start_date = run_date == context.first_date, context.recent_start_date - ONE_DAY
    baseline = None if is_first_run else context.history.records[run_date - ONE_DAY].usual_traffic
    previous = [volume for day, volume in volumes.items() if start_date <= day < run_date]
    shortfall = detect_shortfall(profile, run_date, previous, recorded.boosted, baseline, config)
    check_day_complete(run_date, shortfall, volumes, config.quality)
    without_clicks = [EventVolume(volume.events, 0) for volume in previous]
    counts, ratio = profile.quarter_hour_counts[run_date], _get_volume_ratio(config)
    are_events_missing = outages.detect_volume_shortfall(counts, without_clicks, baseline, ratio)
    return shortfall, bool(shortfall and not are_events_missing)


def detect_shortfall(
    profile: EventProfile,
    run_date: date,
    previous_volumes: Sequence[EventVolume],
    previous_boosted_volumes: Sequence[EventVolume],
    baseline_traffic: Sequence[float] | None,
    config: Config,
) -> str | None:
    """Describe the events, clicks or boosted clicks that `run_date` is missing, if it is missing any."""
    counts, ratio = profile.quarter_hour_counts[run_date], _get_volume_ratio(config)
    if shortfall := outages.detect_volume_shortfall(counts, previous_volumes, baseline_traffic, ratio):
        return shortfall
    boosted = profile.boosted_volumes[run_date]
    natural = EventVolume(*(counts.sum(1) - boosted).tolist())
    if not outages.find_missing_boost_clicks(natural, boosted, previous_boosted_volumes, ratio):
        return None
    # One bot could cause that result, so confirm it with a cap on each user's weight.
    events = add_local_date(profile.events, "day", "event_time", config.timezone)
    boosts = events.filter(nw.col("channel") == "boost", nw.col("day") == run_date)
    users = boosts.group_by("user_id").agg(events=nw.len(), clicks=nw.col("click").sum())
    weight = nw.min_horizontal(_MAX_BOOSTS_PER_USER / nw.col("events"), nw.lit(1.0))
    (totals,) = collect_rows(users.select((nw.col(name) * weight).sum() for name in EventVolume._fields))
    capped = EventVolume(**{name: int(total + 0.5) for name, total in totals.items()})
    return outages.find_missing_boost_clicks(natural, capped, previous_boosted_volumes, ratio)


def _get_volume_ratio(config: Config) -> float:
    """With a `min_volume_ratio` of 0 every day is accepted, but the default still marks it as incomplete."""
    return config.quality.min_volume_ratio or QualityConfig().min_volume_ratio


def require_events(volumes: Mapping[date, EventVolume], end_date: date) -> None:
    if not volumes:
        raise DataError(
            f"inputs.events has no events on or before {end_date}. Check --date, timezone and where."
        )


def check_day_complete(
    run_date: date, shortfall: str | None, volumes: Mapping[date, EventVolume], quality_config: QualityConfig
) -> None:
    """Raise `DataError` if there is a `shortfall`, unless `min_volume_ratio` is 0."""
    if shortfall and quality_config.min_volume_ratio:
        last_date = max((day for day in volumes if day <= run_date), default=run_date)
        hint = f" The last day before it that has any is {last_date}." if last_date < run_date else ""
        raise DataError(
            f"inputs.events: {run_date} has {shortfall}.{hint} If its log is still loading, run it again "
            "later. If there is no more, accept it: "
            f"coldlift run --date {run_date} --set quality.min_volume_ratio=0"
        )


def detect_log_start(profile: EventProfile) -> tuple[date, list[str]]:
    """Return the date of `outages.find_log_start`, and a warning if any event precedes it."""
    start_date = outages.find_log_start({day: volume.events for day, volume in profile.volumes.items()})
    if not (outlier_count := profile.count_events(end_date=start_date - ONE_DAY)):
        return start_date, []
    return start_date, [
        f"{outlier_count:,} events from {min(profile.volumes)} on precede the rest of the log, which begins "
        f"on {start_date}. They may have a wrong clock, so no item's launch is dated by them."
    ]
