"""The DataFrame operations that Narwhals lacks, for a frame of either backend.

A transform is written once, with Narwhals expressions and these functions. `spark` and `memory` implement
the functions that differ. Spark's session time zone is the config's; in memory every timestamp is in UTC.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, Literal

import narwhals as nw
import numpy as np
import pyarrow as pa

from coldlift.schemas.fields import from_columns, to_arrow_schema, to_columns

type Frame = nw.LazyFrame[Any]
type BatchFunction = Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]

EVENT_KEY = ("event_time", "user_id", "item_id")
MAX_ROWS_PER_RANGE = 1_000_000  # above it, `add_global_rank` reads its input several times


def to_arrow(rows: Frame) -> pa.Table:
    """Compute `rows` on the driver. Timestamps are time zone aware."""
    return _get_implementation(rows).to_arrow(rows.to_native())


def collect_rows(rows: Frame) -> list[Any]:
    """Compute `rows` on the driver, as a dictionary for each row. Timestamps are time zone aware."""
    return to_arrow(rows).to_pylist()


def count_rows(rows: Frame) -> int:
    return collect_rows(rows.select(nw.len()))[0]["len"]


def is_empty(rows: Frame) -> bool:
    return _get_implementation(rows).is_empty(rows.to_native())


def from_arrow(table: pa.Table, like: Frame) -> Frame:
    """Return `table` as a frame of the backend of `like`."""
    return _call_backend("from_arrow", like, table)


def union_frames(first: Frame, *others: Frame) -> Frame:
    """Concatenate frames by column name. A missing column is null, and numeric types are widened."""
    return _call_backend("union_frames", first, [rows.to_native() for rows in others])


def join_outer(left: Frame, right: Frame, key: str) -> Frame:
    """Return the full outer join, with a single `key` column."""
    return _call_backend("join_outer", left, right.to_native(), key)


def select_distinct(rows: Frame, *columns: str) -> Frame:
    """Return the distinct values of `columns`. On Spark, Narwhals' `unique` would sort them."""
    return _call_backend("select_distinct", rows, columns)


def map_batches(rows: Frame, function: BatchFunction, schema: pa.Schema) -> Frame:
    """Apply `function` to the nonempty Arrow batches of each partition. It yields batches of `schema`."""
    return _call_backend("map_batches", rows, function, schema)


def map_groups(
    frames: Sequence[Frame], keys: Sequence[str], function: Callable[..., pa.Table], schema: pa.Schema
) -> Frame:
    """Call `function` once for each value of `keys`, with an Arrow table from each of one or two `frames`."""
    return _call_backend(
        "map_groups", frames[0], [rows.to_native() for rows in frames[1:]], keys, function, schema
    )


def apply_rule[Input](
    rows: Frame, rule: Callable[[Input], Any], input_type: type[Input], output_type: type, *retained: str
) -> Frame:
    """Apply a `rule` of `coldlift.policy` to `rows`, a batch at a time.

    Args:
        rows: Has every field of `input_type`, whose annotations decide what a null becomes.
        rule: Returns the fields of `output_type`. One that it omits is copied from its input.
        input_type: The `TypedDict` that `rule` takes.
        output_type: The `TypedDict` of the result.
        retained: Columns of `input_type` that the result has too.
    """
    input_schema = to_arrow_schema(input_type)
    schema = pa.schema([*map(input_schema.field, retained), *to_arrow_schema(output_type)])

    def apply_to_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            inputs: Any = to_columns(batch, input_type)
            outputs = from_columns(inputs | rule(inputs), output_type)
            yield pa.record_batch([*batch.select(retained).columns, *outputs.columns], schema=schema)

    return map_batches(rows.select(*input_schema.names), apply_to_batches, schema)


def add_global_rank(rows: Frame, sort_column: str, row_count: int) -> Frame:
    """Add `below` and `at_or_below`: how many rows have a lower `sort_column`, or one that is not higher.

    Both are null where `sort_column` is. `row_count` is the number of rows in which it is not.
    """
    return _call_backend("add_global_rank", rows, sort_column, row_count)


