"""One scenario on both backends: holdouts and a seller cap, then late events, an outage and a pause."""

from datetime import UTC, date, datetime, time, timedelta
from functools import cache

import numpy as np
import pandas as pd
import pytest

from coldlift import pipeline
from coldlift.config.loading import validate_config
from coldlift.engine.context import RunContext
from coldlift.engine.day import prepare_run, run_day
from coldlift.engine.memory.backend import MemoryBackend
from coldlift.engine.memory.inputs import MemoryInputs
from coldlift.engine.slot.run import find_pricing_date, run_slot
from coldlift.policy.pauses import PauseCommand
from coldlift.store import tables
from coldlift.transforms.frames import to_arrow
from warehouse_reader import is_held_out, read_stored_table

FIRST_DATE, SECOND_DATE, OUTAGE_DATE = RUN_DATES = [date(2026, 3, day) for day in (5, 6, 7)]
SLOT_STARTS = [datetime(2026, 3, 8, 9, minute, tzinfo=UTC) for minute in (0, 15)]
PAUSED_SELLER_ID, MAX_PER_SELLER, LATE_EVENT_COUNT = "s0", 3, 40
USERS = pd.DataFrame({"user_id": [f"u{index}" for index in range(200)]})
ITEMS = pd.DataFrame(
    {
        "item_id": [f"i{index}" for index in range(80)],
        "category": ["toys", "books", "music", None] * 20,
        "seller_id": [f"s{index % 5}" for index in range(80)],
        "launched_at": pd.to_datetime(["2025-01-01"] * 40 + ["2026-03-03"] * 40, utc=True),
    }
)
CLICK_RATES = pd.Series(np.tile([0.02, 0.1, 0.5, 0.25, 0.05, 0.7, 0.15], 12)[:80], ITEMS["item_id"])
SETTINGS = {
    "warehouse": "warehouse",
    "inputs": {
        "events": {"path": "events", "format": "parquet"},
        "items": {"path": "items.parquet", "format": "parquet"},
    },
    "quality": {"min_volume_ratio": 0},  # accept the day of the outage
    "stages": {"days": 2, "budgets": [40, 80, 160], "capacity_share": 0.3, "max_per_seller": MAX_PER_SELLER},
    "experiment": {"item_holdout": 0.2, "user_holdout": 0.2},
    "blend": {"plans": [{"name": "sale", "where": "category = 'toys'", "weight": 0.5}]},
}


class MemoryDriver:
    def __init__(self, config):
        self.config, self.inputs = config, MemoryInputs(config, USERS, ITEMS)
        self.backend = MemoryBackend(self.inputs)

    def add_events(self, events):
        self.inputs.add_events(events)

    def run_day(self, run_date):
        self.backend.now = self.inputs.now = datetime.combine(run_date + timedelta(1), time(1), UTC)
        run_day(prepare_run(self.config, self.backend, self.backend.history, run_date))

    def run_slot(self, slot_start):
        self.backend.now = self.inputs.now = slot_start
        history = self.backend.history
        record = history.records[find_pricing_date(self.config, history, slot_start)]
        run_slot(RunContext(self.config, self.backend, history, record), slot_start)

    def pause_items(self, condition):
        rows = self.backend.create_frame(
            tables.PAUSES, [PauseCommand(self.backend.now, "pause", condition)._asdict()]
        )
        self.backend.replace_partition(tables.PAUSES, self.backend.now.date(), rows)

    def read_table(self, name, run_date=None):
        rows = to_arrow(self.backend.read_table(tables.TABLES_BY_NAME[name])).to_pandas()
        return rows[rows["date"] == run_date] if run_date else rows


