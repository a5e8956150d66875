"""Evaluating the current stage of each trial: continue, extend, promote or end it (Eq. 5 to 7)."""

from typing import TypedDict

import numpy as np
from scipy.special import betainc

from coldlift.config.settings import StageConfig
from coldlift.policy.rates import ITEM_PRIOR_CLICKS
from coldlift.schemas.fields import Column
from coldlift.schemas.trials import TrialState

# Limits on the probability that an item's CTR reaches its threshold.
EARLY_EXIT_PROBABILITY = 0.2
MIN_PROMOTION_PROBABILITY = 0.3
MIN_GRADUATION_PROBABILITY = 0.5
MAX_COUNTED_VIEWS_PER_USER = 3  # of one item; further views spend budget, and are counted in `excess`


class BenchmarkedTrials(TrialState):
    benchmark_ctr: Column[float | None]  # null for an item that has no row in `item_features`


class StageEvaluation(TypedDict):
    action: Column[str | None]  # None if the stage continues
    reason: Column[str | None]
    verdict_exposures: Column[int]
    verdict_clicks: Column[int]
    threshold: Column[float | None]


def compute_pass_probability(
    threshold: np.ndarray, clicks: np.ndarray, exposures: np.ndarray, benchmark_ctr: np.ndarray
) -> np.ndarray:
    """Return P(CTR >= `threshold`), under a Beta prior of `ITEM_PRIOR_CLICKS` clicks at `benchmark_ctr`."""
    prior_misses = np.maximum(ITEM_PRIOR_CLICKS / benchmark_ctr - ITEM_PRIOR_CLICKS, 1e-6)
    misses = np.maximum(exposures - clicks, 0)
    return 1 - betainc(ITEM_PRIOR_CLICKS + clicks, prior_misses + misses, np.minimum(threshold, 1))


def compute_ctr_threshold(trials: BenchmarkedTrials) -> np.ndarray:
    """Return the right-hand side of Eq. 5 and 6."""
    return trials["gamma"] * trials["benchmark_ctr"]


def evaluate_stages(
    trials: BenchmarkedTrials, stage_config: StageConfig, today: np.datetime64
) -> StageEvaluation:
    """Eq. 7: return each trial's `action`, with the counts and the `threshold` that decided it.

    Eq. 7 defines neither the end of a stage nor 0/0. Here a stage ends when its `budget` is spent or its
    `deadline` is reached. With fewer than `min_exposures`, it is extended once, and then the trial is
    starved. The rule `posterior` pools the counts of all stages.
    """
    is_spent = trials["spent"] >= trials["budget"]
    is_admitted = trials["stage"] > 0
    has_ended = is_admitted & (is_spent | (today >= trials["deadline"]))
    is_last_stage = trials["stage"] >= len(stage_config.budgets)
    min_exposures, is_posterior = trials["min_exposures"], trials["rule"] == "posterior"
    has_stage_evidence = trials["stage_exposures"] >= min_exposures
    has_pooled_evidence = trials["spent"] - trials["excess"] >= min_exposures
    # Overdelivery can spend the next stage's budget before that stage has any exposures of its own.
    has_evidence = has_stage_evidence | (is_spent & has_pooled_evidence)
    is_decided = has_ended & has_evidence
    # An item that was never admitted has no stage, so its withdrawal reports its total counts.
    is_pooled = has_evidence & ~has_stage_evidence | is_posterior | ~is_admitted
    threshold = compute_ctr_threshold(trials)
    clicks, exposures = _select_counts(trials, is_pooled)

    probability = compute_pass_probability(threshold, clicks, exposures, trials["benchmark_ctr"])
    probability = np.where(is_posterior, probability, np.nan)
    min_probability = np.where(is_last_stage, MIN_GRADUATION_PROBABILITY, MIN_PROMOTION_PROBABILITY)
    min_probability[~is_decided] = EARLY_EXIT_PROBABILITY
    observed_ctr = clicks / np.maximum(exposures, 1)
    has_passed = np.where(is_posterior, probability >= min_probability, observed_ctr >= threshold)
    is_early_exit = has_pooled_evidence & (probability < EARLY_EXIT_PROBABILITY)

    action = np.full(len(has_ended), None, object)
    lacks_evidence = has_ended & ~has_evidence & ~is_early_exit
    action[lacks_evidence] = np.where(trials["extended"], "starve", "extend")[lacks_evidence]
    action[is_decided & has_passed] = np.where(is_last_stage, "graduate", "promote")[is_decided & has_passed]
    action[is_early_exit | (is_decided & ~has_passed)] = "exit"

    clicks, exposures = _select_counts(trials, is_pooled & ~lacks_evidence)
    reason = np.full(len(has_ended), None, object)
    for i in np.flatnonzero(lacks_evidence):
        suffix = " even after an extension" if trials["extended"][i] else ""
        reason[i] = f"{exposures[i]} exposures in this stage{suffix}; a verdict needs {min_exposures[i]}"
    for i in np.flatnonzero(action.astype(bool) & ~lacks_evidence):
        reason[i] = _format_reason(clicks[i], exposures[i], threshold[i], probability[i], min_probability[i])
    return StageEvaluation(
        action=action, reason=reason, verdict_exposures=exposures, verdict_clicks=clicks, threshold=threshold
    )


def _select_counts(trials: TrialState, is_pooled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the clicks and exposures of all stages where `is_pooled`, and otherwise of the current one."""
    clicks = np.where(is_pooled, trials["clicks"], trials["stage_clicks"])
    return clicks, np.where(is_pooled, trials["spent"] - trials["excess"], trials["stage_exposures"])


def _format_reason(
    clicks: int, exposures: int, threshold: float, probability: float, min_probability: float
) -> str:
    prefix = f"CTR {clicks / exposures:.2%} over {exposures} exposures"
    if np.isnan(probability):
        return f"{prefix}, against a threshold of {threshold:.2%}"
    return (
        f"{prefix}: {probability:.1%} likely to reach {threshold:.2%}, where {min_probability:.0%} is needed"
    )
