"""The public contract of `coldlift.simulator.Engine`, on a small marketplace that needs no Spark."""

import logging
import pickle
import subprocess
import sys
from copy import deepcopy
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from coldlift.errors import ConfigError, DataError, StateError
from coldlift.simulator import Engine
from warehouse_reader import is_held_out

START_TIME, DAY, HOUR = datetime(2026, 5, 4, tzinfo=UTC), timedelta(days=1), timedelta(hours=1)
NOON = START_TIME + 12 * HOUR
USER_IDS, LATE_ITEM_ID = np.arange(200), 30
USERS = pd.DataFrame({"user_id": USER_IDS[:150]})  # the log also has users that this lacks
# 20 old items, 10 new ones, and one that launches an hour after noon.
LAUNCH_TIMES = [START_TIME - 100 * DAY] * 20 + [START_TIME - 3 * DAY] * 10 + [NOON + HOUR]
ITEMS = pd.DataFrame({"item_id": range(31), "category": [*"ab" * 15, "a"], "launched_at": LAUNCH_TIMES})
SETTINGS = ["stages.capacity_share=null", "bidding.gamma=0", "experiment.user_holdout=0.2"]


def generate_events(start_time, end_time):
    """Return 100 natural exposures an hour, of the items that were launched before `START_TIME`."""
    rng, count = np.random.default_rng(int(start_time.timestamp())), 100 * (end_time - start_time) // HOUR
    columns = {
        "user_id": rng.choice(USER_IDS, count),
        "item_id": rng.integers(30, size=count),
        "event_time": pd.date_range(start_time, end_time, count + 1)[:-1],
        "click": rng.random(count) < 0.2,
    }
    return pd.DataFrame(columns).assign(channel="natural", position=1)


def to_boost_events(user_id, item_id, count):
    columns = {"user_id": user_id, "item_id": item_id, "event_time": NOON, "click": 0, "channel": "boost"}
    return pd.DataFrame([columns] * count)


def list_run_dates(engine):
    return sorted(set(engine.read_table("item_state")["date"]))


@pytest.fixture(scope="module")
def started_engine():
    engine = Engine(USERS, ITEMS, settings=SETTINGS)
    engine.observe(generate_events(START_TIME - 3 * DAY, NOON))
    engine.boosts(NOON, [])
    return engine


@pytest.fixture
def engine(started_engine):
    """An engine that has run its history, at noon of the following day."""
    return deepcopy(started_engine)


def test_boosts_gives_each_request_at_most_top_k_new_items_by_priority(engine):
    boosts = engine.boosts(NOON, USER_IDS)
    assert boosts.columns.tolist() == ["request", "item_id"]
    assert boosts["request"].is_monotonic_increasing
    assert boosts["request"].value_counts().max() == 2
    assert engine.boosts(NOON, USER_IDS, top_k=3)["request"].value_counts().max() == 3
    prices = engine.read_table("prices").query("slot == @NOON").sort_values(["reach", "item_id"])
    priorities = boosts["item_id"].map(
        {int(item_id): index for index, item_id in enumerate(prices["item_id"])}
    )
    assert (priorities.groupby(boosts["request"]).diff().dropna() > 0).all()
    assert set(boosts["item_id"]) <= set(range(20, 30))


def test_requests_may_repeat_a_user_name_an_unknown_one_or_be_empty(engine):
    boosts = engine.boosts(NOON, USER_IDS)
    user_id = boosts["request"].max()
    assert user_id not in USERS["user_id"]
    item_ids = boosts.query("request == @user_id")["item_id"].tolist()
    expected = [[request, item_id] for request in (0, 2) for item_id in item_ids]
    assert engine.boosts(NOON, [user_id, "unknown", str(user_id)]).to_numpy().tolist() == expected
    assert engine.boosts(NOON, []).dtypes.to_dict() == boosts.dtypes.to_dict()


def test_held_out_users_get_no_boost(engine):
    assert not any(is_held_out("user", user_id) for user_id in engine.boosts(NOON, USER_IDS)["request"])


def test_the_frequency_cap_counts_only_observed_boosts(engine):
    user_id, item_id = engine.boosts(NOON, USER_IDS).iloc[0]
    for _ in range(3):
        assert item_id in engine.boosts(NOON, [user_id])["item_id"].tolist()
        engine.observe(to_boost_events(user_id, item_id, 1))
    assert item_id not in engine.boosts(NOON, [user_id])["item_id"].tolist()


