"""`check`: validate the config against the inputs, the warehouse and MLflow, and estimate capacity."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial

import narwhals as nw
import numpy as np
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from coldlift.concurrency import run_in_parallel
from coldlift.config import Config
from coldlift.config.dates import MIN_DATE, parse_date
from coldlift.config.inputs import LogSource
from coldlift.config.secrets import redact_uri
from coldlift.engine.inputs import RowCounts
from coldlift.engine.jobs.align import validate_alignment_inputs
from coldlift.engine.traffic import summarize_traffic
from coldlift.engine.validation import volume
from coldlift.engine.validation.catalog import check_catalog_size, mark_eligible_items
from coldlift.errors import SetupError
from coldlift.inputs.deduplication import select_new_events_in_bulk
from coldlift.inputs.parsing import select_accepted_rows, select_rejected_rows
from coldlift.inputs.profiling import InputProfile, profile_inputs
from coldlift.inputs.reader import InputReader, count_input_rows
from coldlift.inputs.validation import check_rejected_share, count_rows, select_unreported_rejections
from coldlift.pipeline.context import open_warehouse
from coldlift.pipeline.daily.spark_inputs import SparkInputs, read_reported_digests
from coldlift.policy import RECENT_DAYS
from coldlift.policy.trials import capacity_planning
from coldlift.policy.trials.capacity_planning import PlatformProfile
from coldlift.store import tables
from coldlift.store.integrity import require_control_rows, require_day_rows
from coldlift.store.run_table import read_run_history
from coldlift.store.spark_errors import translate_spark_errors
from coldlift.store.warehouse import Warehouse
from coldlift.tracking.runs import require_tracking_reachable, resolve_tracking_uri
from coldlift.transforms import anonymous
from coldlift.transforms.counts import count_item_and_user_events
from coldlift.transforms.features import build_item_snapshot, is_trial_candidate
from coldlift.transforms.frames import Frame, collect_rows
from coldlift.transforms.trials import build_active_target_sums
from coldlift.transforms.user_factors import summarize_user_activity

_RECENT_PERIOD = timedelta(RECENT_DAYS - 1)  # from the first recent day to the last


@dataclass(frozen=True)
class CheckResult:
    """What `check` found, on the recent days up to `date`."""

    first_event_date: date  # of the events that were read
    latest_published_date: date | None  # the newest complete day
    date: date
    tracking_uri: str
    platform: PlatformProfile
    capacity_estimate: capacity_planning.CapacityEstimate
    evidence: capacity_planning.BudgetErrorRates
    rows_per_day: dict[str, float]
    stored_bytes: dict[str, int]
    warnings: list[str]


def check(config: Config, day: date | str | None = None, *, spark: SparkSession | None = None) -> CheckResult:
    """Validate the config on the week of events up to a day, and estimate capacity. It writes nothing.

    Args:
        config: From `coldlift.config.load`.
        day: A date, an ISO date, or "yesterday". By default, the last complete day of the log.
        spark: The session to use. By default the active one, or a new local one.

    Returns:
        The platform's traffic and items, the capacity estimate, and `warnings`.

    Raises:
        ColdliftError: A run of that day would fail on the config, an input or the warehouse.
    """
    with open_warehouse(config, spark) as warehouse, translate_spark_errors("check failed"):
        return _run_check(config, warehouse, parse_date(day, config.timezone) if day else None)


def _run_check(config: Config, warehouse: Warehouse, requested_date: date | None) -> CheckResult:
    """Here and below, `base_date` is the complete date that a run would build on, if there is one."""
    warehouse.require_schema()
    history, reader = read_run_history(warehouse), InputReader(warehouse.spark, config)
    base_date = max(
        (day for day in history.complete_dates if day < (requested_date or date.max)), default=None
    )
    ownership_checks = (
        partial(warehouse.require_table_ownership, table) for table in tables.TABLES_BY_NAME.values()
    )
    run_in_parallel(*ownership_checks, max_workers=4)
    require_control_rows(warehouse)
    if base_date:
        require_day_rows(warehouse, history, history.records[base_date], tables.DAILY_STATE_TABLES)

    start_date = base_date - timedelta(RECENT_DAYS) if base_date else MIN_DATE
    end_date = requested_date or parse_date("yesterday", config.timezone)
    count_events = partial(_count_rows_since, warehouse, base_date) if base_date else count_rows
    inputs = profile_inputs(reader, start_date, end_date, count_event_rows=count_events)
    volume.require_events(volumes := inputs.event_profile.volumes, end_date)
    detect_shortfall = partial(_detect_shortfall, inputs.event_profile, config)
    complete_days = (day for day in sorted(volumes, reverse=True) if not detect_shortfall(day))
    run_date = requested_date or next(complete_days, max(volumes))
    for age in reversed(range((run_date - base_date).days if base_date else 1)):
        day = run_date - timedelta(age)
        volume.check_day_complete(
            day, detect_shortfall(day, by_hour=bool(base_date)), volumes, config.quality
        )

    (platform, traffic_warnings), input_warnings, tracking_warnings, stored_bytes = run_in_parallel(
        partial(_profile_platform, config, warehouse, inputs, run_date, base_date),
        partial(_validate_optional_inputs, reader, run_date),
        partial(_list_tracking_warnings, config),
        partial(_measure_table_bytes, warehouse),
    )
    estimate = capacity_planning.estimate_capacity(platform, config)
    error_rates = capacity_planning.compute_error_rates(
        config.stages.budgets[0], platform.natural_ctr, config.stages
    )
    warnings = inputs.warnings + traffic_warnings + input_warnings + tracking_warnings
    if not base_date:
        warnings += _list_launch_date_warnings(inputs, run_date, config)
    if run_date < (last_date := max(volumes)):
        warnings.append(f"The log goes on to {last_date}, but that day has {detect_shortfall(last_date)}.")
    warnings += capacity_planning.list_capacity_warnings(platform, estimate, error_rates, config.stages)
    return CheckResult(
        first_event_date=min(volumes),
        latest_published_date=max(history.complete_dates, default=None),
        date=run_date,
        tracking_uri=redact_uri(resolve_tracking_uri(config)),
        platform=platform,
        capacity_estimate=estimate,
        evidence=error_rates,
        rows_per_day=capacity_planning.estimate_daily_row_counts(platform, estimate, config),
        stored_bytes=stored_bytes,
        warnings=warnings,
    )


def _count_rows_since(warehouse: Warehouse, base_date: date, events: DataFrame) -> RowCounts:
    """Count unreported rejections, and the accepted events after `base_date` (on it, if there are none)."""
    digests = read_reported_digests(warehouse, "events", MIN_DATE, base_date)
    row_counts = count_rows(select_unreported_rejections(select_rejected_rows(events), digests))
    day, accepted = F.to_date("event_time"), select_accepted_rows(events)
    accepted_count = accepted.where(day > base_date).count() or accepted.where(day == base_date).count()
    return row_counts._replace(accepted=accepted_count)


def _detect_shortfall(
    profile: volume.EventProfile, config: Config, run_date: date, by_hour: bool = True
) -> str | None:
    """Compare `run_date` with the week before it. A first run has no baseline to compare `by_hour`."""
    previous = {
        day: totals for day, totals in profile.volumes.items() if 0 < (run_date - day).days <= RECENT_DAYS
    }
    daily_counts = [profile.quarter_hour_counts[day][0] for day in previous]
    baseline = np.sum(daily_counts, axis=0) if previous and by_hour else None
    boosted = [profile.boosted_volumes[day] for day in previous]
    return volume.detect_shortfall(profile, run_date, [*previous.values()], boosted, baseline, config)


def _profile_platform(
    config: Config, warehouse: Warehouse, inputs: InputProfile, run_date: date, base_date: date | None
) -> tuple[PlatformProfile, list[str]]:
    """Compute the counts and items that `ingest` would write, and summarize them."""
    start_date, no_events = run_date - _RECENT_PERIOD, warehouse.create_empty_dataframe(tables.EVENTS)
    events = nw.from_native(select_new_events_in_bulk(inputs.events, no_events, MIN_DATE))
    events = events.filter(nw.col("day") <= run_date)
    previous_items, item_state = (
        nw.from_native(warehouse.read_table(table).where(F.col("date") == F.lit(base_date)))
        for table in (tables.ITEM_FEATURES, tables.ITEM_STATE)
    )
    catalog = mark_eligible_items(
        nw.from_native(inputs.catalog_rows["item"]), config, SparkInputs(config, warehouse)
    )
    if base_date:
        check_catalog_size(previous_items, catalog, run_date, config)
    log_start_date, warnings = (MIN_DATE, []) if base_date else volume.detect_log_start(inputs.event_profile)
    counts = count_item_and_user_events(events)
    items = build_item_snapshot(
        previous_items, catalog, counts, run_date, not base_date, config.timezone, log_start_date
    )

    recent_events = events.filter(nw.col("day") >= start_date)
    counts = count_item_and_user_events(recent_events)
    if len(accounts := anonymous.find_anonymous_accounts(counts)):
        counts = anonymous.count_events_with_anonymous(recent_events, accounts)
    traffic, totals = run_in_parallel(
        partial(summarize_traffic, counts, config, start_date, run_date),
        partial(_aggregate_items, config, run_date, items, item_state),
    )
    activity = summarize_user_activity(counts)
    platform = PlatformProfile(
        daily_exposures=traffic.baseline_exposures,
        natural_ctr=traffic.natural_ctr,
        user_count=activity.user_count,
        visit_rate=activity.compute_visit_rate(traffic.day_count),
        item_count=totals["all"],
        cold_item_count=totals["cold"],
        daily_new_items=totals["new"] / min(RECENT_DAYS, config.stages.max_age_days),
        queued_item_count=totals["queued"] + round(totals["untried"] * (1 - config.experiment.item_holdout)),
        remaining_budget=totals["remaining_budget"],
        running_targets=(totals["first_stage_target"], totals["later_stage_target"]),
    )
    validate_alignment_inputs(config, start_date, recent_events)
    event_count = inputs.event_profile.count_events(start_date, run_date)
    return platform, warnings + anonymous.list_anonymous_warnings(accounts, event_count)


def _aggregate_items(config: Config, run_date: date, items: Frame, item_state: Frame) -> dict[str, int]:
    """A trial that began in shadow mode will restart, so its item counts as untried."""
    is_cold, status = is_trial_candidate(run_date, config.stages.max_age_days), nw.col("status")
    values = {
        "cold": is_cold,
        "new": is_cold & (nw.col("launched_on") >= run_date - _RECENT_PERIOD),
        "untried": is_cold & status.is_null(),
        "queued": is_cold & (status == "queued"),
        "remaining_budget": nw.when(status == "active").then((nw.col("budget") - nw.col("spent")).clip(0)),
    }
    sums = {name: value.cast(nw.Int64).sum() for name, value in values.items()}
    trials = item_state.filter(~nw.col("shadow")).select(
        "item_id", "status", "stage", "budget", "spent", "target"
    )
    rows = items.join(trials, on="item_id", how="left")
    return collect_rows(rows.select(all=nw.len(), **sums, **build_active_target_sums()))[0]


def _list_launch_date_warnings(inputs: InputProfile, run_date: date, config: Config) -> list[str]:
    first_date = min(inputs.event_profile.volumes)
    dated_items = inputs.catalog_rows["item"].where(F.col("launched_at").isNotNull())
    if (run_date - first_date).days >= config.stages.max_age_days or not dated_items.isEmpty():
        return []
    return [
        f"Every item looks new: none has a launched_at, and the log begins on {first_date}. Map launched_at, "
        "give more history, or lower stages.max_age_days."
    ]


def _validate_optional_inputs(reader: InputReader, run_date: date) -> list[str]:
    warnings = []
    for name, source in reader.config.inputs:
        if source and name not in ("events", "items", "users"):
            is_log = isinstance(source, LogSource)
            rows = reader.read_log(name, run_date, run_date) if is_log else reader.read_input(name)
            warnings += check_rejected_share(
                f"inputs.{name}", count_input_rows(name, rows), reader.config.quality
            )
    return warnings


def _list_tracking_warnings(config: Config) -> list[str]:
    try:
        require_tracking_reachable(config)
    except SetupError as error:
        return [f"{error} Days would still be published, and logged later."]
    return []


def _measure_table_bytes(warehouse: Warehouse) -> dict[str, int]:
    queries = (partial(warehouse.get_size_bytes, table) for table in tables.TABLES_BY_NAME.values())
    sizes = run_in_parallel(*queries, max_workers=4)
    return {name: size for name, size in zip(tables.TABLES_BY_NAME, sizes, strict=True) if size}
