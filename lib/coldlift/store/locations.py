"""Inferring whether a location on the command line is a catalog table or files, and their format."""

import re
from pathlib import Path, PurePosixPath

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from coldlift.config.base import CATALOG_NAME_PATTERN, quote_identifier
from coldlift.schemas.fields import JsonObject

_FORMATS_BY_EXTENSION = (
    dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), "csv")
    | dict.fromkeys((".json", ".jsonl", ".ndjson"), "json")
    | {".parquet": "parquet"}
)


def is_possible_table_name(location: str) -> bool:
    """Whether `location` has the form `schema.table`, and is neither a data file's name nor a local path."""
    is_qualified_name = "." in location and bool(re.fullmatch(CATALOG_NAME_PATTERN, location))
    return is_qualified_name and not _infer_file_format(location) and not Path(location).exists()


def infer_source_config(spark: SparkSession, location: str) -> JsonObject:
    """Return the config keys of the input at `location`: `table`, or `path` and `format`."""
    if is_possible_table_name(location) and spark.catalog.tableExists(quote_identifier(*location.split("."))):
        return {"table": location}
    path = location if ":/" in location else str(Path(location).expanduser().resolve())
    if file_format := _infer_file_format(location):
        return {"path": path, "format": file_format}
    if _is_delta_table(spark, path):
        return {"path": path, "format": "delta"}
    files = spark.read.format("binaryFile").option("recursiveFileLookup", "true").load(path).select("path")
    file_format = next((_infer_file_format(row.path) for row in files.take(1)), None)
    return {"path": path, "format": file_format or "parquet"}


def _infer_file_format(path: str) -> str | None:
    return _FORMATS_BY_EXTENSION.get(PurePosixPath(path.lower().removesuffix(".gz")).suffix)


def _is_delta_table(spark: SparkSession, path: str) -> bool:
    try:
        return bool(spark.read.format("delta").load(path).columns)
    except AnalysisException:
        return False
