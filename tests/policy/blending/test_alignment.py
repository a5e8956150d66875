"""The scale from raw scores to the anchor's unit (Uniboost Eq. 1)."""

import pytest

from coldlift.errors import DataError
from coldlift.policy.blending import alignment
from coldlift.policy.blending.alignment import AlignmentMeans, AlignmentScales, MagnitudeBucket


def test_scale_maps_the_mean_score_to_the_mean_anchor():
    scale = alignment.compute_alignment_scale(mu_score=4.0, mu_anchor=0.1, anchor="click")
    assert scale == pytest.approx(0.025)


@pytest.mark.parametrize(
    ("mu_score", "mu_anchor", "expected_column"),
    [(0.0, 0.1, "score"), (-2.0, 0.1, "score"), (float("nan"), 0.1, "score"), (4.0, 0.0, "like")],
)
def test_a_mean_that_is_not_positive_is_rejected(mu_score, mu_anchor, expected_column):
    with pytest.raises(DataError, match=f"mean of {expected_column}"):
        alignment.compute_alignment_scale(mu_score, mu_anchor, "like")


def test_each_model_with_enough_rows_has_its_own_scale():
    model_means = [
        AlignmentMeans("old", 5000, 2, 0.5),
        AlignmentMeans("new", 1000, 10, 0.5),
        AlignmentMeans("canary", 999, 1, 0.5),
    ]
    rows, (warning,) = alignment.fit_alignment_scales(model_means, "click")
    assert alignment.build_alignment_scales(rows) == AlignmentScales({"old": 0.25, "new": 0.05})
    assert "'canary' has no scale" in warning


def test_foundation_scores_give_the_anchor_mean_instead_of_a_scale():
    rows, _ = alignment.fit_alignment_scales(
        [AlignmentMeans("foundation", 10, 2, 0.5)], "click", "foundation"
    )
    assert alignment.build_alignment_scales(rows) == AlignmentScales({}, unscored_anchor_mean=0.5)


def test_too_many_distinct_score_models_are_rejected():
    model_means = [AlignmentMeans(str(index), 1, 1, 1) for index in range(101)]
    with pytest.raises(DataError, match="more than 100 values of score_model"):
        alignment.fit_alignment_scales(model_means, "click")


@pytest.mark.parametrize(
    "outlier",
    [
        MagnitudeBucket(29, 0, 1, 1e9, 1.0),
        MagnitudeBucket(29, 0, 1, -1e9, 1.0),
        MagnitudeBucket(6, 29, 1, 100.0, 1e9),
    ],
)
def test_a_sentinel_score_or_anchor_does_not_change_the_means(outlier):
    buckets = [MagnitudeBucket(6, None, 900, 90_000.0, 0.0), MagnitudeBucket(7, 0, 100, 20_000.0, 100.0)]
    assert alignment.compute_alignment_means(None, [*buckets, outlier]) == (None, 1000, 110, 0.1)
