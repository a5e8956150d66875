"""`stages`: evaluate active trials on today's exposures, then admit queued items up to the capacity."""

from datetime import date, timedelta
from typing import NamedTuple

import narwhals as nw

from coldlift.config.settings import StageConfig
from coldlift.engine.context import JobResult, Metrics, RecordChanges, RunContext
from coldlift.engine.outage_detection import mark_stopped_trials
from coldlift.engine.traffic import estimate_log_completeness, get_recent_traffic
from coldlift.policy.trials import admission
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY
from coldlift.transforms import trials
from coldlift.transforms.frames import Frame, collect_rows, union_frames
from coldlift.transforms.frequency import accumulate_boost_views, count_excess_exposures


class _AdmissionDemand(NamedTuple):
    queued_counts: dict[int, int]  # by graded stage
    running_targets: tuple[int, int]  # summed over stage 1, and over later stages
    stopped_count: int  # active trials whose deadline was extended
    seller_capped_count: int  # queued items that `stages.max_per_seller` blocks


def run_stages(context: RunContext) -> JobResult:
    stage_config, experiment = context.config.stages, context.config.experiment
    traffic, completeness = context.run_tasks(
        lambda: get_recent_traffic(context), lambda: estimate_log_completeness(context)
    )
    recent_counts = context.read_since(tables.COUNTS, context.recent_start_date)
    items = context.read_partition(tables.ITEM_FEATURES)
    potentials = context.read_partition(tables.POTENTIALS)

    state = _update_spend(context, recent_counts, completeness.missing_ratios)
    state, stop_reason, is_blind = mark_stopped_trials(context, state, traffic.boosted_exposures)
    items = trials.add_benchmark_ctr(items, recent_counts, traffic.natural_ctr)
    verdicts = trials.advance_trial_states(state, potentials, items, stage_config, experiment, context.date)
    max_per_seller = None if stage_config.shadow else stage_config.max_per_seller
    context.write_partition(tables.VERDICTS, trials.exclude_blocked_from_queue(verdicts, max_per_seller))

    verdicts = context.read_partition(tables.VERDICTS).drop("date")
    demand = _summarize_demand(verdicts)
    capacity = admission.compute_capacity(traffic.capacity_exposures, stage_config, experiment.user_holdout)
    queued_counts = demand.queued_counts
    quota = admission.compute_admission_quota(capacity, demand.running_targets, queued_counts, stage_config)
    state = trials.admit_queued_items(
        verdicts, quota, sum(queued_counts.values()), stage_config, context.date
    )
    outputs = {tables.ITEM_STATE: state, tables.TRANSITIONS: trials.select_transitions(state)}
    context.write_partitions(outputs | {tables.BOOST_VIEWS: _count_boost_views(context, verdicts)})

    warnings = []
    if context.date in completeness.missing_ratios and not stage_config.shadow:
        warnings.append(
            "The day has far fewer events than a usual one. In case the rest were lost, each trial is "
            "charged for the deliveries that they would include, as item_state.unlogged."
        )
    if demand.stopped_count:
        warnings.append(f"The day does not count for {demand.stopped_count:,} trials: {stop_reason}.")
    warnings += _list_quota_warnings(demand, quota, capacity, stage_config)
    metrics = _compute_metrics(context)
    metrics |= {"later_stages_pace": round(quota.throttle_rates[1], 3), "stopped": demand.stopped_count}
    changes = RecordChanges(usual_traffic=completeness.baseline_traffic, is_blind=is_blind)
    return JobResult(metrics, warnings, changes)


