"""Exact global ranks with heavy ties: `add_global_rank` against an unpartitioned window."""

from pathlib import Path

import narwhals as nw
from pyspark.sql import SparkSession, Window
from pyspark.sql import functions as F

from benchmarks.speed.measurement import measure_usage
from coldlift.transforms.frames import add_global_rank

ITEM_COUNT = 50_000_000


def run_benchmark(spark: SparkSession, output_directory: Path, scale: float) -> None:
    item_count, path = round(ITEM_COUNT * scale), str(output_directory / "ranks")
    tied_positions = range(int(0.3 * item_count), int(0.7 * item_count))  # these items have the same `p40`
    is_tied = F.col("position").between(tied_positions[0], tied_positions[-1])
    expected_rank = F.when(is_tied, tied_positions[0]).otherwise(F.col("position"))
    permutation = F.pmod(F.col("id") * 1_000_003, F.lit(item_count))
    rows = spark.range(item_count).select(permutation.alias("position"))
    rows.withColumn("p40", (expected_rank / item_count) ** 2).write.mode("overwrite").parquet(path)
    rows = spark.read.parquet(path)

    implementations = {
        "Coldlift": lambda: add_global_rank(nw.from_native(rows), "p40", item_count).to_native(),
        "One window": lambda: rows.withColumn("below", F.rank().over(Window.orderBy("p40")) - 1),
    }
    exact_count = F.count_if(F.col("below") == expected_rank).alias("exact_count")
    for name, compute_ranks in implementations.items():
        with measure_usage() as usage:
            tasks = compute_ranks().groupBy(F.spark_partition_id()).agg(exact_count).collect()
        counts = [task.exact_count for task in tasks]
        assert sum(counts) == item_count
        print(
            f"{name}: {usage.seconds:.0f} s, all exact; the largest task has {max(counts):,} rows", flush=True
        )
