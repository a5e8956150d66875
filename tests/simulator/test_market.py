"""The simulated marketplaces, and what a policy receives from them."""

import numpy as np
import pandas as pd
import pytest

from coldlift.simulator.feed import FeedMarket, create_market
from coldlift.simulator.interfaces import (
    MICROSECONDS_PER_MINUTE,
    MINUTES_PER_DAY,
    Boosts,
    Policy,
    concat_columns,
)
from coldlift.simulator.loop import ColdliftPolicy, simulate_days
from coldlift.simulator.market import Market, TrafficSurge
from coldlift.simulator.marketplaces import MARKET_SPECS
from coldlift.simulator.settings import build_simulation_config

VIDEO_SPEC, CONFIG = MARKET_SPECS["video"].replace_user_count(500), build_simulation_config(None, ())
PAIR_COLUMNS = {"user", "item", "microsecond", "boost", "score"}
EVENT_COLUMNS = PAIR_COLUMNS | {"click", "pay", "gmv", "completion"}


def simulate_log(policy=None, day_count=2, surge=None):
    """Return the exposures of the video market, with their `minute`, `day` and the item's `age` in days."""
    market = Market(VIDEO_SPEC, day_count, seed=0, surge=surge)
    log = pd.DataFrame(concat_columns([*simulate_days(market, policy or Policy(), CONFIG, day_count)]))
    minutes = log["microsecond"] // MICROSECONDS_PER_MINUTE
    days = minutes // MINUTES_PER_DAY
    return log.assign(minute=minutes, day=days, age=days - market.launch_days[log["item"]])


@pytest.fixture(scope="module")
def unboosted_log():
    return simulate_log()


class RecordingPolicy(Policy):
    """Boosts the same five items in every slate, and records the columns and the lag of what it receives."""

    def __init__(self):
        self.last_observed_minute, self.lag_minutes, self.columns = -1, [], {}

    def record_columns(self, name, rows):
        self.columns.setdefault(name, set()).update(rows)
        if "candidates" in rows:
            self.record_columns("blend_log", rows["candidates"])

    def observe_events(self, events):
        last_minute = events["microsecond"].max(initial=-1) // MICROSECONDS_PER_MINUTE
        self.last_observed_minute = max(self.last_observed_minute, last_minute)
        self.record_columns("observe_events", events)

    def close_day(self, day, events):
        self.record_columns("close_day", events)

    def select_boosts(self, minute, requests):
        if minute > 60:
            self.lag_minutes.append(minute - self.last_observed_minute)
        request_count = len(requests.user)
        return Boosts(np.repeat(np.arange(request_count), 5), np.tile(np.arange(400, 405), request_count))

    def blend_candidates(self, candidates):
        self.record_columns("blend_candidates", candidates)
        return super().blend_candidates(candidates)


def test_the_same_seed_gives_the_same_log(unboosted_log):
    pd.testing.assert_frame_equal(simulate_log(), unboosted_log)


def test_the_recommender_favors_popular_items_over_new_ones(unboosted_log):
    items = unboosted_log.groupby("item").agg(views=("age", "size"), age=("age", "max"))
    assert items["views"].nlargest(len(items) // 5).sum() > 0.5 * len(unboosted_log)
    assert items.query("age < 7")["views"].mean() < items.query("age >= 30")["views"].mean() / 3


def test_traffic_has_a_daily_cycle_and_a_surge_multiplies_it(unboosted_log):
    hourly_counts = (unboosted_log["minute"] % MINUTES_PER_DAY // 60).value_counts()
    assert hourly_counts.max() > 3 * hourly_counts.min()
    surge_log = simulate_log(surge=TrafficSurge(600, 1200, 3.0))
    baseline_count, surge_count = (
        log["minute"].between(600, 1199).sum() for log in (unboosted_log, surge_log)
    )
    assert surge_count / baseline_count == pytest.approx(3, rel=0.2)


def test_clicks_follow_the_true_probabilities_and_precede_purchases_and_completions(unboosted_log):
    assert unboosted_log["click"].mean() == pytest.approx(unboosted_log["click_probability"].mean(), rel=0.05)
    for outcome in ("pay", "completion"):
        assert unboosted_log[unboosted_log[outcome]]["click"].unique().tolist() == [True]


def test_a_policy_observes_the_log_late_and_gets_at_most_top_k_boosts():
    policy = RecordingPolicy()
    log = simulate_log(policy)
    assert min(policy.lag_minutes) == VIDEO_SPEC.log_delay_minutes + 1
    assert 0.1 < log["boost"].mean() <= Policy.top_k / VIDEO_SPEC.slate_size
    assert not log.duplicated(["day", "user", "item"]).any()


@pytest.mark.parametrize("market_name", ["video", "feed"])
def test_no_hook_of_a_policy_receives_the_ground_truth(market_name):
    market, policy = create_market(MARKET_SPECS[market_name].replace_user_count(500), 1, 0), RecordingPolicy()
    (events,) = simulate_days(market, policy, CONFIG, 1)
    assert "click_probability" in events
    expected = dict.fromkeys(("observe_events", "close_day"), EVENT_COLUMNS)
    if market_name == "feed":
        expected = dict.fromkeys(expected, EVENT_COLUMNS | {"candidates"})
        expected["blend_candidates"] = PAIR_COLUMNS | {"request"}
        expected["blend_log"] = PAIR_COLUMNS | {"request", "shown", "plan_slot"}
    assert policy.columns == expected


@pytest.mark.slow
def test_each_plan_of_the_feed_is_within_5_percent_of_its_target_share():
    spec = MARKET_SPECS["feed"].replace_user_count(2000)
    config, market = build_simulation_config(None, (), spec.promotions), FeedMarket(spec, 4, seed=100)
    policy = ColdliftPolicy(config, market, first_run_day=0)
    policy.top_k = 0  # the market shows no cold-start boost, so that only the plans compete
    *_, last_day = simulate_days(market, policy, config, 4)
    for plan in spec.promotions:
        is_member = market.items[plan.name].to_numpy() * (market.launch_days <= 2)
        assert is_member[last_day["item"]].mean() == pytest.approx(plan.target_share, rel=0.05)
    assert last_day["candidates"]["shown"].sum() == len(last_day["item"])