def _update_spend(context: RunContext, recent_counts: Frame, missing_ratios: dict[date, float]) -> Frame:
    """Return yesterday's `item_state`, plus the deliveries that this run recorded or found unlogged."""
    state = context.read_previous_partition(tables.ITEM_STATE)
    if not context.config.stages.shadow:
        state = state.filter(~nw.col("shadow"))  # these trials restart when shadow mode ends
    # A day that was accepted with clicks missing can receive events for `late_days`.
    records = context.history.records | {context.date: context.record}
    days = (context.date - timedelta(age) for age in range(context.config.late_days + 1))
    days_without_clicks = [
        day for day in days if day in records and records[day].metrics.get("ingest", {}).get("clicks_missing")
    ]
    previous_views = context.read_previous_partition(tables.BOOST_VIEWS)
    excess = count_excess_exposures(
        previous_views, context.read_partition(tables.EVENTS), days_without_clicks
    )
    state = trials.accumulate_trial_exposures(state, context.read_partition(tables.COUNTS), excess)
    state_dates = context.recent_start_date - ONE_DAY, context.date - ONE_DAY
    previous_states = context.read_date_range(tables.ITEM_STATE, *state_dates)
    return trials.add_unlogged_deliveries(state, recent_counts, previous_states, missing_ratios)


def _summarize_demand(verdicts: Frame) -> _AdmissionDemand:
    is_queued = nw.col("status") == "queued"
    is_stopped = (nw.col("status") == "active") & nw.col("stopped")
    is_capped = is_queued & nw.col("graded_stage").is_null() & ~nw.col("paused")
    sums = trials.build_active_target_sums()
    sums |= {"stopped": is_stopped.cast(nw.Int64).sum(), "capped": is_capped.cast(nw.Int64).sum()}
    groups = verdicts.with_columns(queued_stage=nw.when(is_queued).then("graded_stage")).group_by(
        "queued_stage"
    )
    rows = collect_rows(groups.agg(item_count=nw.len(), **sums))
    first_target, later_target, stopped_count, capped_count = (
        sum(row[name] for row in rows) for name in sums
    )
    queued_counts = {row["queued_stage"]: row["item_count"] for row in rows if row["queued_stage"]}
    return _AdmissionDemand(queued_counts, (first_target, later_target), stopped_count, capped_count)


def _count_boost_views(context: RunContext, verdicts: Frame) -> Frame:
    """Return today's rows of `boost_views`, for the items whose trials may still be served."""
    is_recent = nw.col("ended_on") > context.date - timedelta(context.config.stages.max_age_days)
    may_resume = (nw.col("status") == "withdrawn") & is_recent
    unfinished = verdicts.filter(nw.col("status").is_in(["active", "queued"]) | may_resume)
    previous_views = context.read_previous_partition(tables.BOOST_VIEWS)
    views = accumulate_boost_views(previous_views, context.read_partition(tables.EVENTS))
    return views.join(unfinished.select("item_id"), "item_id", "semi")


def _list_quota_warnings(
    demand: _AdmissionDemand, quota: admission.AdmissionQuota, capacity: float, stage_config: StageConfig
) -> list[str]:
    warnings = []
    if demand.seller_capped_count and quota.admits_all:
        warnings.append(
            f"{demand.seller_capped_count:,} items wait only because their sellers have "
            f"{stage_config.max_per_seller:,} on trial, which is stages.max_per_seller."
        )
    warnings += admission.list_admission_warnings(capacity, stage_config)
    if quota.throttle_rates[0] < 1:
        warnings.append(
            f"Trials in stage 1 need more than the {capacity:,.0f} exposures that stages.capacity_share "
            f"allows, so their targets are throttled to {quota.throttle_rates[0]:.0%}, and later stages to 0."
        )
    return warnings


def _compute_metrics(context: RunContext) -> Metrics:
    """Return the count of items by stage or status and of transitions by action, and the sum of targets."""
    stage_name = nw.concat_str(nw.lit("stage_"), nw.col("stage").cast(nw.String))
    name = nw.when(nw.col("status") == "active").then(stage_name).otherwise("status")
    items = context.read_partition(tables.ITEM_STATE).select("target", name=name)
    groups = union_frames(items, context.read_partition(tables.TRANSITIONS).select(name="action")).group_by(
        "name"
    )
    rows = collect_rows(groups.agg(count=nw.len(), target=nw.col("target").sum()))
    metrics: Metrics = {f"stage_{index + 1}": 0 for index in range(len(context.config.stages.budgets))}
    metrics |= sorted((row["name"], row["count"]) for row in rows)
    return metrics | {"target": sum(row["target"] for row in rows)}