def test_an_item_stops_once_the_log_shows_its_budget_spent(engine):
    item_id = engine.boosts(NOON, USER_IDS)["item_id"][0]
    engine.observe(to_boost_events("other", item_id, 5000).assign(user_id=range(1000, 6000)))
    for now in (NOON, NOON + HOUR):
        assert item_id not in engine.boosts(now, USER_IDS)["item_id"].tolist()


def test_a_day_runs_once_the_log_delay_has_passed_and_only_current_slots_are_priced(engine):
    assert list_run_dates(engine) == [date(2026, 5, 3)]
    engine.observe(generate_events(NOON, START_TIME + DAY))
    engine.boosts(START_TIME + DAY + timedelta(minutes=29), [])
    assert list_run_dates(engine) == [date(2026, 5, 3)]
    engine.boosts((START_TIME + DAY + timedelta(minutes=30)).astimezone(ZoneInfo("Asia/Tokyo")), [])
    assert list_run_dates(engine) == [date(2026, 5, 3), date(2026, 5, 4)]
    slot_hours = (engine.read_table("prices")["slot"] - START_TIME) / HOUR
    assert sorted(set(slot_hours)) == [0, 12, 24.25, 24.5]


def test_an_item_is_unknown_until_its_launch_and_days_without_events_are_accepted(engine):
    engine.boosts(START_TIME + 2 * DAY + HOUR, [])
    items = engine.read_table("item_features").query(f"item_id == '{LATE_ITEM_ID}'")
    assert sorted(items["date"]) == [date(2026, 5, 4), date(2026, 5, 5)]


def test_without_history_nothing_is_boosted_until_a_day_can_run(caplog):
    engine = Engine(USERS, ITEMS, SETTINGS)
    with caplog.at_level(logging.WARNING, "coldlift"):
        for now in (START_TIME, NOON):
            assert engine.boosts(now, USER_IDS).empty
    assert [message.split(".")[0] for message in caplog.messages] == [
        "2026-05-03 was not run, and is retried in a day"
    ]
    engine.observe(generate_events(START_TIME, START_TIME + DAY))
    assert len(engine.boosts(START_TIME + DAY + HOUR, USER_IDS))
    assert list_run_dates(engine) == [date(2026, 5, 4)]


def test_a_refused_day_is_retried_a_day_later(caplog):
    engine = Engine(USERS, ITEMS, [*SETTINGS, "quality.min_volume_ratio=0.3"])
    engine.observe(generate_events(START_TIME - 3 * DAY, START_TIME))
    engine.boosts(START_TIME, [])
    engine.boosts(START_TIME + DAY + HOUR, [])
    assert "2026-05-04 was not run" in caplog.text
    engine.observe(generate_events(START_TIME, START_TIME + 2 * DAY))
    engine.boosts(START_TIME + 2 * DAY + HOUR, [])
    assert list_run_dates(engine) == [date(2026, 5, 3), date(2026, 5, 4), date(2026, 5, 5)]


def test_old_partitions_expire(engine):
    engine.observe(generate_events(NOON, START_TIME + 8 * DAY))
    engine.boosts(START_TIME + 8 * DAY + HOUR, [])
    assert engine.read_table("user_factors")["date"].min() == date(2026, 5, 4)
    assert list_run_dates(engine)[0] == date(2026, 5, 3)


def test_other_columns_are_features_by_dtype():
    users = USERS.assign(age=30.5, country="fr")
    engine = Engine(users, ITEMS.assign(price=2, color="red", seller_id="s1", available=True))
    engine.observe(generate_events(START_TIME - DAY, START_TIME))
    engine.boosts(START_TIME, [])
    item, user = (
        engine.read_table(f"{name}_features").query(f"{name}_id == '0'").iloc[0] for name in ("item", "user")
    )
    assert ([*item["item_numbers"]], [*item["item_labels"]], item["seller_id"]) == ([2], ["a", "red"], "s1")
    assert ([*user["user_numbers"]], [*user["user_labels"]]) == ([30.5], ["fr"])


def test_a_pause_applies_at_once_and_until_it_is_resumed(engine):
    engine.pause("category = 'a'")
    assert set(engine.boosts(NOON, USER_IDS)["item_id"] % 2) == {1}
    engine.pause()
    assert engine.boosts(NOON, USER_IDS).empty
    engine.resume()
    engine.resume("category = 'a'")
    assert set(engine.boosts(NOON, USER_IDS)["item_id"] % 2) == {0, 1}
    with pytest.raises(StateError, match="No active pause"):
        engine.resume()
    with pytest.raises(ConfigError, match="where: cannot evaluate"):
        engine.pause("size = 1")


