"""Boosts, final scores and the order that they give (Uniboost Eq. 2 and 3)."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coldlift.policy.blending import alignment, boosting
from reference_replay import build_blend_log_strategy

SCORES = st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=30).map(np.array)
MEANS = st.floats(1e-6, 1e6)


@given(SCORES, MEANS, MEANS)
def test_alignment_preserves_the_order_of_the_raw_scores(scores, mu_score, mu_anchor):
    item_ids = np.array([f"{index:02}" for index in range(len(scores))])
    order = boosting.sort_by_score(item_ids, scores)
    aligned = alignment.compute_alignment_scale(mu_score, mu_anchor, "click") * scores[order]
    expected = sorted(item_ids, key=lambda item_id: (-scores[int(item_id)], item_id))
    assert item_ids[order][boosting.sort_by_final_score(aligned)].tolist() == expected


def test_a_boost_is_weight_times_value_plus_bias_for_members_only():
    members = boosting.decode_plan_masks(np.array([0b01, 0b11, 0b00]), 2)
    weights, biases = np.array([[0.5], [0]]), np.array([[1], [2]])
    boosts = boosting.compute_boosts(np.array([0.5, 0.25, 1]), members, weights, biases)
    assert boosts.tolist() == [[1.25, 1.125, 0], [0, 2, 0]]


@given(build_blend_log_strategy())
def test_the_final_score_is_the_aligned_score_plus_all_boosts(blend_log):
    _, candidates = blend_log
    aligned, boosts = candidates["aligned"], candidates["boosts"]
    expected = [score + sum(item_boosts) for score, item_boosts in zip(aligned, boosts.T, strict=True)]
    assert boosting.compute_final_scores(aligned, boosts) == pytest.approx(expected)


@given(build_blend_log_strategy(st.just(3)), st.integers(0, 10**6))
def test_the_boost_of_a_plan_does_not_depend_on_other_plans(blend_log, seed):
    _, candidates = blend_log
    aligned, members = candidates["aligned"], candidates["members"]
    weights, biases = np.random.default_rng(seed).random((2, 3, 1))
    (expected,) = boosting.compute_boosts(aligned, members[:1], weights[:1], biases[:1])
    assert (boosting.compute_boosts(aligned, members, weights, biases)[0] == expected).all()
