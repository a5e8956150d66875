"""Admission under a platform-wide daily capacity, which the paper lacks: how many items start, and which."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coldlift.config.settings import StageConfig
from coldlift.policy.holdouts import compute_hash_fraction
from coldlift.schemas.trials import Verdicts

FIRST_STAGE_RESERVED_SHARE = 0.6  # of the capacity; later stages are throttled to free it for queued items
LONGEST_WAIT_RESERVED_SHARE = 0.2  # of the day's admissions


class AdmissionQuota(NamedTuple):
    """How many queued items start today, and how much the targets of active trials are throttled."""

    throttle_rates: tuple[float, float]  # factors on the targets in stage 1, and in later stages
    counts_by_rank: tuple[int, ...]  # admitted to stage 1, 2, ...; the best ranks get the highest stage
    count_by_wait: int  # admitted to stage 1 from the rest, longest wait first
    admits_all: bool  # every queued item starts at its graded stage


class PriorityKeys(NamedTuple):
    """Sort keys of the admission queue, lowest first. They are NaN for an item that is not queued."""

    by_rank: np.ndarray
    by_wait: np.ndarray


def compute_daily_target(remaining_budget: ArrayLike, days_left: ArrayLike) -> np.ndarray:
    """Return `remaining_budget` divided by `days_left`, rounded up."""
    return np.ceil(np.maximum(remaining_budget, 0) / np.maximum(days_left, 1)).astype(np.int64)


def compute_capacity(exposures: float, stage_config: StageConfig, user_holdout: float = 0.0) -> float:
    """Return the limit on the sum of daily targets, for a platform with `exposures` a day.

    The `user_holdout` share is excluded, so that other users are boosted as they would be without a holdout.
    """
    if stage_config.shadow or stage_config.capacity_share is None:
        return np.inf
    return stage_config.capacity_share * exposures * (1 - user_holdout)


def compute_admission_quota(
    daily_capacity: float,
    running_targets: tuple[int, int],
    queued_counts: Mapping[int, int],
    stage_config: StageConfig,
) -> AdmissionQuota:
    """Allocate `daily_capacity` to as many stage 1 admissions as fit, then to higher stages for top ranks.

    `running_targets` has the sums of the active trials' targets in stage 1 and in later stages.
    `queued_counts` has the number of queued items for each graded stage.
    """
    costs = compute_daily_target(stage_config.entry_budgets, stage_config.days)
    demand = [queued_counts.get(stage, 0) for stage in range(1, len(costs) + 1)]
    free_capacity = daily_capacity - sum(running_targets)
    if costs @ demand <= free_capacity:
        return AdmissionQuota((1.0, 1.0), tuple(demand), 0, admits_all=True)

    first_target, later_target = running_targets
    reserved_capacity = FIRST_STAGE_RESERVED_SHARE * daily_capacity - first_target
    admitted_count = int(min(sum(demand), max(free_capacity, reserved_capacity, 0) // costs[0]))
    count_by_wait = round(LONGEST_WAIT_RESERVED_SHARE * admitted_count) if admitted_count < sum(demand) else 0
    free_capacity -= admitted_count * costs[0]
    first_rate = min(daily_capacity / max(first_target, 1), 1.0)
    later_rate = float(np.clip(1 + free_capacity / max(later_target, 1), 0, 1))

    by_rank, pending_count = [admitted_count - count_by_wait] + [0] * (len(costs) - 1), 0
    for index in range(len(costs) - 1, 0, -1):
        pending_count += demand[index]  # an item that does not fit at its stage competes for the one below
        extra_cost = costs[index] - costs[0]
        affordable_count = max(free_capacity, 0) // extra_cost if extra_cost else pending_count
        by_rank[index] = int(min(pending_count, by_rank[0], affordable_count))
        by_rank[0] -= by_rank[index]
        free_capacity -= by_rank[index] * extra_cost
        pending_count -= by_rank[index]
    return AdmissionQuota((first_rate, later_rate), tuple(by_rank), count_by_wait, admits_all=False)


def compute_priority_keys(items: Verdicts, today: np.datetime64) -> PriorityKeys:
    """Order queued items by highest `rank`, and by earliest `queued_on`. A hash of `item_id` breaks ties."""
    is_queued = items["status"] == "queued"
    hash_fractions = np.full(len(is_queued), np.nan)
    hash_fractions[is_queued] = [compute_hash_fraction(item_id) for item_id in items["item_id"][is_queued]]
    by_rank = 100 - items["rank"] + 1e-7 * hash_fractions
    wait_days = (today - items["queued_on"]).astype(np.int64)
    return PriorityKeys(by_rank, by_rank / 101 - wait_days)


def list_admission_warnings(daily_capacity: float, stage_config: StageConfig) -> list[str]:
    """Return a warning for each setting that keeps every queued item from reaching a verdict."""
    warnings = []
    if daily_capacity < (min_target := compute_daily_target(stage_config.budgets[0], stage_config.days)):
        warnings.append(
            f"No item fits: stages.capacity_share allows {daily_capacity:,.0f} exposures a day, "
            f"and stage 1 needs {min_target:,}."
        )
    if stage_config.budgets[0] < stage_config.min_exposures:
        warnings.append("The first of stages.budgets is under stages.min_exposures, so stage 1 will starve.")
    return warnings


def format_no_cold_items_warning(stage_config: StageConfig) -> str:
    return (
        f"No available item is under {stage_config.max_age_days} days old, so no trial can start. "
        "Check launched_at, stages.max_age_days and stages.eligible."
    )
