"""`run`, and each daily job alone: the engine's jobs on Spark, with integrity checks and MLflow."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import partial

from pyspark.sql import SparkSession

from coldlift.config import Config
from coldlift.config.dates import parse_date, require_day_ended
from coldlift.engine.context import JobResult, RunContext
from coldlift.engine.day import JOB_FUNCTIONS, ProgressCallback, ignore_progress, run_day
from coldlift.engine.job_graph import JOB_NAMES, PRE_PUBLISH_JOBS, REPORTING_JOBS
from coldlift.errors import ConfigError, SetupError
from coldlift.pipeline.context import get_spark_backend, load_job_context, open_warehouse
from coldlift.pipeline.daily.ecosystem import run_ecosystem
from coldlift.pipeline.daily.tracking_sync import log_pending_runs, log_to_mlflow_run
from coldlift.pipeline.results import RunResult, summarize_jobs
from coldlift.store import integrity, tables
from coldlift.store.run_history import RunRecord
from coldlift.store.run_table import read_run_history
from coldlift.store.spark_errors import translate_spark_errors
from coldlift.tracking.runs import log_blending_metrics, log_job_metrics


def run(
    config: Config,
    day: date | str,
    until: date | str | None = None,
    *,
    spark: SparkSession | None = None,
    progress: ProgressCallback = ignore_progress,
) -> list[RunResult]:
    """Run every job for a day, after any earlier days that were missed or are unfinished.

    Args:
        config: From `coldlift.config.load`.
        day: A date, an ISO date, or "yesterday". It must have ended in `config.timezone`.
        until: The last day, to run or replay several.
        spark: The session to use. By default the active one, or a new local one.
        progress: Takes a date and a job's name, and returns a context manager to run that job in.

    Returns:
        A result for each day that was run, with its `metrics` and `warnings`.

    Raises:
        ColdliftError: An input or the config is invalid, or the warehouse does not allow that day to run.
    """
    start_date, end_date = (
        parse_date(day, config.timezone),
        parse_date(until, config.timezone) if until else None,
    )
    require_day_ended(end_date or start_date, config.timezone)
    with open_warehouse(config, spark) as warehouse:
        run_dates, results = read_run_history(warehouse).list_dates_to_run(start_date, end_date), []
        for run_date in run_dates:
            history = read_run_history(warehouse)
            day_config = _restore_served_settings(
                config, history.records.get(run_date) if len(run_dates) > 1 else None
            )
            context = load_job_context(day_config, warehouse, history, run_date, JOB_NAMES[0])
            results.append(_execute_jobs(context, JOB_NAMES, progress))
            if day_config != config:
                results[-1].warnings.insert(
                    0, "The day keeps the experiment and stages.shadow that it was published with."
                )
        return results


def run_job(
    job: str,
    config: Config,
    day: date | str,
    *,
    spark: SparkSession | None = None,
    progress: ProgressCallback = ignore_progress,
) -> RunResult:
    """Run one daily job. The jobs before it must have run, and those after it must then run again.

    Args:
        job: The job's name, such as "train".
        config: From `coldlift.config.load`.
        day: A date, an ISO date, or "yesterday".
        spark: The session to use. By default the active one, or a new local one.
        progress: As for `run`.

    Returns:
        The job's `metrics` and `warnings`.

    Raises:
        ColdliftError: As for `run`, or `job` is unknown, or an upstream job has not run.
    """
    if job not in JOB_NAMES:
        raise ConfigError(f"{job!r} is not one of the jobs: {', '.join(JOB_NAMES)}.")
    run_date = parse_date(day, config.timezone)
    require_day_ended(run_date, config.timezone)
    with open_warehouse(config, spark) as warehouse:
        history = read_run_history(warehouse)
        if job not in REPORTING_JOBS:
            history.list_dates_to_run(run_date, None)  # refuses a date before the latest published one
        return _execute_jobs(load_job_context(config, warehouse, history, run_date, job), [job], progress)


def _restore_served_settings(config: Config, record: RunRecord | None) -> Config:
    """Return `config` with the holdouts and shadow mode that the day of `record` was served with."""
    if not (record and record.was_published and record.config):
        return config
    stages = config.stages.model_copy(update={"shadow": record.is_shadow})
    return config.model_copy(update={"experiment": record.experiment, "stages": stages})


def _execute_jobs(context: RunContext, job_names: Collection[str], progress: ProgressCallback) -> RunResult:
    start_time = time.monotonic()
    context, results = run_day(context, {name: partial(_run_spark_job, name) for name in job_names}, progress)
    if late_metrics := {
        name: result.metrics for name, result in results.items() if name not in PRE_PUBLISH_JOBS
    }:
        return summarize_jobs(
            context, results, start_time, log_to_mlflow_run(context, log_job_metrics, late_metrics)
        )
    record = context.backend.save_record(
        replace(context.record, status="running", row_counts=_count_rows(context))
    )
    return summarize_jobs(replace(context, record=record), results, start_time)


def _run_spark_job(name: str, context: RunContext) -> JobResult:
    overrides = {"publish": _publish_and_track, "attribute": _attribute_and_track, "ecosystem": run_ecosystem}
    try:
        with translate_spark_errors(f"{name} failed for {context.date}"):
            return (overrides.get(name) or JOB_FUNCTIONS[name])(context)
    except Exception:
        if name in PRE_PUBLISH_JOBS:  # a superseded attempt, whose writes are skipped, may fail in any way
            with suppress(SetupError), translate_spark_errors("", SetupError):
                get_spark_backend(context).require_latest_attempt(context.date)
        raise


def _publish_and_track(context: RunContext) -> JobResult:
    backend, config = get_spark_backend(context), context.config
    backend.require_latest_attempt(context.date)  # or a superseded attempt would register its model
    context = replace(
        context, record=replace(context.record, config=config.to_redacted_dict(), config_hash=config.hash)
    )
    tracked, row_counts, _ = context.run_tasks(
        partial(log_pending_runs, context),
        partial(_count_rows, context),
        partial(integrity.record_missing_control_counts, backend.warehouse),
    )
    tracked = replace(tracked, record_changes=tracked.record_changes | {"row_counts": row_counts})
    published = JOB_FUNCTIONS["publish"](context.apply_result(tracked))
    return replace(tracked, record_changes=tracked.record_changes | published.record_changes)


def _attribute_and_track(context: RunContext) -> JobResult:
    result = JOB_FUNCTIONS["attribute"](context)
    plan_rows = [row for row in result.table_rows["plan_roi"] if row["plan"] is not None]
    warnings = log_to_mlflow_run(
        context, log_blending_metrics, plan_rows, result.table_rows["score_distributions"]
    )
    return replace(result, warnings=warnings + result.warnings)


def _count_rows(context: RunContext) -> dict[str, int]:
    counted_tables = (*tables.DAILY_STATE_TABLES, *tables.SERVED_STATE_TABLES)
    return integrity.count_day_rows(get_spark_backend(context).warehouse, context.date, counted_tables)
