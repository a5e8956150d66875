"""The daily transitions of trials (Eq. 4 to 8): `advance_trials`, then admission, then `start_trials`."""

from datetime import date
from typing import TypedDict, cast

import numpy as np

from coldlift.config.settings import ExperimentConfig, StageConfig
from coldlift.policy.holdouts import compute_holdout_mask
from coldlift.policy.trials.admission import compute_daily_target, compute_priority_keys
from coldlift.policy.trials.stage_evaluation import BenchmarkedTrials, compute_ctr_threshold, evaluate_stages
from coldlift.schemas.fields import Column, Int32, NullAsFalse, NullAsZero
from coldlift.schemas.trials import Verdicts

NO_LONGER_COLD_REASON = "no longer cold"

_FINAL_STATUSES = {"graduate": "graduated", "exit": "exited", "starve": "starved", "withdraw": "withdrawn"}


class TrialInputs(BenchmarkedTrials):
    """Yesterday's state plus today's counts, with today's grade and catalog attributes."""

    rank: Column[float | None]  # null, like `graded_stage`, unless the item is available, eligible and cold
    graded_stage: Column[NullAsZero[Int32]]
    stopped: Column[NullAsFalse]  # today does not count toward the `deadline`
    seller_id: Column[str | None]
    paused: Column[NullAsFalse]
    available: Column[NullAsFalse]
    eligible: Column[NullAsFalse]
    launched: Column[NullAsFalse]


class Admissions(Verdicts):
    admitted_stage: Column[NullAsZero[Int32]]  # null unless the item is admitted today


class UpdatedTrials(Verdicts):
    to_stage: Column[Int32]  # 0 unless the trial is active


class TrialBudgets(TypedDict):
    status: Column[str | None]
    budget: Column[NullAsZero[int]]
    spent: Column[NullAsZero[int]]
    unlogged: Column[NullAsZero[int]]
    deadline: Column[date | None]


class TrialRemainders(TypedDict):
    left: Column[int]  # exposures
    days_left: Column[int]


def advance_trials(
    inputs: TrialInputs, stage_config: StageConfig, experiment: ExperimentConfig, today: np.datetime64
) -> Verdicts:
    """Evaluate active trials, withdraw or resume items, and queue new ones. Each has at most one `action`.

    A `stopped` trial is not evaluated, and its `deadline` is extended by one day.
    """
    trials = cast(Verdicts, {name: np.array(values) for name, values in inputs.items()})
    status, is_graded, is_admitted = trials["status"], ~np.isnan(trials["rank"]), trials["stage"] > 0
    is_active, is_withdrawn = status == "active", status == "withdrawn"
    trials["from_stage"] = np.where(is_active, trials["stage"], 0)

    trials["deadline"][is_active & trials["stopped"]] += np.timedelta64(1, "D")
    trials |= evaluate_stages(trials, stage_config, today)
    action, reason, is_skipped = trials["action"], trials["reason"], ~is_active | trials["stopped"]
    action[is_skipped] = reason[is_skipped] = None

    is_unfinished = (status == "queued") | (is_active & ~np.isin(action, ("graduate", "exit", "starve")))
    is_withdrawing = is_unfinished & ~is_graded
    action[is_withdrawing] = "withdraw"
    reason[is_withdrawing] = np.select(
        [~inputs["available"], ~inputs["eligible"], ~inputs["launched"]],
        ["unavailable", "not eligible", "not launched yet"],
        NO_LONGER_COLD_REASON,
    )[is_withdrawing]

    is_resuming = is_withdrawn & is_graded & is_admitted
    action[is_resuming], status[is_resuming] = "admit", "active"
    reason[is_resuming] = "available again; resumes its budget"
    trials["deadline"][is_resuming] += today - trials["ended_on"][is_resuming]

    is_enqueued = ~status.astype(bool) | (is_withdrawn & is_graded & ~is_admitted)
    status[is_enqueued], trials["queued_on"][is_enqueued] = "queued", today
    trials["ended_on"][is_resuming | is_enqueued] = np.datetime64("NaT", "D")

    # Only an item that has not started is enrolled, and only once, so both arms start without boosts.
    is_waiting = is_graded & np.isin(status, ("queued", "holdout"))
    is_held_out = is_waiting.copy()
    is_held_out[is_waiting] = compute_holdout_mask("item", trials["item_id"][is_waiting], experiment)
    is_released = is_waiting & ~is_held_out & (status == "holdout")
    status[is_released], trials["queued_on"][is_released] = "queued", today
    status[is_held_out] = "holdout"
    if experiment.item_holdout:
        is_enrolling = is_waiting & np.isnat(trials["enrolled_on"])
        trials["enrolled_on"][is_enrolling], trials["shadow"][is_enrolling] = today, stage_config.shadow

    is_extended, is_promoted = action == "extend", action == "promote"
    trials["extended"][is_extended] = True
    trials["deadline"][is_extended] = today + np.timedelta64(stage_config.days, "D")
    trials["budget"][is_promoted] += np.take(stage_config.budgets, trials["stage"][is_promoted])
    _enter_stage(trials, is_promoted, trials["stage"][is_promoted] + 1, stage_config, today)
    for final_action, final_status in _FINAL_STATUSES.items():
        status[action == final_action], trials["ended_on"][action == final_action] = final_status, today
    trials["target"] = _compute_targets(trials, today)
    trials["turn_by_rank"], trials["turn_by_wait"] = compute_priority_keys(trials, today)
    return trials


