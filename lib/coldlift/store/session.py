"""Getting a Spark session: the active one, one under `spark-submit`, or a new local one with Delta."""

import atexit
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyspark
from pyspark.errors import PySparkException
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession

from coldlift.errors import SetupError
from coldlift.store.jars import resolve_delta_jars

_REQUIRED_SPARK_CONF = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.legacy.parquet.nanosAsLong": "true",
    # Under any lower limit, Spark measures a batch again for each row, which is slow for wide rows.
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
    "spark.sql.maxConcurrentOutputFileWriters": "2",  # avoids a sort by the constant partition date
}
_LOCAL_SPARK_CONF = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "2",  # VACUUM would use 10,000 tasks
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.codegen.cache.maxEntries": "2000",  # each day compiles the same few hundred classes
}
# A shuffle starts with many partitions so that a large one fits in memory. Spark coalesces small ones.
_LARGE_DATA_SPARK_CONF = {
    "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
    "spark.sql.codegen.aggregate.map.twolevel.enabled": "false",  # its first-level map is too small
    "spark.sql.adaptive.coalescePartitions.initialPartitionNum": "256",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes": "32m",
    "spark.sql.adaptive.maxShuffledHashJoinLocalMapThreshold": "32m",
    "spark.sql.autoBroadcastJoinThreshold": "32m",
}
# For a run of minutes on small data, where compiling and planning cost more than they save.
_SMALL_DATA_SPARK_CONF = {
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m "
    "-XX:+UseParallelGC -Xms1g -XX:MetaspaceSize=512m "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.lightweightPlanChangeValidation": "false",
    "spark.sql.shuffle.partitions": "1",
}
_MIN_JAVA_VERSION = 17
_MAX_JAVA_BEFORE_SPARK_4_2 = 21


def get(*, catalog: bool = False, brief: bool = False) -> SparkSession:
    """Return the active Spark session, or start one.

    A new session is remote if `SPARK_REMOTE` is set or on Databricks, and is configured by `spark-submit` if
    that started the process. Otherwise it is local. The arguments apply only to a new local session.

    Args:
        catalog: Whether to use Spark's Hive metastore, so that catalog tables persist between processes.
        brief: Whether to tune for a short run on small data, by reducing code generation and planning.

    Returns:
        The session.

    Raises:
        ColdliftError: Java or Delta is missing or unsupported, or Spark does not start.
    """
    if active_session := SparkSession.getActiveSession():
        return active_session
    if os.environ.keys() & {"SPARK_REMOTE", "DATABRICKS_RUNTIME_VERSION"}:
        return SparkSession.builder.getOrCreate()
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        return _start_submitted_session()
    return _start_local_session(catalog, brief)


@contextmanager
def use_session_timezone(spark: SparkSession, timezone: str) -> Iterator[None]:
    """Set the session's time zone to `timezone`, and restore the previous one on exit."""
    key = "spark.sql.session.timeZone"
    previous_timezone = spark.conf.get(key)
    spark.conf.set(key, timezone)
    try:
        yield
    finally:
        spark.conf.set(key, str(previous_timezone))


def _start_submitted_session() -> SparkSession:
    from pyspark import SparkConf, SparkContext

    SparkContext._ensure_initialized()  # so that SparkConf reads the options of spark-submit
    conf = SparkConf()
    for key, value in (_REQUIRED_SPARK_CONF | {"spark.log.level": "ERROR"}).items():
        conf.setIfMissing(key, value)
    return SparkSession.builder.config(conf=conf).getOrCreate()


def _start_local_session(use_hive_catalog: bool, is_small_data: bool) -> SparkSession:
    _require_java()
    temporary_directory = Path(tempfile.mkdtemp(prefix="coldlift-"))
    atexit.register(shutil.rmtree, temporary_directory, ignore_errors=True)
    settings = _LOCAL_SPARK_CONF | {
        "spark.master": "local[*]",
        "spark.app.name": "coldlift",
        "spark.driver.memory": os.environ.get("COLDLIFT_DRIVER_MEMORY", "4g"),
        "spark.driver.extraClassPath": os.pathsep.join(map(str, resolve_delta_jars())),
        "spark.sql.shuffle.partitions": str(os.cpu_count() or 2),
    }
    settings |= _SMALL_DATA_SPARK_CONF if is_small_data else _LARGE_DATA_SPARK_CONF
    if use_hive_catalog:
        settings["spark.sql.catalogImplementation"] = "hive"
    else:
        settings["spark.sql.warehouse.dir"] = str(temporary_directory / "catalog")
    os.environ["PYSPARK_PYTHON"] = sys.executable
    PySparkLogger.getLogger("SQLQueryContextLogger").disabled = True  # it prints each error again, as JSON
    log_path = Path(os.environ.get("COLDLIFT_SPARK_LOG") or temporary_directory / "spark.log")
    try:
        with _redirect_subprocess_output(log_path):
            return SparkSession.builder.config(map={**_REQUIRED_SPARK_CONF, **settings}).getOrCreate()
    except PySparkException:
        log_tail = " ".join(log_path.read_text(errors="replace").splitlines()[-3:])
        raise SetupError(f"Spark did not start: {log_tail}") from None


def _require_java() -> None:
    java_home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=Path(java_home, "bin") if java_home else None)
    banner = subprocess.run([java, "-version"], capture_output=True, text=True).stderr if java else ""
    version = re.search(r'version "(?:1\.)?(\d+)', banner)
    if not version or int(version[1]) < _MIN_JAVA_VERSION:
        installed_java = f"Java {version[1]}" if version else "no Java"
        location = f"under JAVA_HOME ({java_home})" if java_home else "on PATH"
        raise SetupError(
            f"Spark needs Java {_MIN_JAVA_VERSION} or newer, and there is {installed_java} {location}. "
            "Install a JDK and point JAVA_HOME at it."
        )
    if int(version[1]) > _MAX_JAVA_BEFORE_SPARK_4_2 and pyspark.__version__.startswith(("4.0.", "4.1.")):
        raise SetupError(
            f"Spark {pyspark.__version__} does not support Java {version[1]}. "
            "Upgrade PySpark to 4.2 or newer, or point JAVA_HOME at Java 17 or 21."
        )


@contextmanager
def _redirect_subprocess_output(log_path: Path) -> Iterator[None]:
    """Redirect stdout and stderr to `log_path`. A JVM that starts inside the block keeps writing there."""
    sys.stdout.flush()
    sys.stderr.flush()
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with log_path.open("ab") as file:
            for descriptor in originals:
                os.dup2(file.fileno(), descriptor)
        yield
    finally:
        for descriptor, original in originals.items():
            os.dup2(original, descriptor)
            os.close(original)
