"""Running commands from the command line, through spark-submit, and on Spark Connect."""

import os
import re
import subprocess
import sys

import pytest

from cluster import BIN_DIRECTORY, REPOSITORY_ROOT, start_connect_server, submit_job
from coldlift import cli
from coldlift.engine.job_graph import JOB_NAMES
from coldlift.store import jars
from warehouse_reader import delete_run_date, find_differing_tables, find_files_containing, read_stored_table


def run_serverless_command(address, config_path, *args):
    """Run a command on the Connect server at `address` with the limits of serverless. Return stdout."""
    command = [sys.executable, REPOSITORY_ROOT / "tests" / "serverless.py", *args, "--config", config_path]
    environment = os.environ | {"SPARK_REMOTE": address}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.slow
def test_a_day_through_spark_submit_in_another_time_zone_gives_the_same_tables(
    config, config_path, load_config, demo_dates, monkeypatch
):
    run_date = demo_dates[-1]
    monkeypatch.setenv("TZ", "America/Havana")  # daylight saving time starts at the end of `run_date`
    process = submit_job("run", "--config", config_path, "--date", str(run_date), cwd=config_path.parent)
    assert process.returncode == 0, process.stdout + process.stderr
    assert f"Published {run_date}." in process.stdout
    assert read_stored_table(load_config(), "runs", run_date)["model_version"].item() == "4"
    assert find_differing_tables(config, load_config()) == []


def test_a_day_on_spark_connect_gives_the_same_tables(config, config_path, load_config, demo_dates):
    run_date = demo_dates[-1]
    delete_run_date(load_config(), run_date)
    with start_connect_server(config_path.parent, is_small_data=True) as address:
        output = run_serverless_command(address, config_path, "run", f"--date={run_date}")
    assert f"Published {run_date}." in output
    assert find_differing_tables(config, load_config()) == []


@pytest.mark.slow
def test_the_first_days_and_the_other_commands_run_on_spark_connect(config_path, load_config, demo_dates):
    override = "warehouse=new_warehouse"
    connect_config = load_config(override)
    with start_connect_server(config_path.parent) as address:

        def run_command(*args):
            return run_serverless_command(address, config_path, *args, f"--set={override}")

        output = run_command("run", f"--date={demo_dates[0]}", f"--until={demo_dates[1]}")
        assert f"Published {demo_dates[1]}." in output
        delete_run_date(load_config(), demo_dates[-1])
        assert find_differing_tables(load_config(), connect_config) == []
        assert "Report, also in MLflow: " in run_command("report")
        assert "As of " in run_command("explain", "i000556")
        assert "Expected wait" in run_command("check")
        run_command("pause", "--where=ads = 0")
        assert "valid until 09:30" in run_command("pace", f"--at={demo_dates[-1]}T09:00")
        run_command("forget", "--user=u000001")
        run_command("maintain")
    assert "paused" in set(read_stored_table(connect_config, "prices")["halt"])
    assert find_files_containing(connect_config, "u000001") == []


def test_spark_submit_without_delta_prints_the_required_option(config_path, demo_dates):
    args = ["stages", "--config", config_path, "--date", str(demo_dates[-1])]
    process = submit_job(*args, include_delta_jars=False, cwd=config_path.parent)
    assert process.returncode == 1
    assert f"--packages {jars.get_delta_maven_coordinate()}" in process.stdout + process.stderr
    assert "Traceback" not in process.stdout + process.stderr


def test_every_job_has_a_command_and_a_script():
    command_names = {command.name or command.callback.__name__ for command in cli.app.registered_commands}
    script_names = {path.stem for path in (REPOSITORY_ROOT / "jobs").glob("*.py")}
    assert command_names - {"demo", "simulate"} == script_names
    assert {*JOB_NAMES} < script_names


def test_without_pyspark_commands_print_the_install_command_and_write_nothing(tmp_path):
    program = "import sys; sys.modules['pyspark'] = None; from coldlift.cli import main; main()"
    config_args = ["--config", REPOSITORY_ROOT / "conf" / "kuairand.yaml"]
    for args in (["demo"], ["report", *config_args], ["init", "--events=a.csv", "--items=b.csv"]):
        command = [sys.executable, "-c", program, *args]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (process.returncode, process.stdout) == (1, "")
        assert process.stderr.endswith("pip install 'coldlift[spark]'\n")
    assert list(tmp_path.iterdir()) == []


def test_leaving_shadow_mode_restarts_trials(spark, config_path, load_config, demo_dates):
    config, run_date = load_config(), demo_dates[-1]
    spark.sql(f"UPDATE delta.`{config.warehouse}/item_state` SET shadow = true WHERE stage > 0")
    cli.main(["stages", "--config", str(config_path), "--date", str(run_date)])
    transitions = read_stored_table(config, "transitions", run_date)
    assert set(transitions.query("to_stage > 0")["action"]) == {"admit"}
    assert read_stored_table(config, "item_state", run_date)["spent"].sum() == 0


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--date", "2026-03-07", "--set", "stages.dayz=1"], "stages.dayz: unknown key"),
        (["--date", "07/03/2026"], "Write it as YYYY-MM-DD"),
        (
            ["--date", "2026-03-07", "--set", "inputs.items.numeric=[weight]"],
            "inputs.items has no column weight",
        ),
    ],
)
def test_an_invalid_argument_prints_one_error_and_exits_with_status_1(config_path, args, message):
    command = [BIN_DIRECTORY / "coldlift", "run", "--config", config_path, *args]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (1, "")
    progress_output, _, error_output = process.stderr.partition("Error: ")
    assert re.fullmatch(r"(start +[\d.]+ s\n)?", progress_output)
    assert message in error_output
    assert len(error_output.splitlines()) <= 2
