from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coldlift.policy.delivery import pacing
from coldlift.policy.delivery.traffic_forecast import SlotForecast

EMPTY = np.zeros(0)
# Half of the daily target is due in three hours. The slot has 10% of that traffic and 1% of the day's.
FORECAST = SlotForecast(0, 0.4, 0.5, 0.1, 0.01, False, EMPTY, EMPTY, EMPTY)
ITEM_ON_TARGET = {
    "curve": np.linspace(0, 1.5, 16),
    "reach": 4000.0,
    "target": 1000,
    "left": 3000,
    "days_left": 3,
    "shadow": False,
    "available": True,
    "paused": False,
    "spent": 400,
    "delivered": 0.0,
    "expected": 0.0,
    "unreported": 0.0,
}


def price_item(forecast=FORECAST, baseline_yield=1.0, **overrides):
    items = {name: np.array([value]) for name, value in (ITEM_ON_TARGET | overrides).items()}
    prices = pacing.compute_slot_prices(items, forecast, baseline_yield)
    return {name: column[0] for name, column in prices.items()}


def test_price_admits_the_audience_share_that_the_target_requires():
    # 100 more deliveries are due, so 10 in this slot, of 40 visits. A share of 0.25 is knot 7 of the curve.
    price = price_item()
    assert (price["share"], price["speed_factor"]) == pytest.approx((0.25, np.exp(0.7)), rel=1e-4)
    assert (price["remaining"], price["halt"]) == (2600, None)


def test_unreported_deliveries_count_as_spent():
    assert price_item(spent=350, unreported=50.0) == price_item()


def test_half_the_expected_deliveries_doubles_the_share():
    assert price_item(delivered=5000.0, expected=10_000.0)["share"] == pytest.approx(0.5, rel=1e-2)


def test_item_without_history_uses_the_platform_yield():
    assert price_item(baseline_yield=0.5)["share"] == pytest.approx(0.5)


def test_log_without_boosts_limits_each_item_to_a_tenth_of_its_target():
    assert pacing.estimate_platform_yield(0, 500) is None
    assert pacing.estimate_platform_yield(0, 50, is_blind=True) is None
    assert price_item(baseline_yield=None, spent=0, expected=400.0)["share"] == pytest.approx(0.025)


def test_zero_delivery_does_not_make_the_price_zero_as_eq_21_does():
    assert price_item(spent=0, expected=400.0)["speed_factor"] == pytest.approx(1, rel=1e-4)


def test_planned_spend_stays_just_below_the_remaining_budget():
    assert price_item(left=449)["share"] == pytest.approx(0.1, rel=0.01)


@given(st.integers(0, 4000), st.integers(1, 500))
def test_spending_more_never_lowers_the_price(spent, increase):
    assert price_item(spent=spent + increase)["speed_factor"] >= price_item(spent=spent)["speed_factor"] > 0


@pytest.mark.parametrize(
    ("halt", "overrides"),
    [
        ("no_audience", {"reach": 0.0}),
        ("spent", {"spent": 2990, "unreported": 10.0}),
        ("no_events", {"forecast": replace(FORECAST, is_log_stalled=True)}),
        ("stage_ended", {"forecast": replace(FORECAST, elapsed_days=3)}),
        ("paused", {"paused": True}),
        ("unavailable", {"available": False}),
        ("shadow", {"shadow": True}),
    ],
)
def test_halted_item_has_zero_remaining_and_zero_flow(halt, overrides):
    price = price_item(**overrides)
    assert (price["halt"], price["remaining"], price["flow"]) == (halt, 0, 0)
