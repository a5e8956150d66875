"""`potentials`: score every trial candidate on a sample of users, then rank and grade the candidates."""

import logging
import math
from collections.abc import Sequence
from typing import TypedDict

import narwhals as nw
import pyarrow as pa

from coldlift.engine.context import JobResult, Metrics, RunContext
from coldlift.engine.predictor import get_current_model, read_item_inputs, read_recent_user_inputs
from coldlift.errors import DataError
from coldlift.model.columns import list_user_columns
from coldlift.model.weights import Model
from coldlift.policy.trials.admission import format_no_cold_items_warning
from coldlift.policy.trials.grading import assign_stage, compute_percentile_rank
from coldlift.schemas.fields import Column, Int32
from coldlift.store import tables
from coldlift.transforms import frames
from coldlift.transforms.features import is_trial_candidate
from coldlift.transforms.frames import Frame
from coldlift.transforms.scoring import compute_potentials, measure_scoring_throughput

_PAIRS_PER_TASK = 20_000_000
_SECONDS_PER_TASK = 20
_MAX_TASK_COUNT = 10_000

_logger = logging.getLogger("coldlift")


class _RankedPotentials(TypedDict):
    item_id: Column[str]
    p40: Column[float]
    p95: Column[float]
    below: Column[int]
    at_or_below: Column[int]


class _Grades(TypedDict):
    rank: Column[float]
    stage: Column[Int32]


def run_potentials(context: RunContext) -> JobResult:
    config, model = context.config, get_current_model(context)
    sample = sample_users(read_recent_user_inputs(context), config.potentials.sample_users, config.seed)
    users = frames.to_arrow(sample.select("user_id", *list_user_columns(model.spec)))
    if not len(users):
        raise DataError(
            f"inputs.events has no events from {context.recent_start_date} to {context.date}, "
            "so no users to sample."
        )

    is_candidate = is_trial_candidate(context.date, config.stages.max_age_days)
    item_count = frames.count_rows(context.read_partition(tables.ITEM_FEATURES).filter(is_candidate))
    items = read_item_inputs(context).filter(is_candidate)
    metrics: Metrics = {"items": item_count, "users": len(users)}
    task_count = item_count * len(users) / _PAIRS_PER_TASK
    if model.ranker and item_count:
        metrics["expected_core_seconds"] = _estimate_and_log_ranker_cost(items, item_count, users, model)
        task_count = metrics["expected_core_seconds"] / _SECONDS_PER_TASK
    items = frames.repartition_rows(items, "item_id", min(max(math.ceil(task_count), 1), _MAX_TASK_COUNT))
    potentials = compute_potentials(items, users, model, config.potentials.percentile)

    if item_count > frames.MAX_ROWS_PER_RANGE:  # ranking will read the scores several times
        ungraded = potentials.with_columns(rank=nw.lit(None, nw.Float64), stage=nw.lit(None, nw.Int32))
        context.write_partition(tables.POTENTIALS, ungraded)
        potentials = context.read_partition(tables.POTENTIALS)
    graded = assign_ranks_and_stages(potentials, item_count, config.stages.cutoffs)
    context.write_partitions({tables.POTENTIALS: graded, tables.USER_SAMPLE: sample})
    return JobResult(metrics, [] if item_count else [format_no_cold_items_warning(config.stages)])


def sample_users(users: Frame, sample_size: int, seed: int) -> Frame:
    """Return the `sample_size` users with the lowest hashes, so that the sample is stable from day to day."""
    users = frames.add_hash(users, "user_hash", seed, "user_id")
    return users.sort("user_hash", "user_id").head(sample_size).drop("user_hash")


def assign_ranks_and_stages(potentials: Frame, item_count: int, cutoffs: Sequence[float]) -> Frame:
    """Add `rank` (Eq. 15) and `stage` (Eq. 16) to `potentials`, which has `item_count` rows."""

    def grade_items(items: _RankedPotentials) -> _Grades:
        min_rank = compute_percentile_rank(items["below"] + 1, item_count)
        rank = compute_percentile_rank(items["at_or_below"], item_count)
        return _Grades(rank=rank, stage=assign_stage(min_rank, cutoffs))

    ranked = frames.add_global_rank(potentials.select("item_id", "p40", "p95"), "p40", item_count)
    return frames.apply_rule(ranked, grade_items, _RankedPotentials, _Grades, "item_id", "p40", "p95")


def _estimate_and_log_ranker_cost(items: Frame, item_count: int, users: pa.Table, model: Model) -> float:
    """Return the core-seconds. A ranker takes a row per pair, so it may be 100 times slower than DeepFM."""
    pair_count = item_count * len(users)
    throughput = measure_scoring_throughput(items, users, model)
    seconds = pair_count / throughput
    cost = f"{seconds / 3600:,.1f} core-hours" if seconds > 3600 else f"{seconds:,.1f} core-seconds"
    _logger.warning(
        f"potentials will call {model.spec.ranker_source} on {pair_count:,} pairs "
        f"({item_count:,} items x {len(users):,} users): about {cost}, at {throughput:,.0f} pairs a second. "
        "Lower potentials.sample_users to spend less."
    )
    return round(seconds, 2)