def start_trials(
    admissions: Admissions,
    stage_config: StageConfig,
    today: np.datetime64,
    throttle_rates: tuple[float, float],
) -> UpdatedTrials:
    """Start each item that has an `admitted_stage`, and apply `throttle_rates` to the other trials' targets.

    Eq. 8 would give a failed stage no budget. Here entering stage k grants the budgets of stages 1 to k.
    """
    trials = cast(UpdatedTrials, {name: np.array(values) for name, values in admissions.items()})
    is_starting = admissions["admitted_stage"] > 0
    stages = admissions["admitted_stage"][is_starting]
    trials["status"][is_starting], trials["action"][is_starting] = "active", "admit"
    trials["admitted_on"][is_starting], trials["shadow"][is_starting] = today, stage_config.shadow
    trials["budget"][is_starting] = np.take(stage_config.entry_budgets, stages - 1)
    _enter_stage(trials, is_starting, stages, stage_config, today)
    trials["threshold"][is_starting] = compute_ctr_threshold(trials)[is_starting]
    for index, stage in zip(np.flatnonzero(is_starting), stages, strict=True):
        graded_stage = trials["graded_stage"][index]
        suffix = f", but there is room only at stage {stage}" if stage < graded_stage else ""
        trials["reason"][index] = f"rank {trials['rank'][index]:.1f} earns stage {graded_stage}{suffix}"
    rates = np.where(trials["stage"] > 1, throttle_rates[1], throttle_rates[0])
    throttled_targets = np.floor(trials["target"] * rates).astype(np.int64)
    trials["target"] = np.where(is_starting, _compute_targets(trials, today), throttled_targets)
    trials["to_stage"] = np.where(trials["status"] == "active", trials["stage"], 0)
    return trials


def compute_trial_remainders(trials: TrialBudgets, today: np.datetime64) -> TrialRemainders:
    """Return each trial's remaining budget and days until its `deadline`. Both are 0 unless it is active."""
    is_active = trials["status"] == "active"
    return {
        "left": np.where(
            is_active, np.maximum(trials["budget"] - trials["spent"] - trials["unlogged"], 0), 0
        ),
        "days_left": np.where(is_active, (trials["deadline"] - today).astype(np.int64), 0),
    }


def _enter_stage(
    trials: Verdicts, mask: np.ndarray, stages: np.ndarray, stage_config: StageConfig, today: np.datetime64
) -> None:
    """Store the evaluation parameters with the trial, so that a config change affects only later stages."""
    trials["stage"][mask], trials["gamma"][mask] = stages, np.take(stage_config.gammas, stages - 1)
    trials["entered_on"][mask], trials["extended"][mask] = today, False
    trials["deadline"][mask] = today + np.timedelta64(stage_config.days, "D")
    trials["stage_exposures"][mask] = trials["stage_clicks"][mask] = 0
    trials["min_exposures"][mask], trials["rule"][mask] = stage_config.min_exposures, stage_config.rule


def _compute_targets(trials: TrialBudgets, today: np.datetime64) -> np.ndarray:
    remainders = compute_trial_remainders(trials, today)
    return compute_daily_target(remainders["left"], remainders["days_left"])
