"""The user's inputs, as the engine sees them: mapped to Coldlift's columns, and validated."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple, Protocol

from coldlift.engine.context import RecordChanges, RunContext
from coldlift.engine.validation.volume import EventProfile
from coldlift.transforms.frames import Frame


class RowCounts(NamedTuple):
    """How the rows of one input were classified."""

    accepted: int
    rejected: int = 0
    top_rejection_reason: str = ""  # the most frequent reason, with a sample row
    repeated: int = 0

    @property
    def read(self) -> int:
        return self.accepted + self.rejected + self.repeated


@dataclass(frozen=True)
class DailyInputs:
    """What `ingest` reads for one date."""

    new_events: Frame  # the rows of `events` that no earlier run has recorded
    event_profile: EventProfile  # of the last `late_days` too, or on the first date of all history
    catalogs: dict[str, Frame]  # the accepted rows of "item", and of "user" if that input is configured
    rejected_rows: Frame  # the rows of `rejected` that no earlier run has reported
    row_counts: dict[str, RowCounts]  # by input name
    late_event_count: int  # the events that arrived after `late_days`, which are not recorded
    warnings: list[str] = field(default_factory=list)
    record_changes: RecordChanges = field(default_factory=RecordChanges)


class Inputs(Protocol):
    def read_day(self, context: RunContext) -> DailyInputs:
        """Return the inputs of `context.date`. Raises `DataError` if too many of their rows are rejected."""

    def read_exposures(self, start_date: date, end_date: date) -> Frame:
        """Return the log's rows of those days as it is now, including any that `ingest` would reject.

        The columns are at least `user_id`, `item_id`, `event_id`, `event_time` (nullable) and `channel`.
        """

    def read_available_items(self) -> Frame:
        """Return the `item_id` of each item that the catalog lists as available now."""

    def match_conditions(self, conditions: Mapping[str, str], label_template: str) -> Frame:
        """Return `item_id`, and as `plan` the name of each SQL condition that the item meets now.

        `label_template.format(name)` names a condition in an error message.
        """

    def translate_condition_errors(self) -> AbstractContextManager[None]:
        """Return a context in which a failure to compute `match_conditions` raises a `ColdliftError`."""

    def read_candidates(self) -> Frame | None:
        """Return the accepted `user_id` and `item_id` of `inputs.candidates`, if it is configured."""

    def read_blend_log(self, run_date: date) -> tuple[Frame, int]:
        """Return the accepted rows of `inputs.blend_log` on `run_date`, and their count.

        The columns are `request_id`, `item_id`, `event_time`, `score`, `shown`, `channel`, and the nullable
        `score_model` and `plan_slot`.
        """
