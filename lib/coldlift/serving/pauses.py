"""The pauses that are newer than a slot, which serving applies itself so that they do not wait for `pace`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from coldlift.errors import StateError
from coldlift.policy.pauses import PauseCommand, get_active_pauses, has_global_pause
from coldlift.serving.delta_reader import DeltaReader
from coldlift.store import tables


@dataclass(frozen=True)
class PauseState:
    """An item is paused if `is_paused_by_item` says so. An item that it lacks is paused if `is_global`."""

    is_global: bool = False
    is_paused_by_item: Mapping[str, bool] = field(default_factory=dict)


NOT_PAUSED = PauseState()


class ActivePauses:
    """The active `commands`, oldest first, each with the ids of the boosted items that met its condition."""

    def __init__(self, commands: Mapping[PauseCommand, Sequence[str]]) -> None:
        self._item_ids_by_command = commands
        self._states: dict[datetime | None, PauseState] = {}

    def get_state_after(self, applied_at: datetime | None) -> PauseState:
        """Return the effect of the commands after `applied_at`, which is a slot's `pauses_applied_at`."""
        if applied_at not in self._states:
            matches = self._item_ids_by_command
            newer = [command for command in matches if applied_at is None or command.at > applied_at]
            by_item = {
                item_id: command.action == "pause" for command in newer for item_id in matches[command]
            }
            self._states[applied_at] = PauseState(has_global_pause(newer), by_item)
        return self._states[applied_at]


# What serving assumes until it has read the table: a global pause, newer than any slot.
UNKNOWN_PAUSES = ActivePauses({PauseCommand(datetime.max.replace(tzinfo=UTC), "pause", None): ()})


def load_pause_commands(warehouse: DeltaReader) -> ActivePauses:
    """Return the commands of `pauses`, as the same object while it is unchanged.

    Raises `StateError` if it has lost rows.
    """
    table, counts = warehouse.find_table(tables.PAUSES), warehouse.find_table(tables.CONTROL_COUNTS)

    def read_commands() -> ActivePauses:
        rows = table.to_pyarrow_dataset().to_table([*PauseCommand._fields]).to_pylist() if table else []
        for count in counts.to_pyarrow_dataset().to_table().to_pylist() if counts else []:
            if count["table_name"] == tables.PAUSES.name and len(rows) < count["row_count"]:
                raise StateError(
                    f"The table pauses has lost rows: {count['row_count']:,} were committed, and it has "
                    f"{len(rows):,}. Restore it, or run `coldlift resume --all` and give each pause again."
                )
        has_matches = warehouse.has_table(tables.PAUSED_ITEMS)

        def read_item_ids(command: PauseCommand) -> list[str]:
            if not (has_matches and command.condition):
                return []
            is_selected = pc.field("at") == pa.scalar(command.at)
            matches = warehouse.get_dataset(tables.PAUSED_ITEMS).to_table(["item_id"], filter=is_selected)
            return matches["item_id"].to_pylist()

        commands = get_active_pauses(PauseCommand(**row) for row in rows)
        return ActivePauses({command: read_item_ids(command) for command in commands})

    versions = table and table.version(), counts and counts.version()
    return warehouse.get_cached(tables.PAUSES, versions, read_commands)
