"""Ranking outcomes by their suitability as the anchor of alignment (Uniboost 3.3 and Fig. 2)."""

from collections.abc import Mapping
from typing import TypedDict

import numpy as np

from coldlift.policy.blending.alignment import compute_alignment_scale
from coldlift.schemas.blending import AnchorRow
from coldlift.schemas.fields import Column

_BIN_COUNT = 10
_MIN_DENSITY = 0.01


class ScoredEvents(TypedDict):
    score: Column[float]
    epoch_day: Column[int]
    exposure: Column[int]


def rank_anchors(
    events: ScoredEvents, outcomes: Mapping[str, np.ndarray], score_from: str = "events"
) -> list[AnchorRow]:
    """Return a row of `anchors` for each of `outcomes` that Eq. 1 can align to, the best first.

    An unknown outcome is NaN. The best is not sparse, and has the least sum of `calibration_error` and
    `volatility`, which are both relative to its mean.
    """
    bin_edges = np.unique(np.quantile(events["score"], np.arange(1, _BIN_COUNT) / _BIN_COUNT))
    bin_indices = np.searchsorted(bin_edges, events["score"])
    rows = []
    for name, values in outcomes.items():
        is_known = ~np.isnan(values)
        if values[is_known].sum() > 0 and events["score"][is_known] @ events["exposure"][is_known] > 0:
            rows.append(_measure_anchor(events, bin_indices, name, values, score_from))
    rows.sort(
        key=lambda row: (row["density"] < _MIN_DENSITY, row["calibration_error"] + (row["volatility"] or 0))
    )
    return [row | {"recommended": row is rows[0]} for row in rows]


def _measure_anchor(
    events: ScoredEvents, bin_indices: np.ndarray, name: str, outcome_values: np.ndarray, score_from: str
) -> AnchorRow:
    is_known = ~np.isnan(outcome_values)
    days, day_indices = np.unique(events["epoch_day"][is_known], return_inverse=True)
    cell_indices = bin_indices[is_known] * len(days) + day_indices
    columns = (events["exposure"], events["score"] * events["exposure"], outcome_values)
    flat_sums = [np.bincount(cell_indices, values[is_known], _BIN_COUNT * len(days)) for values in columns]
    sums = np.reshape(flat_sums, (len(columns), _BIN_COUNT, len(days)))
    exposures, scores, outcomes = sums[:, sums[0].any(axis=1)]  # by nonempty score bin, and by day
    bin_exposures, row_count, total = exposures.sum(axis=1), exposures.sum(), outcomes.sum()
    scale = compute_alignment_scale(scores.sum() / row_count, total / row_count, name)
    expected, actual = scale * scores.sum(axis=1), outcomes.sum(axis=1)
    stationary_outcomes = exposures * (actual / bin_exposures)[:, None]
    return AnchorRow(
        outcome=name,
        score_from=score_from,
        rows=int(row_count),
        mean=total / row_count,
        density=np.count_nonzero(outcome_values[is_known]) / row_count,
        volatility=np.abs(outcomes - stationary_outcomes).sum() / total if len(days) > 1 else None,
        calibration_error=np.abs(expected - actual).sum() / total,
        top_bin_error=expected[-1] / actual[-1] - 1 if actual[-1] else None,
        recommended=False,
        bin_scores=(scores.sum(axis=1) / bin_exposures).tolist(),
        bin_aligned=(expected / bin_exposures).tolist(),
        bin_outcomes=(actual / bin_exposures).tolist(),
    )
