"""Estimates for `check`: the capacity, queue time, error rates and table sizes of a config on a platform."""

import math
from bisect import bisect_left
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy

from coldlift.config import Config
from coldlift.config.settings import StageConfig
from coldlift.policy.delivery.audiences import VISITS_PER_TARGET
from coldlift.policy.delivery.traffic_forecast import BINS_PER_DAY, MINUTES_PER_BIN
from coldlift.policy.trials import admission
from coldlift.policy.trials.stage_evaluation import BenchmarkedTrials, evaluate_stages
from coldlift.schemas.fields import to_arrow_schema, to_columns

HIGH_CTR_MULTIPLIER, LOW_CTR_MULTIPLIER = 2.0, 0.5  # times the benchmark CTR
MAX_ERROR_RATE = 0.25  # of the stage 1 verdict on an item with either CTR

_CANDIDATE_BUDGETS = [step * 10**power for power in range(7) for step in (1, 2, 3, 5)]


class PlatformProfile(NamedTuple):
    """The platform on a typical recent day."""

    daily_exposures: float
    natural_ctr: float
    user_count: int  # active on any recent day
    visit_rate: float
    item_count: int
    cold_item_count: int
    daily_new_items: float
    queued_item_count: int  # cold items whose trials have not started
    remaining_budget: int  # of the active trials, in exposures
    running_targets: tuple[int, int]  # summed over stage 1, and over later stages


class CapacityEstimate(NamedTuple):
    daily_capacity: float  # exposures
    committed_exposures: float  # the remaining budgets of active trials, plus entry budgets of queued items
    daily_demand: float  # the entry budgets of one day's new items
    immediate_admissions: int  # items
    min_daily_admissions: float  # items
    max_wait_days: float  # for an item at the end of the queue
    unadmitted_share: float  # an upper bound on the share of new items that never start


class BudgetErrorRates(NamedTuple):
    """How reliable the stage 1 verdict is for a given budget."""

    expected_clicks: float  # at the platform's CTR
    false_exit_rate: float  # at `HIGH_CTR_MULTIPLIER`
    false_pass_rate: float  # at `LOW_CTR_MULTIPLIER`

    @property
    def is_acceptable(self) -> bool:
        return max(self.false_exit_rate, self.false_pass_rate) <= MAX_ERROR_RATE


def estimate_capacity(platform: PlatformProfile, config: Config) -> CapacityEstimate:
    """Estimate supply and demand as if `stages.shadow` were off."""
    stages, experiment = config.stages.model_copy(update={"shadow": False}), config.experiment
    capacity = admission.compute_capacity(platform.daily_exposures, stages, experiment.user_holdout)
    queued_count = platform.queued_item_count
    daily_arrivals = platform.daily_new_items * (1 - experiment.item_holdout)
    mean_entry_budget = float(np.diff([0, *stages.cutoffs, 100]) @ stages.entry_budgets) / 100
    quota = admission.compute_admission_quota(capacity, platform.running_targets, {1: queued_count}, stages)
    admitted_count = sum(quota.counts_by_rank) + quota.count_by_wait
    daily_admissions = admission.FIRST_STAGE_RESERVED_SHARE * capacity / stages.budgets[0]
    return CapacityEstimate(
        daily_capacity=capacity,
        committed_exposures=platform.remaining_budget + queued_count * mean_entry_budget,
        daily_demand=daily_arrivals * mean_entry_budget,
        immediate_admissions=admitted_count,
        min_daily_admissions=daily_admissions,
        max_wait_days=(queued_count - admitted_count) / daily_admissions,
        unadmitted_share=max(1 - daily_admissions / daily_arrivals, 0) if daily_arrivals else 0.0,
    )


def compute_error_rates(budget: int, ctr: float, stage_config: StageConfig) -> BudgetErrorRates:
    """Return the exact probabilities of a wrong stage 1 verdict after `budget` exposures."""
    is_passed = partial(_is_first_stage_passed, budget, ctr, stage_config)
    max_failing_clicks = bisect_left(range(budget + 1), True, key=is_passed) - 1
    false_exit_rate = scipy.stats.binom.cdf(max_failing_clicks, budget, min(HIGH_CTR_MULTIPLIER * ctr, 1))
    false_pass_rate = scipy.stats.binom.sf(max_failing_clicks, budget, min(LOW_CTR_MULTIPLIER * ctr, 1))
    return BudgetErrorRates(budget * ctr, float(false_exit_rate), float(false_pass_rate))


