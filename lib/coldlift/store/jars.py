"""Locating Delta's JARs in a directory, or downloading them once from Maven or a mirror."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import pyspark

from coldlift.errors import SetupError

# Delta's other Maven dependencies ship with Spark, or serve features that Coldlift does not use.
_REQUIRED_JAR_PATTERNS = ("io.delta*.jar", "io.unitycatalog*.jar")


def get_delta_maven_coordinate() -> str:
    """Return the Maven coordinate of the Delta build for the installed PySpark."""
    spark_version = ".".join(pyspark.__version__.split(".")[:2])
    try:
        return f"io.delta:delta-spark_{spark_version}_2.13:{metadata.version('delta-spark')}"
    except metadata.PackageNotFoundError:
        raise SetupError("Delta is not installed. Run: pip install delta-spark") from None


def resolve_delta_jars() -> list[Path]:
    """Return the JARs in `COLDLIFT_DELTA_JARS`, or else in the user's cache, which the first call fills."""
    if configured_directory := os.environ.get("COLDLIFT_DELTA_JARS"):
        directory = Path(configured_directory).expanduser().resolve()
    else:
        cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        directory = cache_directory / "coldlift" / get_delta_maven_coordinate().replace(":", "-")
        if not directory.exists():
            _download_delta_jars(directory)
    for artifact in ("delta-spark", "delta-storage"):
        if not any(directory.glob(f"*{artifact}*.jar")):
            raise SetupError(
                f"{directory} contains no {artifact} JAR. Put {get_delta_maven_coordinate()} and its "
                "dependencies there, or unset COLDLIFT_DELTA_JARS to download them from Maven."
            )
    return sorted(directory.glob("*.jar"))


def _download_delta_jars(directory: Path) -> None:
    """Resolve the package with `spark-submit`, and create `directory` atomically if that succeeds."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    coordinate = get_delta_maven_coordinate()
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable, "PYSPARK_DRIVER_PYTHON": sys.executable}
    if mirror_url := os.environ.get("COLDLIFT_MAVEN_URL"):
        environment["DEFAULT_ARTIFACT_REPOSITORY"] = mirror_url
    with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
        ivy_home, staging, script = (Path(temporary_directory, name) for name in ("ivy", "jars", "empty.py"))
        script.touch()
        executable = str(Path(pyspark.__file__).parent / "bin" / "spark-submit")
        command = [executable, "--packages", coordinate, "--conf", f"spark.jars.ivy={ivy_home}", str(script)]
        if subprocess.run(command, env=environment, capture_output=True, check=False).returncode:
            raise SetupError(
                f"Cannot fetch {coordinate} from Maven. Set COLDLIFT_MAVEN_URL to a reachable mirror, "
                "or COLDLIFT_DELTA_JARS to a directory that contains it and its dependencies."
            )
        staging.mkdir()
        for jar in (jar for pattern in _REQUIRED_JAR_PATTERNS for jar in (ivy_home / "jars").glob(pattern)):
            shutil.move(jar, staging)
        if not directory.exists():  # a concurrent process may have created it
            staging.rename(directory)
