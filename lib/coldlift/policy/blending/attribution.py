"""Each plan's gain and cost (Uniboost Eq. 4), from replaying requests without it."""

from collections.abc import Callable, Mapping
from itertools import product
from math import comb, lcm
from typing import NamedTuple

import numpy as np

from coldlift.policy.blending.boosting import compute_final_scores
from coldlift.policy.blending.slates import BlendedCandidates, Slates
from coldlift.policy.rates import divide_or_none
from coldlift.schemas.blending import EffectSums, PlanRoiRow

MAX_EXACT_SHAPLEY_PLANS = 6  # more have too many subsets to replay

_PERMUTATION_COUNT, _PERMUTATION_POOL_SIZE = 4, 4093
_MIN_REPLAY_MATCH = 0.9
_COST_EPSILON = 1e-9  # the rounding error between equal values that were summed separately

# Takes which plans are enabled, for all candidates or for each. Returns 1 for each shown candidate, else 0.
type _ReplayFunction = Callable[[np.ndarray], np.ndarray]


class CandidateEffects(NamedTuple):
    """The terms of `EffectSums`: a column for each candidate, a row for each plan, and a last row for all."""

    exposures: np.ndarray
    replayed: np.ndarray
    matched: np.ndarray
    lift_vv: np.ndarray
    displaced: np.ndarray
    value: np.ndarray
    boost_spent: np.ndarray
    cost: np.ndarray
    shapley_cost: np.ndarray


def compute_candidate_effects(slates: Slates, candidates: BlendedCandidates) -> CandidateEffects:
    """Compare the slates with all plans enabled to those without each plan, and to those without any."""
    aligned, boosts, members = candidates["aligned"], candidates["boosts"], candidates["members"]
    plan_count = len(boosts)

    def replay_slates(is_enabled: np.ndarray) -> np.ndarray:
        final_scores = compute_final_scores(aligned, boosts * is_enabled.reshape(plan_count, -1))
        return slates.compute_shown_mask(final_scores).astype(int)

    replayed = replay_slates(np.ones(plan_count))
    gains = replayed - np.array([*map(replay_slates, [*(1 - np.eye(plan_count)), np.zeros(plan_count)])])
    if plan_count <= MAX_EXACT_SHAPLEY_PLANS:
        shapley_gains = _compute_exact_shapley(replay_slates, plan_count)
    else:
        shapley_gains = _estimate_sampled_shapley(replay_slates, plan_count, candidates["request_hash"])
    all_candidates = np.ones(len(aligned), bool)
    is_counted = np.vstack([members, all_candidates])
    return CandidateEffects(
        exposures=is_counted * candidates["shown"].astype(int),
        replayed=is_counted * replayed,
        matched=is_counted * replayed * candidates["shown"],
        lift_vv=gains * np.vstack([members, members.any(axis=0)]),
        displaced=((gains < 0) & np.vstack([~members, all_candidates])).astype(int),
        value=is_counted * replayed * aligned,
        boost_spent=np.vstack([boosts, boosts.sum(axis=0)]) * replayed,
        cost=-gains * aligned,
        shapley_cost=-np.vstack([shapley_gains, gains[-1]]) * aligned,
    )


def build_roi_rows(sums_by_plan: Mapping[str | None, EffectSums], assumed: bool) -> list[PlanRoiRow]:
    """Eq. 4: `roi` is the exposures gained per unit of the anchor lost. The key None is all plans."""
    total, rows = sums_by_plan[None], list[PlanRoiRow]()
    for plan, sums in sums_by_plan.items():
        sums = sums if abs(sums["cost"]) > _COST_EPSILON else sums | {"cost": 0.0}
        roi = sums["lift_vv"] / sums["cost"] if sums["cost"] else None
        share = divide_or_none(sums["exposures"], total["exposures"])
        match = divide_or_none(total["matched"], total["exposures"])
        row = PlanRoiRow(plan=plan, **sums, traffic_share=share, roi=roi, replay_match=match, assumed=assumed)
        rows.append(row)
    return rows


def list_replay_warnings(replay_match: float | None) -> list[str]:
    if replay_match is None or replay_match >= _MIN_REPLAY_MATCH:
        return []
    return [
        f"The replay shows only {replay_match:.0%} of the logged exposures, so lift and cost are "
        "approximate. Check that serving used the published parameters, that inputs.blend_log marks what "
        "was delivered with channel = 'boost', and that no later rule changes the slate."
    ]


def _compute_exact_shapley(replay_slates: _ReplayFunction, plan_count: int) -> np.ndarray:
    """Return each plan's Shapley value in each candidate's exposure, over all subsets of plans."""
    divisors = [plan_count * comb(plan_count - 1, size) for size in range(plan_count)]
    denominator = lcm(*divisors)  # integer weights keep the sums exact
    numerators: np.ndarray | int = 0
    for subset in product((0, 1), repeat=plan_count):
        weights = [denominator // divisors[sum(subset) - bit] * (2 * bit - 1) for bit in subset]
        numerators = numerators + np.outer(weights, replay_slates(np.array(subset)))
    return np.divide(numerators, denominator)


def _estimate_sampled_shapley(
    replay_slates: _ReplayFunction, plan_count: int, request_hashes: np.ndarray
) -> np.ndarray:
    """Estimate `_compute_exact_shapley` from a few permutations, chosen by hash, and their reverses."""
    permutations = np.random.default_rng(0).random((plan_count, _PERMUTATION_POOL_SIZE)).argsort(axis=0)
    gain_sums = np.zeros((plan_count, len(request_hashes)))
    for offset in range(_PERMUTATION_COUNT):
        forward_ranks = permutations[:, (request_hashes + offset) % _PERMUTATION_POOL_SIZE]
        for ranks in (forward_ranks, plan_count - 1 - forward_ranks):
            shown = np.array([replay_slates(ranks < count) for count in range(plan_count + 1)])
            gain_sums += np.take_along_axis(np.diff(shown, axis=0), ranks, axis=0)
    return gain_sums / (2 * _PERMUTATION_COUNT)
