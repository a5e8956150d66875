import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coldlift.config.settings import StageConfig
from coldlift.policy.trials import admission
from coldlift.policy.trials.admission import AdmissionQuota

# Daily targets on entry are 10, 30 and 100.
STAGE_CONFIG = StageConfig(budgets=(20, 40, 140), days=2)


def test_capacity_is_a_share_of_daily_exposures():
    assert admission.compute_capacity(1000, StageConfig()) == 50


def test_capacity_is_unlimited_in_shadow_mode_or_with_a_null_share():
    assert (
        admission.compute_capacity(1000, StageConfig(shadow=True))
        == admission.compute_capacity(1000, StageConfig(capacity_share=None))
        == np.inf
    )


def test_daily_target_is_remaining_budget_over_remaining_days():
    targets = admission.compute_daily_target(np.array([100, 100, -5]), np.array([3, 0, 2]))
    assert targets.tolist() == [34, 100, 0]


def test_with_enough_capacity_every_item_starts_at_its_graded_stage():
    quota = admission.compute_admission_quota(200, (20, 20), {1: 2, 2: 1, 3: 1}, STAGE_CONFIG)
    assert quota == AdmissionQuota((1, 1), (2, 1, 1), 0, True)


def test_with_too_little_capacity_items_start_at_stage_1_and_a_fifth_go_by_wait():
    quota = admission.compute_admission_quota(200, (0, 0), {1: 50, 2: 1, 3: 1}, STAGE_CONFIG)
    assert quota == AdmissionQuota((1, 1), (16, 0, 0), 4, False)


def test_an_item_whose_stage_exceeds_capacity_enters_lower_and_blocks_no_other():
    quota = admission.compute_admission_quota(60, (0, 0), {1: 3, 3: 1}, STAGE_CONFIG)
    assert quota == AdmissionQuota((1, 1), (3, 1, 0), 0, False)


def test_later_stages_are_throttled_only_if_items_are_queued():
    # Stage 1 has 60 of the 100 exposures reserved, and its active trials use 20.
    quota = admission.compute_admission_quota(100, (20, 80), {1: 5}, STAGE_CONFIG)
    assert quota == AdmissionQuota((1, 0.5), (3, 0, 0), 1, False)
    assert admission.compute_admission_quota(100, (20, 80), {}, STAGE_CONFIG).throttle_rates == (1, 1)


def test_stage_1_is_throttled_if_its_targets_alone_exceed_capacity():
    quota = admission.compute_admission_quota(100, (400, 50), {1: 5}, STAGE_CONFIG)
    assert quota == AdmissionQuota((0.25, 0), (0, 0, 0), 0, False)


@given(
    st.floats(0, 2000),
    st.tuples(st.integers(0, 1000), st.integers(0, 1000)),
    st.dictionaries(st.integers(1, 3), st.integers(1, 40)),
)
def test_targets_fit_the_capacity_and_no_further_item_would(capacity, running_targets, queued_counts):
    quota = admission.compute_admission_quota(capacity, running_targets, queued_counts, STAGE_CONFIG)
    total_target = (
        np.dot(running_targets, quota.throttle_rates)
        + np.dot(quota.counts_by_rank, [10, 30, 100])
        + 10 * quota.count_by_wait
    )
    admitted_count = sum(quota.counts_by_rank) + quota.count_by_wait
    assert total_target <= capacity + 1e-9
    assert admitted_count == sum(queued_counts.values()) or (
        admitted_count < sum(queued_counts.values()) and capacity - total_target < 10
    )


def test_priority_keys_order_by_rank_or_wait_without_ties():
    priorities = admission.compute_priority_keys(
        {
            "item_id": np.array(["old", "best", "tied 1", "tied 2", "active"], object),
            "status": np.array(["queued"] * 4 + ["active"], object),
            "rank": np.array([5.0, 99.0, 50.0, 50.0, 100.0]),
            "queued_on": np.array(["2024-01-01"] + ["2024-01-02"] * 4, "datetime64[D]"),
        },
        np.datetime64("2024-01-03"),
    )
    assert np.nanargmin(priorities.by_rank) == 1
    assert np.argsort(priorities.by_wait)[:2].tolist() == [0, 1]
    assert all(len(set(keys[:4])) == 4 and np.isnan(keys[4]) for keys in priorities)


def test_identical_listings_get_distinct_priority_keys():
    listing = {"status": "queued", "rank": 50.0, "queued_on": np.datetime64("2024-01-01")}
    items = {name: np.repeat(value, 1000) for name, value in listing.items()}
    priorities = admission.compute_priority_keys(
        items | {"item_id": np.arange(1000).astype(str)}, np.datetime64("2024-01-02")
    )
    assert [len(set(keys)) for keys in priorities] == [1000, 1000]


def test_held_out_users_exposures_do_not_count_toward_capacity():
    assert admission.compute_capacity(1000, StageConfig(), user_holdout=0.5) == 25
