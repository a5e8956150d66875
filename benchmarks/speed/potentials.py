"""The throughput of `compute_potentials`, against a cross join with `predict_batch_udf`.

The upper bound is the throughput of the model's matrix products alone.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import jax
import narwhals as nw
import numpy as np
import pyarrow as pa
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import FloatType

from benchmarks.speed.measurement import CORE_COUNT, measure_usage
from benchmarks.speed.synthetic_log import prepare_trained_context
from coldlift.engine import predictor
from coldlift.model.columns import list_item_columns, list_user_columns, read_feature_arrays
from coldlift.model.kernel import CPU_TILING
from coldlift.model.stack import compute_pair_logits
from coldlift.model.weights import Model
from coldlift.transforms.scoring import compute_potentials

ITEM_COUNT = 50_000
SAMPLE_ITEM_COUNT = 500  # for the cross join, which is far slower
PERCENTILE = 40

_MATMUL_REPETITIONS = 2000


def run_benchmark(spark: SparkSession, output_directory: Path, scale: float) -> None:
    context = prepare_trained_context(spark, output_directory)
    model, path = predictor.get_current_model(context), str(output_directory / "cold")
    users = predictor.read_user_inputs(context).to_native()
    users = users.select("user_id", *list_user_columns(model.spec)).toArrow()
    cold_items = predictor.read_item_inputs(context).to_native().where(F.col("age_days") < 30)
    cold_count = cold_items.count()
    copy_count, sample_copy_count = (
        max(round(item_count * scale) // cold_count, 1) for item_count in (ITEM_COUNT, SAMPLE_ITEM_COUNT)
    )
    items = _replicate_items(cold_items, copy_count).select("copy", "item_id", *list_item_columns(model.spec))
    items.write.mode("overwrite").parquet(path)
    items = spark.read.parquet(path)
    sample = items.where(F.col("copy") <= sample_copy_count)

    def compute_with_coldlift(rows: DataFrame) -> pa.Table:
        partitioned = nw.from_native(rows.repartition(CORE_COUNT, "item_id"))
        return (
            compute_potentials(partitioned, users, model, PERCENTILE).to_native().toArrow().sort_by("item_id")
        )

    compute_with_coldlift(sample)  # warm-up
    with measure_usage() as sample_usage:
        exact_potentials = compute_with_coldlift(sample)
    with measure_usage() as full_usage:
        compute_with_coldlift(items)
    matmul_rate = _measure_matmul_throughput(spark, model.spec.hidden)
    _compute_with_cross_join(spark, sample.limit(20).toArrow(), users, model)  # warm-up
    with measure_usage() as join_usage:
        approximate_potentials = _compute_with_cross_join(spark, sample.toArrow(), users, model)
    np.testing.assert_allclose(approximate_potentials["p40"], exact_potentials["p40"], rtol=2e-3)

    item_count, sample_count = copy_count * cold_count, sample_copy_count * cold_count
    rate, join_rate = (
        item_count * len(users) / full_usage.seconds,
        sample_count * len(users) / join_usage.seconds,
    )
    print(
        f"Coldlift, {item_count:,} items x {len(users):,} users: {rate / 1e6:.1f}M pairs/s "
        f"on {CORE_COUNT} cores",
        f"Cross join, {sample_count:,} items: {join_rate / 1e6:.3f}M pairs/s. "
        f"Speedup: {rate / join_rate:.0f}",
        f"Matrix products alone: {matmul_rate / 1e6:.1f}M pairs/s. Coldlift reaches {rate / matmul_rate:.0%}",
        f"Largest worker: {sample_usage.peak_memory.largest_worker:.2f} GB on {sample_count:,} items, "
        f"{full_usage.peak_memory.largest_worker:.2f} GB on {item_count:,}",
        sep="\n",
    )


def _replicate_items(items: DataFrame, copy_count: int) -> DataFrame:
    """Return `copy_count` copies of each item, numbered in `copy`, with distinct ids and features."""
    copies = items.withColumn("copy", F.explode(F.sequence(F.lit(1), F.lit(copy_count))))
    exposures = F.col("natural_exposures") + F.col("copy")
    return copies.withColumns(
        {"item_id": F.concat_ws(" ", "copy", "item_id"), "natural_exposures": exposures}
    )


def _measure_matmul_throughput(spark: SparkSession, hidden_sizes: tuple[int, ...]) -> float:
    """Return the pairs per second of the layers of foundation and head, without activations or sorts."""
    item_count, user_count, _ = CPU_TILING

    def time_products(_: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        rng = np.random.default_rng(0)
        shapes = zip((*hidden_sizes[1:], 1), hidden_sizes, strict=True)
        layers = [rng.random((2 * item_count, *shape), np.float32) for shape in shapes]
        activations, layers = jax.device_put((rng.random((hidden_sizes[0], user_count), np.float32), layers))

        @jax.jit
        def multiply_layers(activations: jax.Array, layers: list[jax.Array]) -> jax.Array:
            def multiply_item_layers(item_layers: list[jax.Array]) -> jax.Array:
                return jax.tree.reduce(lambda product, matrix: matrix @ product, item_layers, activations)

            return jax.lax.map(multiply_item_layers, layers)

        multiply_layers(activations, layers).block_until_ready()  # compiles
        start_time = time.perf_counter()
        for _ in range(_MATMUL_REPETITIONS):
            product = multiply_layers(activations, layers)
        product.block_until_ready()
        pair_count = _MATMUL_REPETITIONS * item_count * user_count
        yield pa.record_batch({"throughput": [pair_count / (time.perf_counter() - start_time)]})

    tasks = spark.range(0, CORE_COUNT, numPartitions=CORE_COUNT).mapInArrow(
        time_products, "throughput double"
    )
    return sum(task.throughput for task in tasks.collect())


def _compute_with_cross_join(spark: SparkSession, items: pa.Table, users: pa.Table, model: Model) -> pa.Table:
    """Return each item's approximate `p40`. Features are packed in tensors, which the UDF reads fastest."""
    feature_arrays = [read_feature_arrays(rows, model.spec) for rows in (users, items)]
    first_rows = [{name: values[:1] for name, values in arrays.items()} for arrays in feature_arrays]
    tensors = [np.column_stack([*arrays.values()]).astype(np.float32) for arrays in feature_arrays]

    def load_predictor() -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        weights = jax.device_put(
            model.get_frozen_weights() | {"head": model.get_dense_weights("head").values}
        )
        score_pairs = jax.jit(lambda *inputs: jax.nn.sigmoid(compute_pair_logits(model.spec, *inputs)[1]))

        def predict_batch(user_tensor: np.ndarray, item_tensor: np.ndarray) -> np.ndarray:
            features = {}
            for tensor, first_row in zip((user_tensor, item_tensor), first_rows, strict=True):
                parts = np.split(tensor, np.cumsum([value.size for value in first_row.values()])[:-1], axis=1)
                for (name, template), part in zip(first_row.items(), parts, strict=True):
                    features[name] = part.reshape(len(part), *template.shape[1:]).astype(template.dtype)
            return np.asarray(score_pairs(weights, features))

        return predict_batch

    shapes = [[tensor.shape[1]] for tensor in tensors]
    udf = predict_batch_udf(
        load_predictor, return_type=FloatType(), batch_size=10_000, input_tensor_shapes=shapes
    )
    user_rows = spark.createDataFrame(pa.table({"user": list(tensors[0])}))
    item_rows = spark.createDataFrame(pa.table({"item_id": items["item_id"], "item": list(tensors[1])}))
    pairs = item_rows.repartition(CORE_COUNT).crossJoin(F.broadcast(user_rows))
    scores = pairs.select("item_id", udf("user", "item").alias("score"))
    potentials = scores.groupBy("item_id").agg(F.percentile_approx("score", PERCENTILE / 100).alias("p40"))
    return potentials.toArrow().sort_by("item_id")
