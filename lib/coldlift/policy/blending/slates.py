"""The candidates of many requests as flat arrays, ordered by request and then by `boosting.sort_by_score`."""

from typing import TypedDict

import numpy as np

from coldlift.policy.blending.boosting import sort_by_final_score
from coldlift.schemas.fields import Column

MAX_CANDIDATES = 10_000  # per request


class LoggedCandidates(TypedDict):
    """Rows of `inputs.blend_log`. In a matrix, candidates are on the last axis."""

    row_index: Column[int]  # in the Arrow table that has the ids
    request_index: Column[int]
    request_hash: Column[int]
    event_time_us: Column[int]
    plan_slot_us: Column[int]  # the start of the slot that the request was served from
    score_model: Column[str]  # "" if the log names none
    score: Column[float]
    shown: Column[bool]
    delivered: Column[bool]
    plan_masks_by_date: Column[int]  # a row for each of `ParameterHistory.dates`


class BlendedCandidates(LoggedCandidates):
    """`members`, `is_active` and `boosts` have a row for each plan."""

    plan_mask: Column[int]  # bit `n` is set for a member of plan `n`
    is_scaled: Column[bool]
    aligned: Column[float]
    members: Column[bool]
    is_active: Column[bool]
    boosts: Column[float]


class Slates:
    """Request `n` has the candidates whose `request_indices` is `n`, and shows `slate_sizes[n]` of them."""

    def __init__(self, request_indices: np.ndarray, slate_sizes: np.ndarray) -> None:
        self.request_indices, self.slate_sizes = request_indices, slate_sizes
        self._is_within_slate = compute_request_positions(request_indices) < slate_sizes[request_indices]
        # Requests of similar size are padded to a matrix, because sorting its short rows is several times
        # as fast as one sort by request and score.
        sizes = np.bincount(request_indices, minlength=len(slate_sizes))
        starts, size_classes = np.cumsum(sizes) - sizes, np.ceil(np.log2(np.maximum(sizes, 1)))
        self._padded_blocks = []
        for is_in_block in (size_classes == size_class for size_class in np.unique(size_classes)):
            offsets = np.arange(sizes[is_in_block].max())
            is_candidate = offsets < sizes[is_in_block, None]
            self._padded_blocks.append((starts[is_in_block, None], offsets, is_candidate))

    @property
    def exposure_count(self) -> int:
        return int(self._is_within_slate.sum())

    def sort_candidates(self, final_scores: np.ndarray) -> np.ndarray:
        """Return the indices that sort each request's candidates by descending `final_scores`."""
        order = np.empty(len(final_scores), int)
        for starts, offsets, is_candidate in self._padded_blocks:
            block = np.where(is_candidate, final_scores.take(starts + offsets, mode="clip"), -np.inf)
            order[(starts + offsets)[is_candidate]] = (starts + sort_by_final_score(block))[is_candidate]
        return order

    def compute_shown_mask(self, final_scores: np.ndarray) -> np.ndarray:
        is_shown = np.empty(len(final_scores), bool)
        is_shown[self.sort_candidates(final_scores)] = self._is_within_slate
        return is_shown

    def find_feasible_candidates(self, plan_masks: np.ndarray) -> np.ndarray:
        """Return a mask of the candidates that some weights and biases could show.

        Boosts preserve the order among equal `plan_masks`, so only the top of each such group can be shown.
        """
        order = np.lexsort((plan_masks, self.request_indices))
        is_group_start = np.diff([plan_masks[order], self.request_indices], prepend=-1).any(axis=0)
        positions = compute_request_positions(np.cumsum(is_group_start))
        is_feasible = np.empty(len(plan_masks), bool)
        is_feasible[order] = positions < self.slate_sizes[self.request_indices]
        return is_feasible


def compute_request_positions(request_indices: np.ndarray) -> np.ndarray:
    """Return each row's position within its request, from 0. `request_indices` must be sorted."""
    sizes = np.bincount(request_indices)
    return np.arange(len(request_indices)) - (np.cumsum(sizes) - sizes)[request_indices]
