import numpy as np
import pytest

from coldlift.policy.delivery import audiences
from coldlift.simulator.settings import build_simulation_config

SCORES = np.array([0.4, 0.2, 0.3])


def compute_sizes(targets, natural_ctr):
    """Return the audience sizes for `targets`, among 100,000 users who visit every other day."""
    constants = {"p40": 0.05, "p95": 0.2, "natural_clicks": 0, "natural_exposures": 0}
    items = {name: np.full(len(targets), value) for name, value in constants.items()}
    items |= {"target": np.array(targets), "cold_category_ctr": np.full(len(targets), natural_ctr)}
    sizes = audiences.compute_audience_sizes(items, 100_000, 0.5, build_simulation_config(None, ()))
    return {name: values.tolist() for name, values in sizes.items()}


def test_audience_has_six_visits_per_exposure_and_is_a_quarter_of_the_scored_users():
    assert compute_sizes([500, 50_000], natural_ctr=0.01) == {
        "audience_size": [6000, 600_000],
        "block_count": [12, 50],
        "users_per_block": [500, 100_000],  # the second item selects every user
        "floor": pytest.approx([0.012, 0.012]),
    }


def test_more_blocks_are_scored_if_only_five_percent_of_users_exceed_the_floor():
    sizes = compute_sizes([100], natural_ctr=0.5)
    assert sizes["block_count"] == [15]  # 1,200 users / 0.05 * 1.25, in blocks of 2,000


def test_users_are_selected_by_score_relative_to_their_baseline_ctr():
    baseline_ctr = audiences.compute_baseline_ctr(np.array([5000, 1000, 0]), np.array([10_000, 10_000, 0]))
    assert baseline_ctr == pytest.approx([0.5, 0.1, 0.3], rel=0.01)
    assert audiences.select_top_users(SCORES, baseline_ctr, users_per_block=2, floor=0).tolist() == [1, 2]


@pytest.mark.parametrize(("floor", "expected"), [(0.25, [2, 0]), (0.35, [0]), (0.9, [0])])
def test_only_users_above_the_floor_are_selected_or_else_the_top_scores(floor, expected):
    assert audiences.select_top_users(SCORES, np.array([0.5, 0.1, 0.3]), 2, floor).tolist() == expected
