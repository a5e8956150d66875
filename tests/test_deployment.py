"""The command line accepts the commands of the Databricks bundle and of the Airflow example."""

import runpy
import shlex
import sys
import tomllib
from unittest.mock import MagicMock

import typer.main
import yaml

from cluster import REPOSITORY_ROOT
from coldlift import cli
from coldlift.config.dates import parse_date


def parse_command(name, *args):
    parameters = typer.main.get_command(cli.app).commands[name].make_context(name, list(args)).params
    if parameters.get("date"):
        parse_date(parameters["date"], "UTC")
    return name


def test_the_bundle_runs_the_day_and_the_slots_through_the_wheels_entry_point():
    jobs = yaml.safe_load((REPOSITORY_ROOT / "databricks.yml").read_text())["resources"]["jobs"]
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    tasks = {name: [task["python_wheel_task"] for task in job["tasks"]] for name, job in jobs.items()}
    commands = {
        name: [parse_command(*task["parameters"]) for task in job_tasks] for name, job_tasks in tasks.items()
    }
    assert commands == {"daily": ["run", "report", "maintain"], "pace": ["pace"]}
    assert {
        (task["package_name"], task["entry_point"]) for job_tasks in tasks.values() for task in job_tasks
    } == {(project["name"], *project["scripts"])}


def test_the_airflow_example_runs_the_same_commands(monkeypatch):
    airflow = MagicMock()
    for name in ("pendulum", "airflow.sdk", "airflow.providers.standard.operators.bash"):
        monkeypatch.setitem(sys.modules, name, airflow)
    runpy.run_path(str(REPOSITORY_ROOT / "deploy" / "airflow_dags.py"))
    lines = [shlex.split(call.kwargs["bash_command"]) for call in airflow.BashOperator.call_args_list]
    assert [parse_command(*line[1:]) for line in lines] == ["run", "report", "maintain", "pace"]
