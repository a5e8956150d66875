"""Crash recovery: the demo's last day is interrupted, and a rerun gives the tables of a clean run."""

import os
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import pytest

import cluster
from coldlift import pipeline
from coldlift.errors import ColdliftError
from coldlift.serving import Booster
from coldlift.store import tables
from coldlift.store.warehouse import Warehouse
from warehouse_reader import (
    delete_run_date,
    find_differing_tables,
    read_input_items,
    read_run_statuses,
    read_stored_table,
)

NEXT_MORNING = datetime(2026, 3, 8, 9, tzinfo=UTC)  # after the demo's last day
FAILURE_MESSAGE = "injected commit failure"


class ServingOutput(NamedTuple):
    decisions: list[list[str]]  # the explanations for a sample of users, which depend on `prices`
    blend: list[str]  # the explanation of one slate, which depends on `plan_slots`


@pytest.fixture
def pending_config(load_config, demo_dates):
    """The config of a copy of the demo in which the last day has not run."""
    delete_run_date(load_config(), demo_dates[-1])
    return load_config()


def get_serving_output(config, now=NEXT_MORNING):
    """Return the responses of a serving process that starts at `now`."""
    booster = Booster(config.warehouse, bids=True, refresh_seconds=None, clock=lambda: now)
    assert booster.error is None
    item_ids = read_input_items(config).index
    decisions = [sorted(booster.decide(f"u{index:06}").explain()) for index in range(0, 600, 20)]
    return ServingOutput(decisions, booster.blend(item_ids, range(len(item_ids)), 10).explain())


def start_run_process(config_path, run_date):
    command = [cluster.BIN_DIRECTORY / "coldlift", "run", "--config", config_path, "--date", str(run_date)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    )


def wait_for_commit(config, table_name, is_running):
    log_directory = Path(config.warehouse, table_name, "_delta_log")
    commit_count = len(list(log_directory.glob("*.json")))
    while len(list(log_directory.glob("*.json"))) == commit_count:
        assert is_running()
        time.sleep(0.05)


def test_after_a_failed_commit_the_previous_day_is_served_and_a_rerun_gives_the_clean_tables(
    spark, config, pending_config, demo_dates, monkeypatch
):
    """`stages` commits `item_state` but not `transitions`, so its outputs are inconsistent."""
    original_write = Warehouse.replace_matching_rows

    def fail_at_transitions(warehouse, table, *args):
        if table is tables.TRANSITIONS:
            raise ColdliftError(FAILURE_MESSAGE)
        original_write(warehouse, table, *args)

    # The previous day's prices are valid at the first time, and have expired at the second.
    serving_times = (NEXT_MORNING - timedelta(1), NEXT_MORNING)
    previous_outputs = [get_serving_output(pending_config, now) for now in serving_times]
    with monkeypatch.context() as patch:
        patch.setattr(Warehouse, "replace_matching_rows", fail_at_transitions)
        with pytest.raises(ColdliftError, match=FAILURE_MESSAGE):
            pipeline.run(pending_config, demo_dates[-1], spark=spark)
    assert read_run_statuses(pending_config) == ["complete", "complete", "running"]
    assert not read_stored_table(pending_config, "item_state", demo_dates[-1]).empty
    assert read_stored_table(pending_config, "transitions", demo_dates[-1]).empty
    assert [get_serving_output(pending_config, now) for now in serving_times] == previous_outputs

    pipeline.run(pending_config, demo_dates[-1], spark=spark)
    assert read_run_statuses(pending_config) == ["complete"] * 3
    assert find_differing_tables(config, pending_config) == []
    assert get_serving_output(pending_config) == get_serving_output(config) != previous_outputs[-1]


