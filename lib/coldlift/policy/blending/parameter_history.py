"""Blending logged requests again, each with the plan parameters and the scale of its time."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import NotRequired, TypedDict, cast

import numpy as np

from coldlift.config.blend import COLD_START_PLAN
from coldlift.policy.blending.alignment import AlignmentScales, estimate_request_scales
from coldlift.policy.blending.boosting import compute_boosts, decode_plan_masks
from coldlift.policy.blending.slates import BlendedCandidates, LoggedCandidates, Slates
from coldlift.schemas.blending import PlanParameterRow

NO_SLOT = datetime(2000, 1, 1, tzinfo=UTC)  # the `plan_slot` of a request that was served without a slot

_EPOCH, _MAX_TIME = datetime.fromtimestamp(0, UTC), datetime.max.replace(tzinfo=UTC)


class ParameterChange(TypedDict, total=False):
    weight: float
    bias: float


class HistoryRow(TypedDict):
    """The fields of `plan_slots` that a replay reads."""

    date: date
    slot: datetime
    valid_until: datetime
    plan: str
    weight: float
    bias: float
    daily_bias: NotRequired[float | None]
    daily_until: NotRequired[datetime | None]


class ParameterHistory:
    """The `rows` of `plan_slots` as matrices by plan and slot, with the `scales` of each of their dates."""

    def __init__(self, rows: Sequence[HistoryRow], scales: Mapping[date, AlignmentScales]) -> None:
        self._rows, self._scales, self.dates = rows, scales, sorted(scales)
        self.plan_names = sorted({COLD_START_PLAN, *(row["plan"] for row in rows)})
        self._slot_starts = np.unique([_to_microseconds(row["slot"]) for row in rows])
        # Column 0, in which no plan is active, is the time before the first slot.
        self._date_indices = np.zeros(len(self._slot_starts) + 1, int)
        shape = len(self.plan_names), len(self._date_indices)
        self._weights, self._biases, self._expiry_times = np.zeros((3, *shape))
        self._daily_biases, self._daily_expiry_times = np.zeros((2, *shape))
        for row in rows:
            slot_index = np.searchsorted(self._slot_starts, _to_microseconds(row["slot"])) + 1
            cell = self.plan_names.index(row["plan"]), slot_index
            self._date_indices[slot_index] = self.dates.index(row["date"])
            self._weights[cell], self._biases[cell] = row["weight"], row["bias"]
            self._expiry_times[cell] = _to_microseconds(row["valid_until"])
            if daily_until := row.get("daily_until"):
                self._daily_biases[cell] = row["daily_bias"]
                self._daily_expiry_times[cell] = _to_microseconds(daily_until)

    @classmethod
    def from_plan_params(
        cls, plan_params: Sequence[PlanParameterRow], day: date, scales: AlignmentScales
    ) -> "ParameterHistory":
        """Return a history in which the `plan_params` and `scales` of `day` are active at all times."""
        parameters = ((plan["plan"], plan["weight"], plan["bias"]) for plan in plan_params)
        rows = [
            HistoryRow(date=day, slot=_EPOCH, valid_until=_MAX_TIME, plan=name, weight=weight, bias=bias)
            for name, weight, bias in parameters
        ]
        return cls(rows, {day: scales})

    def apply_changes(self, changes: Mapping[str, ParameterChange]) -> "ParameterHistory":
        """Return a copy with `changes`, by plan name. A new plan is active whenever `cold_start` is."""
        rows = [row.copy() for row in self._rows]
        for name in changes.keys() - {*self.plan_names}:
            cold_start_rows = (row for row in self._rows if row["plan"] == COLD_START_PLAN)
            rows += [row | {"plan": name, "weight": 0.0, "bias": 0.0} for row in cold_start_rows]
        for row in rows:
            change = changes.get(row["plan"], {})
            row["weight"] = change.get("weight", row["weight"])
            if "bias" in change:
                row["bias"] = row["daily_bias"] = change["bias"]
        return ParameterHistory(rows, self._scales)

    def blend_candidates(self, candidates: LoggedCandidates) -> tuple[Slates, BlendedCandidates]:
        """Return the slates of the requests in `candidates`, and their aligned scores and boosts."""
        request_indices = candidates["request_index"]
        request_starts = np.flatnonzero(np.diff(request_indices, prepend=-1))
        request_times = np.minimum.reduceat(candidates["event_time_us"], request_starts)
        slot_times = np.minimum.reduceat(candidates["plan_slot_us"], request_starts)
        slot_indices = np.searchsorted(self._slot_starts, slot_times, side="right")
        date_indices = self._date_indices[slot_indices]
        scales = self._compute_request_scales(candidates, request_starts, date_indices)
        is_slot_valid = request_times < self._expiry_times[:, slot_indices]
        is_day_valid = request_times < self._daily_expiry_times[:, slot_indices]
        is_active = (is_slot_valid | is_day_valid) & (scales > 0)
        biases = np.where(is_slot_valid, self._biases[:, slot_indices], self._daily_biases[:, slot_indices])
        weights = self._weights[:, slot_indices]
        weights, biases = ((values * is_active)[:, request_indices] for values in (weights, biases))

        candidate_indices = np.arange(len(request_indices))
        masks = candidates["plan_masks_by_date"][date_indices[request_indices], candidate_indices]
        masks |= candidates["delivered"].astype(np.int64) << self.plan_names.index(COLD_START_PLAN)
        members = decode_plan_masks(masks, len(self.plan_names))
        aligned = scales[request_indices] * candidates["score"]
        slate_sizes = np.bincount(request_indices, candidates["shown"]).astype(int)
        return Slates(request_indices, slate_sizes), BlendedCandidates(
            **candidates,
            plan_mask=masks,
            is_scaled=scales[request_indices] > 0,
            aligned=aligned,
            members=members,
            is_active=is_active[:, request_indices],
            boosts=compute_boosts(aligned, members, weights, biases),
        )

    def _compute_request_scales(
        self, candidates: LoggedCandidates, request_starts: np.ndarray, date_indices: np.ndarray
    ) -> np.ndarray:
        """Return each request's scale. It is 0 if its `score_model` has none, or if it has several models."""
        request_indices, models = candidates["request_index"], candidates["score_model"][request_starts]
        daily_scales = [self._scales[day] for day in self.dates]
        request_keys = zip(date_indices, models, strict=True)
        scales = np.array([daily_scales[index].by_model.get(name, 0.0) for index, name in request_keys])
        anchor_means = np.array([scale.unscored_anchor_mean or 0.0 for scale in daily_scales])[date_indices]
        if anchor_means.any():
            scales += estimate_request_scales(request_indices, candidates["score"], anchor_means)
        scales[request_indices[candidates["score_model"] != models[request_indices]]] = 0
        return scales


def select_replay_candidates(
    slates: Slates, candidates: BlendedCandidates
) -> tuple[Slates, BlendedCandidates]:
    """Keep the candidates that were shown, or that some parameters could show."""
    is_selected = slates.find_feasible_candidates(candidates["plan_mask"]) | candidates["shown"]
    return _filter_candidates(slates, candidates, is_selected)


def select_solver_candidates(
    slates: Slates, candidates: BlendedCandidates
) -> tuple[Slates, BlendedCandidates] | None:
    """Keep the candidates that have a scale and that some parameters could show. Return None if none do."""
    is_selected = slates.find_feasible_candidates(candidates["plan_mask"]) & candidates["is_scaled"]
    return _filter_candidates(slates, candidates, is_selected) if is_selected.any() else None


def _filter_candidates(
    slates: Slates, candidates: BlendedCandidates, is_selected: np.ndarray
) -> tuple[Slates, BlendedCandidates]:
    selected = {name: np.asarray(values)[..., is_selected] for name, values in candidates.items()}
    return Slates(selected["request_index"], slates.slate_sizes), cast(BlendedCandidates, selected)


def _to_microseconds(timestamp: datetime) -> int:
    return (timestamp - _EPOCH) // timedelta(microseconds=1)
