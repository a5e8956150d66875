"""What the engine needs of a backend. `pipeline.spark_backend` and `engine.memory.backend` implement it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date, datetime
from typing import TYPE_CHECKING, Any, Protocol

from coldlift.store.run_history import RunRecord
from coldlift.store.tables import Table
from coldlift.transforms.frames import Frame

if TYPE_CHECKING:
    from coldlift.engine.inputs import Inputs
    from coldlift.engine.predictor import RankerRegistry


class Backend(Protocol):
    """Stores tables, and provides the user's inputs. `transforms.frames` computes on its frames."""

    @property
    def inputs(self) -> "Inputs": ...

    @property
    def rankers(self) -> "RankerRegistry | None":
        """The user's own MLflow rankers, if this backend can load them."""

    @property
    def is_parallel(self) -> bool:
        """Whether independent queries finish sooner when they run on separate threads."""

    def get_time(self) -> datetime:
        """Return the present time, which tells whether a slot has begun."""

    def read_table(self, table: Table, start_date: date = date.min, end_date: date = date.max) -> Frame:
        """Return the partitions of `table` from `start_date` through `end_date`, with the column `date`."""

    def create_frame(self, table: Table, rows: Sequence[Mapping[str, object]]) -> Frame:
        """Return a few `rows` as a frame with the fields of `table`. A field that a row lacks is null."""

    def commit_partitions(
        self, record: RunRecord, outputs: Mapping[Table, Frame], parts: Collection[str] | None = None
    ) -> None:
        """Replace the partitions of `record.date`, unless a newer attempt has written them.

        The first commit marks the date as running. `parts` limits a write of `weights` to those parts.
        """

    def replace_partition(self, table: Table, partition_date: date, rows: Frame) -> None:
        """Replace one partition, without fencing and without changing the status of its date."""

    def replace_slot(self, table: Table, partition_date: date, rows: Frame, slot_start: datetime) -> None:
        """Replace the rows of the slot `slot_start`, in whichever partition they are, with `rows`."""

    def save_record(self, record: RunRecord) -> RunRecord:
        """Write `record` to `runs`, and return it with the number of this attempt."""

    def retry_on_conflict(self, operation: Callable[[], Any]) -> Any:
        """Call `operation`, and again if another writer's commit conflicts with its `replace_slot`."""
