"""Sharded training. Each task fits one shard of the examples, and the shards' weights are then merged."""

import math

import narwhals as nw
import pyarrow as pa
import pyarrow.compute as pc

from coldlift.config import Config
from coldlift.model.columns import list_pair_columns
from coldlift.model.kernel import SCORE_COLUMNS, use_cpu_device
from coldlift.model.spec import ModelSpec
from coldlift.model.training.fitting import FitFunction
from coldlift.model.training.merging import merge_shard_weights
from coldlift.model.training.sampling import compute_rows_per_shard
from coldlift.model.training.walk_forward import run_walk_forward
from coldlift.model.weights import ID_PARTS, TOKEN_PARTS, WEIGHTS_SCHEMA, Model
from coldlift.transforms.frames import EVENT_KEY, Frame, add_hash, map_groups, to_arrow, union_frames

_EXAMPLE_COLUMNS = ("day", *EVENT_KEY, "exposure", "click", "weight", "cold_precision")
_SHARD_WEIGHTS_SCHEMA = pa.schema([*WEIGHTS_SCHEMA, ("shard", pa.int64()), ("examples", pa.int64())])
_PREDICTION_SCHEMA = pa.schema(
    {"user_id": pa.string(), "item_id": pa.string(), "event_time": pa.timestamp("us", "UTC")}
    | {"click": pa.int32(), **dict.fromkeys(SCORE_COLUMNS, pa.float64())}
)


def compute_shard_count(row_count: int, spec: ModelSpec, config: Config) -> int:
    return config.model.shards or max(1, math.ceil(row_count / compute_rows_per_shard(spec)))


def fit_shards(
    fit_function: FitFunction,
    examples: Frame,
    initial_model: Model,
    shard_count: int,
    config: Config,
    users: Frame | None = None,
) -> Frame:
    """Run `fit_function` from `initial_model` on each shard, and return the merged rows of weights.

    `examples` are sharded by `item_id`. With `users` they are sharded by `user_id`, and a user's columns are
    sent to the shard once instead of on each example.
    """
    l2_penalty, seed = config.model.l2, config.seed  # `config` may hold credentials, so tasks do not get it

    def fit_shard(rows: pa.Table) -> pa.Table:
        if not len(rows):
            return _SHARD_WEIGHTS_SCHEMA.empty_table()
        with use_cpu_device():
            return _add_shard_metadata(fit_function(rows, initial_model, l2_penalty, seed), rows)

    def fit_shard_with_users(rows: pa.Table, user_rows: pa.Table) -> pa.Table:
        user_indices = pc.index_in(rows["user_id"], user_rows["user_id"])
        features = user_rows.drop_columns(["user_id", "shard"]).take(user_indices)
        column_names = [*rows.column_names, *features.column_names]
        return fit_shard(pa.table([*rows.columns, *features.columns], column_names))

    def merge_bucket(weight_rows: pa.Table) -> pa.Table:
        return merge_shard_weights(weight_rows, initial_model, seed)

    frames, key_column = ([examples], "item_id") if users is None else ([examples, users], "user_id")
    sharded = [_assign_shards(rows, initial_model.spec, key_column, shard_count, seed) for rows in frames]
    function = fit_shard if users is None else fit_shard_with_users
    weight_rows = map_groups(sharded, ["shard"], function, _SHARD_WEIGHTS_SCHEMA)
    if shard_count == 1:
        return weight_rows.select(WEIGHTS_SCHEMA.names)
    is_embedding = nw.col("part").is_in((*ID_PARTS, *TOKEN_PARTS))
    bucket = nw.when(is_embedding).then(nw.col("bucket") % shard_count).otherwise(0)
    weight_rows = add_hash(weight_rows, "bucket", None, "key").with_columns(bucket=bucket)
    return map_groups([weight_rows], ["part", "bucket"], merge_bucket, WEIGHTS_SCHEMA)


def run_sharded_walk_forward(
    examples: Frame, initial_model: Model, shard_count: int, config: Config
) -> Frame:
    """Return each shard's unmerged rows of weights, and its predictions, in which `part` is null."""
    schema = pa.schema([*_SHARD_WEIGHTS_SCHEMA, *_PREDICTION_SCHEMA])
    l2_penalty, seed = config.model.l2, config.seed

    def evaluate_shard(rows: pa.Table) -> pa.Table:
        with use_cpu_device():
            predictions, weight_rows = run_walk_forward(rows, initial_model, l2_penalty, seed)
        outputs = [_add_shard_metadata(weight_rows, rows), predictions.cast(_PREDICTION_SCHEMA)]
        return pa.concat_tables(outputs, promote_options="default").cast(schema)

    sharded = _assign_shards(examples, initial_model.spec, "item_id", shard_count, seed)
    return map_groups([sharded], ["shard"], evaluate_shard, schema)


def collect_shared_weights(weight_rows: Frame) -> pa.Table:
    """Return `weight_rows` on the driver, except the embeddings of users and items."""
    return to_arrow(weight_rows.filter(~nw.col("part").is_in(ID_PARTS))).cast(WEIGHTS_SCHEMA)


def upsert_weights(fitted_weights: Frame, previous_weights: Frame) -> Frame:
    """Return `fitted_weights`, and the `previous_weights` of every other `part` and `key`."""
    previous_weights = previous_weights.with_columns(step=nw.lit(0))
    return select_latest_weights(union_frames(fitted_weights.with_columns(step=nw.lit(1)), previous_weights))


def select_latest_weights(weight_rows: Frame) -> Frame:
    """Return the row with the highest `step` for each `part` and `key`."""
    versions = weight_rows.select("step", *WEIGHTS_SCHEMA.names)
    return versions.unique(["part", "key"], keep="last", order_by=["step"]).drop("step")


def _assign_shards(rows: Frame, spec: ModelSpec, key_column: str, shard_count: int, seed: int) -> Frame:
    """Return the columns of `rows` that training reads, and `shard`, from a hash of `key_column`."""
    available_columns = rows.collect_schema().names()
    rows = rows.select(
        name for name in (*_EXAMPLE_COLUMNS, *list_pair_columns(spec)) if name in available_columns
    )
    if shard_count == 1:  # hashing is slow in memory
        return rows.with_columns(shard=nw.lit(0, nw.Int64))
    return add_hash(rows, "shard", seed, key_column).with_columns(nw.col("shard") % shard_count)


def _add_shard_metadata(weight_rows: pa.Table, examples: pa.Table) -> pa.Table:
    """Add the `shard` of `examples` and their count, by which `merge_shard_weights` weights the shard."""
    for name, value in (("shard", examples["shard"][0]), ("examples", pa.scalar(len(examples), pa.int64()))):
        weight_rows = weight_rows.append_column(name, pa.repeat(value, len(weight_rows)))
    return weight_rows
