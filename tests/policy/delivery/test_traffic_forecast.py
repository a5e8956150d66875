from datetime import date

import numpy as np
import pytest

from coldlift.policy.delivery import traffic_forecast
from coldlift.policy.delivery.traffic_forecast import BINS_PER_DAY, LOOKBACK_MINUTES, TrafficForecast

UNIFORM_TRAFFIC = np.full(BINS_PER_DAY, 150_000.0)  # 10,000 a minute
DAY_MINUTES = 1440


def forecast_slot(
    start_minute,
    reported_counts=None,
    previous_slots=(),
    baseline=UNIFORM_TRAFFIC,
    delay_minutes=30,
    published_date=date(2024, 1, 1),
    timezone="UTC",
):
    """Return the forecast of a 15-minute slot, from a log that ends `delay_minutes` before it."""
    if reported_counts is None:
        reported_counts = np.full(LOOKBACK_MINUTES + start_minute, 10_000.0)
    reported_counts[-delay_minutes:] = 0
    traffic = TrafficForecast(baseline, published_date, timezone, 3)
    slots = np.array(previous_slots, int).reshape(-1, 2)
    return traffic.forecast_slot(start_minute, start_minute + 15, reported_counts, slots, delay_minutes)


def test_baseline_preserves_the_daily_total_and_has_no_empty_bin():
    baseline = traffic_forecast.compute_baseline_traffic(np.tile(np.eye(BINS_PER_DAY)[40] * 1000, (7, 1)))
    assert (baseline.sum(), baseline.argmax()) == (pytest.approx(1000), 40)
    assert baseline.min() > 0


def test_one_busy_day_and_one_incomplete_day_do_not_change_the_baseline():
    incomplete_day = UNIFORM_TRAFFIC * (np.arange(BINS_PER_DAY) < 40)
    days = np.array([*[UNIFORM_TRAFFIC] * 5, 5 * UNIFORM_TRAFFIC, incomplete_day])
    assert traffic_forecast.compute_baseline_traffic(days) == pytest.approx(UNIFORM_TRAFFIC)


def test_planned_spend_follows_the_baseline_traffic():
    evening_peak = np.where(np.arange(BINS_PER_DAY) < 48, 1.0, 3.0) * 75_000
    assert forecast_slot(540).traffic_to_horizon == pytest.approx(0.5)  # the horizon of 09:00 is noon
    assert forecast_slot(540, baseline=evening_peak).traffic_to_horizon == pytest.approx(0.25)


def test_deviation_is_corrected_within_three_hours_or_by_midnight():
    assert forecast_slot(600).slot_share == pytest.approx(1 / 12)
    assert forecast_slot(DAY_MINUTES - 30).slot_share == pytest.approx(1 / 2)


def test_surge_scales_the_forecast_and_the_unreported_traffic():
    reported_counts = np.r_[np.full(LOOKBACK_MINUTES + 500, 10_000.0), np.full(100, 30_000.0)]
    forecast = forecast_slot(600, reported_counts, [(555, 585), (570, 600), (585, 615)])
    assert forecast.slot_traffic == pytest.approx(3 / 96, rel=1e-3)
    assert forecast.unreported_traffic == pytest.approx([0, 3 / 96, 3 / 96], rel=1e-3)


def test_expired_prices_are_expected_to_deliver_nothing():
    forecast = forecast_slot(600, previous_slots=[(540, 570)], delay_minutes=45)
    assert forecast.unreported_traffic == pytest.approx([1 / 96])
    assert (np.flatnonzero(forecast.recency_weights) - LOOKBACK_MINUTES).tolist() == list(range(540, 555))


def test_delayed_log_is_not_interpreted_as_low_traffic():
    reported_counts = np.r_[np.full(LOOKBACK_MINUTES + 480, 10_000.0), np.zeros(120)]
    forecast = forecast_slot(600, reported_counts, [(0, DAY_MINUTES)])
    assert forecast.slot_traffic == pytest.approx(1 / 96)
    assert forecast.unreported_traffic[0] == pytest.approx(120 / DAY_MINUTES)
    assert not forecast.is_log_stalled


def test_log_is_stalled_after_three_empty_hours_unless_their_baseline_is_empty():
    reported_counts = np.r_[np.full(LOOKBACK_MINUTES + 60, 10_000.0), np.zeros(180)]
    assert forecast_slot(240, reported_counts).is_log_stalled
    no_night_traffic = np.where(np.arange(BINS_PER_DAY) < 20, 1.0, UNIFORM_TRAFFIC)
    assert not forecast_slot(240, reported_counts, baseline=no_night_traffic).is_log_stalled


def test_day_of_23_hours_has_one_daily_target():
    before_dst = {"published_date": date(2024, 3, 30), "timezone": "Europe/Berlin"}
    last_slot, next_slot = forecast_slot(23 * 60 - 15, **before_dst), forecast_slot(23 * 60, **before_dst)
    assert last_slot.traffic_to_horizon == pytest.approx(1)
    assert (last_slot.elapsed_days, next_slot.elapsed_days) == (0, 1)
