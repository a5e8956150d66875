"""`forget`: delete users from every table and data file, and exclude them from later writes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from coldlift.concurrency import run_in_parallel
from coldlift.config import Config
from coldlift.config.inputs import UserListSource, normalize_column_name
from coldlift.errors import DataError, StateError
from coldlift.inputs.parsing import select_accepted_rows
from coldlift.inputs.reader import read_command_input
from coldlift.inputs.validation import count_rows
from coldlift.pipeline.context import open_warehouse
from coldlift.policy.ids import normalize_ids
from coldlift.store import tables
from coldlift.store.integrity import record_control_count
from coldlift.store.maintenance import purge_forgotten_users
from coldlift.store.run_table import read_run_history
from coldlift.store.spark_errors import translate_spark_errors
from coldlift.store.user_deletion import hash_user_ids
from coldlift.store.warehouse import Warehouse

type UserIdSource = Iterable[object] | DataFrame | pd.DataFrame | pa.Table | str | Path


@dataclass(frozen=True)
class ForgetResult:
    """What `forget` deleted."""

    user_count: int  # the distinct ids in `users`
    deleted_row_counts: dict[str, int]  # by table name
    has_incomplete_run: bool  # an unfinished run may still leave an uncommitted file with these users


def forget(config: Config, users: UserIdSource, *, spark: SparkSession | None = None) -> ForgetResult:
    """Permanently delete users from the warehouse, and exclude them from all later writes.

    The users are recorded before any deletion, so any later call completes one that was interrupted.

    Args:
        config: From `coldlift.config.load`.
        users: User ids; or a DataFrame, an Arrow table, a path or a table name with a column `user_id`.
        spark: The session to use. By default the active one, or a new local one.

    Returns:
        The number of users, and the number of rows deleted from each table.

    Raises:
        ColdliftError: `users` is empty or has an invalid id, the warehouse has no tables, or a write fails.
    """
    error_prefix = "forget did not finish; run it again"
    with open_warehouse(config, spark) as warehouse, translate_spark_errors(error_prefix):
        return _forget_users(warehouse, users)


def _forget_users(warehouse: Warehouse, users: UserIdSource) -> ForgetResult:
    spark, history = warehouse.spark, read_run_history(warehouse)
    if not any(_iterate_user_tables(warehouse)):
        raise StateError("Nobody was forgotten: this warehouse has no tables. Check the key `warehouse`.")
    with translate_spark_errors("Cannot read the users", DataError):
        rows = read_command_input(spark, "users", _to_spark_input(spark, users), UserListSource)
        row_counts = count_rows(rows)
    if row_counts.rejected or not row_counts.accepted:
        raise DataError(f"Nobody was forgotten: {row_counts.top_rejection_reason or 'no user was given'}.")
    digests = hash_user_ids(select_accepted_rows(rows))
    user_count = digests.count()
    new_digests = digests.join(warehouse.read_table(tables.FORGOTTEN), "digest", "left_anti")
    warehouse.append_rows(tables.FORGOTTEN, datetime.now(UTC).date(), new_digests)
    record_control_count(warehouse, tables.FORGOTTEN)

    # Listed again, because a concurrent run may have created a table before the users were recorded.
    user_tables = _iterate_user_tables(warehouse)
    tasks = {table.name: partial(purge_forgotten_users, warehouse, table) for table in user_tables}
    deleted_row_counts = dict(zip(tasks, run_in_parallel(*tasks.values(), max_workers=4), strict=True))
    has_incomplete_run = any(record.status != "complete" for record in history.records.values())
    return ForgetResult(user_count, deleted_row_counts, has_incomplete_run)


def _iterate_user_tables(warehouse: Warehouse) -> Iterator[tables.Table]:
    """Yield the existing tables that have rows about users."""
    for table in tables.TABLES_BY_NAME.values():
        if table.user_id_sql and warehouse.read_table_if_exists(table) is not None:
            yield table


def _to_spark_input(spark: SparkSession, users: UserIdSource) -> DataFrame | str:
    """Return `users` as a Spark DataFrame or a location."""
    if isinstance(users, DataFrame):
        return users
    if isinstance(users, str | Path):
        return str(users)
    if isinstance(users, pd.DataFrame | pa.Table | Mapping):  # iterating over one gives columns, not rows
        names = users.column_names if isinstance(users, pa.Table) else list(users)
        if not (matches := [name for name in names if normalize_column_name(str(name)) == "user_id"]):
            raise DataError("Nobody was forgotten: users has no column user_id.")
        users = users[matches[0]]
    return spark.createDataFrame(pa.table({"user_id": pa.array(normalize_ids(users), pa.string())}))