@pytest.mark.slow
def test_a_rerun_recovers_from_a_failure_at_every_commit_and_serving_never_reads_a_partial_day(
    spark, config, pending_config, demo_dates, monkeypatch
):
    """Each run is a rerun of the previous one, and fails from the first commit that has not failed yet."""
    failed_commits = []  # each is a table's name and the index of the commit to that table
    commit_counts, has_crashed = Counter(), False  # of the current run
    lock, original_write = Lock(), Warehouse.replace_matching_rows

    def fail_at_next_commit(warehouse, table, *args):
        nonlocal has_crashed
        with lock:
            commit = table.name, commit_counts[table.name]
            if not has_crashed and commit not in failed_commits:
                failed_commits.append(commit)
                has_crashed = True
            if has_crashed:
                raise ColdliftError(FAILURE_MESSAGE)
            commit_counts[table.name] += 1
        original_write(warehouse, table, *args)

    monkeypatch.setattr(Warehouse, "replace_matching_rows", fail_at_next_commit)
    previous_output, clean_output = get_serving_output(pending_config), get_serving_output(config)
    pending_tables = find_differing_tables(config, pending_config)
    assert previous_output != clean_output
    while True:
        commit_counts.clear()
        has_crashed = False
        try:
            pipeline.run(pending_config, demo_dates[-1], spark=spark)
            break
        except ColdliftError as error:
            assert str(error) == FAILURE_MESSAGE
        assert set(find_differing_tables(config, pending_config)).isdisjoint(commit_counts)
        assert max(commit_counts["prices"], commit_counts["plan_slots"]) <= 1
        assert get_serving_output(pending_config) == ServingOutput(
            (clean_output if commit_counts["prices"] else previous_output).decisions,
            (clean_output if commit_counts["plan_slots"] else previous_output).blend,
        )
    assert {table_name for table_name, _ in failed_commits} >= {*pending_tables, "runs"}
    assert len(failed_commits) == commit_counts.total()
    assert find_differing_tables(config, pending_config) == []
    assert get_serving_output(pending_config) == clean_output


def test_a_republished_day_is_served_unchanged_until_it_has_new_prices(
    spark, config, load_config, demo_dates
):
    changed_config = load_config("blend.anchor=click")
    for job in ("align", "plans", "publish"):
        pipeline.run_job(job, changed_config, demo_dates[-1], spark=spark)
        assert get_serving_output(changed_config) == get_serving_output(config)
    assert read_stored_table(changed_config, "alignment", demo_dates[-1])["anchor"].item() == "click"


@pytest.mark.slow
def test_after_sigkill_a_rerun_gives_the_clean_tables(spark, config, config_path, pending_config, demo_dates):
    previous_output = get_serving_output(pending_config)
    process = start_run_process(config_path, demo_dates[-1])
    wait_for_commit(pending_config, "item_state", lambda: process.poll() is None)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    assert read_run_statuses(pending_config)[-1] == "running"
    assert get_serving_output(pending_config) == previous_output

    pipeline.run(pending_config, demo_dates[-1], spark=spark)
    assert find_differing_tables(config, pending_config) == []
    assert get_serving_output(pending_config) == get_serving_output(config)


@pytest.mark.slow
@pytest.mark.parametrize("awaited_table", [None, "counts"])
def test_of_two_concurrent_runs_one_publishes_the_clean_tables_and_the_other_is_superseded(
    config, config_path, pending_config, demo_dates, awaited_table
):
    """The second run starts immediately, or after the first has committed to `awaited_table`."""
    first_process = start_run_process(config_path, demo_dates[-1])
    previous_output, clean_output = get_serving_output(pending_config), get_serving_output(config)
    if awaited_table:
        wait_for_commit(pending_config, awaited_table, lambda: first_process.poll() is None)
    processes = [first_process, start_run_process(config_path, demo_dates[-1])]
    while any(process.poll() is None for process in processes):
        output = get_serving_output(pending_config)
        assert output.decisions in (previous_output.decisions, clean_output.decisions)
        assert output.blend in (previous_output.blend, clean_output.blend)
        time.sleep(5)

    exits = sorted((process.returncode, process.communicate()[0]) for process in processes)
    exit_codes, (published_log, superseded_log) = zip(*exits, strict=True)
    assert exit_codes == (0, 1), published_log + superseded_log
    assert "was superseded by attempt" in superseded_log
    assert find_differing_tables(config, pending_config) == []
    assert read_run_statuses(pending_config)[-1] == "complete"
    assert read_stored_table(pending_config, "runs", demo_dates[-1])["model_version"].item() == "4"


@pytest.mark.slow
def test_a_run_on_a_cluster_recovers_from_a_killed_executor_and_gives_the_clean_tables(
    config, config_path, pending_config, demo_dates, tmp_path
):
    args = ["run", "--config", config_path, "--date", str(demo_dates[-1])]
    with cluster.start_standalone_cluster(tmp_path) as (options, worker_pids), ThreadPoolExecutor(1) as pool:
        future = pool.submit(cluster.submit_job, *args, options=options, cwd=config_path.parent)
        wait_for_commit(pending_config, "weights", lambda: not future.done())
        (executor_pid,) = subprocess.check_output(["pgrep", "-P", str(worker_pids[0]), "java"]).split()
        os.kill(int(executor_pid), signal.SIGKILL)
        process = future.result()
    assert process.returncode == 0, process.stdout + process.stderr
    assert len(list(tmp_path.glob("worker*/app-*/*/stderr"))) == 3  # two executors and a replacement
    assert find_differing_tables(config, pending_config) == []
    assert get_serving_output(pending_config) == get_serving_output(config)
