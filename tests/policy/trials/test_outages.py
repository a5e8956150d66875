from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coldlift.policy.delivery import traffic_forecast
from coldlift.policy.trials import outages
from coldlift.policy.trials.outages import EventVolume

UNIFORM_COUNTS = np.outer([100, 10], np.ones(96, int))  # events and clicks in each quarter hour


def detect_shortfall(counts, baseline=UNIFORM_COUNTS):
    baseline_traffic = traffic_forecast.compute_baseline_traffic(baseline[:1])
    return outages.detect_volume_shortfall(counts, [EventVolume(*baseline.sum(1))] * 7, baseline_traffic, 0.3)


def truncate_counts(last_event_hour, last_click_hour):
    return UNIFORM_COUNTS * (np.arange(96) < 4 * np.array([[last_event_hour], [last_click_hour]]))


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        (UNIFORM_COUNTS // 2, None),
        (truncate_counts(20, 20), None),
        (0 * UNIFORM_COUNTS, "no events"),
        (UNIFORM_COUNTS // 5, "1,920 events, against 9,600 on a usual day"),
        (truncate_counts(12, 12), "almost no events in hours that usually bring 46% of them"),
        (truncate_counts(16, 16) + 1, "almost no events in hours that usually bring 29% of them"),
        (truncate_counts(24, 0), "no clicks"),
        (truncate_counts(24, 12), "almost no clicks in hours that usually bring 46% of them"),
    ],
)
def test_a_day_is_incomplete_with_low_volume_or_a_gap_of_hours(counts, expected):
    assert detect_shortfall(counts) == expected


def test_a_log_with_dates_but_no_times_is_complete():
    at_midnight = 96 * UNIFORM_COUNTS * (np.arange(96) == 0)
    assert detect_shortfall(at_midnight, at_midnight) is None


@given(st.integers(0, 2**32), st.integers(1, 30))
def test_random_gaps_in_low_traffic_are_not_an_outage(seed, rate):
    rng = np.random.default_rng(seed)
    baseline, counts = (rng.poisson(np.outer([rate, rate / 50], np.ones(96))) for _ in range(2))
    assert detect_shortfall(counts, baseline) is None


@given(st.integers(0, 2**32), st.integers(50, 200))
def test_gaps_between_long_sessions_are_not_an_outage(seed, session_count):
    counts = np.outer(
        [30, 3], np.bincount(np.random.default_rng(seed).integers(96, size=session_count), minlength=96)
    )
    assert detect_shortfall(counts, np.outer([30, 3], np.full(96, session_count / 96))) is None


def test_served_share_spans_the_first_boost_to_the_last():
    assert outages.compute_served_share(np.array([50, 10, 20, 10, 10]), np.array([0, 1, 0, 3, 0])) == 0.4


def test_a_slot_is_active_until_it_expires_or_the_next_starts():
    starts, ends = np.array([0, 540, 555, 1425]), np.array([1440, 570, 585, 1455])
    assert outages.compute_active_minutes(starts, ends, 1440).tolist() == [540, 15, 30, 15]


@pytest.mark.parametrize(
    ("boosted", "previous", "is_missing"),
    [
        (EventVolume(1000, 0), [], True),
        (EventVolume(1000, 20), [], False),  # new items may have a fifth of the natural CTR
        (EventVolume(1000, 20), [EventVolume(1000, 90)], True),
        (EventVolume(1000, 8), [EventVolume(3000, 30)], False),
        (EventVolume(100, 0), [], False),  # too few exposures for a significant result
    ],
)
def test_clicks_missing_only_from_boosted_rows_are_detected(boosted, previous, is_missing):
    message = outages.find_missing_boost_clicks(EventVolume(10_000, 1000), boosted, previous, 0.3)
    assert bool(message) == is_missing


@pytest.mark.parametrize(
    ("counts_by_age", "expected_age"),
    [({}, 6), ({7: 2}, 7), ({60: 40}, 60), ({9000: 10, 60: 40}, 60), ({45: 1, 40: 2}, 6), ({400: 5000}, 400)],
)
def test_log_start_ignores_outliers_from_wrong_device_clocks(counts_by_age, expected_age):
    today, counts_by_age = date(2026, 12, 10), dict.fromkeys(range(7), 1000) | counts_by_age
    start = outages.find_log_start({today - timedelta(age): count for age, count in counts_by_age.items()})
    assert (today - start).days == expected_age
