"""Each plan's lift and cost (Uniboost Eq. 4), against a brute-force replay."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coldlift.policy.blending import attribution
from coldlift.policy.blending.parameter_history import select_replay_candidates
from coldlift.policy.blending.slates import Slates
from reference_replay import (
    build_blend_log_strategy,
    compute_exact_shapley,
    generate_blend_log,
    replay_shown_indices,
    replay_slate_value,
)


def sum_effects(slates, candidates):
    """Return each effect as an array with a sum for each plan, and a last one for all plans."""
    effects = attribution.compute_candidate_effects(*select_replay_candidates(slates, candidates))
    return {name: values.sum(axis=1) for name, values in effects._asdict().items()}


@given(build_blend_log_strategy())
def test_lift_and_cost_equal_a_brute_force_replay(blend_log):
    (_, candidates), sums = blend_log, sum_effects(*blend_log)
    plans = {*range(len(candidates["boosts"]))}
    shown = replay_shown_indices(*blend_log, plans)
    for plan in plans:
        shown_without_plan = replay_shown_indices(*blend_log, plans - {plan})
        members = {*np.flatnonzero(candidates["members"][plan])}
        assert sums["lift_vv"][plan] == len(shown & members) - len(shown_without_plan & members)
        assert sums["displaced"][plan] == len(shown_without_plan - shown - members)
        assert sums["exposures"][plan] == sums["matched"][plan] == len(shown & members)
        assert sums["boost_spent"][plan] == pytest.approx(candidates["boosts"][plan, [*shown]].sum())
        cost = replay_slate_value(*blend_log, plans - {plan}) - replay_slate_value(*blend_log, plans)
        assert sums["cost"][plan] == pytest.approx(cost)


@given(build_blend_log_strategy(st.integers(1, 9)))
def test_shapley_costs_sum_to_the_total(blend_log):
    *plan_costs, total_cost = sum_effects(*blend_log)["shapley_cost"]
    expected = replay_slate_value(*blend_log, ()) - replay_slate_value(*blend_log, range(len(plan_costs)))
    assert (sum(plan_costs), total_cost) == pytest.approx((expected, expected))


@settings(max_examples=20)
@given(build_blend_log_strategy())
def test_shapley_costs_are_the_mean_over_all_permutations_of_plans(blend_log):
    assert sum_effects(*blend_log)["shapley_cost"][:-1] == pytest.approx(compute_exact_shapley(*blend_log))


def test_sampled_permutations_approximate_the_exact_shapley_costs(monkeypatch):
    blend_log = generate_blend_log(0, request_count=3000, plan_count=6, max_candidates=20)
    expected = sum_effects(*blend_log)["shapley_cost"]
    monkeypatch.setattr(attribution, "MAX_EXACT_SHAPLEY_PLANS", 5)
    assert sum_effects(*blend_log)["shapley_cost"] == pytest.approx(expected, abs=0.005 * expected[-1])


def test_two_redundant_plans_have_no_marginal_cost_and_half_the_shapley_cost_each():
    members = np.array([[False, True]] * 2)
    candidates = {"aligned": np.array([1.0, 0.25]), "members": members, "boosts": 1.0 * members}
    candidates["shown"] = np.array([False, True])
    effects = attribution.compute_candidate_effects(Slates(np.zeros(2, int), np.array([1])), candidates)
    sums_by_plan = {
        plan: {name: values[index].sum() for name, values in effects._asdict().items()}
        for index, plan in enumerate(["ads", "sale", None])
    }
    rows = attribution.build_roi_rows(sums_by_plan, assumed=False)
    expected = [(0, 0.375, None), (0, 0.375, None), (0.75, 0.75, 1 / 0.75)]
    assert [(row["cost"], row["shapley_cost"], row["roi"]) for row in rows] == expected
