"""Reading an input's files or table as they are, and identifying the version that was read."""

from collections.abc import Callable
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from coldlift.config.base import quote_identifier
from coldlift.config.inputs import (
    CORRUPT_RECORD_COLUMN,
    INTERNAL_COLUMNS,
    SOURCE_FILE_COLUMN,
    InputSource,
    LogSource,
)
from coldlift.config.secrets import redact_uri
from coldlift.errors import DataError
from coldlift.inputs.csv_dialect import MAX_HEADER_SEARCH_LINES, SENTINEL_SEPARATOR, detect_dialect

_CSV_READ_OPTIONS = {
    "escape": '"',
    "ignoreLeadingWhiteSpace": "true",
    "ignoreTrailingWhiteSpace": "true",
    "columnPruning": "false",  # with pruning, whether a line is malformed depends on the query
}
_RAW_LINE_READ_OPTIONS = {
    "quote": "",
    "header": "false",
    "enforceSchema": "true",
    "ignoreLeadingWhiteSpace": "false",
}
_FILE_FILTER_OPTIONS = ("pathglobfilter", "recursivefilelookup")


def read_source(
    spark: SparkSession, source: InputSource, *, include_file_path: bool = False
) -> tuple[DataFrame, str | None]:
    """Return the rows of `source` and a description of its version, which is None for plain files.

    A Delta table is pinned to that version. `include_file_path` adds `SOURCE_FILE_COLUMN`, except to a
    catalog table that is not Delta.
    """
    reader = spark.read.options(**source.options)

    def add_file(rows: DataFrame) -> DataFrame:
        file_path = F.col("_metadata.file_path")
        return rows.withColumn(SOURCE_FILE_COLUMN, file_path) if include_file_path else rows

    if source.table:
        name = quote_identifier(*source.table.split("."))
        description = spark.sql(f"DESCRIBE TABLE EXTENDED {name}").collect()
        if ("Provider", "delta") not in {(row.col_name, row.data_type) for row in description}:
            return reader.table(name), "unversioned table"
        version = _resolve_delta_version(spark, name, source)
        return add_file(reader.option("versionAsOf", version).table(name)), f"Delta version {version}"

    path = str(source.path)
    if source.format == "delta":
        version = _resolve_delta_version(spark, quote_identifier("delta", path), source)
        rows = reader.format("delta").option("versionAsOf", version).load(path)
        return add_file(rows), f"Delta version {version}"
    if source.format == "parquet":
        rows = _convert_nanosecond_timestamps(add_file(reader.parquet(path)))
    else:
        rows = _read_csv(spark, source, add_file) if source.format == "csv" else add_file(reader.json(path))
    return rows, None


def _read_csv(
    spark: SparkSession, source: InputSource, add_file: Callable[[DataFrame], DataFrame]
) -> DataFrame:
    """Read each column as a string. A quoted value may span lines, except in a log, to keep it splittable."""
    path, is_multiline = str(source.path), not isinstance(source, LogSource)
    # Spark would infer `lineSep` from the first line, but an edited file may mix two line terminators.
    options = _CSV_READ_OPTIONS | ({"multiLine": "true", "lineSep": "\n"} if is_multiline else {})

    def create_reader(**overrides: str) -> DataFrameReader:
        return spark.read.options(**options).options(**source.options).options(**overrides)

    lines = create_reader(sep=SENTINEL_SEPARATOR, **_RAW_LINE_READ_OPTIONS).schema("line string").csv(path)
    dialect = detect_dialect([row.line or "" for row in lines.take(MAX_HEADER_SEARCH_LINES)], source)
    options |= {"lineSep": dialect.line_terminator} if is_multiline else {}
    if not dialect.has_standard_header and len(lines.inputFiles()) > 1:
        raise DataError(
            f"{redact_uri(path)} has lines above the header, or several columns with no name. "
            "That is supported only in a single file. Remove them, or concatenate the files."
        )
    header = source.names or (None if dialect.has_standard_header else dialect.column_names)
    # With enforceSchema off, Spark rejects files whose headers differ.
    options |= {"header": str(not header), "enforceSchema": str(bool(header))}
    names = (*(header or create_reader(sep=dialect.separator).csv(path).columns), CORRUPT_RECORD_COLUMN)
    raw_names = (name if header or name not in dialect.unnamed_columns else "" for name in names)
    schema = StructType([StructField(name, StringType()) for name in raw_names])
    rows = add_file(create_reader(sep=dialect.separator).schema(schema).csv(path))
    rows = rows.toDF(*(name.strip("\ufeff \t") for name in names), *rows.columns[len(names) :])
    cells = [quote_identifier(name) for name in rows.columns if name not in INTERNAL_COLUMNS]
    if not dialect.has_standard_header:
        preamble = [SENTINEL_SEPARATOR.join(filter(None, line[: len(cells)])) for line in dialect.header_rows]
        rows = rows.where(~F.replace(F.concat_ws(SENTINEL_SEPARATOR, *cells), F.lit("\ufeff")).isin(preamble))
    has_values = F.coalesce(*cells, F.lit(None)).isNotNull()
    has_corrupt_text = F.col(CORRUPT_RECORD_COLUMN).rlike(r"[^\s,;|]")
    return rows.where(has_values | has_corrupt_text)  # a spreadsheet exports its empty rows


def _convert_nanosecond_timestamps(rows: DataFrame) -> DataFrame:
    """Convert the nanosecond timestamps that Spark reads as integers. Only a local file's schema is read."""
    file = urlsplit(next(iter(rows.inputFiles()), ""))
    if file.scheme != "file":
        return rows
    integer_columns = {name for name, spark_type in rows.dtypes if spark_type == "bigint"}
    for field in pq.read_schema(unquote(file.path)):
        if field.name in integer_columns and pa.types.is_timestamp(field.type):
            micros = f"{quote_identifier(field.name)} div 1000"
            naive_sql = f"timestampadd(MICROSECOND, {micros}, TIMESTAMP_NTZ '1970-01-01')"
            sql = f"timestamp_micros({micros})" if field.type.tz else naive_sql
            rows = rows.withColumn(field.name, F.expr(sql))
    return rows


def _resolve_delta_version(spark: SparkSession, table_identifier: str, source: InputSource) -> str:
    options = {key.lower(): value for key, value in source.options.items()}
    query = f"DESCRIBE HISTORY {table_identifier} LIMIT 1"
    return options.get("versionasof") or str(spark.sql(query).collect()[0].version)


def compute_source_fingerprint(spark: SparkSession, source: InputSource) -> str:
    """Return a version string for the files of `source`, from their listing alone."""
    options = {key: value for key, value in source.options.items() if key.lower() in _FILE_FILTER_OPTIONS}
    reader = spark.read.format("binaryFile").options(**{"recursiveFileLookup": "true", **options})
    totals = (F.count("path"), F.sum("length"), F.bit_xor(F.xxhash64("path", "length", "modificationTime")))
    file_count, byte_count, digest = reader.load(str(source.path)).agg(*totals).collect()[0]
    return f"{file_count} files, {byte_count or 0} bytes, listing {(digest or 0) % 2**64:016x}"