class SparkDriver:
    def __init__(self, config, spark, directory):
        self.config, self.spark, self.events_directory = config, spark, directory / "events"
        self.events_directory.mkdir()
        ITEMS.to_parquet(directory / "items.parquet", coerce_timestamps="us")

    def add_events(self, events):
        file_index = len(list(self.events_directory.iterdir()))
        events.to_parquet(
            self.events_directory / f"{file_index}.parquet", index=False, coerce_timestamps="us"
        )

    def run_day(self, run_date):
        pipeline.run(self.config, run_date, spark=self.spark)

    def run_slot(self, slot_start):
        pipeline.pace_slot(self.config, slot_start, spark=self.spark)

    def pause_items(self, condition):
        pipeline.pause(self.config, condition, spark=self.spark)

    def read_table(self, name, run_date=None):
        return read_stored_table(self.config, name, run_date)


def generate_events(rng, event_date, pairs, channel):
    """Return an exposure for each row of `pairs`, at a random time of `event_date`."""
    offsets = pd.to_timedelta(rng.integers(86_400 * 10**6, size=len(pairs)), "us")
    return pairs[["user_id", "item_id"]].assign(
        event_time=pd.Timestamp(event_date, tz="UTC") + offsets,
        click=(rng.random(len(pairs)) < CLICK_RATES[pairs["item_id"]].to_numpy()).astype("int32"),
        channel=channel,
        score=rng.uniform(1, 2, len(pairs)),
    )


def generate_day(rng, event_date, driver=None):
    """Return 3,000 natural exposures, and boosts that follow the bids that `driver` last published."""
    item_weights = np.where(ITEMS["launched_at"].dt.year == 2025, 0.024, 0.001)
    pairs = pd.DataFrame(
        {
            "user_id": rng.choice(USERS["user_id"], 3000),
            "item_id": rng.choice(ITEMS["item_id"], 3000, p=item_weights),
        }
    )
    parts = [generate_events(rng, event_date, pairs, "natural")]
    if driver:
        bids = driver.read_table("bids", event_date - timedelta(1)).sort_values(["item_id", "user_id"])
        parts.append(generate_events(rng, event_date, bids.groupby("item_id").head(45), "boost"))
    return pd.concat(parts, ignore_index=True)


def play_scenario(driver):
    """Run three days and two slots. Return the events of the days that were run."""
    rng = np.random.default_rng(0)
    history = pd.concat(generate_day(rng, FIRST_DATE - timedelta(age)) for age in (2, 1, 0))
    driver.add_events(history)
    driver.run_day(FIRST_DATE)

    second_day = generate_day(rng, SECOND_DATE, driver)
    late_events = second_day.query("channel == 'boost'").sample(LATE_EVENT_COUNT, random_state=0)
    driver.add_events(second_day.drop(late_events.index))
    driver.run_day(SECOND_DATE)

    outage_day = generate_day(rng, OUTAGE_DATE, driver).loc[lambda rows: rows["event_time"].dt.hour < 12]
    driver.add_events(pd.concat([late_events, outage_day]))
    driver.pause_items(f"seller_id = '{PAUSED_SELLER_ID}'")
    driver.run_day(OUTAGE_DATE)

    morning = generate_day(rng, OUTAGE_DATE + timedelta(1), driver).loc[
        lambda rows: rows["event_time"] < SLOT_STARTS[0]
    ]
    driver.add_events(morning.query("channel == 'natural' or index % 4 == 0"))
    for slot_start in SLOT_STARTS:
        driver.run_slot(slot_start)
    return pd.concat([history, second_day, outage_day])


@pytest.fixture(scope="module")
def get_driver(request, tmp_path_factory):
    """A function that returns the driver of a backend after the scenario, with the scenario's `events`."""

    @cache
    def create_driver(backend_name):
        directory = tmp_path_factory.mktemp(backend_name)
        config = validate_config(SETTINGS, (), directory, "The contract's config")
        if backend_name == "memory":
            driver = MemoryDriver(config)
        else:
            driver = SparkDriver(config, request.getfixturevalue("spark"), directory)
        driver.events = play_scenario(driver)
        return driver

    return create_driver


