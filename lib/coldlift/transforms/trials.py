"""The transforms of the `stages` job: add the day's counts to each trial, evaluate it, and admit items."""

from collections.abc import Mapping
from datetime import date, timedelta
from functools import partial
from itertools import accumulate

import narwhals as nw
import numpy as np

from coldlift.config.settings import ExperimentConfig, StageConfig
from coldlift.policy.delivery.completeness import compute_safety_margin
from coldlift.policy.rates import BENCHMARK_PRIOR_CLICKS, compute_smoothed_ctr
from coldlift.policy.trials.admission import AdmissionQuota
from coldlift.policy.trials.lifecycle import (
    Admissions,
    TrialInputs,
    UpdatedTrials,
    advance_trials,
    start_trials,
)
from coldlift.schemas.trials import Verdicts
from coldlift.transforms.counts import filter_counts
from coldlift.transforms.features import add_category_sums
from coldlift.transforms.frames import Frame, add_global_rank, apply_rule, join_outer, union_frames


def accumulate_trial_exposures(state: Frame, counts: Frame, excess_counts: Frame) -> Frame:
    """Add to yesterday's `state` the boosted exposures and clicks in `counts` that followed admission.

    Those of a queued item count too: a replay may admit it later than the run that it was served from.
    While a trial that started in shadow mode is running, its natural ones count too. `excess_counts`, from
    `frequency.count_excess_exposures`, spend budget but are excluded from the evaluation.
    """
    day, ended_on = nw.col("day"), nw.col("ended_on")
    start_date = nw.coalesce("admitted_on", "queued_on")
    is_shadow = nw.col("shadow") & ~nw.col("admitted_on").is_null()
    periods = state.select("item_id", "entered_on", "ended_on", start_date=start_date, is_shadow=is_shadow)
    rows = filter_counts(counts, "item").join(periods, "item_id", "inner").filter(day > nw.col("start_date"))
    rows = rows.join(excess_counts, ["item_id", "day"], "left")
    includes_natural = nw.col("is_shadow") & (ended_on.is_null() | (day <= ended_on))
    spent = nw.when(includes_natural).then("exposures").otherwise("boost_exposures")
    all_clicks = nw.when(includes_natural).then("clicks").otherwise("boost_clicks")
    excess = nw.col("excess_exposures").fill_null(0)
    clicks = all_clicks - nw.col("excess_clicks").fill_null(0)
    is_in_stage = (day > nw.col("entered_on")).cast(nw.Int32)
    increments = {"spent": spent, "excess": excess, "clicks": clicks}
    increments |= {"stage_exposures": (spent - excess) * is_in_stage, "stage_clicks": clicks * is_in_stage}
    sums = {f"new_{name}": nw.col(name).sum() for name in increments}
    by_item = rows.select("item_id", **increments).group_by("item_id").agg(**sums)
    totals = {name: nw.col(name).fill_null(0) + nw.col(f"new_{name}").fill_null(0) for name in increments}
    return state.join(by_item, "item_id", "left").with_columns(**totals).drop(*sums)


def add_unlogged_deliveries(
    state: Frame, recent_counts: Frame, previous_states: Frame, missing_ratios: Mapping[date, float]
) -> Frame:
    """Set `unlogged` to an upper estimate of the deliveries that the logs of incomplete days lack.

    A day's logged deliveries are multiplied by its value in `missing_ratios`. If that is infinite, the
    day's whole `target` in `previous_states` is assumed to have been delivered.
    """
    if not missing_ratios:
        return state.with_columns(unlogged=nw.lit(0, nw.Int64))
    ratio = nw.coalesce(nw.when(nw.col("day") == day).then(value) for day, value in missing_ratios.items())
    logged, estimate = nw.col("boost_exposures"), nw.col("estimate")
    rows = filter_counts(recent_counts, "item").filter(ratio < np.inf, logged > 0)
    # Adding 2**52 rounds a double half to even on both backends, whose `round` functions differ.
    rows = rows.with_columns(estimate=logged * ratio + 2.0**52 - 2.0**52)
    totals = rows.group_by("item_id").agg(estimate=estimate.sum(), boost_exposures=logged.sum())
    upper_bound = (estimate + compute_safety_margin(estimate, logged)).ceil().cast(nw.Int64)
    state_dates = [day - timedelta(1) for day, value in missing_ratios.items() if value == np.inf]
    targets = previous_states.filter(nw.col("date").is_in(state_dates), ~nw.col("shadow"))
    parts = totals.select("item_id", unlogged=upper_bound), targets.select("item_id", unlogged="target")
    by_item = union_frames(*parts).group_by("item_id").agg(unlogged=nw.col("unlogged").sum())
    return state.drop("unlogged").join(by_item, "item_id", "left")


def add_benchmark_ctr(items: Frame, recent_counts: Frame, platform_ctr: float) -> Frame:
    """Add `benchmark_ctr`: the recent natural CTR of the item's category, shrunk toward `platform_ctr`."""
    members = filter_counts(recent_counts, "item").join(
        items.select("item_id", "category"), "item_id", "inner"
    )
    return add_category_ctr(items, members, platform_ctr, "benchmark_ctr")


