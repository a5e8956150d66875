"""`maintain`: apply each table's retention, and compact it."""

from datetime import date, timedelta
from functools import partial
from typing import NamedTuple

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from coldlift.concurrency import run_in_parallel
from coldlift.config import Config
from coldlift.pipeline.context import open_warehouse
from coldlift.store import tables
from coldlift.store.fencing import EVALUATION_FENCING
from coldlift.store.maintenance import compact_table, delete_partitions
from coldlift.store.run_history import RunHistory
from coldlift.store.run_table import read_run_history
from coldlift.store.spark_errors import translate_spark_errors
from coldlift.store.tables import Table
from coldlift.store.warehouse import Warehouse


class MaintenanceResult(NamedTuple):
    """What `maintain` did to one table."""

    table: str
    expired_dates: list[date]
    compacted_file_count: int


def maintain(config: Config, *, spark: SparkSession | None = None) -> list[MaintenanceResult]:
    """Delete the partitions that are past each table's retention, then compact and vacuum the table.

    Args:
        config: From `coldlift.config.load`.
        spark: The session to use. By default the active one, or a new local one.

    Returns:
        The expired dates and the compacted file count of each existing table, sorted by table name.

    Raises:
        ColdliftError: A table's directory has files that Coldlift did not write, or a Delta operation fails.
    """
    with open_warehouse(config, spark) as warehouse, translate_spark_errors("maintain failed"):
        history = read_run_history(warehouse)
        tasks = {
            table: partial(_maintain_table, warehouse, history, table)
            for table in tables.TABLES_BY_NAME.values()
            if warehouse.read_table_if_exists(table) is not None
        }
        # Jobs detect an expired date by its missing `item_features`, so that table must expire first.
        results = [tasks.pop(tables.ITEM_FEATURES)()] if tables.ITEM_FEATURES in tasks else []
        return sorted([*results, *run_in_parallel(*tasks.values(), max_workers=4)])


def _maintain_table(warehouse: Warehouse, history: RunHistory, table: Table) -> MaintenanceResult:
    if expired_dates := _find_expired_dates(warehouse, history, table):
        # A replay may have started since `history` was read.
        expired_dates = _find_expired_dates(warehouse, read_run_history(warehouse), table)
    delete_partitions(warehouse, table, expired_dates)
    file_count = compact_table(warehouse, table, history.find_oldest_required_date() or date.min)
    return MaintenanceResult(table.name, expired_dates, file_count)


def _find_expired_dates(warehouse: Warehouse, history: RunHistory, table: Table) -> list[date]:
    """Return the dates past retention, counted from the published dates so that idleness expires nothing."""
    if table.retention_days is None:
        return []
    retention, partition_date = timedelta(table.retention_days), F.col("date")
    if table in tables.EVALUATION_TABLES:  # partitioned by the log's date, which may be arbitrarily old
        cutoff_attempt = EVALUATION_FENCING.compute_attempt_from_clock(elapsed=retention)
        evaluations = warehouse.read_table(tables.EVALUATIONS).where(F.col("attempt") < cutoff_attempt)
        is_expired = partition_date.isin([row.date for row in evaluations.collect()])
    elif oldest_required_date := history.find_oldest_required_date():
        cutoff_date = oldest_required_date - retention
        retained_dates = history.list_required_weight_dates(cutoff_date) if table is tables.WEIGHTS else []
        is_expired = (partition_date <= cutoff_date) & ~partition_date.isin(retained_dates)
    else:
        return []
    expired_dates = warehouse.read_table(table).where(is_expired).select("date").distinct()
    return sorted(row.date for row in expired_dates.collect())
