"""What a job receives, and what it returns. Both are immutable."""

import datetime
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypedDict

import narwhals as nw

from coldlift.concurrency import run_in_parallel
from coldlift.config import Config
from coldlift.engine.backend import Backend
from coldlift.model.weights import Model
from coldlift.schemas.fields import JsonObject
from coldlift.store.run_history import ONE_DAY, RunHistory, RunRecord
from coldlift.store.tables import Table
from coldlift.transforms.frames import Frame, collect_rows

type Metrics = dict[str, float]


class RecordChanges(TypedDict, total=False):
    """The fields of `RunRecord` that a job may set."""

    status: str
    attempt: int
    was_published: bool
    mlflow_run_id: str | None
    model_version: str | None
    config: JsonObject
    config_hash: str
    foundation_date: datetime.date | None
    input_spec: str
    model_spec: str | None
    inputs: dict[str, str]
    usual_traffic: list[float]
    edition: int
    is_incomplete: bool
    is_blind: bool
    row_counts: dict[str, int]
    log_volumes: dict[str, int]


@dataclass(frozen=True)
class JobResult:
    """What a job reports, besides the tables that it wrote."""

    metrics: Metrics = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    record_changes: RecordChanges = field(default_factory=RecordChanges)
    model: Model | None = None  # the model of the date, so that later jobs need not read it again
    table_rows: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # to display or log, by table name


@dataclass(frozen=True)
class RunContext:
    """One date of a warehouse. A job reads the partitions up to that date, and writes only that one."""

    config: Config
    backend: Backend
    history: RunHistory
    record: RunRecord
    model: Model | None = None

    @property
    def date(self) -> datetime.date:
        return self.record.date

    @property
    def first_date(self) -> datetime.date:
        """The date of the first run, whose partitions hold all earlier history."""
        return self.history.get_start_date(self.date)

    @property
    def recent_start_date(self) -> datetime.date:
        return self.history.find_recent_window_start(self.record)

    def apply_result(self, result: JobResult) -> Self:
        """Return the context of the jobs that follow the one that returned `result`."""
        record = replace(self.record, **result.record_changes)
        return replace(self, record=record, model=result.model or self.model)

    def run_tasks(self, *tasks: Callable[[], Any]) -> list[Any]:
        """Return the result of each of the independent `tasks`, in parallel if the backend gains by it."""
        return run_in_parallel(*tasks) if self.backend.is_parallel else [task() for task in tasks]

    def read_partition(self, table: Table, partition_date: datetime.date | None = None) -> Frame:
        """Return the partition of `partition_date`, or else of this date."""
        return self.backend.read_table(table, partition_date or self.date, partition_date or self.date)

    def read_previous_partition(self, table: Table) -> Frame:
        return self.read_date_range(table, self.date - ONE_DAY, self.date - ONE_DAY)

    def read_date_range(self, table: Table, start_date: datetime.date, end_date: datetime.date) -> Frame:
        """Return those partitions, except any before `first_date`, which a failed first run left behind."""
        return self.backend.read_table(table, max(start_date, self.first_date), end_date)

    def read_since(
        self, table: Table, start_date: datetime.date, as_of_date: datetime.date | None = None
    ) -> Frame:
        """Return the events or counts whose `day` is `start_date` or later, as of `as_of_date`."""
        rows = self.read_date_range(table, start_date, as_of_date or self.date)
        return rows.filter(nw.col("day") >= start_date)

    def collect_rows(self, table: Table, partition_date: datetime.date | None = None) -> list[Any]:
        """Return a small partition as dictionaries of `table.schema`, with `date`."""
        partition_date = partition_date or self.date
        return collect_rows(self.read_date_range(table, partition_date, partition_date))

    def write_partition(self, table: Table, rows: Frame, parts: Collection[str] | None = None) -> None:
        """Replace this date's partition, as `Backend.commit_partitions` does."""
        self.backend.commit_partitions(self.record, {table: rows}, parts)

    def write_partitions(self, outputs: Mapping[Table, Frame]) -> None:
        self.backend.commit_partitions(self.record, outputs)

    def write_rows(self, table: Table, rows: Sequence[Mapping[str, object]]) -> None:
        self.write_partition(table, self.backend.create_frame(table, rows))
