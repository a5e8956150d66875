import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coldlift.policy.delivery import bid_landscape, bidding

LOG_NORMAL_BIDS = np.exp(np.random.default_rng(0).normal(-1.8, 0.2, 20_000))


def build_item(bids, *, clicks=0, exposures=0, factors=None, visit_rates=None):
    """Return an item and its bid landscape. Its `p40` is 0.1, and its category's cold CTR is 0.05."""
    ones = np.ones(0 if bids is None else len(bids))
    item = {
        "natural_clicks": np.array([clicks]),
        "natural_exposures": np.array([exposures]),
        "cold_category_ctr": np.array([0.05]),
        "p40": np.array([0.1]),
        "p95": np.array([0.9]),
        "bids": [None if bids is None else np.array(bids)],
        "factors": [ones if factors is None else np.array(factors)],
        "visit_rates": [ones if visit_rates is None else np.array(visit_rates)],
    }
    return item | bid_landscape.build_bid_landscape(item, gamma=1.2)


def get_winning_bids(item, share):
    """Return the mask of the bids that exceed the price for `share` of the audience."""
    speed_factor = bid_landscape.compute_speed_factor(item["curve"], np.array([share]))
    prices = bidding.compute_price(item["p40"], speed_factor, item["factors"][0], item["floor"])
    return item["bids"][0] > prices


def test_floor_is_gamma_times_the_natural_ctr_smoothed_toward_the_category():
    assert build_item([0.5, 0.6], clicks=6, exposures=20)["floor"] == pytest.approx([0.12])


def test_top_bids_exceed_the_floor_at_any_natural_ctr():
    item = build_item(np.linspace(0.01, 0.2, 100), clicks=900, exposures=1000)
    assert get_winning_bids(item, 1).sum() == 6


def test_reach_is_the_daily_visits_of_the_users_above_the_floor():
    assert build_item([0.01, 0.2, 0.3], visit_rates=[1, 0.5, 0.25])["reach"] == [0.75]


@given(st.floats(1 / 64, 1))
def test_requested_share_of_the_audience_wins(share):
    assert get_winning_bids(build_item(LOG_NORMAL_BIDS), share).mean() == pytest.approx(share, rel=0.03)


def test_curve_is_extrapolated_exponentially_past_its_last_knot():
    item = build_item(0.07 * np.exp(np.random.default_rng(0).exponential(0.1, 200_000)))
    assert get_winning_bids(item, 0.001).mean() == pytest.approx(0.001, rel=0.2)


def test_users_are_weighted_by_visit_rate():
    item = build_item([0.5, 0.4, 0.3, 0.2], visit_rates=[1, 1 / 3, 1 / 3, 1 / 3])
    assert get_winning_bids(item, 0.5).tolist() == [True, False, False, False]


def test_fatigued_user_loses_to_a_lower_bid_without_fatigue():
    assert get_winning_bids(build_item([0.5, 0.3], factors=[2.0, 1.0]), 0.5).tolist() == [False, True]


def test_equal_bids_can_all_win_and_all_lose():
    item = build_item([0.2] * 50)
    assert (get_winning_bids(item, 1).sum(), get_winning_bids(item, 1e-6).sum()) == (50, 0)


def test_item_without_an_audience_has_zero_reach():
    assert build_item(None)["reach"] == [0]
