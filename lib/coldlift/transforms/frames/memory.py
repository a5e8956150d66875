"""The Polars side of `coldlift.transforms.frames`: UDFs, hashes, ranks and hints on one partition.

Each function has the signature of its Spark counterpart, so some ignore a parameter.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from xxhash import xxh64_intdigest

from coldlift.errors import ConfigError
from coldlift.transforms.frames import BatchFunction

_SPARK_HASH_SEED = 42
_MAX_BATCH_ROWS = 10_000  # Spark's default


def to_arrow(rows: pl.LazyFrame | pl.DataFrame) -> pa.Table:
    table = (
        (rows.collect(engine="in-memory") if isinstance(rows, pl.LazyFrame) else rows).rechunk().to_arrow()
    )
    return table.cast(pa.schema({field.name: _to_32_bit_offsets(field.type) for field in table.schema}))


def is_empty(rows: pl.LazyFrame) -> bool:
    return rows.head(1).collect(engine="in-memory").is_empty()


def from_arrow(like: pl.LazyFrame | None, table: pa.Table) -> pl.LazyFrame:
    return pl.DataFrame(table).lazy()


def union_frames(first: pl.LazyFrame, others: list[pl.LazyFrame]) -> pl.LazyFrame:
    return pl.concat([first, *others], how="diagonal_relaxed")


def join_outer(left: pl.LazyFrame, right: pl.LazyFrame, key: str) -> pl.LazyFrame:
    return left.join(right, key, "full", coalesce=True)


def select_distinct(rows: pl.LazyFrame, columns: Sequence[str]) -> pl.LazyFrame:
    return rows.select(columns).unique()


def map_batches(rows: pl.LazyFrame, function: BatchFunction, schema: pa.Schema) -> pl.LazyFrame:
    batches = [batch for batch in to_arrow(rows).to_batches(_MAX_BATCH_ROWS) if len(batch)]
    results = [batch.rename_columns(schema.names) for batch in function(iter(batches))] if batches else []
    return from_arrow(rows, pa.Table.from_batches(results, schema))


def map_groups(
    rows: pl.LazyFrame,
    others: list[pl.LazyFrame],
    keys: Sequence[str],
    function: Callable[..., pa.Table],
    schema: pa.Schema,
) -> pl.LazyFrame:
    frames = [frame.collect(engine="in-memory") for frame in (rows, *others)]
    groups = [frame.partition_by(keys, as_dict=True) for frame in frames]
    results = [
        function(
            *(to_arrow(group.get(key, frame.clear())) for frame, group in zip(frames, groups, strict=True))
        )
        for key in set().union(*groups)
    ]
    tables = [result.select(schema.names).cast(schema) for result in results]
    return from_arrow(rows, pa.concat_tables([schema.empty_table(), *tables]))


def add_global_rank(rows: pl.LazyFrame, sort_column: str, row_count: int) -> pl.LazyFrame:
    lowest, highest = (pl.col(sort_column).rank(method).cast(pl.Int64) for method in ("min", "max"))
    return rows.with_columns(below=lowest - 1, at_or_below=highest)


def add_hash(rows: pl.LazyFrame, name: str, salt: int | str | None, columns: Sequence[str]) -> pl.LazyFrame:
    """Each value is hashed with the previous hash as its seed, as in Spark. No value may be null."""
    frame, seed = rows.collect(engine="in-memory"), _SPARK_HASH_SEED
    if salt is not None:
        salt_type = np.int32 if isinstance(salt, int) and -(2**31) <= salt < 2**31 else np.int64
        seed = xxh64_intdigest(salt.encode() if isinstance(salt, str) else salt_type(salt).tobytes(), seed)
    hashes: Iterable[int] = repeat(seed)
    for column in frame.select(columns):
        values: Any = column.cast(pl.Binary) if column.dtype == pl.String else column.to_physical().to_numpy()
        hashes = map(
            xxh64_intdigest,
            (values.to_list() if column.dtype == pl.String else values.view(f"V{values.itemsize}").tolist()),
            hashes,
        )
    return frame.with_columns(pl.Series(name, np.fromiter(hashes, np.uint64).view(np.int64))).lazy()


def add_epoch(rows: pl.LazyFrame, name: str, column: str, unit: Any) -> pl.LazyFrame:
    return rows.with_columns(pl.col(column).dt.epoch(unit).alias(name))


def add_local_date(rows: pl.LazyFrame, name: str, column: str, timezone: str) -> pl.LazyFrame:
    return rows.with_columns(pl.col(column).dt.convert_time_zone(timezone).dt.date().alias(name))


def add_lookup(rows: pl.LazyFrame, name: str, index_column: str, values: np.ndarray) -> pl.LazyFrame:
    index = pl.when(pl.col(index_column).is_between(0, len(values) - 1)).then(index_column)
    return rows.with_columns(pl.lit(pl.Series(values)).gather(index).alias(name))


def repeat_rows(rows: pl.LazyFrame, count_column: str, index_name: str) -> pl.LazyFrame:
    return rows.with_columns(pl.int_ranges(count_column).alias(index_name)).explode(index_name)


def collect_lists(rows: pl.LazyFrame, key: str, columns: Sequence[str]) -> pl.LazyFrame:
    return rows.group_by(key).agg(*columns)


def sort_partitions(rows: pl.LazyFrame, columns: Sequence[str], descending: Sequence[bool]) -> pl.LazyFrame:
    return rows.sort(columns, descending=descending)


def repartition_rows(rows: pl.LazyFrame, key: str | None, partition_count: int | None) -> pl.LazyFrame:
    return rows


def cache_rows(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.collect(engine="in-memory").lazy()


def mark_broadcast(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows


def compute_digest(frames: list[pl.LazyFrame]) -> int:
    hashes = np.concatenate([rows.collect(engine="in-memory").hash_rows().to_numpy() for rows in frames])
    return int(np.bitwise_xor.reduce(hashes.view(np.int64)))


def add_click_history(rows: pl.LazyFrame, events: pl.LazyFrame, items: pl.LazyFrame) -> pl.LazyFrame:
    raise ConfigError("model.foundation=din needs Spark. In memory, use model.foundation=deepfm.")


def _to_32_bit_offsets(data_type: pa.DataType) -> pa.DataType:
    """Return the type in which Spark passes the same column to Arrow."""
    if pa.types.is_large_list(data_type):
        return pa.list_(_to_32_bit_offsets(data_type.value_type))
    return pa.string() if data_type in (pa.large_string(), pa.string_view()) else data_type
