"""Each plan's boost, the final score, and the resulting order (Uniboost Eq. 2 and 3).

In a matrix, plans are on the first axis, sorted by name, and candidates are on the last.
"""

from functools import reduce

import numpy as np


def compute_boosts(
    aligned_scores: np.ndarray, members: np.ndarray, weights: np.ndarray, biases: np.ndarray
) -> np.ndarray:
    """Eq. 2. `weights` and `biases` have a row for each plan, and one column or one for each candidate."""
    return np.where(members, weights * aligned_scores + biases, 0.0)


def compute_final_scores(aligned_scores: np.ndarray, boosts: np.ndarray) -> np.ndarray:
    """Eq. 3. `boosts` are added in sequence, so that a plan with no boost does not change the rounding."""
    return reduce(np.add, boosts, aligned_scores)


def sort_by_score(item_ids: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the indices that sort candidates by descending raw `scores`, then by `item_ids`."""
    return np.lexsort((item_ids, -scores))


def sort_by_final_score(final_scores: np.ndarray) -> np.ndarray:
    """Return the indices in display order. The input is in `sort_by_score` order, which breaks ties."""
    return np.argsort(-final_scores, axis=-1, kind="stable")


def decode_plan_masks(masks: np.ndarray, plan_count: int) -> np.ndarray:
    """Return the membership matrix of `masks`, in which bit `n` is set for a member of plan `n`."""
    return (masks >> np.arange(plan_count)[:, None]) & 1 == 1
