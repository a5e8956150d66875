import numpy as np
import pytest

from coldlift.policy.metrics import ecosystem

COLUMNS = ("cold", "available", "views", "item_count", "boosted_views", "boosted_clicks", "unboosted_clicks")
ITEM_GROUPS = [
    (False, True, 10, 20, 0, 0, 0),
    (True, True, 0, 5, 0, 0, 0),
    (True, False, 4, 5, 0, 0, 0),
    (True, True, 180, 1, 50, 13, 10.0),
]


def compute_metrics(rows, gamma=1.2, hot_threshold=None):
    groups = dict(zip(COLUMNS, map(np.array, zip(*rows, strict=True)), strict=True))
    return ecosystem.compute_traffic_metrics(groups, gamma, hot_threshold)


def test_traffic_shares_and_item_counts_match_the_arithmetic():
    expected = {
        "traffic_share": 200 / 400,
        "natural_per_boosted": 150 / 50,
        "cold_items": 6,
        "few_views": 5,
        "hot_items": 1,
    }
    actual = compute_metrics(ITEM_GROUPS)
    assert {name: actual[name] for name in expected} == expected
    assert compute_metrics(ITEM_GROUPS, hot_threshold=10_000)["hot_items"] == 0


@pytest.mark.parametrize(("gamma", "expected"), [(1.2, True), (1.4, False)])
def test_equation_3_holds_if_the_ctr_ratio_reaches_gamma(gamma, expected):
    actual = compute_metrics(ITEM_GROUPS, gamma)
    assert (actual["ctr_ratio"], actual["undisturbed"]) == (1.3, expected)


def test_a_day_without_views_has_no_ratios():
    actual = compute_metrics(ITEM_GROUPS[1:2])
    assert [actual[name] for name in ("traffic_share", "natural_per_boosted", "undisturbed")] == [None] * 3
    assert actual["hot_items"] == 0


def test_retention_is_relative_to_the_number_of_earlier_top_items():
    actual = [ecosystem.compute_top_item_retention("abc", "cxa", top_count) for top_count in (1, 3, 100)]
    assert actual == [0, 2 / 3, 2 / 3]
    assert ecosystem.compute_top_item_retention("", "abc", 100) is None
