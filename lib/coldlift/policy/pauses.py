"""Reducing the history of `pause` and `resume` commands to those that are active."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, NamedTuple

MAX_ACTIVE_PAUSES = 100


class PauseCommand(NamedTuple):
    """A row of `pauses`. With no `condition`, `resume` ends all pauses and `resume_total` the global one."""

    at: datetime
    action: Literal["pause", "resume", "resume_total", "exempt"]
    condition: str | None
    reason: str | None = None


def get_active_pauses(pause_commands: Iterable[PauseCommand]) -> list[PauseCommand]:
    """Return the pauses that were not resumed, and the exemptions that follow one, oldest first.

    An item is paused if the last of these commands whose `condition` it meets is a pause.
    """
    active: list[PauseCommand] = []
    for command in sorted(pause_commands, key=lambda command: command.at):
        active = [earlier for earlier in active if earlier.condition != command.condition]
        if command.condition is None and command.action != "resume_total":
            active = [earlier for earlier in active if earlier.action == command.action]
        if command.action in ("pause", "exempt"):
            active.append(command)
        while active and active[0].action == "exempt":
            del active[0]
    return active


def has_global_pause(active_pauses: list[PauseCommand]) -> bool:
    """Whether `active_pauses` stop all plans, and every item that is not exempt."""
    return any(command.condition is None for command in active_pauses)


def is_every_item_paused(active_pauses: list[PauseCommand]) -> bool:
    """Whether there is a global pause without exemptions, so that no `condition` needs to be evaluated."""
    return has_global_pause(active_pauses) and all(command.action == "pause" for command in active_pauses)
