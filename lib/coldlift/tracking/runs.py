"""Logging to MLflow: a run and a model version for each published day, and a run for each evaluation.

All calls use an `MlflowClient`, so the caller's active run and tracking URI are unchanged.
"""

import math
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from datetime import date
from pathlib import Path
from textwrap import shorten
from threading import Thread

import mlflow
from mlflow.entities import Metric, Param, RunInfo
from mlflow.exceptions import MlflowException

from coldlift.config import Config
from coldlift.config.base import SQLITE_URI_PREFIX
from coldlift.config.secrets import redact_uri
from coldlift.errors import SetupError
from coldlift.model.metrics import EvaluationReport
from coldlift.model.weights import Model
from coldlift.schemas.blending import PlanRoiRow, ScoreDistributionRow
from coldlift.schemas.fields import JsonObject
from coldlift.schemas.metrics import LiftRow
from coldlift.store.run_history import RunRecord
from coldlift.tracking.model_export import save_mlflow_model

_PLAN_METRIC_COLUMNS = ("traffic_share", "boost_spent", "lift_vv", "cost", "shapley_cost", "roi")
_DISTRIBUTION_METRIC_COLUMNS = ("mean", "drift", "drifted", "inflation", "inflated")
# The keys of these settings are the user's own names, which MLflow may not accept in a parameter's key.
_UNFLATTENED_SETTINGS = ("columns", "options", "outcomes", "source_weights")


def resolve_tracking_uri(config: Config) -> str:
    """Return `tracking.uri`, or else MLflow's own setting, or else SQLite beside a local warehouse."""
    if config.tracking.uri:
        return config.tracking.uri
    if mlflow.is_tracking_uri_set() or not isinstance(config.warehouse, str) or ":/" in config.warehouse:
        return mlflow.get_tracking_uri()
    return f"{SQLITE_URI_PREFIX}{Path(config.warehouse).parent / 'mlflow.db'}"


def require_tracking_reachable(config: Config) -> None:
    """Raise `SetupError` if MLflow does not respond. A missing SQLite file is not created."""
    uri = resolve_tracking_uri(config)
    if not uri.startswith(SQLITE_URI_PREFIX) or Path(uri.removeprefix(SQLITE_URI_PREFIX)).exists():
        _call_with_timeout(config, lambda client: client.get_experiment_by_name(config.tracking.experiment))


def log_daily_run(config: Config, record: RunRecord, model: Model) -> tuple[str, str]:
    """Log `record` and register `model`. Return the id of the new run, and the model's version."""

    def log_run(client: mlflow.MlflowClient) -> tuple[str, str]:
        tags = {"date": str(record.date), "config_hash": str(record.config_hash)}
        run = _create_mlflow_run(client, config, str(record.date), tags, record.config, record.inputs)
        client.log_batch(run.run_id, metrics=_to_mlflow_metrics(record.metrics))
        with tempfile.TemporaryDirectory() as staging_directory:
            model_directory = save_mlflow_model(model, Path(staging_directory))
            client.log_artifacts(run.run_id, str(model_directory), "model")
        name = config.tracking.model_name
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        version = client.create_model_version(name, f"{run.artifact_uri}/model", run.run_id, tags=tags)
        client.set_terminated(run.run_id)
        return run.run_id, str(version.version)

    return _call_with_timeout(config, log_run)


def log_job_metrics(config: Config, run_id: str, metrics_by_job: Mapping[str, Mapping[str, float]]) -> None:
    """Add the metrics of jobs that ended after their day's run was logged."""
    metrics = _to_mlflow_metrics(metrics_by_job)
    _call_with_timeout(config, lambda client: client.log_batch(run_id, metrics=metrics))


def log_blending_metrics(
    config: Config,
    run_id: str,
    plan_roi_rows: Sequence[PlanRoiRow],
    distribution_rows: Sequence[ScoreDistributionRow],
) -> None:
    """Log a day's rows of `plan_roi` and `score_distributions` as metrics, and as `blending.json`."""
    metrics = {f"plans.{row['plan']}": _select_fields(row, _PLAN_METRIC_COLUMNS) for row in plan_roi_rows}
    # Several score models share the name of the raw scores' metrics, so the one with most rows comes last.
    for row in sorted(distribution_rows, key=lambda row: row["rows"]):
        prefix = ".".join(filter(None, ("scores", row["kind"], row["plan"])))
        percentiles = {f"p{percent}": row["percentiles"][percent - 1] for percent in (5, 50, 95)}
        metrics[prefix] = _select_fields(row, _DISTRIBUTION_METRIC_COLUMNS) | percentiles
    rows_by_table = {"plan_roi": plan_roi_rows, "score_distributions": distribution_rows}
    _log_metrics_and_rows(config, run_id, metrics, rows_by_table, "blending.json")