def find_sufficient_budget(ctr: float, stage_config: StageConfig) -> int | None:
    """Return the smallest round stage 1 budget above the configured one whose error rates are acceptable."""
    min_budget = max(stage_config.budgets[0] + 1, stage_config.min_exposures)
    for budget in _CANDIDATE_BUDGETS:
        if budget >= min_budget and compute_error_rates(budget, ctr, stage_config).is_acceptable:
            return budget
    return None


def estimate_daily_row_counts(
    platform: PlatformProfile, estimate: CapacityEstimate, config: Config
) -> dict[str, float]:
    """Return about how many rows a day adds to each large table, by table name."""
    stages = config.stages
    capacity = admission.compute_capacity(platform.daily_exposures, stages, config.experiment.user_holdout)
    min_target = int(admission.compute_daily_target(stages.budgets[0], stages.days))
    trial_count = min(platform.cold_item_count, capacity / min_target)
    total_target = min(capacity, estimate.committed_exposures / stages.days)
    daily_users = platform.user_count * platform.visit_rate
    return {
        "events": platform.daily_exposures,
        "counts": daily_users + min(platform.item_count, platform.daily_exposures),
        "item_features": platform.item_count,
        "user_features": platform.user_count,
        "potentials": platform.cold_item_count,
        "bids": min(
            total_target * VISITS_PER_TARGET / platform.visit_rate, trial_count * platform.user_count
        ),
        "prices": trial_count * BINS_PER_DAY * MINUTES_PER_BIN / config.bidding.slot_minutes,
    }


def list_capacity_warnings(
    platform: PlatformProfile, estimate: CapacityEstimate, error_rates: BudgetErrorRates, stages: StageConfig
) -> list[str]:
    """Return a warning for each setting of `stages` that does not suit `platform`."""
    warnings = admission.list_admission_warnings(estimate.daily_capacity, stages)
    if not platform.cold_item_count:
        warnings.append(admission.format_no_cold_items_warning(stages))
    if estimate.unadmitted_share:
        warnings.append(
            f"Up to {estimate.unadmitted_share:.0%} of new items may never get a trial. Raise "
            "stages.capacity_share, lower the first of stages.budgets, or narrow stages.eligible."
        )
    if estimate.max_wait_days >= stages.max_age_days:
        warnings.append(
            f"Many of the {platform.queued_item_count:,} queued items will pass stages.max_age_days before "
            f"admission, as the queue takes {estimate.max_wait_days:,.0f} days. To start all within "
            f"{stages.max_age_days} days, {', or '.join(_list_queue_remedies(estimate, stages))}."
        )
    if not error_rates.is_acceptable:
        budget = find_sufficient_budget(platform.natural_ctr, stages)
        remedy = f" Raise it to {budget:,}." if budget else ""
        warnings.append(
            f"The first of stages.budgets, {stages.budgets[0]:,}, is too small for a reliable verdict: "
            f"it yields about {error_rates.expected_clicks:.1f} clicks.{remedy}"
        )
    return warnings


def _list_queue_remedies(estimate: CapacityEstimate, stages: StageConfig) -> list[str]:
    """Return config changes, any one of which admits every queued item within `max_age_days`."""
    speedup = estimate.max_wait_days / stages.max_age_days
    item_count = int(estimate.immediate_admissions + estimate.min_daily_admissions * stages.max_age_days)
    remedies = [f"narrow stages.eligible to {item_count:,} items"]
    if (share := math.ceil(1000 * (stages.capacity_share or 1) * speedup) / 1000) <= 1:
        remedies.append(f"set stages.capacity_share to {share:g}")
    if (budget := int(stages.budgets[0] / speedup)) >= stages.min_exposures:
        remedies.append(f"lower the first of stages.budgets to {budget:,}")
    return remedies


def _is_first_stage_passed(budget: int, ctr: float, stages: StageConfig, clicks: int) -> bool:
    """Whether a trial that spent `budget` for `clicks` passes stage 1, at a benchmark of `ctr`."""
    counts = dict.fromkeys(("budget", "spent", "stage_exposures"), budget)
    counts |= {"clicks": clicks, "stage_clicks": clicks, "stage": 1, "min_exposures": 1}
    row = counts | {"item_id": "", "benchmark_ctr": ctr, "gamma": stages.gammas[0], "rule": stages.rule}
    trials = to_columns(pa.Table.from_pylist([row], to_arrow_schema(BenchmarkedTrials)), BenchmarkedTrials)
    return evaluate_stages(trials, stages, np.datetime64("NaT", "D"))["action"][0] != "exit"
