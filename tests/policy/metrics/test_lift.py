from datetime import date

import numpy as np
import pytest
from scipy import stats

from coldlift.config.settings import ExperimentConfig
from coldlift.policy import holdouts
from coldlift.policy.metrics import lift
from coldlift.policy.metrics.lift import ArmStatistics, SegmentArm
from coldlift.simulator import loop
from coldlift.simulator.interfaces import Policy, concat_columns
from coldlift.simulator.market import Market
from coldlift.simulator.marketplaces import MARKET_SPECS
from coldlift.simulator.settings import build_simulation_config

SPLIT_COUNT = 400


@pytest.fixture(scope="module")
def unit_totals():
    """For "item" and "user", each measure's total per unit over 14 simulated days without boosting."""
    market = Market(MARKET_SPECS["video"].replace_user_count(1500), 14, seed=0)
    events = concat_columns([*loop.simulate_days(market, Policy(), build_simulation_config(None, ()), 14)])
    return {
        unit: [
            np.bincount(events[unit], events.get(name), len(mask))[mask] * 1.0
            for name in ("views", "click", "pay", "gmv")
        ]
        for unit, mask in (("item", market.launch_days > -30), ("user", np.ones(1500, bool)))
    }


def generate_holdout_masks(unit, unit_count, share):
    unit_ids = [str(index) for index in range(unit_count)]
    for index in range(SPLIT_COUNT):
        experiment = ExperimentConfig(name=f"s{index}", item_holdout=share, user_holdout=share)
        yield holdouts.compute_holdout_mask(unit, unit_ids, experiment)


def estimate_lift(boosted_values, held_out_values):
    arms = (ArmStatistics.from_values(np.asarray(values)) for values in (boosted_values, held_out_values))
    return lift.estimate_lift(*arms)


@pytest.mark.parametrize("share", [0.1, 0.5])
@pytest.mark.parametrize("unit", holdouts.HOLDOUT_UNITS)
def test_intervals_cover_zero_in_about_95_percent_of_a_a_splits(unit_totals, unit, share):
    estimates = [
        estimate_lift(values[~is_held_out], values[is_held_out])
        for is_held_out in generate_holdout_masks(unit, len(unit_totals[unit][0]), share)
        for values in unit_totals[unit]
    ]
    covers_zero = [row["low"] <= 0 <= row["high"] for row in estimates if row["low"] is not None]
    assert len(covers_zero) > 0.9 * len(estimates)
    assert np.mean(covers_zero) == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize(("unit", "true_lift"), [("item", 2.0), ("user", 0.2), ("user", -0.2)])
def test_an_injected_lift_is_recovered(unit_totals, unit, true_lift):
    """One arm's clicks are dropped at random, so that the expected lift is `true_lift`."""
    clicks, rng, estimates = unit_totals[unit][1].astype(int), np.random.default_rng(0), []
    for is_held_out in generate_holdout_masks(unit, len(clicks), 0.3):
        retained = rng.binomial(clicks, np.where(is_held_out, 1, 1 + true_lift) / max(1 + true_lift, 1))
        estimates.append(estimate_lift(retained[~is_held_out], retained[is_held_out]))
    assert np.median([row["lift"] for row in estimates]) == pytest.approx(true_lift, rel=0.1)
    assert np.mean([row["low"] <= true_lift <= row["high"] for row in estimates]) > 0.9
    assert np.mean([row["low"] * row["high"] > 0 for row in estimates]) > 0.8


def test_the_interval_matches_a_t_test_for_identically_distributed_arms():
    boosted, held_out = np.random.default_rng(0).normal(100, 5, (2, 5000))
    actual = estimate_lift(boosted, held_out)
    expected = np.divide(stats.ttest_ind(boosted, held_out).confidence_interval(), held_out.mean())
    assert (actual["low"], actual["high"]) == pytest.approx(expected, abs=3e-5)


@pytest.mark.parametrize(
    ("boosted", "held_out", "expected"),
    [
        ([2] * 50, [1] * 9, 1.0),
        ([0] * 50, [1] * 50, -1.0),
        ([1] * 50, [0] * 50, None),
        ([1] * 50, [], None),
        ([], [1], None),
        ([1] * 50, [-1] * 50, None),
    ],
)
def test_a_small_sample_has_no_interval_and_a_nonpositive_baseline_no_lift(boosted, held_out, expected):
    actual = estimate_lift(boosted, held_out)
    assert (actual["lift"], actual["low"], actual["high"]) == (expected, None, None)


@pytest.mark.parametrize(
    ("held_out_count", "leaked_views", "expected_prefixes"),
    [
        (100, 0, []),
        (50, 0, ["Sample ratio mismatch: 5.3% of 950"]),
        (100, 20, ["The holdout leaks: a held-out user has 20%"]),
    ],
)
def test_a_sample_ratio_mismatch_and_a_leak_are_reported(held_out_count, leaked_views, expected_prefixes):
    def build_arm(unit_count, boosted_views):
        measures = dict.fromkeys(lift.LIFT_MEASURES, ArmStatistics.from_values(np.ones(unit_count)))
        return measures | {"boosted": ArmStatistics(unit_count, boosted_views, boosted_views, boosted_views)}

    statistics = {
        SegmentArm(None, None, is_held_out=False): build_arm(900, 900),
        SegmentArm(None, None, is_held_out=True): build_arm(held_out_count, leaked_views),
    }
    rows = lift.compute_lift_rows(statistics, "user", ExperimentConfig(user_holdout=0.1), date(2024, 5, 1))
    warnings = lift.list_lift_warnings(lift.select_overall_lift(rows, "user")["views"])
    prefixes = [text[: len(prefix)] for text, prefix in zip(warnings, expected_prefixes, strict=True)]
    assert prefixes == expected_prefixes


def test_an_arm_with_no_clicks_has_an_absolute_difference_and_no_ratio():
    actual = estimate_lift(np.tile([2.0, 4.0], 40), np.zeros(40))
    variance = 80 / 79  # the held-out arm's is raised to the pooled variance, two thirds of this
    margin = 2.0227 * np.sqrt(variance / 80 + variance * 2 / 3 / 40)  # t(0.975, 39)
    assert actual["lift"] is None
    interval = (actual["difference_low"], actual["difference_high"])
    assert interval == pytest.approx((3 - margin, 3 + margin), rel=1e-4)


def test_a_negative_total_is_a_loss_with_an_interval():
    noise = np.tile([-20.0, 20.0], 2500)
    actual = estimate_lift(noise - 2, noise + 10)
    assert (actual["difference"], actual["lift"]) == pytest.approx((-12, -1.2))
    assert actual["difference_high"] == pytest.approx(-12 + 1.96 * 20 * np.sqrt(2 / 5000), rel=1e-3)
    assert actual["low"] < -1.2 < actual["high"] < -1