def log_lift_metrics(config: Config, run_id: str, rows: Sequence[LiftRow]) -> None:
    """Log a day's `rows` of `lift` as `lift.json`, and those without a `category` as metrics."""
    metrics: dict[str, float | None] = {}
    for row in (row for row in rows if row["category"] is None):
        age_group = f"under_{row['max_age_days']}" if row["max_age_days"] else "all"
        name = f"lift.{row['unit']}.{age_group}.{row['measure']}"
        metrics |= {name: row["lift"], f"{name}_low": row["low"], f"{name}_high": row["high"]}
        metrics[f"lift.{row['unit']}.sample_ratio_p"] = row["sample_ratio_p"]
    _log_metrics_and_rows(config, run_id, metrics, {"lift": rows}, "lift.json")


def log_report(config: Config, run_id: str, report_html: str) -> None:
    _call_with_timeout(config, lambda client: client.log_text(run_id, report_html, "report.html"))


def log_evaluation(
    config: Config, start_date: date, input_versions: Mapping[str, str], report: EvaluationReport
) -> str:
    """Log `report` as `PHASE.MODEL.MEASURE`, each with a `_low` and a `_high`. Return the new run's id."""
    metrics = {
        f"{name}{suffix}": value
        for name, estimate in _flatten_json(report).items()
        for suffix, value in zip(("", "_low", "_high"), estimate, strict=True)
        if not math.isnan(value)
    }

    def log_run(client: mlflow.MlflowClient) -> str:
        name, tags = f"evaluate {start_date}", {"evaluated_from": str(start_date), "config_hash": config.hash}
        run = _create_mlflow_run(client, config, name, tags, config.to_redacted_dict(), input_versions)
        client.log_batch(run.run_id, metrics=_to_mlflow_metrics(metrics))
        client.set_terminated(run.run_id)
        return run.run_id

    return _call_with_timeout(config, log_run)


def _log_metrics_and_rows(
    config: Config, run_id: str, metrics: Mapping[str, object], rows_by_table: JsonObject, artifact_file: str
) -> None:
    def log_to_run(client: mlflow.MlflowClient) -> None:
        client.log_batch(run_id, metrics=_to_mlflow_metrics(metrics))
        client.log_dict(run_id, rows_by_table, artifact_file)

    _call_with_timeout(config, log_to_run)


def _create_mlflow_run(
    client: mlflow.MlflowClient,
    config: Config,
    run_name: str,
    tags: dict[str, str],
    config_values: JsonObject,
    input_versions: Mapping[str, str],
) -> RunInfo:
    run = client.create_run(_get_or_create_experiment(client, config), run_name=run_name, tags=tags).info
    versions = {f"input_version.{key}": version for key, version in input_versions.items()}
    params = tags | _flatten_json(config_values) | versions
    client.log_batch(run.run_id, params=[Param(key, str(value)[:500]) for key, value in params.items()])
    client.log_dict(run.run_id, config_values, "config.yaml")
    return run


def _call_with_timeout[T](config: Config, operation: Callable[[mlflow.MlflowClient], T]) -> T:
    """Raise `SetupError` on failure or after `tracking.timeout_seconds`, as MLflow's retries take minutes."""
    future, timeout_seconds = Future[T](), config.tracking.timeout_seconds

    def run_operation() -> None:
        try:
            future.set_result(operation(mlflow.MlflowClient(resolve_tracking_uri(config))))
        except Exception as error:  # each tracking or artifact store has its own exception types
            future.set_exception(error)

    Thread(target=run_operation, daemon=True).start()  # a pool's thread would block the process's exit
    try:
        return future.result(timeout_seconds)
    except Exception as error:
        message = f"{type(error).__name__}, {str(error).strip()}"
        message = message.splitlines()[0] if future.done() else f"not done in {timeout_seconds:g} s"
        detail = shorten(config.redact_secrets(message), 300, placeholder=" ...").rstrip(".")
        uri = redact_uri(resolve_tracking_uri(config))
        raise SetupError(f"Cannot log to MLflow at {uri}: {detail}.") from None


def _get_or_create_experiment(client: mlflow.MlflowClient, config: Config) -> str:
    """Return its id. With SQLite, artifacts are stored beside the file, not in the working directory."""
    if experiment := client.get_experiment_by_name(config.tracking.experiment):
        return experiment.experiment_id
    uri, artifact_uri = resolve_tracking_uri(config), None
    if uri.startswith(SQLITE_URI_PREFIX):
        artifact_uri = Path(uri.removeprefix(SQLITE_URI_PREFIX)).resolve().with_name("mlartifacts").as_uri()
    return client.create_experiment(config.tracking.experiment, artifact_uri)


def _select_fields(row: Mapping[str, object], names: Sequence[str]) -> dict[str, object]:
    return {name: row[name] for name in names}


def _to_mlflow_metrics(metrics: Mapping[str, object]) -> list[Metric]:
    timestamp_ms = int(time.time() * 1000)
    return [Metric(key, float(value), timestamp_ms, 0) for key, value in _flatten_json(metrics).items()]


def _flatten_json(nested: Mapping[str, object], prefix: str = "") -> JsonObject:
    """Return the nonempty leaf values of `nested`, under dotted keys."""
    flat: JsonObject = {}
    for key, value in nested.items():
        if isinstance(value, dict) and key not in _UNFLATTENED_SETTINGS:
            flat |= _flatten_json(value, f"{prefix}{key}.")
        elif value not in (None, [], {}):
            flat[f"{prefix}{key}"] = value
    return flat
