"""What the simulation studies share: command-line options, worker processes, a result cache and tables."""

import argparse
import multiprocessing
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

# These shorten a run: the foundation is fitted once, and potentials are computed on a smaller sample.
FAST_OVERRIDES = ("model.refit_days=null", "potentials.sample_users=1000")


class StudySize(NamedTuple):
    user_count: int
    day_count: int  # of boosting, after the days of history
    seed_count: int


def parse_arguments(
    description: str | None, defaults: StudySize, has_directory: bool = False
) -> tuple[StudySize, argparse.Namespace]:
    """Return the size that `--users`, `--days` and `--seeds` give, and all parsed arguments."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    if has_directory:
        parser.add_argument("directory", type=Path)
    for option, default in zip(("--users", "--days", "--seeds"), defaults, strict=True):
        parser.add_argument(option, type=int, default=default, help="default: %(default)s")
    arguments = parser.parse_args()
    return StudySize(arguments.users, arguments.days, arguments.seeds), arguments


def map_in_processes[Result](
    function: Callable[..., Result], argument_tuples: Iterable[tuple]
) -> list[Result]:
    """Return `function(*arguments)` for each of `argument_tuples`, from a single-threaded worker per core."""
    os.environ |= {"OMP_NUM_THREADS": "1", "PJRT_NPROC": "1", "POLARS_MAX_THREADS": "1"}
    with multiprocessing.get_context("spawn").Pool() as pool:
        return pool.starmap(function, argument_tuples, chunksize=1)


def load_or_compute[Result](
    cache_directory: Path, size: StudySize, run_name: str, compute_result: Callable[[], Result]
) -> Result:
    """Return the cached result of `run_name` at `size`. If there is none, compute it and cache it."""
    path = cache_directory / f"{size.user_count} users, {size.day_count} days, {run_name}.pickle"
    if not path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(compute_result()))
        print(f"Finished {run_name}", file=sys.stderr, flush=True)
    return pickle.loads(path.read_bytes())


def print_table(
    title: str, column_names: Sequence[str], rows: Iterable[Sequence[str]], label_count: int = 1
) -> None:
    """Print a Markdown table. Each row has `label_count` labels, then cells, which are padded if too few."""
    print(f"\n### {title}\n\n{'| ' * label_count}| {' | '.join(column_names)} |")
    print(f"|{'---|' * label_count}{'--:|' * len(column_names)}")
    for row in rows:
        padding = [""] * (label_count + len(column_names) - len(row))
        print(f"| {' | '.join([*row, *padding])} |")
