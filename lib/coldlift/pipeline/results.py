"""The result of a public function that runs jobs."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from coldlift.config.secrets import redact_uri
from coldlift.engine.context import JobResult, Metrics, RunContext
from coldlift.engine.day import JobFunction, ProgressCallback, run_timed_job
from coldlift.store.spark_errors import translate_spark_errors
from coldlift.tracking.runs import resolve_tracking_uri


@dataclass(frozen=True)
class RunResult:
    """What the jobs of one call did to one date."""

    date: date
    status: str
    metrics: dict[str, Metrics]  # by job, each with its `seconds`
    elapsed_seconds: float
    warnings: list[str]
    model_version: str | None
    tracking_uri: str
    table_rows: dict[str, Sequence[Any]]  # by name, the rows of small tables such as `plan_roi` and `anchors`


def summarize_jobs(
    context: RunContext, results: Mapping[str, JobResult], start_time: float, warnings: Sequence[str] = ()
) -> RunResult:
    """Combine the `results` of jobs that started at the monotonic `start_time`, and other `warnings`."""
    return RunResult(
        context.date,
        context.record.status,
        {name: result.metrics for name, result in results.items()},
        time.monotonic() - start_time,
        [*(warning for result in results.values() for warning in result.warnings), *warnings],
        context.record.model_version,
        redact_uri(resolve_tracking_uri(context.config)),
        {name: rows for result in results.values() for name, rows in result.table_rows.items()},
    )


def run_single_job(
    context: RunContext, name: str, function: JobFunction, progress: ProgressCallback
) -> RunResult:
    """Run a job that is not one of the daily ones, such as `score`."""
    start_time = time.monotonic()
    with translate_spark_errors(f"{name} failed for {context.date}"):
        return summarize_jobs(context, {name: run_timed_job(context, name, function, progress)}, start_time)
