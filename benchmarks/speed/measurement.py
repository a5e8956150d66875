"""Measuring the elapsed time and peak memory of a block of code."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

import psutil

CORE_COUNT = os.cpu_count() or 1

_SAMPLE_INTERVAL_SECONDS = 0.5


class MemoryUsage(NamedTuple):
    """Resident memory, in GB."""

    driver: float
    jvm: float
    largest_worker: float


@dataclass
class ResourceUsage:
    peak_memory: MemoryUsage
    seconds: float = 0.0


def read_memory_usage() -> MemoryUsage:
    """Return the memory of this process, which is the Python driver, and of its JVM and Python workers."""
    driver, gigabytes = psutil.Process(), dict.fromkeys(MemoryUsage._fields, 0.0)
    for process in (driver, *driver.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            role = "driver" if process == driver else "jvm" if process.name() == "java" else "largest_worker"
            gigabytes[role] = max(gigabytes[role], process.memory_info().rss / 1e9)
    return MemoryUsage(**gigabytes)


@contextmanager
def measure_usage() -> Iterator[ResourceUsage]:
    """Yield a `ResourceUsage`, whose values are final once the block exits."""
    usage, start_time, is_finished = ResourceUsage(read_memory_usage()), time.monotonic(), threading.Event()

    def sample_memory() -> None:
        while not is_finished.wait(_SAMPLE_INTERVAL_SECONDS):
            usage.peak_memory = MemoryUsage(*map(max, usage.peak_memory, read_memory_usage()))

    threading.Thread(target=sample_memory, daemon=True).start()
    try:
        yield usage
    finally:
        usage.seconds = time.monotonic() - start_time
        is_finished.set()
