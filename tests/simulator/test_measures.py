"""The metrics of a simulated run, against values computed by arithmetic."""

import numpy as np
import pytest
from scipy import stats

from coldlift.simulator import measures
from coldlift.simulator.loop import HISTORY_DAYS
from coldlift.simulator.measures import DailyItemTotals

# An old item, two that turn 30 days old three days before the end, a new one, and an unlaunched one.
LAUNCH_DAYS = np.array([-100, -17, -17, 5, 99])
ITEMS = np.repeat(np.arange(4), [60, 20, 5, 15])
DAILY_EVENTS = {
    "item": ITEMS,
    "boost": ITEMS == 3,
    "click": np.arange(100) % 5 == 0,
    "pay": ITEMS < 0,
    "gmv": ITEMS * 0.0,
}


def test_the_metrics_of_a_small_run_match_the_arithmetic():
    actual = DailyItemTotals.from_events([DAILY_EVENTS] * (HISTORY_DAYS + 9), LAUNCH_DAYS).compute_metrics()
    # Six days are measured. Items 1 and 2 are under 30 days old on the first three.
    expected = {
        "platform_clicks": 20,
        "under_30_views": 15 + 25 / 2,
        "traffic_share": 0.275,
        "natural_per_boosted": 12.5 / 15,
        "few_views": 1 / 2,
        "few_views_while_new": 3 / 12,
    }
    assert {name: actual[name] for name in expected} == pytest.approx(expected)


def test_retention_is_the_share_of_the_top_items_that_remain_in_the_top():
    views = np.array([[9, 8, 1, 0], [9, 1, 8, 0], [0, 1, 8, 9]])
    totals = DailyItemTotals(*[views] * 7)
    assert totals.compute_retention(top_count=2, gap_days=1) == 0.5
    assert totals.compute_retention(top_count=2, gap_days=2) == 0


def test_a_change_has_the_interval_of_a_paired_t_test():
    values = [11.0, 12.5, 10.5, 12.0]
    low, high = stats.ttest_rel(values, [10.0] * 4).confidence_interval()
    assert measures.compute_relative_change(values, [10.0] * 4) == pytest.approx((0.15, (high - low) / 20))
