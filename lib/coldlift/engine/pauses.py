"""The active pause commands, and the items that they stop."""

import narwhals as nw
import numpy as np

from coldlift.engine.backend import Backend
from coldlift.policy.pauses import PauseCommand, get_active_pauses, has_global_pause, is_every_item_paused
from coldlift.store import tables
from coldlift.transforms.frames import Frame, add_lookup, collect_rows


def read_pause_commands(backend: Backend) -> list[PauseCommand]:
    """Return every row of `pauses`."""
    rows = backend.read_table(tables.PAUSES).select(*PauseCommand._fields)
    return [PauseCommand(**row) for row in collect_rows(rows)]


def read_active_pauses(backend: Backend) -> list[PauseCommand]:
    return get_active_pauses(read_pause_commands(backend))


def mark_paused_items(items: Frame, active_pauses: list[PauseCommand], backend: Backend) -> Frame:
    """Add `paused` to `items`. The latest command whose condition an item meets decides."""
    default = has_global_pause(active_pauses)
    conditions = {
        str(index): command.condition for index, command in enumerate(active_pauses) if command.condition
    }
    if not conditions or is_every_item_paused(active_pauses):
        return items.with_columns(paused=nw.lit(default))
    matches = backend.inputs.match_conditions(conditions, "The condition of a pause")
    latest = matches.group_by("item_id").agg(command_index=nw.col("plan").cast(nw.Int32).max())
    is_pause = np.array([command.action == "pause" for command in active_pauses])
    states = add_lookup(latest, "paused", "command_index", is_pause).drop("command_index")
    return items.join(states, on="item_id", how="left").with_columns(nw.col("paused").fill_null(default))
