"""Running the jobs of one date, on any backend."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import date

from coldlift.config import Config
from coldlift.engine.backend import Backend
from coldlift.engine.context import JobResult, RunContext
from coldlift.engine.job_graph import JOB_NAMES, PRE_PUBLISH_JOBS, build_job_sorter
from coldlift.engine.jobs import (
    align,
    attribute,
    bids,
    ingest,
    pace,
    plans,
    potentials,
    publish,
    stages,
    train,
)
from coldlift.errors import StateError
from coldlift.store.run_history import RunHistory, RunRecord
from coldlift.store.tables import FORMAT_VERSION

type JobFunction = Callable[[RunContext], JobResult]
# Takes a date and a job's name. Its context manager is open while that job runs.
type ProgressCallback = Callable[[date, str], AbstractContextManager[object]]

JOB_FUNCTIONS: Mapping[str, JobFunction] = {
    "align": align.run_align,
    "attribute": attribute.run_attribute,
    "bids": bids.run_bids,
    "ingest": ingest.run_ingest,
    "pace": pace.run_pace,
    "plans": plans.run_plans,
    "potentials": potentials.run_potentials,
    "publish": publish.run_publish,
    "stages": stages.run_stages,
    "train": train.run_train,
}


def ignore_progress(run_date: date, job: str) -> AbstractContextManager[object]:
    return nullcontext()


def prepare_run(
    config: Config, backend: Backend, history: RunHistory, run_date: date, job: str = JOB_NAMES[0]
) -> RunContext:
    """Return the context for `job` on `run_date`, with upstream results kept and downstream results cleared.

    Raises:
        StateError: An earlier date is not published, or an upstream job has not run.
    """
    if (unpublished_date := history.find_first_unfinished_date(run_date)) < run_date:
        raise StateError(
            f"{unpublished_date} is not published, and {run_date} depends on it. "
            f"Catch up with: coldlift run --date {run_date}"
        )
    was_published = run_date in history.published_dates
    record = history.get_current_record(run_date) or RunRecord(run_date, was_published=was_published)
    upstream_jobs = PRE_PUBLISH_JOBS[: JOB_NAMES.index(job)]
    missing_jobs = [name for name in upstream_jobs if name not in record.metrics]
    if "stages" in upstream_jobs and record.usual_traffic is None:  # 0.4.0 set it in `bids`
        missing_jobs.append("stages")
    if job not in (*PRE_PUBLISH_JOBS, "publish") and record.status != "complete":
        missing_jobs.append("publish")
    if missing_jobs:
        raise StateError(
            f"{job} comes after {missing_jobs[0]}, which has not run for {run_date}. Run that first."
        )
    if not upstream_jobs:  # the published config stays, for a replay that fails
        published_config = history.records[run_date].config if was_published else {}
        record = RunRecord(run_date, was_published=was_published, config=published_config)
    elif job in PRE_PUBLISH_JOBS:
        metrics = {name: record.metrics[name] for name in upstream_jobs}
        record = replace(record, metrics=metrics, row_counts={}, mlflow_run_id=None, model_version=None)
    return RunContext(config, backend, history, replace(record, format_version=FORMAT_VERSION))


def run_day(
    context: RunContext,
    job_functions: Mapping[str, JobFunction] = JOB_FUNCTIONS,
    progress: ProgressCallback = ignore_progress,
) -> tuple[RunContext, dict[str, JobResult]]:
    """Run `job_functions`, each as soon as the jobs that it depends on have finished.

    Args:
        context: From `prepare_run`.
        job_functions: The jobs to run, by name. `attribute` is skipped among others if there is no blend log.
        progress: Is told of each job.

    Returns:
        The context after all jobs, and the result of each job in the order of `JOBS`.
    """
    sorter, results = build_job_sorter(), dict[str, JobResult]()
    skipped = {"attribute"} if len(job_functions) > 1 and not context.config.inputs.blend_log else set()
    selected_names, running = job_functions.keys() - skipped, dict[Future[JobResult], str]()
    with ThreadPoolExecutor() as pool:
        while sorter.is_active():
            ready_names = sorter.get_ready()
            sorter.done(*(name for name in ready_names if name not in selected_names))
            names = [name for name in ready_names if name in selected_names]
            is_concurrent = context.backend.is_parallel and len(names) + len(running) > 1
            submit = pool.submit if is_concurrent else _call_inline
            for name in names:
                running[submit(run_timed_job, context, name, job_functions[name], progress)] = name
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name = running.pop(future)
                results[name] = future.result()
                context = context.apply_result(results[name])
                if name in PRE_PUBLISH_JOBS:
                    metrics = context.record.metrics | {name: results[name].metrics}
                    context = replace(context, record=replace(context.record, metrics=metrics))
                sorter.done(name)
    return context, {name: results[name] for name in JOB_NAMES if name in results}


def run_timed_job(
    context: RunContext, name: str, function: JobFunction, progress: ProgressCallback
) -> JobResult:
    """Return the result of `function`, with the metric `seconds`."""
    with progress(context.date, name):
        start_time = time.monotonic()
        result = function(context)
    return replace(result, metrics=result.metrics | {"seconds": round(time.monotonic() - start_time, 2)})


def _call_inline(function: Callable[..., JobResult], /, *arguments: object) -> Future[JobResult]:
    """As `Executor.submit`, on the calling thread, which is the only one that `KeyboardInterrupt` stops."""
    future = Future[JobResult]()
    future.set_result(function(*arguments))
    return future
