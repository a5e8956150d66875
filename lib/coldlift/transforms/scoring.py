"""Scoring with the model in tasks: given pairs of user and item, or items against a sample of users."""

import sys
import time
from collections.abc import Iterable, Iterator

import narwhals as nw
import numpy as np
import pyarrow as pa

from coldlift.model.columns import COUNT_COLUMNS, list_item_columns, list_pair_columns, list_user_columns
from coldlift.model.kernel import SCORE_COLUMNS, Scorer, select_scoring_device
from coldlift.model.spec import ModelSpec
from coldlift.model.weights import Model
from coldlift.policy.trials.grading import compute_potential
from coldlift.transforms.frames import Frame, collect_rows, map_batches, repartition_rows

_THROUGHPUT_SAMPLE_ITEMS = 32
_THROUGHPUT_SAMPLE_USERS = 1000
_POTENTIAL_SCHEMA = pa.schema({"item_id": pa.string(), "p40": pa.float64(), "p95": pa.float64()})


def create_task_scorer(model: Model) -> Scorer:
    """Return a scorer on the GPU that Spark has assigned to the current task, or else on the CPU."""
    pyspark = sys.modules.get("pyspark")  # a Spark task has imported it, and no other caller needs it
    task_context = pyspark.TaskContext.get() if pyspark else None
    gpu = task_context.resources().get("gpu") if task_context else None
    return Scorer(model, select_scoring_device(gpu.addresses if gpu else ()))


def join_pair_features(pairs: Frame, users: Frame, items: Frame, spec: ModelSpec) -> Frame:
    """Add the input columns of `spec` to `pairs`. An unknown user or item has null features and 0 counts."""
    return (
        pairs.join(users.select("user_id", *list_user_columns(spec)), "user_id", "left")
        .join(items.select("item_id", *list_item_columns(spec)), "item_id", "left")
        .with_columns(nw.col(*COUNT_COLUMNS).fill_null(0))
    )


def join_embeddings(entity_rows: Frame, weights: Frame, *parts: str) -> Frame:
    """Set `{part}_embedding` and `{part}_precision` from `weights`. A part is "user", "item" or "cold"."""
    for part in parts:
        key_column = "user_id" if part == "user" else "item_id"
        renames = {"key": key_column, "values": f"{part}_embedding", "moments": f"{part}_precision"}
        embeddings = weights.filter(nw.col("part") == part).select(*renames).rename(renames)
        entity_rows = entity_rows.drop(renames["values"], renames["moments"], strict=False)
        entity_rows = entity_rows.join(embeddings, key_column, "left")
    return entity_rows


def add_pair_scores(pairs: Frame, model: Model, keep_features: bool = False) -> Frame:
    """Add `foundation_score` and `cold_score`, and drop the model's input columns unless `keep_features`."""
    dropped_columns = (*SCORE_COLUMNS, *(() if keep_features else list_pair_columns(model.spec)))
    retained_schema = pairs.drop(dropped_columns, strict=False).collect_schema().to_arrow()

    def score_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        scorer = create_task_scorer(model)
        for batch in batches:
            scores = scorer.score_pairs(batch)
            score_columns = {name: scores[name].astype(np.float64) for name in SCORE_COLUMNS}
            yield pa.record_batch({name: batch[name] for name in retained_schema.names} | score_columns)

    schema = pa.schema([*retained_schema, *((name, pa.float64()) for name in SCORE_COLUMNS)])
    return map_batches(pairs, score_batches, schema)


def add_ranker_scores(pairs: Frame, model: Model) -> Frame:
    """Add `ranker_score`, the output of the user's own ranker."""
    schema = pa.schema([*pairs.collect_schema().to_arrow(), ("ranker_score", pa.float64())])
    return map_batches(pairs, lambda batches: map(model.add_ranker_scores, batches), schema)


def compute_potentials(items: Frame, users: pa.Table, model: Model, percentile: float) -> Frame:
    """Return each item's `p40` (Eq. 14) and `p95` over `users`. Pairs are scored in blocks, never as rows."""

    def score_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        score_blocks = create_task_scorer(model).build_block_scorer(users)
        for batch in batches:
            blocks = [compute_potential(scores, percentile) for scores in score_blocks(batch)]
            p40 = np.concatenate([block["p40"] for block in blocks])
            p95 = np.concatenate([block["p95"] for block in blocks])
            yield pa.record_batch({"item_id": batch["item_id"], "p40": p40, "p95": p95})

    item_inputs = items.select("item_id", *list_item_columns(model.spec))
    return map_batches(item_inputs, score_batches, _POTENTIAL_SCHEMA)


def measure_scoring_throughput(items: Frame, users: pa.Table, model: Model) -> float:
    """Return the pairs per second of `compute_potentials` on one core, after loading and compilation."""

    def time_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        score_blocks = create_task_scorer(model).build_block_scorer(users.slice(0, _THROUGHPUT_SAMPLE_USERS))
        for batch in batches:
            list(score_blocks(batch.slice(0, 1)))  # warm-up
            start_time = time.perf_counter()
            pair_count = sum(scores.size for scores in score_blocks(batch))
            yield pa.record_batch({"throughput": [pair_count / (time.perf_counter() - start_time)]})

    sample = items.select("item_id", *list_item_columns(model.spec)).head(_THROUGHPUT_SAMPLE_ITEMS)
    schema = pa.schema({"throughput": pa.float64()})
    return collect_rows(map_batches(repartition_rows(sample, None, 1), time_batches, schema))[0]["throughput"]
