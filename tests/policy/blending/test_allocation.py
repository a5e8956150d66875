"""The solver for the biases that meet target shares."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

from coldlift.policy.blending import allocation, boosting
from coldlift.policy.blending.slates import Slates
from reference_replay import generate_blend_log


def compute_optimal_value(slates, candidates, target_shares, at_least):
    """Return the highest value of any slates, even fractional ones, that meet `target_shares`."""
    members, exposures = 1.0 * candidates["members"], target_shares * slates.exposure_count
    count = len(candidates["aligned"])
    request_matrix = sparse.csr_array((np.ones(count), (candidates["request_index"], np.arange(count))))
    if at_least:
        inequalities = -members, -exposures
    else:
        inequalities = np.vstack([-members, members]), np.r_[-exposures, exposures]
    equalities = request_matrix, slates.slate_sizes
    return -linprog(-candidates["aligned"], *inequalities, *equalities, bounds=(0, 1)).fun


def solve_targets(slates, candidates, target_shares, at_least=False):
    flags = np.full(len(target_shares), at_least)
    return allocation.solve_biases(
        slates, candidates["aligned"], candidates["members"], np.array(target_shares), flags
    )


def generate_overlapping_plans(seed, plan_count=3, has_ties=False):
    """Return 600 requests that show up to four items each."""
    _, candidates = generate_blend_log(seed, 600, plan_count, max_candidates=30, has_ties=has_ties)
    request_indices = candidates["request_index"]
    return Slates(request_indices, np.minimum(np.bincount(request_indices), 4)), candidates


def generate_disjoint_plans(request_count=500):
    """Each request shows 4 of 13 candidates. Plans 0 and 1 have 4 each, plan 2 has 1, and plan 3 has none."""
    no_plan = 9
    plan_indices = np.tile([0] * 4 + [1] * 4 + [2] + [no_plan] * 4, request_count)
    aligned = np.random.default_rng(0).random(len(plan_indices))
    slates = Slates(np.repeat(np.arange(request_count), 13), np.full(request_count, 4))
    return slates, {"aligned": aligned, "members": plan_indices == np.arange(4)[:, None]}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("at_least", [False, True])
@pytest.mark.parametrize(
    "targets", [[0.3], [0.2, 0.3, 0.4], [0.05, 0.5, 0.5], [0.25, 0.3, 0.3, 0.35, 0.4, 0.4]]
)
def test_the_cost_of_the_biases_is_within_2_percent_of_the_linear_program(seed, targets, at_least):
    slates, candidates = generate_overlapping_plans(seed, len(targets))
    aligned, members = candidates["aligned"], candidates["members"]
    solution = solve_targets(slates, candidates, targets, at_least)
    is_shown = slates.compute_shown_mask(
        boosting.compute_final_scores(aligned, members * solution.biases[:, None])
    )
    assert np.minimum(solution.shares, targets if at_least else 1) == pytest.approx(targets, abs=1e-3)
    assert solution.shares == pytest.approx(members[:, is_shown].mean(axis=1))
    unboosted_value = aligned[slates.compute_shown_mask(aligned)].sum()
    min_cost = unboosted_value - compute_optimal_value(slates, candidates, np.array(targets), at_least)
    assert unboosted_value - aligned[is_shown].sum() == pytest.approx(min_cost, rel=0.02)


def test_a_plan_above_its_share_gets_a_negative_bias_unless_it_has_at_least():
    exact = solve_targets(*generate_overlapping_plans(0), [0.05, 0.3, 0.3])
    lower_bounded = solve_targets(*generate_overlapping_plans(0), [0.05, 0.3, 0.3], at_least=True)
    assert exact.biases[0] < lower_bounded.biases[0] == 0 == lower_bounded.bias_curves[0].max()
    assert lower_bounded.shares[0] > 0.1


def test_tied_scores_give_the_nearest_achievable_shares():
    solution = solve_targets(*generate_overlapping_plans(0, has_ties=True), [0.2, 0.3, 0.4])
    assert solution.shares == pytest.approx([0.2, 0.3, 0.4], abs=0.04)
    assert solution.biases.max() < 0.5


def test_two_plans_with_the_same_members_get_a_share_between_their_targets():
    slates, candidates = generate_overlapping_plans(0, plan_count=1)
    solution = solve_targets(slates, candidates | {"members": candidates["members"][[0, 0]]}, [0.2, 0.3])
    assert 0.2 < solution.goals[0] == solution.goals[1] < 0.3
    assert np.abs(solution.biases).max() < 0.5


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        ([0.35, 0.35, 0.5, 0.1], [0.35, 0.35, 0.25 * 0.99, 0]),
        ([0.9, 0.45, 0.15, 0.1], [0.6 * 0.99, 0.3 * 0.99, 0.1 * 0.99, 0]),
    ],
)
def test_only_infeasible_targets_are_reduced_and_by_a_common_factor(targets, expected):
    solution = solve_targets(*generate_disjoint_plans(), targets)
    assert solution.goals == pytest.approx(expected, abs=0.003)
    assert solution.shares == pytest.approx(expected, abs=0.003)
    assert solution.biases.max() < 2


def test_a_bias_curve_gives_the_bias_for_each_multiple_of_the_goal():
    slates, candidates = generate_overlapping_plans(1, plan_count=1)
    solution, (is_member,) = solve_targets(slates, candidates, [0.3]), candidates["members"]
    for multiplier in (0.75, 1, 1.5):
        bias = np.interp(multiplier, allocation.GOAL_MULTIPLIERS, solution.bias_curves[0])
        is_shown = slates.compute_shown_mask(candidates["aligned"] + bias * is_member)
        assert is_member[is_shown].mean() == pytest.approx(0.3 * multiplier, abs=1e-3)
