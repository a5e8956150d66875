"""Detecting lost state. Delta reads a missing table, or a zero-length commit file, without an error.

`runs.row_counts` records how many rows each day committed to each table, and `control_counts` does the same
for the tables that operators append to.
"""

from collections.abc import Iterable, Mapping
from datetime import date
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from coldlift.errors import StateError
from coldlift.schemas.control import ControlCountRow
from coldlift.store import tables
from coldlift.store.run_history import RunHistory, RunRecord
from coldlift.store.tables import Table
from coldlift.store.warehouse import Warehouse, create_dataframe

_CONTROL_COUNTS_DATE = date(1970, 1, 1)  # one partition, so that a count replaces the previous one
_CONTROL_RECOVERY_HINTS = {
    tables.PAUSES: "run `coldlift resume --all`, and give each pause again",
    tables.FORGOTTEN: "run `coldlift forget` again with every user that was forgotten",
}


def count_day_rows(warehouse: Warehouse, run_date: date, selected_tables: Iterable[Table]) -> dict[str, int]:
    """Return the number of rows dated `run_date` in each of `selected_tables`, by table name."""
    is_run_date = F.col("date") == run_date
    frames = {table.name: warehouse.read_table(table).where(is_run_date) for table in selected_tables}
    return _count_rows(frames)


def require_day_rows(
    warehouse: Warehouse, history: RunHistory, record: RunRecord, selected_tables: Iterable[Table]
) -> None:
    """Raise `StateError` if one of `selected_tables` has fewer rows than the day of `record` committed."""
    expected = record.committed_row_counts
    selected_tables = [table for table in selected_tables if expected.get(table.name)]
    actual = count_day_rows(warehouse, record.date, selected_tables)
    has_forgotten = warehouse.read_table_if_exists(tables.FORGOTTEN) is not None
    for table in selected_tables:
        if table.has_lost_rows(expected[table.name], actual[table.name], has_forgotten):
            first_day, last_day = history.get_start_date(record.date), max(history.records)
            raise StateError(
                f"The table {table.name} has lost rows: {record.date} committed at least "
                f"{expected[table.name]:,}, and it has {actual[table.name]:,}. Restore it from a backup, or "
                f"rebuild it: coldlift run --date {record.date} --until {last_day}. If earlier days are lost "
                f"too, start from the first day, {first_day}."
            )


def require_no_earlier_state(warehouse: Warehouse, history: RunHistory, start_date: date) -> None:
    """Raise `StateError` if trials exist from before `start_date`, on days that `runs` has no record of."""
    if (state := warehouse.read_table_if_exists(tables.ITEM_STATE)) is None:
        return
    days = {row.date for row in state.select("date").distinct().collect()} - history.records.keys()
    if days and min(days) < start_date:
        raise StateError(
            f"The table runs has lost rows: it lacks {min(days)}, on which item_state has trials. "
            f"Restore it from a backup, or rebuild it: coldlift run --date {min(days)} --until {max(days)}"
        )


def record_control_count(warehouse: Warehouse, table: Table, *, reset: bool = False) -> None:
    """Record the size of `table`, which is `pauses` or `forgotten`. Only a `reset` accepts a loss of rows."""
    previous_count = 0 if reset else _read_control_counts(warehouse).get(table, 0)
    row_count = max(warehouse.read_table(table).count(), previous_count)
    row = ControlCountRow(table_name=table.name, row_count=row_count)
    rows = create_dataframe(warehouse.spark, tables.CONTROL_COUNTS, [row])
    condition = f"table_name = '{table.name}'"
    warehouse.replace_partition(tables.CONTROL_COUNTS, _CONTROL_COUNTS_DATE, rows, where=condition)


def record_missing_control_counts(warehouse: Warehouse) -> None:
    """Record the size of each control table that has no count, as after an upgrade from format 3."""
    for table in _CONTROL_RECOVERY_HINTS:
        if warehouse.read_table_if_exists(table) is not None and table not in _read_control_counts(warehouse):
            record_control_count(warehouse, table)


def require_control_rows(warehouse: Warehouse) -> None:
    """Raise `StateError` if `pauses` or `forgotten` has fewer rows than were committed."""
    expected = _read_control_counts(warehouse)
    actual = _count_rows({table.name: warehouse.read_table(table) for table in expected})
    for table, row_count in expected.items():
        if actual[table.name] < row_count:
            raise StateError(
                f"The table {table.name} has lost rows: {row_count:,} were committed, and it has "
                f"{actual[table.name]:,}. Restore it from a backup, or {_CONTROL_RECOVERY_HINTS[table]}."
            )


def _read_control_counts(warehouse: Warehouse) -> dict[Table, int]:
    counts = warehouse.read_table_if_exists(tables.CONTROL_COUNTS)
    rows = [] if counts is None else counts.collect()
    return {tables.TABLES_BY_NAME[row.table_name]: row.row_count for row in rows}


def _count_rows(frames: Mapping[str, DataFrame]) -> dict[str, int]:
    if not frames:
        return {}
    names = reduce(DataFrame.union, (rows.select(F.lit(name).alias("name")) for name, rows in frames.items()))
    return dict.fromkeys(frames, 0) | {row[0]: row[1] for row in names.groupBy("name").count().collect()}