def add_hash(rows: Frame, name: str, salt: int | str | None, *columns: str) -> Frame:
    """Add the 64-bit `name`, Spark's `xxhash64` of `salt` (unless None) and `columns`."""
    return _call_backend("add_hash", rows, name, salt, columns)


def add_hash_fraction(rows: Frame, name: str, seed: int, *columns: str) -> Frame:
    """Add `name`, a hash from 0 to 1 of `columns` or else of `EVENT_KEY`, for samples that repeat exactly."""
    return add_hash(rows, name, seed, *(columns or EVENT_KEY)).with_columns(nw.col(name) % 2**32 / 2**32)


def add_epoch(rows: Frame, name: str, column: str, unit: Literal["d", "s", "us"]) -> Frame:
    """Add the integer `name`: the time in `unit` from 1970 to the date or timestamp `column`."""
    return _call_backend("add_epoch", rows, name, column, unit)


def add_local_date(rows: Frame, name: str, column: str, timezone: str) -> Frame:
    """Add `name`, the date of the timestamp `column` in `timezone`, which must be the config's."""
    return _call_backend("add_local_date", rows, name, column, timezone)


def add_lookup(rows: Frame, name: str, index_column: str, values: np.ndarray) -> Frame:
    """Add `name`, the element of `values` at `index_column`. It is null if that is null or out of range."""
    return _call_backend("add_lookup", rows, name, index_column, values)


def repeat_rows(rows: Frame, count_column: str, index_name: str) -> Frame:
    """Repeat each row `count_column` times, which is at least 1, with `index_name` counting from 0."""
    return _call_backend("repeat_rows", rows, count_column, index_name)


def collect_lists(rows: Frame, key: str, *columns: str) -> Frame:
    """Return a row for each `key`, with a list for each of `columns`. All lists have the same order."""
    return _call_backend("collect_lists", rows, key, columns)


def sort_partitions(rows: Frame, *columns: str, descending: Sequence[bool]) -> Frame:
    """Sort each partition, which is the order in which `map_batches` then receives it."""
    return _call_backend("sort_partitions", rows, columns, descending)


def repartition_rows(rows: Frame, key: str | None, partition_count: int | None = None) -> Frame:
    """Put the rows of each `key` in one partition."""
    return _call_backend("repartition_rows", rows, key, partition_count)


def cache_rows(rows: Frame) -> Frame:
    """Compute `rows` once for several actions, in memory. Serverless Spark has no cache, and recomputes."""
    return _call_backend("cache_rows", rows)


def mark_broadcast(rows: Frame) -> Frame:
    """Hint that `rows` is small enough to be sent to every task of a join."""
    return _call_backend("mark_broadcast", rows)


def compute_digest(first: Frame, *others: Frame) -> int:
    """Return a 64-bit digest of the rows of all frames, in any order. It differs between backends."""
    return _get_implementation(first).compute_digest([rows.to_native() for rows in (first, *others)])


def add_click_history(rows: Frame, events: Frame, items: Frame) -> Frame:
    """Add `user_clicked` for DIN: the item tokens of the user's last clicks before the row's `day`."""
    return _call_backend("add_click_history", rows, events.to_native(), items.to_native())


def sum_as_decimal(values: nw.Expr) -> nw.Expr:
    """Sum `values` so that the result does not depend on the order of rows, as a sum of doubles does."""
    return values.cast(nw.Decimal(38, 15)).sum().cast(nw.Float64)


def sum_as_fixed_point(values: nw.Expr) -> nw.Expr:
    """As `sum_as_decimal`, but faster, and with each value rounded to about seven decimals."""
    return (values * 2**24 + 0.5).floor().cast(nw.Float64).sum() / 2**24


def _call_backend(operation: str, rows: Frame, *arguments: object) -> Frame:
    return nw.from_native(getattr(_get_implementation(rows), operation)(rows.to_native(), *arguments))


def _get_implementation(rows: Frame) -> ModuleType:
    """Import it only now, so that the in-memory backend needs no PySpark, and Spark no Polars."""
    return import_module(f"{__name__}.{'memory' if rows.implementation.is_polars() else 'spark'}")
