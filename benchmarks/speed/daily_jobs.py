"""The time and peak memory of each job on a synthetic log: a first run on its history, then later days.

python -m benchmarks.speed.daily_jobs DIRECTORY 1e7

DIRECTORY needs about 30 bytes for each event, and Spark's scratch directory as much again.
"""

import argparse
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path

from pyspark.sql import SparkSession

from benchmarks.speed.measurement import CORE_COUNT, measure_usage
from benchmarks.speed.synthetic_log import SyntheticLog
from coldlift import pipeline
from coldlift.config import Config
from coldlift.config.settings import ExperimentConfig
from coldlift.engine.job_graph import JOB_NAMES
from coldlift.store import session


@contextmanager
def print_usage(run_date: date, job: str) -> Iterator[None]:
    """Print a table row with the time and peak memory of the block."""
    with measure_usage() as usage:
        yield
    memory_cells = " | ".join(f"{gigabytes:.2f}" for gigabytes in usage.peak_memory)
    print(f"| {run_date} | {job} | {usage.seconds:.0f} | {memory_cells} |", flush=True)


def run_daily_jobs(
    spark: SparkSession, config: Config, run_date: date, is_sequential: bool
) -> list[pipeline.RunResult]:
    with print_usage(run_date, "all"):
        if not is_sequential:
            return pipeline.run(config, run_date, spark=spark, progress=print_usage)
        jobs = [job for job in JOB_NAMES if job != "attribute"]  # there is no blend log
        return [pipeline.run_job(job, config, run_date, spark=spark, progress=print_usage) for job in jobs]


def run_analysis_commands(spark: SparkSession, config: Config, run_date: date) -> None:
    commands = [
        (pipeline.measure_lift,),
        (pipeline.make_report,),
        (pipeline.explain, "i0"),
        (pipeline.check,),
    ]
    for function, *arguments in commands:
        with print_usage(run_date, function.__name__):
            function(config, *arguments, spark=spark)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("events", type=lambda text: int(float(text)), help="the events in the history")
    parser.add_argument("--days", type=int, default=7, help="the days in the history")
    parser.add_argument("--later-days", type=int, default=1, help="the days to run after the first run")
    parser.add_argument(
        "--skew", choices=("item", "user"), nargs="+", default=[], help="give one id a fifth of the events"
    )
    parser.add_argument("--sequential", action="store_true", help="run one job at a time")
    parser.add_argument(
        "--analysis", action="store_true", help="add 10%% holdouts, and time lift, report, explain and check"
    )
    return parser.parse_args()


def main() -> None:
    arguments, spark = parse_arguments(), session.get()
    log = SyntheticLog(arguments.events, arguments.days, arguments.skew)
    log_name = f"{log.event_count}-in-{log.day_count}-{'-'.join(log.skewed_entities) or 'even'}"
    config = log.write_inputs(spark, arguments.directory / log_name, arguments.later_days)
    if arguments.analysis:
        config = config.model_copy(
            update={"experiment": ExperimentConfig(item_holdout=0.1, user_holdout=0.1)}
        )
    shutil.rmtree(config.warehouse, ignore_errors=True)
    print("| Day | Job | Seconds | Driver, GB | JVM, GB | Largest worker, GB |")
    for day_offset in range(1 + arguments.later_days):
        run_date = log.first_run_date + timedelta(day_offset)
        if day_offset:
            with print_usage(run_date, "last slot"):
                pipeline.pace_slot(config, f"{run_date}T23:45", spark=spark)
        for result in run_daily_jobs(spark, config, run_date, arguments.sequential):
            print(result.metrics, result.warnings)
            metrics = result.metrics.get("train", {})
            # With skew, the row counts include those that are sampled out before training.
            if "foundation_rows" in metrics and not log.skewed_entities:
                throughput = (metrics["foundation_rows"] + metrics["head_rows"]) / metrics["seconds"]
                print(f"train processed {throughput / CORE_COUNT:,.0f} rows per second per core.")
    if arguments.analysis:
        run_analysis_commands(spark, config, run_date)


if __name__ == "__main__":
    main()
