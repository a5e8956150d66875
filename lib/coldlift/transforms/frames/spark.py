"""The Spark side of `coldlift.transforms.frames`: UDFs, hashes, ranks and hints that Narwhals lacks."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from coldlift.model.spec import CLICK_HISTORY_DAYS, MAX_CLICK_HISTORY_LENGTH
from coldlift.transforms.frames import BatchFunction
from coldlift.transforms.frames.spark_rank import add_global_rank as add_global_rank

_EPOCH_FUNCTIONS = {"d": F.unix_date, "s": F.unix_seconds, "us": F.unix_micros}


def to_arrow(rows: DataFrame) -> pa.Table:
    return rows.toArrow()


def is_empty(rows: DataFrame) -> bool:
    return rows.isEmpty()


def from_arrow(like: DataFrame, table: pa.Table) -> DataFrame:
    return like.sparkSession.createDataFrame(table)


def union_frames(first: DataFrame, others: list[DataFrame]) -> DataFrame:
    return reduce(partial(type(first).unionByName, allowMissingColumns=True), others, first)


def join_outer(left: DataFrame, right: DataFrame, key: str) -> DataFrame:
    return left.join(right, key, "full")


def select_distinct(rows: DataFrame, columns: Sequence[str]) -> DataFrame:
    return rows.select(*columns).distinct()


def map_batches(rows: DataFrame, function: BatchFunction, schema: pa.Schema) -> DataFrame:
    return rows.mapInArrow(function, from_arrow_schema(schema))


def map_groups(
    rows: DataFrame,
    others: list[DataFrame],
    keys: Sequence[str],
    function: Callable[..., pa.Table],
    schema: pa.Schema,
) -> DataFrame:
    if not others:
        return rows.groupBy(*keys).applyInArrow(function, from_arrow_schema(schema))
    groups = rows.groupBy(*keys).cogroup(others[0].groupBy(*keys))
    return groups.applyInArrow(function, from_arrow_schema(schema))


def add_hash(rows: DataFrame, name: str, salt: int | str | None, columns: Sequence[str]) -> DataFrame:
    return rows.withColumn(name, F.xxhash64(*([] if salt is None else [F.lit(salt)]), *columns))


def add_epoch(rows: DataFrame, name: str, column: str, unit: str) -> DataFrame:
    return rows.withColumn(name, _EPOCH_FUNCTIONS[unit](column))


def add_local_date(rows: DataFrame, name: str, column: str, timezone: str) -> DataFrame:
    return rows.withColumn(name, F.to_date(column))


def add_lookup(rows: DataFrame, name: str, index_column: str, values: np.ndarray) -> DataFrame:
    return rows.withColumn(name, F.get(F.lit(values), F.col(index_column).cast("int")))


def repeat_rows(rows: DataFrame, count_column: str, index_name: str) -> DataFrame:
    indices = F.sequence(F.lit(0), F.col(count_column).cast("bigint") - 1)
    return rows.withColumn(index_name, F.explode(indices))


def collect_lists(rows: DataFrame, key: str, columns: Sequence[str]) -> DataFrame:
    groups = rows.groupBy(key).agg(F.collect_list(F.struct(*columns)).alias("members"))
    return groups.select(key, *(F.col(f"members.{name}").alias(name) for name in columns))


def sort_partitions(rows: DataFrame, columns: Sequence[str], descending: Sequence[bool]) -> DataFrame:
    return rows.sortWithinPartitions(*columns, ascending=[not flag for flag in descending])


def repartition_rows(rows: DataFrame, key: str | None, partition_count: int | None) -> DataFrame:
    return rows.repartition(*filter(None, (partition_count, key)))  # type: ignore[arg-type]


def cache_rows(rows: DataFrame) -> DataFrame:
    return rows


def mark_broadcast(rows: DataFrame) -> DataFrame:
    return F.broadcast(rows)


def compute_digest(frames: list[DataFrame]) -> int:
    hashes = (rows.select(F.xxhash64(*rows.columns).alias("hash")) for rows in frames)
    return reduce(DataFrame.union, hashes).agg(F.bit_xor("hash")).collect()[0][0]


def add_click_history(rows: DataFrame, events: DataFrame, items: DataFrame) -> DataFrame:
    keys = ["user_id", "day"]
    clicks = events.where("click = 1").join(items.select("item_id", "item_tokens"), "item_id", "inner")
    click = F.when(F.col("item_tokens").isNotNull(), F.struct("event_time", "item_id", "item_tokens"))
    user_days = union_frames(clicks.select(*keys, click.alias("click")), [rows.select(*keys)])
    newest = F.slice(F.sort_array(F.collect_list("click"), asc=False), 1, MAX_CLICK_HISTORY_LENGTH)
    daily_clicks = user_days.groupBy(*keys).agg(newest.alias("clicks"))
    window = Window.partitionBy("user_id").orderBy(F.unix_date("day")).rangeBetween(-CLICK_HISTORY_DAYS, -1)
    history = F.sort_array(F.flatten(F.collect_list("clicks").over(window)), asc=False)
    tokens = F.flatten(F.slice(history, 1, MAX_CLICK_HISTORY_LENGTH)["item_tokens"])
    return rows.join(daily_clicks.select(*keys, tokens.alias("user_clicked")), keys, "inner")
