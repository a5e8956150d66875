"""Finding files in a table's directory that Coldlift did not write, and that VACUUM would delete."""

import re

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from coldlift.config.secrets import redact_uri
from coldlift.errors import StateError


def require_no_foreign_files(spark: SparkSession, directory: str) -> None:
    """Raise `StateError` unless every file under `directory` belongs to a date-partitioned Delta table.

    Delta creates `_delta_log` before any data file, so the files of a failed first write are accepted, and a
    Parquet log that has the same layout is not.
    """
    files = _list_files(spark, directory)
    if files and _list_files(spark, f"{directory}/_delta_log") is not None:
        table_name = re.escape(directory.rpartition("/")[2])
        data_file_pattern = re.compile(rf"/{table_name}/date=\d{{4}}-\d\d-\d\d/part-[^/]+\.parquet$")
        files = [file for file in files if not data_file_pattern.search(file)]
    if files:
        raise StateError(
            f"{redact_uri(directory)} contains files that Coldlift did not write, such as "
            f"{redact_uri(min(files))}, and VACUUM would delete them. Move them, or set another `warehouse`."
        )


def _list_files(spark: SparkSession, directory: str) -> list[str] | None:
    """Return the files under `directory` that are not hidden, or None if it does not exist."""
    literal_path = re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", directory)
    try:
        return spark.read.load(literal_path, "binaryFile", recursiveFileLookup=True).inputFiles()
    except AnalysisException as error:
        if error.getCondition() != "PATH_NOT_FOUND":
            raise
        return None
