"""The controller of a plan's share. With `GOAL_MULTIPLIERS` as the curve, a bias equals its multiplier."""

import numpy as np
import pytest

from coldlift.policy.blending.allocation import GOAL_MULTIPLIERS
from coldlift.policy.blending.pid_controller import compute_pid_bias


def test_a_plan_whose_target_was_infeasible_yesterday_is_throttled_only_above_that_target():
    traffic = np.full(300, 100)
    bias_below, bias_between, bias_above = (
        compute_pid_bias(0.08, 0.01, GOAL_MULTIPLIERS, share * traffic, traffic) for share in (0, 0.05, 0.1)
    )
    assert bias_above < bias_between == pytest.approx(1)
    assert bias_between < bias_below


@pytest.mark.parametrize("curve_error", [0.7, 1.3])
def test_the_daily_share_is_met_despite_a_wrong_curve_and_a_delayed_log(curve_error):
    traffic = np.round(100 + 60 * np.sin(np.arange(1440) / 230))
    exposures, rng = np.zeros(1440), np.random.default_rng(0)
    for start in range(0, 1440, 15):
        is_logged = np.arange(start) < start - 30
        logged_exposures, logged_traffic = exposures[:start] * is_logged, traffic[:start] * is_logged
        bias = compute_pid_bias(0.1, 0.1, GOAL_MULTIPLIERS, logged_exposures, logged_traffic)
        exposures[start : start + 15] = rng.poisson(traffic[start : start + 15] * 0.1 * bias * curve_error)
    assert exposures.sum() / traffic.sum() == pytest.approx(0.1, rel=0.03)


def test_the_output_saturates_at_twice_the_goal_and_resets_if_the_log_is_stale_or_empty():
    traffic = np.r_[np.full(300, 100), np.zeros(240)]
    assert compute_pid_bias(0.1, 0.1, GOAL_MULTIPLIERS, np.zeros(300), traffic[:300]) == 2
    assert compute_pid_bias(0.1, 0.1, GOAL_MULTIPLIERS, np.zeros(540), traffic) == 1
    assert compute_pid_bias(0.1, 0.1, GOAL_MULTIPLIERS, np.zeros(0), np.zeros(0)) == 1
