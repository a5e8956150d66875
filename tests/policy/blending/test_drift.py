"""Drift and inflation of scores."""

import numpy as np
import pytest

from coldlift.config.blend import BlendConfig
from coldlift.policy.blending import drift


def compute_distributions(seed, previous=None, score_factor=1.0, bias=0.1, row_count=4000):
    """Return a day's rows by `kind` and `plan`. Half the candidates are shown, and half of those are ads."""
    scores, indices = (
        score_factor * np.random.default_rng(seed).uniform(1, 3, row_count),
        np.arange(row_count),
    )
    members = (indices % 4 == 0)[None]
    candidates = {
        "score": scores,
        "score_model": np.full(row_count, ""),
        "is_scaled": np.full(row_count, True),
        "aligned": scores / 2,
        "members": members,
        "boosts": bias * members,
        "shown": indices % 2 == 0,
    }
    previous_rows = [*previous.values()] if previous else []
    rows = drift.compute_score_distributions(candidates, ["ads"], previous_rows, BlendConfig())
    return {(row["kind"], row["plan"]): row for row in rows}


def test_an_unchanged_distribution_gives_no_warning():
    today = compute_distributions(1, previous=compute_distributions(0))
    assert [*today] == [("raw", None), ("aligned", None), ("boost", "ads"), ("boost", None)]
    assert today["raw", None]["percentiles"][24] == pytest.approx(1.5, abs=0.05)
    assert today["raw", None]["drift"] < 0.02
    assert drift.list_drift_warnings([*today.values()]) == []


def test_scores_that_grow_by_half_have_a_drift_of_one_half():
    today = compute_distributions(1, previous=compute_distributions(0), score_factor=1.5)
    assert today["raw", None]["drift"] == pytest.approx(0.5, abs=0.03)
    assert [row["drifted"] for row in today.values()] == [True, True, False, False]
    assert "The raw scores have drifted by 5" in drift.list_drift_warnings([*today.values()])[0]


def test_a_small_sample_is_not_flagged_for_drift():
    today = compute_distributions(1, previous=compute_distributions(0), score_factor=1.5, row_count=40)
    assert not today["raw", None]["drifted"]


def test_inflation_is_the_boost_of_shown_candidates_over_their_aligned_value():
    today = compute_distributions(0, bias=1.5)
    inflation = today["boost", None]["inflation"]
    assert inflation == today["boost", "ads"]["inflation"] == pytest.approx(0.75, abs=0.02)
    assert "The boost scores of all plans inflate" in drift.list_drift_warnings([*today.values()])[-1]
