"""Anonymous traffic and repeated views have a bounded weight in counts, verdicts and lift."""

import math
from datetime import UTC, date, datetime, timedelta

import narwhals as nw
import polars as pl
import pytest

from coldlift.config.settings import Config
from coldlift.engine.validation.volume import detect_shortfall, profile_events
from coldlift.policy.trials.outages import EventVolume
from coldlift.transforms import anonymous, frequency, trials
from coldlift.transforms.counts import count_item_and_user_events, filter_counts, sum_counts_by_day
from coldlift.transforms.frames import collect_rows, count_rows

DAY = date(2024, 1, 2)


def create_events(*groups):
    """Each group is a `user_id`, a `channel`, and that pair's exposures and clicks of the item `a`."""
    rows = [
        {"user_id": user_id, "channel": channel, "click": int(index < click_count)}
        for user_id, channel, exposure_count, click_count in groups
        for index in range(exposure_count)
    ]
    constants = {"item_id": pl.lit("a"), "day": DAY, "event_time": datetime(2024, 1, 2, tzinfo=UTC)}
    return nw.from_native(pl.LazyFrame(rows).with_columns(exposure=1, **constants))


def test_a_bot_and_a_placeholder_id_are_anonymous_traffic_that_still_spends_budget():
    user_groups = [(f"u{index}", "natural", 10, 1) for index in range(100)]
    bot_groups = [("bot", "natural", 250, 250), ("bot", "boost", 5, 5)]
    events = create_events(*user_groups, *bot_groups, ("Undefined", "natural", 20, 0))
    accounts = anonymous.find_anonymous_accounts(count_item_and_user_events(events))
    assert accounts["user_id"].to_pylist() == ["bot", "Undefined"]
    assert "22% of events are anonymous traffic" in anonymous.list_anonymous_warnings(accounts, 1275)[0]

    counts = anonymous.count_events_with_anonymous(events, accounts)
    (item,) = collect_rows(filter_counts(counts, "item"))
    assert (item["natural_exposures"], item["natural_clicks"], item["boost_exposures"]) == (1000, 100, 5)
    assert count_rows(filter_counts(counts, "user")) == 100
    assert tuple(collect_rows(sum_counts_by_day(counts))[0].values()) == (DAY, 1275, 355, 5, 5)
    assert count_rows(anonymous.exclude_anonymous_accounts(events, counts)) == 1000
    assert count_rows(anonymous.select_anonymous_events(events.drop("day"), "UTC")) == 275


def test_a_bot_with_only_boosted_events_passes_the_volume_check_and_is_excluded_from_lift():
    user_groups = [(f"u{index}", channel, 5, 1) for index in range(100) for channel in ("natural", "boost")]
    events = create_events(*user_groups, ("bot", "boost", 5000, 0))
    profile = profile_events(events, {}, "UTC")
    assert detect_shortfall(profile, DAY, [], [EventVolume(500, 100)], None, Config.model_construct()) is None
    accounts = anonymous.find_anonymous_accounts(count_item_and_user_events(events))
    counts = anonymous.count_events_with_anonymous(events, accounts)
    assert count_rows(anonymous.exclude_anonymous_accounts(events, counts)) == 1000


@pytest.mark.parametrize(("days_without_clicks", "expected"), [([], (99, 97)), ([DAY], (106, 101))])
def test_views_after_a_users_third_and_those_of_a_day_without_clicks_are_excess(
    days_without_clicks, expected
):
    groups = [("seller", "boost", 100, 100), ("returning", "boost", 4, 0), ("new", "boost", 2, 1)]
    events = create_events(*groups, ("new", "natural", 9, 9))
    previous_views = nw.from_native(pl.LazyFrame([{"user_id": "returning", "item_id": "a", "views": 1}]))
    (excess,) = collect_rows(frequency.count_excess_exposures(previous_views, events, days_without_clicks))
    assert (excess["excess_exposures"], excess["excess_clicks"]) == expected
    views = collect_rows(frequency.accumulate_boost_views(previous_views, events))
    assert {row["user_id"]: row["views"] for row in views} == {"seller": 100, "returning": 5, "new": 2}


@pytest.mark.parametrize(
    ("missing_ratio", "expected"),
    [(1.0, {"a": 70, "b": None}), (math.inf, {"a": 34, "b": 34})],  # 70 is 50 + 2 * sqrt(50 + 50)
)
def test_an_incomplete_day_charges_its_scaled_deliveries_or_else_its_target(missing_ratio, expected):
    counts = count_item_and_user_events(create_events(("u", "boost", 50, 0)))
    items = pl.LazyFrame({"item_id": ["a", "b"]})
    state = nw.from_native(items.with_columns(date=DAY - timedelta(1), target=34, shadow=False, unlogged=7))
    actual = collect_rows(trials.add_unlogged_deliveries(state, counts, state, {DAY: missing_ratio}))
    assert {row["item_id"]: row["unlogged"] for row in actual} == expected
