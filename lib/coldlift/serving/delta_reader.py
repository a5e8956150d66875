"""The warehouse's tables, read without a JVM."""

import json
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from coldlift.config.secrets import redact_uri
from coldlift.errors import ConfigError, StateError
from coldlift.schemas.fields import JsonObject
from coldlift.serving.table_handle import TableHandle
from coldlift.store import tables
from coldlift.store.fencing import RUN_FENCING, TXN_APP_ID
from coldlift.store.tables import Table

_MAX_DAYS_SEARCHED = 3  # the newest complete day has no slot until `pace` has run
_MAX_VERSIONS_SEARCHED = 40  # of `runs`, for a day that is being run again


@dataclass(frozen=True)
class PublishedRun:
    """The run that published `day`. `is_current` is false if a later attempt has begun to rerun that day."""

    day: date
    attempt: int
    edition: int
    is_current: bool = field(compare=False)
    row_counts: Mapping[str, int] = field(compare=False)
    config: JsonObject = field(compare=False)


class PublishedSlot(NamedTuple):
    start: datetime
    run: PublishedRun


class DeltaReader:
    """`warehouse` is a directory, a URI, or each table's location by name.

    Tables stay open and results are cached by version, so a refresh that finds no commit reads no data.
    """

    def __init__(self, warehouse: str | Path | Mapping[str, str], storage_options: Mapping[str, str]) -> None:
        self._warehouse, self._storage_options = warehouse, dict(storage_options)
        self._handles: dict[Table, TableHandle] = {}
        self._cache: dict[Hashable, tuple[Hashable, Any]] = {}
        self._runs_version: tuple[object, int] | None = None
        self._complete_runs: dict[date, PublishedRun] = {}
        self._published_days: list[date] = []

    def require_warehouse(self) -> None:
        """Raise `ConfigError` unless the location has `runs`, or is a directory that awaits its first run."""
        if isinstance(self._warehouse, Mapping):
            if unknown := sorted(self._warehouse.keys() - tables.TABLES_BY_NAME.keys()):
                raise ConfigError(f"warehouse names the table {unknown[0]!r}, which Coldlift does not have.")
            location = self._warehouse.get(tables.RUNS.name, "a mapping without runs")
        else:
            location, directory = str(self._warehouse), Path(self._warehouse).expanduser()
            if directory.is_dir() and all(path.name in tables.TABLES_BY_NAME for path in directory.iterdir()):
                return
        if not self.has_table(tables.RUNS):
            raise ConfigError(
                f"{redact_uri(location)} is not a Coldlift warehouse: it has no table runs. "
                "Give the `warehouse` of the config, after a day has been run."
            )

    def has_table(self, table: Table) -> bool:
        return self.find_table(table) is not None

    def has_location(self, table: Table) -> bool:
        return not isinstance(self._warehouse, Mapping) or table.name in self._warehouse

    def open_table(self, table: Table) -> DeltaTable:
        """Return the latest version of `table`. Raises `StateError` if it does not exist."""
        if delta_table := self.find_table(table):
            return delta_table
        advice = "" if table is tables.RUNS else ", or rebuild it by running the latest day again"
        raise StateError(
            f"The warehouse has no table {table.name}. If it was lost, restore it from a backup{advice}."
        )

    def find_table(self, table: Table) -> DeltaTable | None:
        """Return the latest version of `table`, or None if it does not exist."""
        if table in self._handles and not self._handles[table].load_new_commits():
            del self._handles[table]
            self._cache = {}  # a table that is created again repeats its version numbers
        if table not in self._handles:
            location = self._get_location(table) if self.has_location(table) else None
            if location is None or not DeltaTable.is_deltatable(location, self._storage_options):
                return None
            self._handles[table] = TableHandle(location, self._storage_options)
        return self._handles[table].table

    def get_cached[T](self, key: Hashable, version: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, or its last result under `key` if `version` and `runs` are unchanged."""
        if key not in self._cache or self._cache[key][0] != version:
            self._cache[key] = version, compute()
        return self._cache[key][1]

    def sync_runs(self) -> None:
        """Read `runs`. If it has changed, discard the cached results."""
        runs = self.open_table(tables.RUNS)
        if (version := (runs.metadata().id, runs.version())) != self._runs_version:
            rows = _read_runs(runs)
            self._complete_runs = _to_complete_runs(rows, is_current=True)
            published_days = (row["date"] for row in rows.to_pylist() if row.get("was_published"))
            self._published_days = sorted({*self._complete_runs, *published_days})
            self._cache, self._runs_version = {}, version

    def is_complete(self, day: date) -> bool:
        return day in self._complete_runs

    def require_unchanged(self, run: PublishedRun) -> None:
        """Raise `StateError` if a current `run` was superseded since `sync_runs`."""
        if run.is_current:
            self.sync_runs()
            if self._complete_runs.get(run.day) != run:
                raise StateError(f"{run.day} was superseded by a rerun while it was being loaded.")

    def find_latest_slot(self, table: Table, min_start_time: datetime, now: datetime) -> PublishedSlot | None:
        """Return the latest slot of a published run in `table`, from `min_start_time` to `now`."""
        version = self.open_table(table).version()

        def list_slots() -> list[tuple[datetime, date, int]]:
            recent_days = pa.array(self._published_days[-_MAX_DAYS_SEARCHED:], pa.date32())
            is_recent = pc.field("date").isin(recent_days)
            rows = self.get_dataset(table).to_table(["slot", "date", "edition"], filter=is_recent)
            distinct = rows.group_by(rows.column_names).aggregate([]).to_pylist()
            return sorted(((row["slot"], row["date"], row["edition"]) for row in distinct), reverse=True)

        for start, day, edition in self.get_cached((table, "slots"), version, list_slots):
            if min_start_time <= start <= now and (run := self._find_run(day, edition)):
                return PublishedSlot(start, run)
        return None

    def read_slot(self, table: Table, slot: PublishedSlot) -> pa.Table:
        is_selected = (pc.field("date") == slot.run.day) & (pc.field("slot") == slot.start)
        return self.get_dataset(table).to_table(filter=is_selected)

    def read_day(self, table: Table, run: PublishedRun, *columns: str) -> pa.Table:
        """Return the rows that `run` published in `table`. Raises `StateError` if some are lost."""
        rows = read_date_partition(self._open_published_version(table, run), run.day, *columns)
        has_forgotten_users = not self.has_location(tables.FORGOTTEN) or self.has_table(tables.FORGOTTEN)
        if table.has_lost_rows(run.row_counts.get(table.name, 0), len(rows), has_forgotten_users):
            raise StateError(
                f"The table {table.name} has lost rows: {run.day} committed {run.row_counts[table.name]:,}, "
                f"and it has {len(rows):,}. Restore it from a backup, or rebuild it: "
                f"coldlift run --date {run.day}"
            )
        return rows

    def list_files(self, table: Table, run: PublishedRun) -> frozenset[str]:
        """Return the data files of the rows that `run` published in `table`. `forget` replaces them."""
        delta_table = self._open_published_version(table, run)
        return self.get_cached(
            (table, "files"),
            (run, delta_table.version()),
            lambda: frozenset(uri for uri in delta_table.file_uris() if f"{run.day}/" in uri),
        )

    def get_dataset(self, table: Table) -> ds.Dataset:
        """Return `table` as an Arrow dataset, cached because building one takes time for each file."""
        delta_table = self.open_table(table)
        return self.get_cached((table, "dataset"), delta_table.version(), delta_table.to_pyarrow_dataset)

    def _find_run(self, day: date, edition: int) -> PublishedRun | None:
        """Return the run that published `edition` of `day`, from an earlier version of `runs` if need be."""
        if day in self._complete_runs and self._complete_runs[day].edition == edition:
            return self._complete_runs[day]

        def search_versions() -> PublishedRun | None:
            assert self._runs_version
            for version in range(self._runs_version[1] - 1, -1, -1)[:_MAX_VERSIONS_SEARCHED]:
                try:
                    rows = _read_runs(self._open_version(tables.RUNS, version))
                except (DeltaError, FileNotFoundError):  # `maintain` has deleted that version
                    return None
                run = _to_complete_runs(rows, is_current=False).get(day)
                if run and run.edition == edition:
                    return run
            return None

        return self.get_cached((day, edition), None, search_versions)

    def _open_published_version(self, table: Table, run: PublishedRun) -> DeltaTable:
        """Return the latest version of `table` in which no later attempt has replaced the rows of `run`."""
        if run.is_current:
            return self.open_table(table)

        def search_versions() -> DeltaTable:
            delta_table = self._open_version(table)
            while RUN_FENCING.get_attempt(delta_table.transaction_version(TXN_APP_ID) or 0) > run.attempt:
                delta_table = self._open_version(table, delta_table.version() - 1)
            return delta_table

        return self.get_cached((table, "as published"), run, search_versions)

    def _open_version(self, table: Table, version: int | None = None) -> DeltaTable:
        return DeltaTable(self._get_location(table), version, self._storage_options)

    def _get_location(self, table: Table) -> str:
        root = self._warehouse
        return root[table.name] if isinstance(root, Mapping) else f"{str(root).rstrip('/')}/{table.name}"


def read_date_partition(table: DeltaTable, day: date, *columns: str) -> pa.Table:
    return table.to_pyarrow_dataset().to_table([*columns] or None, filter=pc.field("date") == day)


def _read_runs(runs: DeltaTable) -> pa.Table:
    rows = runs.to_pyarrow_dataset().to_table()
    tables.require_known_format(rows["format_version"].to_pylist())
    return rows


def _to_complete_runs(rows: pa.Table, *, is_current: bool) -> dict[date, PublishedRun]:
    return {
        row["date"]: PublishedRun(
            row["date"],
            row["attempt"],
            row["edition"],
            is_current,
            *(json.loads(row.get(name) or "{}") for name in ("row_counts", "config")),
        )
        for row in rows.to_pylist()
        if row["status"] == "complete"
    }
