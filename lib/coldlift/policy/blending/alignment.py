"""Scaling raw ranking scores to the unit of the anchor outcome (Uniboost Eq. 1)."""

import math
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from coldlift.errors import DataError
from coldlift.policy.blending.slates import compute_request_positions
from coldlift.schemas.blending import AlignmentRow

MAX_SCORE_MODELS = 100

_MIN_ROW_COUNT = 1000  # for each model but the most frequent
_BULK_QUANTILE, _MAX_DOUBLINGS = 0.9, 7  # an outlier is over about 128 times the 90th percentile
_TOP_SCORE_COUNT = 10  # the candidates of a request that approximate its shown items


class AlignmentMeans(NamedTuple):
    """The mean score and the mean anchor, over the same exposures of one `score_model`."""

    score_model: str | None
    row_count: int
    mu_score: float
    mu_anchor: float


class MagnitudeBucket(NamedTuple):
    """Sums over the events with the same binary exponents of score and anchor. That of zero is None."""

    score_magnitude: int | None
    anchor_magnitude: int | None
    row_count: int
    score_sum: float
    anchor_sum: float


class AlignmentScales(NamedTuple):
    """One date's scales. If its events had no `score`, each request is scaled to `unscored_anchor_mean`."""

    by_model: Mapping[str, float]  # the key is "" if the log has no `score_model`
    unscored_anchor_mean: float | None = None


def compute_alignment_means(score_model: str | None, buckets: Sequence[MagnitudeBucket]) -> AlignmentMeans:
    """Return the means over `buckets`, without those far above the bulk of the nonzero values."""
    for get_magnitude in (attrgetter("score_magnitude"), attrgetter("anchor_magnitude")):
        nonzero = [bucket for bucket in buckets if get_magnitude(bucket) is not None]
        magnitudes, weights = [*map(get_magnitude, nonzero)], [bucket.row_count for bucket in nonzero]
        if any(weights):
            bulk_magnitude = np.quantile(magnitudes, _BULK_QUANTILE, weights=weights, method="inverted_cdf")
            outliers = {magnitude for magnitude in magnitudes if magnitude > bulk_magnitude + _MAX_DOUBLINGS}
            buckets = [bucket for bucket in buckets if get_magnitude(bucket) not in outliers]
    row_count = sum(bucket.row_count for bucket in buckets)
    mu_score = math.fsum(bucket.score_sum for bucket in buckets) / max(row_count, 1)
    mu_anchor = math.fsum(bucket.anchor_sum for bucket in buckets) / max(row_count, 1)
    return AlignmentMeans(score_model, row_count, mu_score, mu_anchor)


def compute_alignment_scale(mu_score: float, mu_anchor: float, anchor: str) -> float:
    """Eq. 1: return the factor of a raw score. Raises `DataError` unless both means are positive."""
    for name, mean in (("score", mu_score), (anchor, mu_anchor)):
        if not mean > 0:
            raise DataError(
                f"The mean of {name} over recent events is {mean:g}. Alignment needs it above zero, or it "
                f"would reverse or erase the order of items. Check {name} under inputs.events."
            )
    return mu_anchor / mu_score


def fit_alignment_scales(
    model_means: list[AlignmentMeans], anchor: str, score_from: str = "events"
) -> tuple[list[AlignmentRow], list[str]]:
    """Return the rows of `alignment`, and warnings. The first, most frequent model must have a scale."""
    if len(model_means) > MAX_SCORE_MODELS:
        raise DataError(
            f"inputs.events has more than {MAX_SCORE_MODELS} values of score_model. "
            "It must name the model that gave the score, or its version."
        )
    rows, warnings = list[AlignmentRow](), []
    for score_model, row_count, mu_score, mu_anchor in model_means:
        if not rows or (row_count >= _MIN_ROW_COUNT and min(mu_score, mu_anchor) > 0):
            row = AlignmentRow(
                anchor=anchor,
                mu_score=mu_score,
                mu_anchor=mu_anchor,
                scale=compute_alignment_scale(mu_score, mu_anchor, anchor),
                rows=row_count,
                score_from=score_from,
                score_model=score_model,
            )
            rows.append(row)
        else:
            warnings.append(
                f"The score_model {score_model!r} has no scale, so its requests get no boost. It has "
                f"{row_count:,} recent events, and needs {_MIN_ROW_COUNT:,}, with both means above zero."
            )
    return rows, warnings


def build_alignment_scales(rows: Sequence[AlignmentRow]) -> AlignmentScales:
    """Return the scales in one date's `rows` of `alignment`."""
    if rows and rows[0]["score_from"] == "foundation":
        return AlignmentScales({}, rows[0]["mu_anchor"])
    return AlignmentScales({row["score_model"] or "": row["scale"] for row in rows})


def estimate_request_scales(
    request_indices: np.ndarray, scores: np.ndarray, anchor_means: np.ndarray
) -> np.ndarray:
    """Eq. 1 for each request, with the mean of its top `scores` instead of the mean over shown items.

    Candidates are sorted by request, then by descending score. The scale is 0 unless that mean is positive.
    """
    is_top = compute_request_positions(request_indices) < _TOP_SCORE_COUNT
    counts = np.bincount(request_indices, is_top, len(anchor_means))
    totals = np.bincount(request_indices, scores * is_top, len(anchor_means))
    return np.divide(anchor_means * counts, totals, out=np.zeros(len(totals)), where=totals > 0)
