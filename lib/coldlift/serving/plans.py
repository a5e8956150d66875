"""Loading one slot's plan parameters, with their day's members and scales, and blending requests by them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from coldlift.config.blend import COLD_START_PLAN
from coldlift.errors import DataError
from coldlift.policy.blending import boosting
from coldlift.policy.blending.alignment import (
    AlignmentScales,
    build_alignment_scales,
    estimate_request_scales,
)
from coldlift.policy.blending.parameter_history import NO_SLOT
from coldlift.schemas.blending import PlanSlotRow
from coldlift.serving.blend import Blend, UnboostedReason
from coldlift.serving.delta_reader import DeltaReader, PublishedRun, read_date_partition
from coldlift.serving.pauses import ActivePauses, PauseState
from coldlift.store import tables


@dataclass(frozen=True)
class DailyPlanData:
    """A published day's plan members and alignment. Bit `n` of a mask is membership of `plan_names[n]`."""

    plan_names: tuple[str, ...] = (COLD_START_PLAN,)
    plan_masks: Mapping[str, int] = field(default_factory=dict)  # by `item_id`
    scales: AlignmentScales = field(default_factory=lambda: AlignmentScales({}))
    run: PublishedRun | None = None

    @classmethod
    def from_arrow(cls, plan_items: pa.Table, alignment: pa.Table, run: PublishedRun | None = None) -> Self:
        """Convert a day's rows of the tables `plan_items` and `alignment`."""
        members = plan_items.to_pandas()
        names = tuple(sorted({COLD_START_PLAN, *members["plan"].unique()}))
        bits = members["plan"].map({name: 1 << index for index, name in enumerate(names)})
        masks = bits.groupby(members["item_id"]).sum().to_dict()
        return cls(names, masks, build_alignment_scales(alignment.to_pylist()), run)


class BlendedScores(NamedTuple):
    """The terms of Uniboost Eq. 1 to 3 for each candidate. `aligned` and `final` are NaN without a scale."""

    aligned: np.ndarray
    boosts: np.ndarray  # a row for each plan
    final: np.ndarray
    is_boosted: np.ndarray  # by `cold_start`
    unboosted: UnboostedReason | None


