"""Solving for the biases that give each plan its share at the least cost, which Uniboost leaves unspecified.

The most valuable slates that meet all shares solve a linear program. Its dual variables are the biases: one
for each plan, the same in every request. A bias is therefore the cheapest way to a share, unlike a weight.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from coldlift.policy.blending.boosting import compute_final_scores
from coldlift.policy.blending.slates import Slates, compute_request_positions

GOAL_MULTIPLIERS = np.linspace(0, 2, 9)  # the multiples of its goal for which a plan's bias is published

_MAX_SWEEPS = 300
_SHARE_TOLERANCE = 1e-3  # relative; without it, plans would outbid each other indefinitely
_MAX_FEASIBLE_FRACTION = 0.99  # the last feasible exposures would need an arbitrarily large bias
_EPSILON = 1e-7


class BiasSolution(NamedTuple):
    """Each array has a row for each plan."""

    biases: np.ndarray
    goals: np.ndarray  # the target share, or the achieved share if the target is infeasible
    shares: np.ndarray  # achieved on the given requests
    exposures: np.ndarray  # `shares` as counts
    bias_curves: np.ndarray  # the bias for each of `GOAL_MULTIPLIERS`, with the other plans' biases fixed


def solve_biases(
    slates: Slates,
    base_scores: np.ndarray,
    members: np.ndarray,
    target_shares: np.ndarray,
    at_least: np.ndarray,
) -> BiasSolution:
    """Return the biases that meet `target_shares` when added to `base_scores`, by coordinate descent.

    The target of a plan with `at_least` is only a lower bound, so its bias is never negative.
    """
    plan_count, exposure_count = len(target_shares), slates.exposure_count
    # An upper bound on the share of a plan's members is a lower bound on the share of all other items.
    lower_bounds = np.r_[target_shares, (1 - target_shares) * ~at_least]
    feasible_bounds = _compute_feasible_shares(slates, np.vstack([members, ~members]), lower_bounds)
    min_counts = np.round(feasible_bounds[:plan_count] * exposure_count).astype(int)
    max_counts = np.round((1 - feasible_bounds[plan_count:]) * exposure_count).astype(int)
    biases = np.zeros(plan_count)

    def compute_breakpoints(index: int) -> np.ndarray:
        other_biases = np.where(np.arange(plan_count) == index, 0, biases)
        final_scores = compute_final_scores(base_scores, members * other_biases[:, None])
        return _compute_bias_breakpoints(slates, final_scores, members[index])

    for _ in range(_MAX_SWEEPS):
        previous_biases = biases.copy()
        for index, bounds in enumerate(zip(min_counts, max_counts, strict=True)):
            biases[index] = _update_bias(biases[index], compute_breakpoints(index), *bounds)
        if np.array_equal(biases, previous_biases):
            break

    final_scores = compute_final_scores(base_scores, members * biases[:, None])
    shares = compute_plan_shares(slates, members, final_scores)
    is_infeasible = (feasible_bounds < lower_bounds).reshape(2, plan_count).any(axis=0)
    goals = np.where(is_infeasible, shares, target_shares)
    curves = np.empty((plan_count, len(GOAL_MULTIPLIERS)))
    for index, goal in enumerate(goals):
        breakpoints, counts = compute_breakpoints(index), GOAL_MULTIPLIERS * goal * exposure_count
        curves[index] = [_find_bias_for_exposures(breakpoints, round(count)) for count in counts]
    curves[at_least] = np.maximum(curves[at_least], 0)
    curves[:, GOAL_MULTIPLIERS == 1] = biases[:, None]
    return BiasSolution(biases, goals, shares, np.round(shares * exposure_count).astype(int), curves)


def compute_plan_shares(slates: Slates, members: np.ndarray, final_scores: np.ndarray) -> np.ndarray:
    return members[:, slates.compute_shown_mask(final_scores)].sum(axis=1) / slates.exposure_count


def _compute_feasible_shares(slates: Slates, members: np.ndarray, target_shares: np.ndarray) -> np.ndarray:
    """Return the lower bounds `target_shares`, with those that conflict reduced by a common factor.

    The achievable shares form a polytope. Column generation finds its vertices: each new one is the slates
    that are ranked by the dual prices of the vertices so far.
    """
    goals, is_unresolved = target_shares.astype(float), target_shares > 0
    vertices = [compute_plan_shares(slates, members, member_mask.astype(float)) for member_mask in members]
    while is_unresolved.any():
        factor, dual_prices = _solve_convex_combination(np.array(vertices), goals, is_unresolved)
        if factor >= 1 - _EPSILON:
            break
        vertex = compute_plan_shares(slates, members, dual_prices @ members)
        if dual_prices @ vertex > (np.array(vertices) @ dual_prices).max() + _EPSILON:
            vertices.append(vertex)
        else:
            is_binding = is_unresolved & (dual_prices > _EPSILON)
            goals[is_binding] *= factor * _MAX_FEASIBLE_FRACTION
            is_unresolved &= ~is_binding
    return goals


def _solve_convex_combination(
    vertices: np.ndarray, goals: np.ndarray, is_unresolved: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the largest factor of the unresolved `goals` that a mix of `vertices` meets, and dual prices."""
    is_factor = np.r_[np.zeros(len(vertices)), 1]  # the variables are each vertex's weight, then the factor
    constraints, limits = np.column_stack([-vertices.T, goals * is_unresolved]), -goals * ~is_unresolved
    result = linprog(-is_factor, A_ub=constraints, b_ub=limits, A_eq=[1 - is_factor], b_eq=[1])
    return max(-result.fun, 0.0), -result.ineqlin.marginals


