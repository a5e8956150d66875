"""Reading and writing date-partitioned Delta tables, in a directory or a catalog schema."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, DataFrameWriter, Row, SparkSession
from pyspark.sql import functions as F

from coldlift.config.base import quote_identifier
from coldlift.config.secrets import redact_uri
from coldlift.config.settings import CatalogConfig
from coldlift.errors import SetupError, StateError
from coldlift.store.fencing import TXN_APP_ID
from coldlift.store.foreign_files import require_no_foreign_files
from coldlift.store.spark_errors import retry_on_conflict
from coldlift.store.tables import FORGOTTEN, RUNS, Table
from coldlift.store.user_deletion import drop_forgotten_rows

_MISSING_TABLE_CONDITIONS = (
    "PATH_NOT_FOUND",
    "DELTA_PATH_DOES_NOT_EXIST",
    "DELTA_TABLE_NOT_FOUND",
    "TABLE_OR_VIEW_NOT_FOUND",
)
# Readers such as deltalake support neither feature, and a Databricks workspace may enable them by default.
_DELTA_TABLE_PROPERTIES = {"delta.enableDeletionVectors": "false", "delta.columnMapping.mode": "none"}


def create_dataframe(spark: SparkSession, table: Table, rows: Sequence[Mapping[str, object]]) -> DataFrame:
    """Return a few `rows` of `table` as a literal in the query plan, which needs no Python worker."""
    fields = ", ".join(f"{quote_identifier(name)} {sql_type}" for name, sql_type in table.columns.items())
    text = json.dumps(rows, default=lambda value: value.isoformat())
    parsed = F.from_json(F.lit(text), f"array<struct<{fields}>>", {"mode": "FAILFAST"})
    return spark.range(0, 1, numPartitions=1).select(F.inline(parsed))


def add_missing_columns(rows: DataFrame, table: Table) -> DataFrame:
    """Return `rows` with a null column for each column of `table` that they lack."""
    existing = set(rows.columns)
    nulls = {name: F.lit(None).cast(table.columns[name]) for name in table.columns if name not in existing}
    return rows.withColumns(nulls) if nulls else rows


def _create_delta_writer(rows: DataFrame, table: Table, mode: str) -> DataFrameWriter:
    writer = rows.write.format("delta").mode(mode).partitionBy("date")
    return writer.options(**_DELTA_TABLE_PROPERTIES, **table.statistics_properties)


class Warehouse:
    """The tables at `location`. Call `close` to stop the threads that prefetch Delta logs."""

    def __init__(self, spark: SparkSession, location: str | CatalogConfig) -> None:
        self.spark = spark
        self._location, self._is_catalog = location, isinstance(location, CatalogConfig)
        self._prefetch_executor = ThreadPoolExecutor(2)
        self._owned_tables: set[Table] = set()

    def read_table(self, table: Table) -> DataFrame:
        """Return all rows of `table`, which are none if it does not exist. A column that it lacks is null."""
        rows = self.read_table_if_exists(table)
        return self.create_empty_dataframe(table) if rows is None else add_missing_columns(rows, table)

    def read_table_if_exists(self, table: Table) -> DataFrame | None:
        """Return `table` as it is stored, or None. Raises `StateError` if a foreign table has its name."""
        location, reader = self._get_table_location(table), self.spark.read
        try:
            rows = reader.table(location) if self._is_catalog else reader.format("delta").load(location)
            rows.schema  # noqa: B018  Spark Connect resolves the table lazily
        except AnalysisException as error:
            if error.getCondition() not in _MISSING_TABLE_CONDITIONS:
                raise
            return None
        # `runs` of any format is recognised, so that its `format_version` can be checked.
        required = {"format_version"} if table is RUNS else table.columns.keys() - {*table.added_columns}
        if missing := sorted(required - {*rows.columns}):
            raise StateError(
                f"{redact_uri(location)} is not a Coldlift table: it has no column {missing[0]}. "
                "Move it, or set another `warehouse`."
            )
        return rows

    def require_table_ownership(self, table: Table) -> None:
        """Raise `StateError` unless the location of `table` holds that table, or nothing."""
        if table not in self._owned_tables and self.read_table_if_exists(table) is None:
            self.require_no_foreign_files(table)
        self._owned_tables.add(table)

    def require_no_foreign_files(self, table: Table) -> None:
        if not self._is_catalog:  # a catalog gives each table a directory of its own
            require_no_foreign_files(self.spark, self._get_table_location(table))

    def create_empty_dataframe(self, table: Table) -> DataFrame:
        columns = {"date": "date", **table.columns}
        nulls = (f"CAST(NULL AS {columns[name]}) AS {quote_identifier(name)}" for name in columns)
        return self.spark.sql(f"SELECT {', '.join(nulls)} LIMIT 0")

    def replace_partition(
        self,
        table: Table,
        partition_date: date,
        rows: DataFrame,
        *,
        where: str = "true",
        fencing_token: int | None = None,
    ) -> None:
        """Replace the rows of `partition_date` that match `where` with `rows`, in one commit.

        Delta skips the write if `table` already has a commit with an equal or higher `fencing_token`.
        """
        where = f"date = DATE '{partition_date}' AND ({where})"
        write = partial(self.replace_matching_rows, table, partition_date, rows, where, fencing_token)
        retry_on_conflict(write)

    def replace_matching_rows(
        self,
        table: Table,
        partition_date: date,
        rows: DataFrame,
        where: str,
        fencing_token: int | None = None,
    ) -> None:
        """As `replace_partition`, but `where` may match any date, and a commit conflict is not retried."""
        rows, location = self._prepare_rows(table, partition_date, rows), self._get_table_location(table)
        options = {"partitionOverwriteMode": "static", "mergeSchema": "true"}
        if fencing_token is not None:
            options |= {"txnAppId": TXN_APP_ID, "txnVersion": str(fencing_token)}
        writer = _create_delta_writer(rows, table, "overwrite").options(**options, replaceWhere=where)
        if not self._is_catalog:
            writer.save(location)
        elif self.spark.catalog.tableExists(location):  # `saveAsTable` would redefine it, which can fail
            rows.writeTo(location).options(**options).overwrite(F.expr(where))
        else:
            writer.saveAsTable(location)
        # The first scan after a commit replays the Delta log. Prefetching overlaps that with query planning.
        self._prefetch_executor.submit(lambda: self.read_table(table).where("date IS NULL").collect())

    def append_rows(self, table: Table, partition_date: date, rows: DataFrame) -> None:
        writer = _create_delta_writer(self._prepare_rows(table, partition_date, rows), table, "append")
        save = writer.saveAsTable if self._is_catalog else writer.save
        retry_on_conflict(lambda: save(self._get_table_location(table)))

    def execute_sql(self, command: str, table: Table, clauses: str = "") -> list[Row]:
        """Run the SQL statement `{command} {table} {clauses}`, and return its result."""
        location = self._get_table_location(table)
        name = location if self._is_catalog else quote_identifier("delta", location)
        return retry_on_conflict(lambda: self.spark.sql(f"{command} {name} {clauses}").collect())

    def get_size_bytes(self, table: Table) -> int:
        if self.read_table_if_exists(table) is None:
            return 0
        return self.execute_sql("DESCRIBE DETAIL", table)[0].sizeInBytes

    def require_schema(self) -> None:
        """Raise `SetupError` if the warehouse is a catalog schema that does not exist."""
        schema = self._location.catalog if isinstance(self._location, CatalogConfig) else None
        if schema and not self.spark.catalog.databaseExists(quote_identifier(*schema.split("."))):
            raise SetupError(f"The schema of `warehouse` does not exist. Run: CREATE SCHEMA {schema}")

    def exclude_forgotten_users(self, table: Table, rows: DataFrame) -> DataFrame:
        if table.user_id_sql and (forgotten := self.read_table_if_exists(FORGOTTEN)) is not None:
            return drop_forgotten_rows(rows, table, forgotten)
        return rows

    def close(self) -> None:
        self._prefetch_executor.shutdown(cancel_futures=True)

    def _prepare_rows(self, table: Table, partition_date: date, rows: DataFrame) -> DataFrame:
        """Cast `rows` to `table`. Every write calls this, to exclude forgotten users and check ownership."""
        self.require_table_ownership(table)
        columns = (
            f"CAST({quote_identifier(name)} AS {sql_type}) AS {quote_identifier(name)}"
            for name, sql_type in table.columns.items()
        )
        typed_rows = rows.selectExpr(f"DATE '{partition_date}' AS date", *columns)
        return self.exclude_forgotten_users(table, typed_rows)

    def _get_table_location(self, table: Table) -> str:
        if isinstance(self._location, CatalogConfig):
            return quote_identifier(*self._location.catalog.split("."), table.name)
        return f"{self._location.rstrip('/')}/{table.name}"