@dataclass(frozen=True)
class PlanSnapshot:
    """One slot's rows of `plan_slots`, by plan, with the data of the day that they were computed from."""

    rows_by_plan: Mapping[str, PlanSlotRow] = field(default_factory=dict)
    daily_data: DailyPlanData = DailyPlanData()
    excluded_item_ids: frozenset[str] = frozenset()

    @classmethod
    def from_arrow(cls, slot_rows: pa.Table, daily_data: DailyPlanData, excluded_ids: frozenset[str]) -> Self:
        return cls({row["plan"]: row for row in slot_rows.to_pylist()}, daily_data, excluded_ids)

    @property
    def slot_start(self) -> datetime:
        return next((row["slot"] for row in self.rows_by_plan.values()), NO_SLOT)

    def blend_request(
        self,
        item_ids: list[str],
        scores: ArrayLike,
        delivered_ids: Mapping[str, str],
        slate_size: int,
        score_model: str,
        now: datetime,
        pauses: ActivePauses,
    ) -> Blend:
        """Order one request. `delivered_ids` maps each member of `cold_start` to the id object to return."""
        ids, scores = _sort_unique_candidates(item_ids, np.asarray(scores, float))
        is_delivered = np.array([item_id in delivered_ids for item_id in ids], bool)
        blended = self.blend_batch(
            np.zeros(len(ids), int), ids, scores, is_delivered, score_model, now, pauses
        )
        order = boosting.sort_by_final_score(blended.final)
        return Blend(
            item_ids=[ids[index] for index in order.tolist()],
            scores=scores[order],
            aligned=blended.aligned[order],
            boosts=dict(zip(self.daily_data.plan_names, blended.boosts[:, order], strict=True)),
            final=blended.final[order],
            delivered=blended.is_boosted[order],
            slots=slate_size,
            unboosted=blended.unboosted,
            time=now,
            plan_slot=self.slot_start,
            score_model=score_model,
            _tagged_ids=delivered_ids,
        )

    def blend_batch(
        self,
        request_indices: np.ndarray,
        item_ids: list[str],
        scores: np.ndarray,
        is_delivered: np.ndarray,
        score_model: str,
        now: datetime,
        pauses: ActivePauses,
    ) -> BlendedScores:
        """Score the candidates of any number of requests, in any order. `request_indices` count from 0."""
        names, cold_start_row = self.daily_data.plan_names, self.rows_by_plan.get(COLD_START_PLAN)
        pause_state = pauses.get_state_after(
            cold_start_row.get("pauses_applied_at") if cold_start_row else None
        )
        parameters = self._get_active_parameters(now, pause_state)
        scales = self._compute_scales(request_indices, scores, score_model)
        aligned = scales[request_indices] * scores
        masks = np.array([self.daily_data.plan_masks.get(item_id, 0) for item_id in item_ids], np.int64)
        for index in np.flatnonzero(masks).tolist():
            if item_ids[index] in self.excluded_item_ids or pause_state.is_paused_by_item.get(
                item_ids[index]
            ):
                masks[index] = 0
        if COLD_START_PLAN in parameters:
            masks |= is_delivered.astype(np.int64) << names.index(COLD_START_PLAN)
        members = boosting.decode_plan_masks(masks, len(names)) & ~np.isnan(aligned)
        weights, biases = np.array([parameters.get(name, (0.0, 0.0)) for name in names]).T[:, :, None]
        boosts = boosting.compute_boosts(aligned, members, weights, biases)
        final = boosting.compute_final_scores(aligned, boosts)
        unboosted = self._get_unboosted_reason(bool(parameters), not np.isnan(scales).all(), pause_state)
        return BlendedScores(aligned, boosts, final, members[names.index(COLD_START_PLAN)], unboosted)

    def _compute_scales(
        self, request_indices: np.ndarray, scores: np.ndarray, score_model: str
    ) -> np.ndarray:
        """Return the alignment scale of each request, or NaN if it has none."""
        request_count = request_indices.max(initial=0) + 1
        if (anchor_mean := self.daily_data.scales.unscored_anchor_mean) is None:
            return np.full(request_count, self.daily_data.scales.by_model.get(score_model, np.nan))
        order = np.lexsort((-scores, request_indices))
        order = order[~np.isnan(scores[order])]
        scales = estimate_request_scales(
            request_indices[order], scores[order], np.full(request_count, anchor_mean)
        )
        return np.where(scales, scales, np.nan)

    def _get_active_parameters(
        self, now: datetime, pause_state: PauseState
    ) -> dict[str, tuple[float, float]]:
        """Return each active plan's weight and bias: the slot's, or once that has expired the day's."""
        parameters = {}
        for name, row in self.rows_by_plan.items():
            # Under a global pause only `cold_start` continues, and only if some item is exempt.
            if pause_state.is_global and (
                name != COLD_START_PLAN or all(pause_state.is_paused_by_item.values())
            ):
                continue
            if now < row["valid_until"]:
                parameters[name] = row["weight"], row["bias"]
            elif (daily_until := row.get("daily_until")) and now < daily_until:
                parameters[name] = row["weight"], row["daily_bias"] or 0.0
        return parameters

    def _get_unboosted_reason(
        self, has_active_plan: bool, has_scale: bool, pause_state: PauseState
    ) -> UnboostedReason | None:
        if not self.rows_by_plan:
            return UnboostedReason.NO_SNAPSHOT
        if has_active_plan:
            return None if has_scale else UnboostedReason.NO_SCALE
        if self.rows_by_plan[COLD_START_PLAN]["valid_until"] <= self.slot_start:
            return UnboostedReason.SHADOW
        return UnboostedReason.PAUSED if pause_state.is_global else UnboostedReason.EXPIRED


def load_plan_snapshot(warehouse: DeltaReader, now: datetime, current: PlanSnapshot) -> PlanSnapshot:
    """Return the latest slot of a published day that has begun by `now`, or else `current`."""
    if not (table := warehouse.find_table(tables.PLAN_SLOTS)):
        return current
    version = table.version()
    if not (slot := warehouse.find_latest_slot(tables.PLAN_SLOTS, current.slot_start, now)):
        return current
    slot_rows = warehouse.get_cached(
        tables.PLAN_SLOTS, (slot, version), lambda: warehouse.read_slot(tables.PLAN_SLOTS, slot)
    )
    if (daily_data := current.daily_data).run != slot.run:
        plan_items = warehouse.read_day(tables.PLAN_ITEMS, slot.run, "plan", "item_id")
        daily_data = DailyPlanData.from_arrow(
            plan_items, warehouse.read_day(tables.ALIGNMENT, slot.run), slot.run
        )
        warehouse.require_unchanged(slot.run)
    return PlanSnapshot.from_arrow(slot_rows, daily_data, _read_exclusions(warehouse, slot.run))


def _read_exclusions(warehouse: DeltaReader, run: PublishedRun) -> frozenset[str]:
    if not (table := warehouse.find_table(tables.PLAN_EXCLUSIONS)):
        return frozenset()
    return warehouse.get_cached(
        tables.PLAN_EXCLUSIONS,
        (run, table.version()),
        lambda: frozenset(read_date_partition(table, run.day, "item_id")["item_id"].to_pylist()),
    )


def _sort_unique_candidates(item_ids: list[str], scores: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return each item once with its highest score, in descending order. A non-finite score becomes NaN."""
    if scores.shape != (len(item_ids),):
        raise DataError(
            f"There are {len(item_ids):,} candidates and {scores.size:,} scores. Give one score for each."
        )
    scores = np.where(np.isfinite(scores), scores, np.nan)
    best_indices: dict[str, int] = {}
    for index in boosting.sort_by_score(np.array(item_ids, str), scores).tolist():
        best_indices.setdefault(item_ids[index], index)
    return [*best_indices], scores[[*best_indices.values()]]
