"""Running independent queries on threads. A small Spark query is mostly planning, which uses one core."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def run_in_parallel(*tasks: Callable[[], Any], max_workers: int | None = None) -> list[Any]:
    """Return the results of `tasks`, in order. All tasks finish before the first exception is raised."""
    if len(tasks) == 1:
        return [tasks[0]()]
    with ThreadPoolExecutor(max_workers or len(tasks)) as pool:
        futures = [pool.submit(task) for task in tasks]
    return [future.result() for future in futures]
