"""Copying runs to MLflow. If it is unavailable the day is still published, and is logged by a later run."""

from collections.abc import Callable
from dataclasses import replace
from datetime import date

from coldlift.engine.context import JobResult, RecordChanges, RunContext
from coldlift.engine.predictor import get_current_model, load_stored_model
from coldlift.errors import SetupError
from coldlift.pipeline.context import get_spark_backend
from coldlift.policy.metrics.ecosystem import to_ecosystem_metrics
from coldlift.store import tables
from coldlift.tracking.runs import log_blending_metrics, log_daily_run, log_job_metrics
from coldlift.transforms.frames import collect_rows


def log_pending_runs(context: RunContext) -> JobResult:
    """Log each earlier complete date that has no MLflow run, in order, and then this date."""
    earlier_records = (
        context.history.records[day] for day in context.history.complete_dates if day < context.date
    )
    changes, backend = RecordChanges(), get_spark_backend(context)
    try:
        for record in (record for record in (*earlier_records, context.record) if not record.mlflow_run_id):
            is_current = record.date == context.date
            model = get_current_model(context) if is_current else load_stored_model(context, record).model
            run_id, model_version = log_daily_run(context.config, record, model)
            logged_ids = RecordChanges(mlflow_run_id=run_id, model_version=model_version)
            changes = logged_ids if is_current else changes
            if record.status == "complete":  # it is logged late, so the jobs after `publish` may have run
                backend.update_record(replace(record, **logged_ids), current_record=context.record)
                _log_reporting_tables(context, record.date, run_id)
    except SetupError as error:
        warning = f"{error} The day is still published. The next `run` or `publish` logs it."
        return JobResult(warnings=[warning], record_changes=changes)
    return JobResult(record_changes=changes)


def log_to_mlflow_run(
    context: RunContext, log_function: Callable[..., None], *arguments: object
) -> list[str]:
    """Call `log_function(config, run_id, *arguments)` if the date has a run. Return a warning if it fails."""
    try:
        if context.record.mlflow_run_id:
            log_function(context.config, context.record.mlflow_run_id, *arguments)
    except SetupError as error:
        return [f"{error} The tables are written. To log the job's metrics, run it again."]
    return []


def _log_reporting_tables(context: RunContext, run_date: date, run_id: str) -> None:
    plan_rows, distribution_rows, ecosystem_rows = (
        collect_rows(context.read_partition(table, run_date).drop("date"))
        for table in (tables.PLAN_ROI, tables.SCORE_DISTRIBUTIONS, tables.ECOSYSTEM)
    )
    if plan_rows:
        log_blending_metrics(context.config, run_id, plan_rows, distribution_rows)
    for row in ecosystem_rows:
        log_job_metrics(context.config, run_id, {"ecosystem": to_ecosystem_metrics(row)})