def test_blend_adds_the_cold_start_boost_to_delivered_candidates(engine):
    columns = {"request": ["r1", "r2", "r1"], "item_id": [0, 1, 20], "score": [3.0, 5.0, 1.0]}
    blended = engine.blend(NOON, pd.DataFrame(columns).assign(delivered=[False, False, True]))
    # The events have no score, so each request's mean score is aligned to the mean click.
    (mean_click,), (bias,) = (
        engine.read_table("alignment")["mu_anchor"],
        engine.read_table("plan_params")["bias"],
    )
    assert blended["final"].tolist() == pytest.approx([1.5 * mean_click, mean_click, 0.5 * mean_click + bias])
    assert blended["channel"].tolist() == ["natural", "natural", "boost"]
    assert set(blended["plan_slot"]) == {NOON}


def test_an_unpickled_engine_makes_the_same_decisions(started_engine):
    restored = pickle.loads(pickle.dumps(started_engine))
    pd.testing.assert_frame_equal(restored.boosts(NOON, USER_IDS), started_engine.boosts(NOON, USER_IDS))


@pytest.mark.parametrize(
    ("users", "items", "message"),
    [
        ([1, 2], ITEMS, "users must be a pandas DataFrame, not list"),
        (USERS, ITEMS.drop(columns="category"), "items has no column category"),
        (USERS, ITEMS.assign(launched_at=date(2026, 5, 1)), "launched_at must be a time with a time zone"),
        (USERS, ITEMS.assign(item_id=7), "lists the item_id '7' more than once"),
    ],
)
def test_an_invalid_catalog_is_refused(users, items, message):
    with pytest.raises(DataError, match=message):
        Engine(users, items)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"event_time": datetime(2026, 5, 4)}, "event_time must be a time with a time zone"),
        ({"click": 2}, "cannot read click"),
        ({"channel": "ad"}, "channel must be natural or boost"),
    ],
)
def test_invalid_events_are_refused(columns, message):
    with pytest.raises(DataError, match=message):
        Engine(USERS, ITEMS).observe(to_boost_events(1, 20, 1).assign(**columns))


def test_invalid_arguments_are_refused(engine):
    with pytest.raises(ConfigError, match=r"stages\.day: unknown key"):
        Engine(USERS, ITEMS, ["stages.day=2"])
    with pytest.raises(ConfigError, match="must be a datetime with a time zone"):
        engine.boosts(NOON.replace(tzinfo=None), [])
    with pytest.raises(ConfigError, match="of an earlier call"):
        engine.boosts(NOON - HOUR, [])
    with pytest.raises(ConfigError, match="no table 'trials'"):
        engine.read_table("trials")


def test_the_engine_is_imported_lazily_and_without_spark():
    program = (
        "import sys, coldlift.simulator.marketplaces; print({'jax', 'polars'} & set(sys.modules))\n"
        "from coldlift.simulator import Engine; print({'pyspark', 'mlflow'} & set(sys.modules))"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.stdout == "set()\nset()\n", process.stderr


def test_timestamp_features_integer_labels_and_no_settings_are_accepted():
    users = USERS.assign(joined_at=START_TIME).join(pd.DataFrame({0: 1.5}, USERS.index))
    assert Engine(users, ITEMS, None).boosts(NOON, [1]).empty


def test_a_feature_that_is_not_scalar_is_named():
    with pytest.raises(DataError, match="items: cannot read tags"):
        Engine(USERS, ITEMS.assign(tags=[["sale"]] * len(ITEMS)))


@pytest.mark.parametrize("foundation", ["din", "two_tower"])
def test_a_foundation_that_needs_spark_is_refused(foundation):
    with pytest.raises(ConfigError, match="must be deepfm in memory"):
        Engine(USERS, ITEMS, [f"model.foundation={foundation}"])


def test_launch_times_as_text_may_have_different_offsets():
    launch_times = ["2026-01-01T00:00+01:00", "2026-04-01T00:00+02:00"]
    assert Engine(USERS, ITEMS[:2].assign(launched_at=launch_times)).boosts(NOON, [1]).empty
