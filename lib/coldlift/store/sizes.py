"""Detecting datasets so small that query planning and compilation dominate the time of a run."""

from collections.abc import Iterator
from contextlib import suppress
from glob import escape, iglob
from itertools import accumulate, chain
from pathlib import Path

from coldlift.config import Config
from coldlift.store import tables

MAX_SMALL_DATA_BYTES = 16 * 2**20  # about a million events as Parquet


def is_small_dataset(config: Config) -> bool:
    """Whether the inputs, `events` and the latest `bids` are local, and within `MAX_SMALL_DATA_BYTES`."""
    if not isinstance(config.warehouse, str):
        return False
    # Without a traffic cap, a small log can produce millions of bids, so a first run is never small.
    last_bids = sorted(Path(config.warehouse, tables.BIDS.name).glob("date=*"))[-1:]
    inputs = [list(_expand_glob(source.path or "")) for _, source in config.inputs if source]
    if not (last_bids and all(inputs)):
        return False
    paths = chain(*inputs, [Path(config.warehouse, tables.EVENTS.name)], last_bids)
    file_groups = (_expand_glob(f"{escape(str(path))}/**") if path.is_dir() else [path] for path in paths)
    file_sizes = (file.stat().st_size for files in file_groups for file in files)
    with suppress(OSError):  # the writer of a log may move a file concurrently
        return all(total_bytes <= MAX_SMALL_DATA_BYTES for total_bytes in accumulate(file_sizes))
    return False


def _expand_glob(pattern: str) -> Iterator[Path]:
    return map(Path, iglob(pattern, recursive=True))  # noqa: PTH207  Path.glob skips symlinks
