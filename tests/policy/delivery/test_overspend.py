"""Simulates the pacing of a three-day stage, while the log loses events or the traffic surges."""

from datetime import date

import numpy as np
import pytest

from coldlift.policy.delivery import completeness, pacing, traffic_forecast
from coldlift.policy.delivery.traffic_forecast import BINS_PER_DAY, LOOKBACK_MINUTES, TrafficForecast
from coldlift.policy.trials.admission import compute_daily_target

BUDGET, DAY_MINUTES, SLOT_MINUTES, ITEM_COUNT = 2500, 1440, 15, 20
TRUE_YIELDS = np.linspace(0.6, 1.4, ITEM_COUNT)  # actual deliveries per delivery that a curve predicts


def simulate_day(rng, baseline_traffic, budget_left, days_left, traffic_by_minute, logged_share):
    """Return each item's delivered boosts and logged boosts, and the logged events in each minute."""
    target = compute_daily_target(budget_left, days_left)
    traffic = TrafficForecast(baseline_traffic, date(2027, 1, 1), "UTC", 3)
    lookback_counts = np.full(LOOKBACK_MINUTES, baseline_traffic.sum() / DAY_MINUTES)
    event_counts = np.r_[lookback_counts, 10 * rng.poisson(traffic_by_minute * logged_share / 10)]
    delivered, logged = np.zeros(ITEM_COUNT), np.zeros((LOOKBACK_MINUTES + DAY_MINUTES, ITEM_COUNT))
    previous_slots, flows = np.zeros((0, 2), int), np.zeros((0, ITEM_COUNT))
    items = {
        "reach": 6.0 * target,
        "target": target,
        "left": budget_left,
        "curve": np.zeros((ITEM_COUNT, 16)),
    }
    items |= {"days_left": np.full(ITEM_COUNT, days_left), "available": np.ones(ITEM_COUNT, bool)}
    items |= dict.fromkeys(("shadow", "paused"), np.zeros(ITEM_COUNT, bool))
    for start in range(0, DAY_MINUTES, SLOT_MINUTES):
        now, end = LOOKBACK_MINUTES + start, start + SLOT_MINUTES
        forecast = traffic.forecast_slot(start, end, event_counts[:now], previous_slots, 30)
        items["spent"] = logged[:now].sum(0)
        items["delivered"] = forecast.recency_weights @ logged[:now]
        items["expected"] = forecast.weighted_traffic @ flows
        items["unreported"] = forecast.unreported_traffic @ flows
        platform_yield = pacing.estimate_platform_yield(items["delivered"].sum(), items["expected"].sum())
        prices = pacing.compute_slot_prices(items, forecast, platform_yield)
        slot_traffic = traffic_by_minute[start:end].sum() / baseline_traffic.sum()
        boosts = np.minimum(rng.poisson(prices["flow"] * TRUE_YIELDS * slot_traffic), prices["remaining"])
        delivered += boosts
        logged[now] = rng.binomial(boosts, logged_share[start])
        previous_slots = np.vstack([previous_slots, (start, end + SLOT_MINUTES)])
        flows = np.vstack([flows, prices["flow"]])
    return delivered, logged.sum(0), event_counts[LOOKBACK_MINUTES:]


def simulate_stage(daily_events, *, outage_hour=72, retained_share=1.0, surge_day=None):
    """Return each item's deliveries, and the highest ratio of a day's deliveries to its targets.

    From `outage_hour` on, the log has only `retained_share` of the events.
    """
    rng, history = np.random.default_rng(0), [np.full(BINS_PER_DAY, daily_events / BINS_PER_DAY)] * 7
    delivered, spent, unlogged, logged_in_outage = np.zeros((4, ITEM_COUNT))
    daily_ratios = []
    for day in range(3):
        baseline, days_left = traffic_forecast.compute_baseline_traffic(np.array(history[-7:])), 3 - day
        margin = completeness.compute_safety_margin(unlogged, np.maximum(logged_in_outage, 1))
        budget_left = np.maximum(BUDGET - spent - np.ceil(unlogged + margin), 0)
        logged_share = np.where(
            day * DAY_MINUTES + np.arange(DAY_MINUTES) < 60 * outage_hour, 1.0, retained_share
        )
        traffic = np.full(DAY_MINUTES, daily_events / DAY_MINUTES * (5 if day == surge_day else 1))
        boosts, logged, event_counts = simulate_day(
            rng, baseline, budget_left, days_left, traffic, logged_share
        )
        planned = compute_daily_target(np.maximum(BUDGET - delivered, 0), days_left).sum()
        delivered, spent = delivered + boosts, spent + logged
        daily_ratios.append(boosts.sum() / max(planned, 1))
        history.append(event_counts.reshape(BINS_PER_DAY, -1).sum(1))
        missing_ratio = completeness.estimate_missing_ratio(history[-1], baseline, SLOT_MINUTES)
        if missing_ratio == np.inf:  # `run` rejects such a day; here the operator accepts it
            spent += compute_daily_target(budget_left, days_left)
        elif missing_ratio:
            unlogged += logged * missing_ratio
            logged_in_outage += logged
    return delivered, max(daily_ratios)


@pytest.mark.parametrize("daily_events", [12_000, 1_000_000])
@pytest.mark.parametrize("retained_share", [0, 0.02, 0.2, 0.5])
@pytest.mark.parametrize("outage_hour", [0, 6, 13, 22, 48, 66, 71])
def test_log_outage_at_any_hour_exceeds_no_budget_or_daily_target(daily_events, retained_share, outage_hour):
    delivered, max_ratio = simulate_stage(
        daily_events, outage_hour=outage_hour, retained_share=retained_share
    )
    assert delivered.max() <= 1.05 * BUDGET
    assert max_ratio <= 1.05


@pytest.mark.parametrize("daily_events", [12_000, 1_000_000])
@pytest.mark.parametrize("surge_day", [None, 0, 2])
def test_complete_log_spends_each_budget_even_with_five_times_the_traffic(daily_events, surge_day):
    delivered, max_ratio = simulate_stage(daily_events, surge_day=surge_day)
    assert delivered == pytest.approx(BUDGET, rel=0.05)
    assert max_ratio == pytest.approx(1, rel=0.05)
