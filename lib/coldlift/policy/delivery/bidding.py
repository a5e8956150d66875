"""The price that a bid must exceed (Eq. 3, 18 and 22)."""

import numpy as np

UNKNOWN_USER_FACTOR = 1.0  # `compute_user_factor` of a user with no exposures


def compute_user_factor(fatigue: np.ndarray, activity_level: np.ndarray) -> np.ndarray:
    """Eq. 22, with e added inside the logarithm: as printed, every fresh user's price is zero or negative."""
    return np.log(np.e + fatigue) / np.sqrt(activity_level)


def compute_activity_decile(less_active_count: np.ndarray, user_count: int) -> np.ndarray:
    """Return 1 to 10, given that `less_active_count` of `user_count` recent users had fewer exposures."""
    return 1 + 10 * less_active_count // user_count


def compute_price(
    p40: np.ndarray, speed_factor: np.ndarray, user_factors: np.ndarray | float, floor: np.ndarray
) -> np.ndarray:
    """Eq. 18, bounded below by `floor`, which implements Eq. 3."""
    return np.maximum(p40 * speed_factor * user_factors, floor)
