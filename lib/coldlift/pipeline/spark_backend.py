"""The backend that runs the engine on Spark and Delta."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import partial
from itertools import count
from threading import Lock
from typing import Any

import narwhals as nw
from pyspark.sql import functions as F

from coldlift.concurrency import run_in_parallel
from coldlift.config import Config
from coldlift.errors import StateError
from coldlift.pipeline.daily.spark_inputs import SparkInputs
from coldlift.store import spark_errors
from coldlift.store.fencing import RUN_FENCING
from coldlift.store.run_history import RunHistory, RunRecord
from coldlift.store.run_table import read_run_history, write_run_record
from coldlift.store.tables import Table
from coldlift.store.warehouse import Warehouse, create_dataframe
from coldlift.tracking.ranker import MlflowRankerRegistry
from coldlift.transforms.frames import Frame


class SparkBackend:
    """Implements `Backend` for one attempt at one date. `history` is `runs` as it was before the attempt.

    The attempt starts at its first fenced write. From then on, Delta skips the writes of earlier attempts.
    """

    is_parallel = True

    def __init__(self, config: Config, warehouse: Warehouse, history: RunHistory) -> None:
        self.warehouse, self.inputs = warehouse, SparkInputs(config, warehouse)
        self.rankers = MlflowRankerRegistry(config)
        self._config_hash, self._history = config.hash, history
        self._attempt, self._was_published = 0, False
        self._write_indices, self._lock = count(1), Lock()

    def get_time(self) -> datetime:
        return datetime.now(UTC)

    def read_table(self, table: Table, start_date: date = date.min, end_date: date = date.max) -> Frame:
        if end_date < start_date:
            return nw.from_native(self.warehouse.create_empty_dataframe(table))
        rows, partition_date = self.warehouse.read_table(table), F.col("date")
        if start_date > date.min:
            rows = rows.where(partition_date >= start_date)
        return nw.from_native(rows.where(partition_date <= end_date) if end_date < date.max else rows)

    def create_frame(self, table: Table, rows: Sequence[Mapping[str, object]]) -> Frame:
        return nw.from_native(create_dataframe(self.warehouse.spark, table, rows))

    def commit_partitions(
        self, record: RunRecord, outputs: Mapping[Table, Frame], parts: Collection[str] | None = None
    ) -> None:
        with self._lock:
            if not self._attempt:
                self.save_record(replace(record, status="running"))
            token = self._issue_fencing_token()
        where = "true" if parts is None else f"part IN ({', '.join(map(repr, parts))})"
        write = partial(self.warehouse.replace_partition, where=where, fencing_token=token)
        run_in_parallel(
            *(partial(write, table, record.date, rows.to_native()) for table, rows in outputs.items())
        )

    def replace_partition(self, table: Table, partition_date: date, rows: Frame) -> None:
        self.warehouse.replace_partition(table, partition_date, rows.to_native())

    def replace_slot(self, table: Table, partition_date: date, rows: Frame, slot_start: datetime) -> None:
        self.warehouse.replace_matching_rows(
            table, partition_date, rows.to_native(), f"slot = TIMESTAMP '{slot_start}'"
        )

    def save_record(self, record: RunRecord) -> RunRecord:
        if not self._attempt:
            self._was_published = record.date in self.require_latest_attempt(record.date).published_dates
            self._attempt = RUN_FENCING.compute_next_attempt(self._history.latest_attempt)
        was_published = record.was_published or self._was_published
        record = replace(
            record, attempt=self._attempt, config_hash=self._config_hash, was_published=was_published
        )
        write_run_record(self.warehouse, record, self._issue_fencing_token())
        self.require_latest_attempt(record.date)
        return record

    def retry_on_conflict(self, operation: Callable[[], Any]) -> Any:
        return spark_errors.retry_on_conflict(operation)

    def update_record(self, record: RunRecord, current_record: RunRecord) -> None:
        """Write the `record` of a complete date again, during the attempt at `current_record`."""
        if not self._attempt:
            self.save_record(current_record)
        if record.date == current_record.date:
            record = replace(record, attempt=self._attempt)
        write_run_record(self.warehouse, record, self._issue_fencing_token())

    def require_latest_attempt(self, run_date: date) -> RunHistory:
        """Return `runs` as it is now. Raises `StateError` if another attempt has started since this one."""
        history = read_run_history(self.warehouse)
        if history.latest_attempt > max(self._attempt, self._history.latest_attempt):
            raise StateError(
                f"Run of {run_date} aborted: it was superseded by attempt {history.latest_attempt}. "
                "Check the status of the newer run."
            )
        return history

    def _issue_fencing_token(self) -> int:
        return RUN_FENCING.compute_token(self._attempt, next(self._write_indices))
