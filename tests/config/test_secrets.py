"""Credentials in URIs and reader options never reach a message or a traceback."""

from traceback import format_exception

import pytest

from coldlift import pipeline
from coldlift.config import secrets
from coldlift.config.loading import validate_config
from coldlift.errors import ColdliftError, ConfigError


def create_config(directory, *overrides):
    inputs = {name: {"path": name, "format": "csv"} for name in ("events", "items")}
    return validate_config({"warehouse": "w", "inputs": inputs}, overrides, directory, "test")


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("postgresql://me:hunter22@db:5432/mlflow", "postgresql://db:5432/mlflow"),
        ("s3a://KEY:hunter22/+#x@bucket/logs", "s3a://bucket/logs"),
        ("https://host/logs?sig=hunter22&x=1", "https://host/logs"),
        ("mssql://host;password=hunter22", "mssql://host"),
        ("https://me:hunter22?@host/logs", "https://***"),
        ("mssql://host;password=hunter@22", "mssql://***"),
        ("/data/me@work/logs", "/data/me@work/logs"),
    ],
)
def test_a_redacted_uri_has_no_login_or_query(uri, expected):
    assert secrets.redact_uri(uri) == expected
    assert secrets.redact_message(f"No '{uri}'.") == f"No '{expected}'."


def test_a_secret_is_masked_in_messages_and_logged_settings(tmp_path):
    overrides = [
        "tracking.uri=mysql://me:hunter%2F22@db/x",
        "inputs.items.options={sep: ;, account.key: sesame7}",
    ]
    config = create_config(tmp_path, *overrides)
    message = config.redact_secrets("sesame7 and hunter/22 are wrong; try again")
    assert message == "*** and *** are wrong; try again"
    assert not any(secret in repr(config.to_redacted_dict()) for secret in ("sesame", "hunter"))


@pytest.mark.parametrize(
    "override",
    [
        "tracking.uri=[https://me:hunter22@host]",
        "inputs.items.options.key=[hunter22]",
        "https://me:hunter22@host",
        "https://me:hunter22@host?a=b",
        "inputs.items.options.password hunter22",
        "inputs.items.options={password: !hunter22}",
        "inputs.items.options={password: *hunter22}",
        "inputs.items.options={password: !hunter22!x y}",
        "inputs.items.options={password: ab,hunter22}",
        "inputs.items.options={password:hunter22}",
        "tracking.uri=['https://me:a hunter22@host']",
        "model.foundation={mlflow: 's3://key:ab/hunter22@bucket/model'}",
    ],
)
def test_a_config_error_does_not_contain_the_secret(tmp_path, override):
    with pytest.raises(ConfigError) as raised:
        create_config(tmp_path, override)
    assert "hunter22" not in "".join(format_exception(raised.value, limit=0))


@pytest.mark.parametrize("uri", ["models:/ranker@champion", "abfss://container@account/model"])
def test_a_ranker_uri_without_credentials_is_accepted(tmp_path, uri):
    assert create_config(tmp_path, f"model.foundation.mlflow={uri}").model.foundation.mlflow == uri


def test_a_failure_in_spark_has_no_secret_in_its_traceback(spark, load_config, demo_dates):
    with pytest.raises(ColdliftError, match=r"Cannot read inputs\.items.*\*\*\*") as raised:
        pipeline.run(load_config("inputs.items.options.timeZone=hunter22"), demo_dates[-1], spark=spark)
    assert "hunter22" not in "".join(format_exception(raised.value, limit=0))
