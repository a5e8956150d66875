"""Deleting rows from Delta tables, compacting them, and vacuuming their unreferenced files."""

from collections.abc import Collection
from datetime import date
from uuid import uuid4

from pyspark.sql import functions as F

from coldlift.config.inputs import REJECTED_DIGEST_SQL
from coldlift.store.tables import FORGOTTEN, REJECTED, REJECTED_DIGESTS, Table
from coldlift.store.user_deletion import build_deletion_key_sql, select_deletion_keys
from coldlift.store.warehouse import Warehouse

# How long VACUUM keeps an unreferenced file, for readers and writers in progress. Delta's default is 7 days.
_FILE_RETENTION_PROPERTY = "delta.deletedFileRetentionDuration"
_ZERO_RETENTION_INTERVAL = "interval 0 hours"


def purge_forgotten_users(warehouse: Warehouse, table: Table) -> int:
    """Delete the rows of all forgotten users and every unreferenced file. Return the deleted row count.

    A change of table properties makes a concurrent write conflict and retry. The first change therefore stops
    a writer from adding these users, and the last stops one from committing a file that VACUUM has deleted.
    """
    warehouse.require_no_foreign_files(table)
    _set_table_properties(warehouse, table, table.statistics_properties)
    view = f"coldlift_{uuid4().hex}"
    deletion_keys = select_deletion_keys(warehouse.read_table(table), table, warehouse.read_table(FORGOTTEN))
    deletion_keys.createTempView(view)
    try:
        clauses = f"USING {view} ON {build_deletion_key_sql(table)} = digest WHEN MATCHED THEN DELETE"
        (merge_metrics,) = warehouse.execute_sql("MERGE INTO", table, clauses)
    finally:
        warehouse.spark.catalog.dropTempView(view)
    _set_table_properties(warehouse, table, {_FILE_RETENTION_PROPERTY: _ZERO_RETENTION_INTERVAL})
    try:
        warehouse.execute_sql("VACUUM", table)
    finally:
        _restore_file_retention(warehouse, table)
    return merge_metrics.num_deleted_rows


def delete_partitions(warehouse: Warehouse, table: Table, partition_dates: Collection[date]) -> None:
    if partition_dates:
        warehouse.require_no_foreign_files(table)
        if table is REJECTED:
            _persist_undated_digests(warehouse, partition_dates)
        dates = ", ".join(f"DATE '{day}'" for day in partition_dates)
        warehouse.execute_sql("DELETE FROM", table, f"WHERE date IN ({dates})")


def compact_table(warehouse: Warehouse, table: Table, cutoff_date: date) -> int:
    """Compact the partitions before `cutoff_date`, run VACUUM, and return the number of compacted files."""
    warehouse.require_no_foreign_files(table)
    (optimize_result,) = warehouse.execute_sql("OPTIMIZE", table, f"WHERE date < DATE '{cutoff_date}'")
    # Delta ignores RETAIN in favour of this property, which a killed `forget` leaves at zero.
    properties = {row[0]: row[1] for row in warehouse.execute_sql("SHOW TBLPROPERTIES", table)}
    if properties.get(_FILE_RETENTION_PROPERTY) == _ZERO_RETENTION_INTERVAL:
        _restore_file_retention(warehouse, table)
    warehouse.execute_sql("VACUUM", table)
    return optimize_result.metrics.numFilesRemoved


def _persist_undated_digests(warehouse: Warehouse, partition_dates: Collection[date]) -> None:
    """Keep the digests of undated rejected rows, which every run reads again and must report only once."""
    undated = warehouse.read_table(REJECTED).where(F.col("date").isin(*partition_dates) & F.col("is_undated"))
    for (day,) in undated.select("date").distinct().collect():
        digests = undated.where(F.col("date") == day).selectExpr("input", f"{REJECTED_DIGEST_SQL} AS digest")
        warehouse.replace_partition(REJECTED_DIGESTS, day, digests)


def _restore_file_retention(warehouse: Warehouse, table: Table) -> None:
    clause = f"UNSET TBLPROPERTIES IF EXISTS ('{_FILE_RETENTION_PROPERTY}')"
    warehouse.execute_sql("ALTER TABLE", table, clause)


def _set_table_properties(warehouse: Warehouse, table: Table, properties: dict[str, str]) -> None:
    pairs = ", ".join(f"'{name}' = '{value}'" for name, value in properties.items())
    warehouse.execute_sql("ALTER TABLE", table, f"SET TBLPROPERTIES ({pairs})")
