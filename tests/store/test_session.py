"""The Java check and the resolution of Delta's JARs, which precede a local session."""

import pytest

from coldlift.errors import SetupError
from coldlift.store import jars, session


def test_the_error_for_missing_java_names_the_required_version(monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(SetupError, match=r"needs Java 17 or newer, and there is no Java under JAVA_HOME"):
        session._require_java()


@pytest.mark.parametrize(
    ("java_version", "spark_version", "message"),
    [
        ("1.8.0_402", "4.3.0", "there is Java 8 on PATH"),
        ("25.0.3", "4.0.1", "Spark 4.0.1 does not support Java 25"),
    ],
)
def test_the_error_for_unsupported_java_names_its_version(
    monkeypatch, tmp_path, java_version, spark_version, message
):
    monkeypatch.setattr("pyspark.__version__", spark_version)
    (tmp_path / "java").write_text(f"#!/bin/sh\necho 'openjdk version \"{java_version}\"' >&2\n")
    (tmp_path / "java").chmod(0o755)
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match=message):
        session._require_java()


def test_jars_are_read_from_the_configured_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("COLDLIFT_DELTA_JARS", str(tmp_path))
    (tmp_path / "delta-spark.jar").touch()
    with pytest.raises(SetupError, match=r"contains no delta-storage JAR\. Put io\.delta:delta-spark_4"):
        jars.resolve_delta_jars()
    (tmp_path / "delta-storage.jar").touch()
    assert jars.resolve_delta_jars() == [tmp_path / "delta-spark.jar", tmp_path / "delta-storage.jar"]


@pytest.fixture
def maven_mirror(monkeypatch, tmp_path):
    """An empty Maven repository, and an empty cache."""
    monkeypatch.delenv("COLDLIFT_DELTA_JARS", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("COLDLIFT_MAVEN_URL", (tmp_path / "mirror").as_uri())
    monkeypatch.setattr(jars, "get_delta_maven_coordinate", lambda: "io.delta:delta-spark-delta-storage:0")
    return tmp_path / "mirror"


def test_a_failed_download_names_the_variables_and_leaves_no_partial_cache(maven_mirror):
    with pytest.raises(SetupError, match=r"Cannot fetch.*COLDLIFT_MAVEN_URL.*COLDLIFT_DELTA_JARS"):
        jars.resolve_delta_jars()
    assert not list((maven_mirror.parent / "cache" / "coldlift").iterdir())


def test_jars_are_downloaded_from_a_mirror(maven_mirror):
    directory = maven_mirror / "io" / "delta" / "delta-spark-delta-storage" / "0"
    directory.mkdir(parents=True)
    (directory / "delta-spark-delta-storage-0.jar").write_bytes(b"from the mirror")
    assert [jar.read_bytes() for jar in jars.resolve_delta_jars()] == [b"from the mirror"]
