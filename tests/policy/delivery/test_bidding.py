import math

import numpy as np
import pytest

from coldlift.policy import rates
from coldlift.policy.delivery import bidding


def test_user_without_fatigue_has_a_factor_of_one():
    assert bidding.compute_user_factor(fatigue=0, activity_level=1) == 1


def test_fatigue_raises_the_factor_and_activity_lowers_it():
    expected = math.log(2.718281828 + 5) / 2
    assert bidding.compute_user_factor(fatigue=5, activity_level=4) == pytest.approx(expected)


def test_deciles_range_from_one_to_ten():
    assert bidding.compute_activity_decile(np.array([0, 9, 10, 55, 99]), 100).tolist() == [1, 1, 2, 6, 10]


def test_price_is_potential_times_both_factors_and_at_least_the_floor():
    assert bidding.compute_price(0.05, 2.0, 1.5, floor=0.1) == pytest.approx(0.15)
    assert bidding.compute_price(0.05, 1.0, 1.5, floor=0.1) == 0.1


def test_ctr_is_smoothed_by_a_prior_counted_in_clicks():
    # 4 clicks at 5% are 80 exposures.
    assert rates.compute_smoothed_ctr(6, 20, 0.05, 4) == pytest.approx(10 / 100)
