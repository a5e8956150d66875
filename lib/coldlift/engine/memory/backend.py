"""A backend that holds its tables in Polars DataFrames, for simulation."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import cache
from typing import TYPE_CHECKING, Any

import narwhals as nw
import polars as pl
import pyarrow as pa

from coldlift.schemas.fields import to_arrow_schema
from coldlift.store.run_history import RunHistory, RunRecord
from coldlift.store.tables import Table
from coldlift.transforms.frames import Frame

if TYPE_CHECKING:
    from coldlift.engine.inputs import Inputs


class MemoryBackend:
    """Implements `Backend` for a single writer. `now` is the simulated time, which its owner advances."""

    rankers, is_parallel = None, False

    def __init__(self, inputs: "Inputs") -> None:
        self.inputs, self.history, self.now = inputs, RunHistory({}), datetime.min.replace(tzinfo=UTC)
        self._partitions = defaultdict[str, dict[date, pl.DataFrame]](dict)

    def get_time(self) -> datetime:
        return self.now

    def read_table(self, table: Table, start_date: date = date.min, end_date: date = date.max) -> Frame:
        selected = [
            rows for key, rows in self._partitions[table.name].items() if start_date <= key <= end_date
        ]
        return nw.from_native(pl.concat([_create_empty_frame(table), *selected], rechunk=False).lazy())

    def create_frame(self, table: Table, rows: Sequence[Mapping[str, object]]) -> Frame:
        return nw.from_native(pl.LazyFrame(pa.Table.from_pylist(rows, to_arrow_schema(table.schema))))

    def commit_partitions(
        self, record: RunRecord, outputs: Mapping[Table, Frame], parts: Collection[str] | None = None
    ) -> None:
        for table, rows in outputs.items():
            is_replaced = pl.lit(True) if parts is None else pl.col("part").is_in(list(parts))
            self._replace_rows(table, record.date, rows, is_replaced)

    def replace_partition(self, table: Table, partition_date: date, rows: Frame) -> None:
        self._replace_rows(table, partition_date, rows, pl.lit(True))

    def replace_slot(self, table: Table, partition_date: date, rows: Frame, slot_start: datetime) -> None:
        is_replaced, partitions = pl.col("slot") == slot_start.astimezone(UTC), self._partitions[table.name]
        self._replace_rows(table, partition_date, rows, is_replaced)
        for other_date, other_rows in partitions.items():
            if other_date != partition_date and (other_rows["slot"] == slot_start.astimezone(UTC)).any():
                partitions[other_date] = other_rows.filter(~is_replaced)

    def save_record(self, record: RunRecord) -> RunRecord:
        record = replace(record, attempt=self.history.latest_attempt + 1)
        self.history = RunHistory(self.history.records | {record.date: record})
        return record

    def retry_on_conflict(self, operation: Callable[[], Any]) -> Any:
        return operation()

    def expire_partitions(self, table: Table, end_date: date) -> None:
        """Delete the partitions of `table` up to `end_date`, to bound memory."""
        self._partitions[table.name] = {
            key: rows for key, rows in self._partitions[table.name].items() if key > end_date
        }

    def _replace_rows(self, table: Table, partition_date: date, rows: Frame, is_replaced: pl.Expr) -> None:
        empty = _create_empty_frame(table)
        dated = (
            rows.to_native().with_columns(date=partition_date).select(empty.columns).cast(dict(empty.schema))
        )
        retained = self._partitions[table.name].get(partition_date, empty).filter(~is_replaced)
        self._partitions[table.name][partition_date] = pl.concat(
            [retained, dated.collect(engine="in-memory")], rechunk=True
        )


@cache
def _create_empty_frame(table: Table) -> pl.DataFrame:
    return pl.DataFrame(to_arrow_schema(table.schema).insert(0, pa.field("date", pa.date32())).empty_table())
