"""Ranking the candidates of many requests at once."""

import numpy as np
from hypothesis import given

from reference_replay import build_blend_log_strategy, replay_shown_indices


@given(build_blend_log_strategy())
def test_batched_ranking_equals_ranking_each_request_separately(blend_log):
    slates, candidates = blend_log
    expected = replay_shown_indices(slates, candidates, range(len(candidates["boosts"])))
    assert {*np.flatnonzero(candidates["shown"])} == expected


@given(build_blend_log_strategy())
def test_every_shown_candidate_is_feasible_with_or_without_boosts(blend_log):
    slates, candidates = blend_log
    is_feasible = slates.find_feasible_candidates(candidates["plan_mask"])
    assert is_feasible[candidates["shown"]].all()
    assert is_feasible[slates.compute_shown_mask(candidates["aligned"])].all()
