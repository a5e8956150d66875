"""The working tables of `evaluate`: the whole log, validated as by `ingest`, and each training step."""

from collections.abc import Mapping
from datetime import date
from functools import partial

import narwhals as nw

from coldlift.concurrency import run_in_parallel
from coldlift.config import Config
from coldlift.config.dates import MIN_DATE
from coldlift.errors import StateError
from coldlift.inputs.deduplication import select_new_events_in_bulk
from coldlift.inputs.profiling import InputProfile
from coldlift.model.weights import ID_PARTS
from coldlift.pipeline.analysis.evaluation_split import drop_later_day_duplicates
from coldlift.store import tables
from coldlift.store.fencing import EVALUATION_FENCING
from coldlift.store.tables import Table
from coldlift.store.warehouse import Warehouse, add_missing_columns, create_dataframe
from coldlift.transforms.counts import count_item_and_user_events
from coldlift.transforms.examples import FeatureSources
from coldlift.transforms.features import build_item_snapshot, build_user_snapshot
from coldlift.transforms.frames import Frame
from coldlift.transforms.training import select_latest_weights


class EvaluationStore:
    """The partitions of `date`. After a newer evaluation starts, a write raises `StateError`."""

    def __init__(self, config: Config, warehouse: Warehouse, run_date: date) -> None:
        self.config, self.warehouse, self.date = config, warehouse, run_date
        self._attempt = self._write_count = self._step_count = 0

    def read_partition(self, table: Table) -> Frame:
        return (
            nw.from_native(self.warehouse.read_table(table)).filter(nw.col("date") == self.date).drop("date")
        )

    def write_partition(self, table: Table, rows: Frame, where: str = "true") -> None:
        self.write_partitions({table: rows}, where)

    def write_partitions(self, outputs: Mapping[Table, Frame], where: str = "true") -> None:
        """Replace the rows that match the SQL condition `where`. The first call starts the attempt."""
        dataframes = {table: add_missing_columns(rows.to_native(), table) for table, rows in outputs.items()}
        if not self._attempt:
            self._attempt = EVALUATION_FENCING.compute_next_attempt(self._read_latest_attempt())
            attempts = create_dataframe(
                self.warehouse.spark, tables.EVALUATIONS, [{"attempt": self._attempt}]
            )
            dataframes[tables.EVALUATIONS] = attempts
        self._write_count += 1
        token = EVALUATION_FENCING.compute_token(self._attempt, self._write_count)
        write = partial(self.warehouse.replace_partition, where=where, fencing_token=token)
        run_in_parallel(*(partial(write, table, self.date, rows) for table, rows in dataframes.items()))
        if self._read_latest_attempt() != self._attempt:
            raise StateError("Another evaluation has started in this warehouse, so this one is aborted.")

    def add_step(self, rows: Frame) -> Frame:
        """Write the output of a training step, and read it back. Step 1 deletes an earlier evaluation's."""
        self._step_count += 1
        step = self._step_count
        where = f"step = {step}" if step > 1 else "true"
        self.write_partition(tables.EVALUATION_STEPS, rows.with_columns(step=nw.lit(step)), where)
        stored_rows = self.read_partition(tables.EVALUATION_STEPS).filter(nw.col("step") == step)
        return stored_rows.select(rows.columns)

    def read_embeddings(self) -> Frame:
        """Return the embeddings of users and items after the steps so far."""
        steps = self.read_partition(tables.EVALUATION_STEPS)
        return select_latest_weights(steps.filter(nw.col("part").is_in(ID_PARTS)))

    def _read_latest_attempt(self) -> int:
        return max(
            (row.attempt for row in self.warehouse.read_table(tables.EVALUATIONS).collect()), default=0
        )


def write_evaluation_tables(store: EvaluationStore, inputs: InputProfile, end_date: date) -> FeatureSources:
    """Write the events, counts and features of `inputs` as of the end of `end_date`, and read them back."""

    def create_empty_frame(table: Table) -> Frame:
        return nw.from_native(store.warehouse.create_empty_dataframe(table))

    no_events = store.warehouse.create_empty_dataframe(tables.EVENTS)
    new_events = select_new_events_in_bulk(drop_later_day_duplicates(inputs.events), no_events, MIN_DATE)
    store.write_partition(tables.EVALUATION_EVENTS, nw.from_native(new_events))
    events = store.read_partition(tables.EVALUATION_EVENTS)
    store.write_partition(tables.EVALUATION_COUNTS, count_item_and_user_events(events))
    counts = store.read_partition(tables.EVALUATION_COUNTS)
    catalogs = {entity_type: nw.from_native(rows) for entity_type, rows in inputs.catalog_rows.items()}
    no_items, timezone = create_empty_frame(tables.ITEM_FEATURES), store.config.timezone
    items = build_item_snapshot(
        no_items, catalogs["item"], counts, end_date, is_first_run=True, timezone=timezone
    )
    users = build_user_snapshot(create_empty_frame(tables.USER_FEATURES), catalogs.get("user"), counts)
    snapshots = {tables.EVALUATION_ITEMS: items, tables.EVALUATION_USERS: users}
    store.write_partitions(snapshots)
    return FeatureSources(events, counts, *map(store.read_partition, snapshots))
