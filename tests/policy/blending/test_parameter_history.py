"""Looking up the parameters and the scale that a logged request was served with."""

from datetime import UTC, date, datetime

import numpy as np
import pytest

from coldlift.policy.blending.alignment import AlignmentScales
from coldlift.policy.blending.parameter_history import ParameterHistory

FIRST_DATE, SECOND_DATE = date(2024, 1, 2), date(2024, 1, 3)
SCALES = {FIRST_DATE: AlignmentScales({"a": 2}), SECOND_DATE: AlignmentScales({"a": 3, "b": 5})}


def build_slot_row(run_date, start_seconds, bias):
    """Return a row of `plan_slots` that is valid for 20 seconds."""
    slot, valid_until = (datetime.fromtimestamp(start_seconds + offset, UTC) for offset in (0, 20))
    return {
        "plan": "ads",
        "date": run_date,
        "slot": slot,
        "valid_until": valid_until,
        "weight": 0,
        "bias": bias,
    }


@pytest.mark.parametrize(
    ("event_seconds", "slot_seconds", "score_models", "expected_boost", "expected_aligned"),
    [
        (5, 5, "aa", 0, 20),  # before the first slot
        (15, 15, "aa", 1, 20),
        (25, 25, "aa", 2, 30),
        (25, 10, "aa", 1, 20),  # served from the previous slot
        (35, 10, "aa", 0, 20),  # served from the previous slot, which had expired
        (40, 40, "aa", 0, 30),
        (15, 15, "bb", 0, 0),
        (25, 25, "bb", 2, 50),
        (25, 25, "ab", 0, 0),
    ],
)
def test_a_request_is_replayed_with_the_active_parameters_and_the_scale_of_its_model(
    event_seconds, slot_seconds, score_models, expected_boost, expected_aligned
):
    rows = [build_slot_row(FIRST_DATE, 10, bias=1), build_slot_row(SECOND_DATE, 20, bias=2)]
    candidates = {
        "request_index": np.full(2, 0),
        "event_time_us": np.full(2, event_seconds * 10**6),
        "plan_slot_us": np.full(2, slot_seconds * 10**6),
        "score_model": np.array([*score_models]),
        "score": np.full(2, 10.0),
        "shown": np.full(2, True),
        "delivered": np.full(2, False),
        "plan_masks_by_date": np.array([[1, 1], [1, 0]]),  # the second item is an ad on the first date only
    }
    _, blended = ParameterHistory(rows, SCALES).blend_candidates(candidates)
    assert blended["boosts"][0].tolist() == [expected_boost, expected_boost * (expected_boost == 1)]
    assert blended["aligned"][0] == expected_aligned
