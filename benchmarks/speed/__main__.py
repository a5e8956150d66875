"""Coldlift against the usual Spark alternatives. It checks that the results agree, and prints the speedups.

python -m benchmarks.speed DIRECTORY [potentials] [score] [ranks] [training] [pace]

A synthetic log and its model are written to DIRECTORY, and reused by later runs.
"""

import argparse
import importlib
from pathlib import Path

from coldlift.store import session

BENCHMARK_NAMES = ("potentials", "score", "ranks", "training", "pace")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("names", nargs="*", choices=BENCHMARK_NAMES, help="default: all")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows of all but training")
    arguments, spark = parser.parse_args(), session.get()
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    for name in arguments.names or BENCHMARK_NAMES:
        print(f"\n## {name}", flush=True)
        module = importlib.import_module(f"benchmarks.speed.{name}")  # only `training` needs XGBoost
        module.run_benchmark(spark, arguments.directory.resolve(), arguments.scale)


if __name__ == "__main__":
    main()