def add_category_ctr(items: Frame, category_members: Frame, platform_ctr: float, output_column: str) -> Frame:
    """Add `output_column`: natural CTR of `category_members` by category, shrunk toward `platform_ctr`."""
    sums = {"member_clicks": nw.col("natural_clicks"), "member_exposures": nw.col("natural_exposures")}
    clicks, exposures = map(nw.col, sums)
    ctr = compute_smoothed_ctr(clicks, exposures, platform_ctr, BENCHMARK_PRIOR_CLICKS)
    return (
        add_category_sums(items, category_members, **sums).with_columns(ctr.alias(output_column)).drop(*sums)
    )


def advance_trial_states(
    state: Frame,
    potentials: Frame,
    items: Frame,
    stage_config: StageConfig,
    experiment: ExperimentConfig,
    run_date: date,
) -> Frame:
    """Return `Verdicts` and `seller_id` for each item in `state` or `potentials`, from `advance_trials`."""
    rows = join_outer(state, potentials.select("item_id", "rank", graded_stage="stage"), "item_id")
    items = items.with_columns(launched=(nw.col("launched_on") <= run_date).fill_null(True))
    attributes = "seller_id", "available", "paused", "eligible", "launched", "benchmark_ctr"
    rows = rows.join(items.select("item_id", *attributes), "item_id", "left")
    rows = rows.with_columns(stopped=nw.col("stopped") | nw.col("paused"))
    today = np.datetime64(run_date)
    rule = partial(advance_trials, stage_config=stage_config, experiment=experiment, today=today)
    return apply_rule(rows, rule, TrialInputs, Verdicts, "seller_id")


def exclude_blocked_from_queue(verdicts: Frame, max_per_seller: int | None) -> Frame:
    """Set to null the grade and priorities of each queued item that is paused or over `max_per_seller`.

    A seller's active trials count toward that cap first, and then its queued items in order of rank.
    """
    is_queued, is_active = nw.col("status") == "queued", nw.col("status") == "active"
    is_blocked = is_queued & nw.col("paused")
    if max_per_seller:
        is_counted = ~nw.col("seller_id").is_null() & (is_active | (is_queued & ~is_blocked))
        # Each item that does not count gets a window partition of its own, which avoids skew.
        rows = verdicts.with_columns(uncounted_id=nw.when(~is_counted).then("item_id"))
        position = nw.col("item_id").cum_count()
        position = position.over("seller_id", "uncounted_id", order_by=["turn_by_rank", "item_id"])
        rows = rows.with_columns(is_blocked=is_blocked | (is_queued & (position > max_per_seller)))
        rows = rows.drop("uncounted_id")
    else:
        rows = verdicts.with_columns(is_blocked=is_blocked)
    names = "graded_stage", "turn_by_rank", "turn_by_wait"
    masked = {name: nw.when(~nw.col("is_blocked")).then(name) for name in names}
    return rows.with_columns(**masked).drop("is_blocked")


def build_active_target_sums() -> dict[str, nw.Expr]:
    """Return the aggregations of `item_state` that give `running_targets` of `compute_admission_quota`."""
    return {
        "first_stage_target": nw.when(nw.col("stage") <= 1).then("target").sum(),
        "later_stage_target": nw.when(nw.col("stage") > 1).then("target").sum(),
    }


def admit_queued_items(
    verdicts: Frame, quota: AdmissionQuota, queued_count: int, stage_config: StageConfig, run_date: date
) -> Frame:
    """Fill `quota` from the `queued_count` queued items, by rank and then by wait. Return `UpdatedTrials`."""
    if quota.admits_all:
        rows = verdicts.with_columns(
            admitted_stage=nw.when(nw.col("status") == "queued").then("graded_stage")
        )
    else:
        position, admitted_stage = nw.col("at_or_below"), nw.col("admitted_stage")
        last_positions = enumerate(accumulate(reversed(quota.counts_by_rank)))
        top_stage = len(quota.counts_by_rank)
        by_rank = (nw.when(position <= last).then(top_stage - index) for index, last in last_positions)
        rows = add_global_rank(verdicts, "turn_by_rank", queued_count)
        rows = rows.with_columns(admitted_stage=nw.coalesce(by_rank)).drop("below", "at_or_below")
        rows = rows.with_columns(turn_by_wait=nw.when(admitted_stage.is_null()).then("turn_by_wait"))
        rows = add_global_rank(rows, "turn_by_wait", queued_count)
        by_wait = nw.when(position <= quota.count_by_wait).then(1)
        rows = rows.with_columns(admitted_stage=nw.coalesce(admitted_stage, by_wait))
    today = np.datetime64(run_date)
    rule = partial(start_trials, stage_config=stage_config, today=today, throttle_rates=quota.throttle_rates)
    return apply_rule(rows, rule, Admissions, UpdatedTrials)


def select_transitions(updated_trials: Frame) -> Frame:
    """Return the rows of `transitions`: one for each item that has an `action`."""
    columns = "item_id", "action", "from_stage", "to_stage", "benchmark_ctr", "threshold", "reason"
    rows = updated_trials.filter(~nw.col("action").is_null())
    return rows.select(*columns, exposures="verdict_exposures", clicks="verdict_clicks")
