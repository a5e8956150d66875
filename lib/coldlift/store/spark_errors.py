"""Retrying Delta commit conflicts, and translating Spark exceptions into one-line Coldlift errors."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException

from coldlift.config.secrets import redact_message
from coldlift.errors import ColdliftError, SetupError
from coldlift.store.jars import get_delta_maven_coordinate

_NO_DELTA_PATTERN = re.compile(
    r"Failed to find the data source: delta|Cannot find catalog plugin class.*Delta"
)
_COMMIT_CONFLICT_PATTERN = re.compile(r"DELTA_(CONCURRENT_|METADATA_CHANGED|PROTOCOL_CHANGED)")
_MAX_CONFLICT_RETRIES = 5


def retry_on_conflict[T](operation: Callable[[], T]) -> T:
    """Return the result of `operation`, which is retried if it conflicts with a concurrent Delta commit."""
    for _ in range(_MAX_CONFLICT_RETRIES):
        try:
            return operation()
        except (PySparkException, Py4JError) as error:
            if not _COMMIT_CONFLICT_PATTERN.search(str(error)):
                raise
    return operation()


@contextmanager
def translate_spark_errors(prefix: str, error_type: type[ColdliftError] = ColdliftError) -> Iterator[None]:
    """Re-raise a Spark exception as an `error_type` whose message starts with `prefix`."""
    try:
        yield
    except (PySparkException, Py4JError) as error:
        if _NO_DELTA_PATTERN.search(str(error)):
            raise SetupError(
                f"This Spark session has no Delta. Start it with --packages {get_delta_maven_coordinate()}"
            ) from error
        raise error_type(f"{prefix}: {_summarize_spark_error(str(error))}") from error


def _summarize_spark_error(error_text: str) -> str:
    lines = [line.strip(" :") for line in error_text.splitlines() if line.strip() and not line[0].isspace()]
    python_errors = [line for line in lines if re.match(r"[\w.]+Error: ", line)]
    if python_errors and python_errors[-1].startswith("coldlift.errors."):  # raised on an executor
        return python_errors[-1].partition(": ")[2]
    spark_errors = [match[0] for line in lines if (match := re.search(r"\[[A-Z_.]{6,}\] .*", line))]
    causes = [line.removeprefix("Caused by: ") for line in lines if line.startswith("Caused by: ")]
    other_lines = [line for line in lines if not line.startswith("An error")]
    headlines = spark_errors or python_errors[-1:] or other_lines
    parts = [part.split(" SQLSTATE")[0] for part in (*headlines[:1], *causes[-1:])]
    if len(parts) == 2 and parts[0] in parts[1]:
        del parts[1]
    return redact_message(" ".join(parts))[:600] or "see Spark's log."
