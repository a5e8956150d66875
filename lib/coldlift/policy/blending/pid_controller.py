"""The PID controller that keeps a plan at its target share during the day (Uniboost Fig. 1).

Its output is a multiple of the plan's share, which the plan's bias curve converts to a bias. One set of gains
therefore suits any plan and any anchor. Its terms are sums over the day's log, so it has no state.
"""

from collections.abc import Sequence

import numpy as np

from coldlift.policy.blending.allocation import GOAL_MULTIPLIERS

_PROPORTIONAL_GAIN, _INTEGRAL_GAIN, _DERIVATIVE_GAIN = 0.3, 1.0, 0.05
_ERROR_WINDOW_MINUTES, _INTEGRAL_WINDOW_MINUTES = 60, 120
_MAX_LOG_AGE_MINUTES = 240  # an older log is no evidence of the present share
_PRIOR_EXPOSURES = 30  # damps the response to a few events


def compute_pid_bias(
    target_share: float,
    feasible_share: float,
    bias_curve: Sequence[float],
    exposures_by_minute: np.ndarray,
    traffic_by_minute: np.ndarray,
) -> float:
    """Return a plan's bias for a slot, from its exposures and all traffic between midnight and that slot.

    Any share between `target_share` and `feasible_share`, which yesterday's candidates allowed, is on target.
    """
    logged_minutes = np.flatnonzero(traffic_by_minute).max(initial=-_MAX_LOG_AGE_MINUTES) + 1
    if len(traffic_by_minute) - logged_minutes >= _MAX_LOG_AGE_MINUTES - 1:
        return float(np.interp(1, GOAL_MULTIPLIERS, bias_curve))
    observed_share = exposures_by_minute.sum() / traffic_by_minute.sum()
    setpoint = np.clip(observed_share, min(feasible_share, target_share), max(feasible_share, target_share))
    expected = setpoint * traffic_by_minute[:logged_minutes][::-1]  # the latest minute first
    deficits = expected - exposures_by_minute[:logged_minutes][::-1]
    error, previous_error = (
        deficits[window].sum() / (expected[window].sum() + _PRIOR_EXPOSURES)
        for window in (slice(_ERROR_WINDOW_MINUTES), slice(_ERROR_WINDOW_MINUTES, 2 * _ERROR_WINDOW_MINUTES))
    )
    window_exposures = expected[:_INTEGRAL_WINDOW_MINUTES].mean() * _INTEGRAL_WINDOW_MINUTES
    integral, derivative = deficits.sum() / (window_exposures + _PRIOR_EXPOSURES), error - previous_error
    multiplier = 1 + _PROPORTIONAL_GAIN * error + _INTEGRAL_GAIN * integral + _DERIVATIVE_GAIN * derivative
    return float(np.interp(multiplier, GOAL_MULTIPLIERS, bias_curve))
