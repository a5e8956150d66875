import pytest

from coldlift.policy import pauses
from coldlift.policy.pauses import PauseCommand


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ("pause", "pause"),
        ("pause, resume", ""),
        ("pause a, pause b, resume", ""),
        ("pause a, pause, resume_total", "pause a"),
        ("pause, exempt a, resume_total", ""),
        ("pause a, pause, exempt b, resume_total", "pause a, exempt b"),
        ("pause a, pause b, resume b", "pause a"),
        ("pause a, pause a, resume a", ""),
        ("pause a, pause", "pause a, pause"),
        ("pause a, pause, resume a, resume a", "pause"),
        ("pause, exempt a", "pause, exempt a"),
        ("pause, exempt a, pause a", "pause, pause a"),
        ("pause, exempt a, pause", "pause"),
        ("pause a, exempt b, resume a", ""),
    ],
)
def test_command_history_reduces_to_the_active_pauses(history, expected):
    parts = [text.partition(" ") for text in history.split(", ")]
    commands = [
        PauseCommand(index, action, condition or None) for index, (action, _, condition) in enumerate(parts)
    ]
    active = pauses.get_active_pauses(reversed(commands))
    assert ", ".join(f"{command.action} {command.condition or ''}".strip() for command in active) == expected
    assert pauses.has_global_pause(active) == ("pause" in expected.split(", "))
