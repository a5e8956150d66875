"""Grading cold items: from predicted CTRs to the stage that each may enter (Eq. 14 to 16)."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from coldlift.schemas.fields import Column

TOP_USER_PERCENTILE = 95


class ScorePercentiles(TypedDict):
    p40: Column[float]  # the potential, at `potentials.percentile`
    p95: Column[float]  # at `TOP_USER_PERCENTILE`


def compute_potential(scores: np.ndarray, percentile: float) -> ScorePercentiles:
    """Eq. 14: return the `percentile` and `TOP_USER_PERCENTILE` of each row of `scores` (items x users)."""
    # Equals `numpy.percentile`, but a vectorised sort is several times as fast as its selection.
    ordered = np.sort(scores, axis=1)
    indices = np.array([percentile, TOP_USER_PERCENTILE]) / 100 * (scores.shape[1] - 1)
    lower = ordered[:, np.floor(indices).astype(int)].astype(float)
    upper = ordered[:, np.ceil(indices).astype(int)].astype(float)
    p40, p95 = (lower + (upper - lower) * (indices % 1)).T
    return {"p40": p40, "p95": p95}


def compute_percentile_rank(cumulative_count: Any, item_count: int) -> Any:
    """Eq. 15, in percent. `cumulative_count` is an array or a column expression."""
    return 100.0 * cumulative_count / item_count


def assign_stage(min_rank: np.ndarray, cutoffs: Sequence[float]) -> np.ndarray:
    """Eq. 16, on the lowest rank of a tie, so that identical listings do not all get the top stage."""
    return 1 + np.searchsorted(cutoffs, min_rank, side="right")
