"""The ranking of outcomes as anchors."""

import numpy as np
import pytest

from coldlift.policy.blending.anchors import rank_anchors


def test_the_dense_stable_and_calibrated_outcome_is_recommended():
    rng, event_count = np.random.default_rng(0), 200_000
    scores, days = rng.uniform(0, 10, event_count), rng.integers(7, size=event_count)
    probabilities = {
        "flat": 0.3,
        "sparse": scores / 2000,
        "weekend": scores / 50 * (1 + 2 * (days > 4)),
        "good": scores / 20,
        "never": 0,
    }
    outcomes = {name: 1.0 * (rng.random(event_count) < probabilities[name]) for name in probabilities}
    outcomes["good"][::2] = np.nan
    rows = rank_anchors({"score": scores, "epoch_day": days, "exposure": np.ones(event_count)}, outcomes)
    assert (rows[0]["outcome"], rows[0]["recommended"]) == ("good", True)
    assert (rows[-1]["outcome"], rows[-1]["recommended"]) == ("sparse", False)
    rows_by_outcome = {row["outcome"]: row for row in rows}
    good, flat = rows_by_outcome["good"], rows_by_outcome["flat"]
    assert "never" not in rows_by_outcome
    assert (good["rows"], good["density"]) == pytest.approx((event_count / 2, 0.25), rel=0.02)
    assert good["calibration_error"] < 0.02
    assert (flat["calibration_error"], flat["top_bin_error"]) == pytest.approx((0.5, 0.9), abs=0.03)
    assert rows_by_outcome["weekend"]["volatility"] == pytest.approx(40 / 77, abs=0.02)


def test_one_day_and_one_score_give_one_bin_and_no_volatility():
    events = {"score": np.ones(4), "epoch_day": np.zeros(4), "exposure": np.ones(4)}
    (row,) = rank_anchors(events, {"click": np.array([1.0, 0, 0, 0])})
    assert (row["volatility"], row["calibration_error"], row["bin_outcomes"]) == (None, 0, [0.25])
