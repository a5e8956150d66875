"""An exact global rank on Spark, in which no task sorts more than one range of keys."""

from itertools import accumulate

import numpy as np
from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from coldlift.transforms.frames import MAX_ROWS_PER_RANGE

_SAMPLES_PER_RANGE = 200


def add_global_rank(rows: DataFrame, sort_column: str, row_count: int) -> DataFrame:
    """Add `below` and `at_or_below`: the numbers of rows with a lower, and with no higher, `sort_column`.

    Both are null for a null key. `row_count` is the number of non-null keys. If it is at most
    `MAX_ROWS_PER_RANGE`, `rows` is scanned only once.
    """
    if row_count > MAX_ROWS_PER_RANGE:
        return _rank_in_ranges(rows, sort_column)
    has_key = F.col(sort_column).isNotNull()
    window = Window.partitionBy(F.when(~has_key, F.xxhash64(*rows.columns))).orderBy(sort_column)
    ranks = _build_rank_columns(window)
    return rows.withColumns({name: F.when(has_key, rank) for name, rank in ranks.items()})


def _rank_in_ranges(rows: DataFrame, sort_column: str) -> DataFrame:
    """Rank within each range of keys, and add the row count of all earlier ranges.

    Each boundary is a sampled key, and forms a range of its own that needs no sort. A key with as many ties
    as a range has rows becomes a boundary, so its rows stay distributed. The sample affects only the balance
    of the tasks, and never the result.
    """
    key = F.col(sort_column)
    sample = rows.sample(min(_SAMPLES_PER_RANGE / MAX_ROWS_PER_RANGE, 1.0), 0).select(sort_column).dropna()
    sampled_keys = np.sort(sample.toArrow()[sort_column].to_numpy())
    boundaries = np.unique(sampled_keys[:: min(_SAMPLES_PER_RANGE, MAX_ROWS_PER_RANGE) // 2]).tolist()
    rows = _add_range_index(rows, key, boundaries)
    row_counts = {row[0]: row[1] for row in rows.groupBy("range").count().collect()}
    offsets = [*accumulate((row_counts.get(index, 0) for index in range(2 * len(boundaries) + 1)), initial=0)]
    start, end = (F.get(F.lit(offsets).cast("array<bigint>"), F.col("range") + shift) for shift in (0, 1))
    local_ranks = _build_rank_columns(Window.partitionBy("range").orderBy(sort_column))
    is_interior = key.isNotNull() & ~key.isin(boundaries)
    interior = rows.where(is_interior).withColumns({name: start + rank for name, rank in local_ranks.items()})
    boundary_rows = rows.where(~is_interior).withColumns({"below": start, "at_or_below": end})
    return interior.union(boundary_rows).drop("range")


def _add_range_index(rows: DataFrame, key: Column, boundaries: list[float]) -> DataFrame:
    """Add `range` by binary search: `2 * i` for a `key` just below `boundaries[i]`, and `2 * i + 1` at it."""
    boundary_array, index = F.lit(boundaries).cast("array<double>"), F.col("range")
    rows = rows.withColumn("range", F.when(key.isNotNull(), 0))
    for step in (2**bit for bit in reversed(range(len(boundaries).bit_length()))):
        is_above = F.get(boundary_array, index + step - 1) < key
        rows = rows.withColumn("range", index + F.when(is_above, step).otherwise(0))
    return rows.withColumn("range", 2 * index + F.get(boundary_array, index).eqNullSafe(key).cast("int"))


def _build_rank_columns(window: WindowSpec) -> dict[str, Column]:
    running_count = F.count("*").over(window.rangeBetween(Window.unboundedPreceding, Window.currentRow))
    return {"below": F.rank().over(window).cast("bigint") - 1, "at_or_below": running_count}
