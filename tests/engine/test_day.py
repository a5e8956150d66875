"""The order and the threads in which `run_day` runs jobs, and what `prepare_run` requires."""

import threading
from datetime import date
from functools import partial
from types import SimpleNamespace

import pytest

from coldlift.engine.context import JobResult
from coldlift.engine.day import prepare_run, run_day
from coldlift.engine.job_graph import JOB_NAMES
from coldlift.errors import StateError
from coldlift.store.run_history import RunHistory, RunRecord

RUN_DATE = date(2026, 3, 5)
CONFIG = SimpleNamespace(inputs=SimpleNamespace(blend_log=True))
PARALLEL_BACKEND = SimpleNamespace(is_parallel=True)


@pytest.fixture
def job_starts():
    """For each job of a day, in order of starting: its thread, and the finished jobs that it was told of."""
    starts = {}

    def record_start(name, context):
        starts[name] = threading.current_thread(), set(context.record.metrics)
        return JobResult()

    context = prepare_run(CONFIG, PARALLEL_BACKEND, RunHistory({}), RUN_DATE)
    run_day(context, {name: partial(record_start, name) for name in JOB_NAMES})
    return starts


def test_publish_sees_the_results_of_every_earlier_job_and_pace_precedes_the_reports(job_starts):
    assert job_starts["publish"][1] == {"ingest", "train", "potentials", "stages", "bids", "align", "plans"}
    assert list(job_starts)[-4:-2] == ["publish", "pace"]


def test_a_job_that_overlaps_no_other_runs_on_the_calling_thread_where_an_interrupt_stops_it(job_starts):
    threads = {job_starts[name][0] for name in ("ingest", "train", "publish", "pace")}
    assert threads == {threading.current_thread()}


def test_stages_must_run_again_if_it_recorded_no_baseline_traffic():
    record = RunRecord(RUN_DATE, attempt=1, metrics={name: {} for name in JOB_NAMES[:4]})
    with pytest.raises(StateError, match="bids comes after stages"):
        prepare_run(CONFIG, PARALLEL_BACKEND, RunHistory({RUN_DATE: record}), RUN_DATE, "bids")
