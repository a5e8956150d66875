"""Random blend logs, and a slow request-by-request replay that the vectorized one is tested against."""

from itertools import permutations

import numpy as np
from hypothesis import strategies as st

from coldlift.policy.blending import boosting
from coldlift.policy.blending.slates import Slates


def generate_blend_log(seed, request_count=30, plan_count=3, max_candidates=9, has_ties=False):
    """Return `Slates` and `BlendedCandidates` for requests of varying size, with overlapping plans."""
    rng = np.random.default_rng(seed)
    candidate_counts = rng.integers(1, max_candidates + 1, request_count)
    request_indices = np.repeat(np.arange(request_count), candidate_counts)
    members = rng.random((plan_count, len(request_indices))) < 0.3
    aligned = rng.lognormal(-1, 0.6, len(request_indices)) * 0.6 ** members.sum(axis=0)
    aligned = np.ceil(aligned * 8) / 8 if has_ties else aligned
    order = np.lexsort((-aligned, request_indices))
    aligned, members = aligned[order], members[:, order]
    weights, biases = rng.integers(0, 4, (2, plan_count, 1)) / 8
    slates = Slates(request_indices, rng.integers(0, candidate_counts + 1))
    boosts = boosting.compute_boosts(aligned, members, weights, biases)
    return slates, {
        "request_index": request_indices,
        "request_hash": request_indices * 7919,
        "aligned": aligned,
        "members": members,
        "plan_mask": 2 ** np.arange(plan_count) @ members,
        "boosts": boosts,
        "shown": slates.compute_shown_mask(boosting.compute_final_scores(aligned, boosts)),
    }


def build_blend_log_strategy(plan_counts=st.integers(1, 4)):  # noqa: B008
    seeds, request_counts = st.integers(0, 10**6), st.integers(1, 12)
    return st.builds(generate_blend_log, seeds, request_counts, plan_counts, has_ties=st.booleans())


def replay_shown_indices(slates, candidates, enabled_plans):
    """Return the indices of the candidates that are shown if only `enabled_plans` add their boosts."""
    shown_indices = set()
    for request_index, slate_size in enumerate(slates.slate_sizes):
        final_scores = {
            index: sum(candidates["boosts"][sorted(enabled_plans), index], candidates["aligned"][index])
            for index in np.flatnonzero(candidates["request_index"] == request_index)
        }
        shown_indices.update(sorted(final_scores, key=lambda index: -final_scores[index])[:slate_size])
    return shown_indices


def replay_slate_value(slates, candidates, enabled_plans):
    """Return the sum of the aligned scores that are shown with `enabled_plans`."""
    shown_indices = replay_shown_indices(slates, candidates, enabled_plans)
    return sum(candidates["aligned"][index] for index in shown_indices)


def compute_exact_shapley(slates, candidates):
    """Return each plan's marginal cost, averaged over all orders of enabling the plans."""
    plan_count = len(candidates["boosts"])
    orders, costs = list(permutations(range(plan_count))), np.zeros(plan_count)
    for order in orders:
        values = [replay_slate_value(slates, candidates, order[:count]) for count in range(plan_count + 1)]
        costs[[*order]] -= np.diff(values)
    return costs / len(orders)
