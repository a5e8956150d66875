"""Replaying logged requests in batches, to attribute exposures and cost to plans."""

from collections.abc import Iterable, Iterator

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coldlift.errors import DataError
from coldlift.policy.blending.attribution import build_roi_rows, compute_candidate_effects
from coldlift.policy.blending.parameter_history import ParameterHistory, select_replay_candidates
from coldlift.policy.blending.slates import MAX_CANDIDATES, LoggedCandidates
from coldlift.schemas.blending import PlanEffectRow, PlanRoiRow
from coldlift.schemas.fields import to_arrow_schema
from coldlift.transforms import frames
from coldlift.transforms.frames import Frame

_TARGET_BATCH_ROWS = 50_000
_MASK_PREFIX = "plan_mask_"
_COUNT_COLUMNS = ("exposures", "replayed", "matched", "lift_vv", "displaced")
_AMOUNT_COLUMNS = ("value", "boost_spent", "cost", "shapley_cost")


def sort_request_candidates(blend_log: Frame, plan_items: Frame, history: ParameterHistory) -> Frame:
    """Return the distinct candidates of `blend_log`, partitioned by request and sorted by descending score.

    Each has a bit mask for each of `history.dates`, with the plans that `plan_items` lists for its item.
    """
    plan_bit = nw.coalesce(
        nw.when(nw.col("plan") == name).then(nw.lit(1 << index, nw.Int64))
        for index, name in enumerate(history.plan_names)
    )
    masks = {
        f"{_MASK_PREFIX}{index}": nw.when(nw.col("date") == day).then(plan_bit).sum()
        for index, day in enumerate(history.dates)
    }
    rows = blend_log.join(plan_items.group_by("item_id").agg(**masks), on="item_id", how="left")
    groups = frames.repartition_rows(rows, "request_id").group_by("request_id", "item_id")
    candidates = groups.agg(
        score=nw.max("score"),
        shown=nw.max("shown"),
        delivered=(nw.col("channel") == "boost").max(),
        score_model=nw.max("score_model").fill_null(""),
        event_time_us=nw.min("event_time"),
        plan_slot_us=nw.coalesce("plan_slot", "event_time").min(),
        **{name: nw.max(name).fill_null(0) for name in masks},
    )
    for name in ("event_time_us", "plan_slot_us"):
        candidates = frames.add_epoch(candidates, name, name, "us")
    candidates = frames.add_hash(candidates, "request_hash", None, "request_id")
    sort_columns = ("request_id", "score", "item_id")
    return frames.sort_partitions(candidates, *sort_columns, descending=[False, True, False])


def compute_plan_effects(sorted_candidates: Frame, history: ParameterHistory) -> Frame:
    """Return `plan_effects`: each plan's effect on each item, and under a null `plan` that of all plans."""
    plan_names, schema = pa.array([*history.plan_names, None], pa.string()), to_arrow_schema(PlanEffectRow)

    def replay_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for rows in rebatch_by_request(batches):
            slates, candidates = history.blend_candidates(to_candidate_arrays(rows))
            slates, candidates = select_replay_candidates(slates, candidates)
            effects = compute_candidate_effects(slates, candidates)
            plan_indices, indices = np.nonzero(np.any(effects, axis=0))
            columns = {name: values[plan_indices, indices] for name, values in effects._asdict().items()}
            columns["plan"] = plan_names.take(plan_indices)
            columns["item_id"] = rows["item_id"].take(candidates["row_index"][indices])
            yield from pa.table(columns, schema).to_batches()

    return _sum_effects(frames.map_batches(sorted_candidates, replay_batches, schema), "item_id")


def compute_plan_roi(plan_effects: Frame, plan_names: list[str], is_assumed: bool) -> list[PlanRoiRow]:
    """Return a row of `plan_roi` for each of `plan_names`, and a last one for all plans together."""
    sums = {row.pop("plan"): row for row in frames.collect_rows(_sum_effects(plan_effects))}
    zeros = dict.fromkeys(_COUNT_COLUMNS, 0) | dict.fromkeys(_AMOUNT_COLUMNS, 0.0)
    return build_roi_rows({name: sums.get(name, zeros) for name in (*plan_names, None)}, is_assumed)


def check_request_sizes(blend_log: Frame) -> None:
    """Raise the `DataError` that a replay would. Rows are deduplicated only if a request has too many."""
    for rows in (blend_log, frames.select_distinct(blend_log, "request_id", "item_id")):
        oversized = rows.group_by("request_id").agg(size=nw.len()).filter(nw.col("size") > MAX_CANDIDATES)
        (row,) = frames.collect_rows(oversized.select(nw.min("request_id")))
        if row["request_id"] is None:
            return
    raise _build_request_size_error(row["request_id"])


def rebatch_by_request(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Regroup `batches`, which are sorted by `request_id`, into tables that hold only whole requests."""
    buffer: list[pa.RecordBatch] = []
    for batch in batches:
        buffer.append(batch)
        if sum(map(len, buffer)) >= _TARGET_BATCH_ROWS:
            rows = pa.Table.from_batches(buffer)
            request_indices = _compute_request_indices(rows)
            last_request_start = np.searchsorted(request_indices, request_indices[-1])
            buffer = rows.slice(last_request_start).to_batches()
            if last_request_start:
                yield rows.slice(0, last_request_start)
    if buffer:
        yield pa.Table.from_batches(buffer)


def to_candidate_arrays(rows: pa.Table) -> LoggedCandidates:
    """Convert whole requests from `sort_request_candidates`."""
    models = rows["score_model"].combine_chunks().dictionary_encode()
    mask_columns = [name for name in rows.column_names if name.startswith(_MASK_PREFIX)]
    return LoggedCandidates(
        row_index=np.arange(len(rows)),
        request_index=_compute_request_indices(rows),
        request_hash=rows["request_hash"].to_numpy() % 2**32,
        event_time_us=rows["event_time_us"].to_numpy(),
        plan_slot_us=rows["plan_slot_us"].to_numpy(),
        score_model=np.array(models.dictionary.to_pylist(), object)[models.indices.to_numpy()],
        score=rows["score"].to_numpy(),
        shown=rows["shown"].to_numpy(),
        delivered=rows["delivered"].to_numpy(),
        plan_masks_by_date=np.array([rows[name].to_numpy() for name in mask_columns]),
    )


def _sum_effects(plan_effects: Frame, *key_columns: str) -> Frame:
    return plan_effects.group_by("plan", *key_columns).agg(
        **{name: nw.sum(name) for name in _COUNT_COLUMNS},
        **{name: frames.sum_as_decimal(nw.col(name)) for name in _AMOUNT_COLUMNS},
    )


def _compute_request_indices(rows: pa.Table) -> np.ndarray:
    """Number the runs of equal `request_id` from 0. Raises `DataError` if one exceeds `MAX_CANDIDATES`."""
    request_ids = rows["request_id"]
    indices = np.r_[0, np.cumsum(pc.not_equal(request_ids[1:], request_ids[:-1]).to_numpy(), dtype=int)]
    if (sizes := np.bincount(indices)).max() > MAX_CANDIDATES:
        raise _build_request_size_error(request_ids[indices.searchsorted(sizes.argmax())].as_py())
    return indices


def _build_request_size_error(request_id: str) -> DataError:
    return DataError(
        f"inputs.blend_log: the request {request_id!r} has more candidates than the limit of "
        f"{MAX_CANDIDATES:,}. Check that request_id differs between requests."
    )
