import pytest
from scipy import stats

from coldlift.config.settings import StageConfig
from coldlift.policy.trials import capacity_planning
from coldlift.simulator.settings import build_simulation_config

PLATFORM = capacity_planning.PlatformProfile(
    daily_exposures=100_000,
    natural_ctr=0.03,
    user_count=5000,
    visit_rate=0.8,
    item_count=3000,
    cold_item_count=600,
    daily_new_items=20,
    queued_item_count=600,
    remaining_budget=0,
    running_targets=(0, 0),
)


def estimate_capacity(platform=PLATFORM, *overrides):
    return capacity_planning.estimate_capacity(platform, build_simulation_config(None, overrides))


def test_capacity_estimate_matches_manual_arithmetic():
    mean_entry_budget = 0.7 * 100 + 0.2 * 600 + 0.1 * 3100
    # A trial in stage 1 needs 34 exposures a day, and that stage has at least 60% of the capacity.
    assert estimate_capacity() == pytest.approx(
        (5000, 600 * mean_entry_budget, 20 * mean_entry_budget, 5000 // 34, 30, (600 - 147) / 30, 0)
    )


def test_warns_if_new_items_exceed_daily_admissions():
    platform = PLATFORM._replace(daily_new_items=120)
    warnings = capacity_planning.list_capacity_warnings(
        platform,
        estimate_capacity(platform),
        capacity_planning.compute_error_rates(100, 0.03, StageConfig()),
        StageConfig(),
    )
    assert [text[:35] for text in warnings] == ["Up to 75% of new items may never ge"]


def test_warns_if_the_queue_time_exceeds_max_age_days():
    platform = PLATFORM._replace(queued_item_count=5000)
    (warning,) = capacity_planning.list_capacity_warnings(
        platform,
        estimate_capacity(platform),
        capacity_planning.compute_error_rates(100, 0.03, StageConfig()),
        StageConfig(),
    )
    assert warning == (
        "Many of the 5,000 queued items will pass stages.max_age_days before admission, as the queue takes "
        "162 days. To start all within 30 days, narrow stages.eligible to 1,047 items, or set "
        "stages.capacity_share to 0.27."
    )
    assert estimate_capacity(platform._replace(queued_item_count=1047)).max_wait_days == pytest.approx(30)
    assert estimate_capacity(platform, "stages.capacity_share=0.27").max_wait_days < 30


def test_no_item_waits_with_unlimited_capacity():
    assert estimate_capacity(PLATFORM, "stages.capacity_share=null")[3:] == (600, float("inf"), 0, 0)


def test_stage_1_error_rates_are_binomial_probabilities():
    # At 3%, the threshold of 3.15% takes 4 clicks in 100.
    expected = 3, stats.binom.cdf(3, 100, 0.06), stats.binom.sf(3, 100, 0.015)
    assert capacity_planning.compute_error_rates(100, 0.03, StageConfig(rule="observed")) == pytest.approx(
        expected
    )


def test_warns_of_a_small_stage_1_budget_and_suggests_a_sufficient_one():
    platform, stage_config = PLATFORM._replace(natural_ctr=0.002), StageConfig()
    (warning,) = capacity_planning.list_capacity_warnings(
        platform,
        estimate_capacity(platform),
        capacity_planning.compute_error_rates(100, 0.002, stage_config),
        stage_config,
    )
    sufficient_budget = capacity_planning.find_sufficient_budget(0.002, stage_config)
    assert warning == (
        "The first of stages.budgets, 100, is too small for a reliable verdict: it yields about 0.2 clicks. "
        f"Raise it to {sufficient_budget:,}."
    )
    assert 500 <= sufficient_budget <= 2000