@pytest.fixture(params=["memory", pytest.param("spark", marks=pytest.mark.slow)])
def driver(request, get_driver):
    return get_driver(request.param)


def read_trials(driver, run_date):
    return driver.read_table("item_state", run_date).merge(ITEMS, on="item_id").set_index("item_id")


def test_no_seller_has_more_active_trials_than_the_cap(driver):
    trials = read_trials(driver, FIRST_DATE)
    assert trials.query("status == 'active'").groupby("seller_id").size().max() == MAX_PER_SELLER
    assert (trials["status"] == "queued").any()


def test_held_out_items_get_no_trial_and_held_out_users_no_bid(driver):
    trials = read_trials(driver, FIRST_DATE)
    expected = [is_held_out("item", item_id) for item_id in trials.index]
    assert (trials["status"] == "holdout").tolist() == expected
    assert any(expected)
    user_ids = set(driver.read_table("bids")["user_id"])
    assert user_ids
    assert not any(is_held_out("user", user_id) for user_id in user_ids)


def test_late_events_are_spent_once_by_the_run_that_first_sees_them(driver):
    boosts = driver.events.query("channel == 'boost'")
    second_day_count = (boosts["event_time"].dt.date == SECOND_DATE).sum()
    assert read_trials(driver, SECOND_DATE)["spent"].sum() == second_day_count - LATE_EVENT_COUNT
    spent = read_trials(driver, OUTAGE_DATE)["spent"]
    assert spent[spent > 0].to_dict() == boosts["item_id"].value_counts().to_dict()


def test_a_complete_day_exits_only_items_whose_true_rate_is_below_average(driver):
    exited_ids = driver.read_table("transitions", SECOND_DATE).query("action == 'exit'")["item_id"]
    assert len(exited_ids) > 0
    assert CLICK_RATES[exited_ids].max() < CLICK_RATES.mean()


def test_an_outage_extends_every_deadline_and_gives_no_verdict(driver):
    previous = read_trials(driver, SECOND_DATE).query("status == 'active'")
    current = read_trials(driver, OUTAGE_DATE).loc[previous.index]
    assert len(previous) > 0
    assert current["deadline"].tolist() == [deadline + timedelta(1) for deadline in previous["deadline"]]
    assert current["stage"].tolist() == previous["stage"].tolist()
    assert current["unlogged"].sum() > 0


def test_a_pause_halts_exactly_the_items_of_its_condition(driver):
    prices = driver.read_table("prices", OUTAGE_DATE).merge(ITEMS, on="item_id")
    is_paused = prices["seller_id"] == PAUSED_SELLER_ID
    assert (prices["halt"] == "paused").tolist() == is_paused.tolist()
    assert (set(prices["remaining"][is_paused]), prices["slot"].nunique()) == ({0}, 3)
    assert prices["remaining"].sum() > 0


@pytest.mark.parametrize(
    ("table_name", "key"),
    [
        ("item_state", ["item_id"]),
        ("transitions", ["item_id"]),
        ("potentials", ["item_id"]),
        ("user_factors", ["user_id"]),
        ("bids", ["item_id", "user_id"]),
        ("prices", ["slot", "item_id"]),
        ("alignment", []),
        ("plan_slots", ["slot", "plan"]),
        ("plan_exclusions", ["item_id"]),
    ],
)
@pytest.mark.slow
def test_both_backends_publish_the_same_rows(get_driver, table_name, key):
    # `edition` is a digest that each backend computes in its own way, and a pause is stamped by the clock.
    actual, expected = (
        get_driver(backend_name)
        .read_table(table_name)
        .drop(columns=["edition", "pauses_applied_at"], errors="ignore")
        .sort_values(["date", *key], ignore_index=True)
        for backend_name in ("memory", "spark")
    )
    assert len(expected) > 0
    pd.testing.assert_frame_equal(actual, expected, check_like=True, rtol=1e-9, atol=0)