def _compute_bias_breakpoints(slates: Slates, final_scores: np.ndarray, is_member: np.ndarray) -> np.ndarray:
    """Return the ascending biases above each of which a plan gains one exposure.

    In a slate of size k, its best member must outscore the k-th best rival, its second the (k-1)-th, etc.
    """
    order = slates.sort_candidates(final_scores)
    final_scores, is_member = final_scores[order], is_member[order]
    request_indices = slates.request_indices[is_member]
    rival_counts = np.bincount(slates.request_indices[~is_member], minlength=len(slates.slate_sizes))
    rival_positions = slates.slate_sizes[request_indices] - 1 - compute_request_positions(request_indices)
    rival_indices = (np.cumsum(rival_counts) - rival_counts)[request_indices] + rival_positions
    has_rival = rival_positions < rival_counts[request_indices]
    rival_scores = np.r_[final_scores[~is_member], -np.inf][np.where(has_rival, rival_indices.clip(0), -1)]
    return np.sort((rival_scores - final_scores[is_member])[rival_positions >= 0])


def _update_bias(bias: float, breakpoints: np.ndarray, min_exposures: int, max_exposures: int) -> float:
    """Return the bias nearest 0 that gives `min_exposures` to `max_exposures`, or `bias` if it is as good."""
    unbiased_exposures = int(np.searchsorted(breakpoints, 0))
    required_exposures = min(max(unbiased_exposures, min_exposures), max_exposures)
    if required_exposures == unbiased_exposures:
        return 0.0
    best_bias = _find_bias_for_exposures(breakpoints, required_exposures)
    error, min_error = np.abs(np.searchsorted(breakpoints, [bias, best_bias]) - required_exposures).tolist()
    return bias if error <= max(min_error, required_exposures * _SHARE_TOLERANCE, 1) else best_bias


def _find_bias_for_exposures(breakpoints: np.ndarray, required_exposures: int) -> float:
    """Return the midpoint of the two distinct `breakpoints` that come nearest to `required_exposures`."""
    uncontested_count = int(np.searchsorted(breakpoints, -np.inf, side="right"))
    if not len(breakpoints := breakpoints[uncontested_count:]):
        return 0.0
    margin = _EPSILON * (np.abs(breakpoints).max() or 1)
    edges = np.r_[breakpoints[0] - 10 * margin, breakpoints, breakpoints[-1] + 10 * margin]
    gap_indices = np.flatnonzero(np.diff(edges) > margin)
    index = gap_indices[np.abs(gap_indices + uncontested_count - required_exposures).argmin()]
    return float(edges[index : index + 2].mean())
