"""Coldlift's daily job and its 15-minute one, for Airflow 3. Copy this into your DAGs directory.

Set the Airflow variable `coldlift_config` to the config file's path. If `coldlift` is not on the workers'
PATH, set `coldlift_command` to its path. Both are passed in the environment, so the shell never parses them.
"""

from datetime import timedelta

import pendulum
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

TIMEZONE = "UTC"  # must equal `timezone` in the config
DAG_OPTIONS = {
    "start_date": pendulum.datetime(2026, 1, 1, tz=TIMEZONE),
    "catchup": False,
    "max_active_runs": 1,
}


def create_task(command: str, cli_options: str = "", **operator_options: object) -> BashOperator:
    return BashOperator(
        task_id=command,
        bash_command=f'"$COLDLIFT" {command} --config "$CONFIG" {cli_options}'.strip(),
        env={
            "COLDLIFT": "{{ var.value.get('coldlift_command', 'coldlift') }}",
            "CONFIG": "{{ var.value.coldlift_config }}",
        },
        append_env=True,
        **operator_options,
    )


# `run` backfills missed days itself. It fails on a log that is still loading, so it is retried.
with DAG("coldlift_daily", schedule="30 2 * * *", **DAG_OPTIONS):
    run_task = create_task("run", "--date yesterday", retries=3, retry_delay=timedelta(minutes=30))
    run_task >> [create_task("report"), create_task("maintain")]

with DAG("coldlift_pace", schedule="*/15 * * * *", **DAG_OPTIONS):
    create_task("pace", execution_timeout=timedelta(minutes=14))
