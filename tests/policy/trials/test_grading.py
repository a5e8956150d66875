import numpy as np
import pytest

from coldlift.policy.trials import grading


def test_potential_is_the_40th_percentile_not_the_60th():
    scores = np.array([[0.5, 0.1, 0.4, 0.2, 0.3]])
    # Index 0.4 * 4 = 1.6 lies between 0.2 and 0.3.
    assert grading.compute_potential(scores, 40)["p40"] == pytest.approx([0.26])


def test_rank_is_the_share_of_items_at_or_below():
    assert grading.compute_percentile_rank(np.array([1, 7, 10]), 10).tolist() == [10, 70, 100]


@pytest.mark.parametrize(("rank", "stage"), [(0.1, 1), (69.99, 1), (70, 2), (89.99, 2), (90, 3), (100, 3)])
def test_a_cutoff_belongs_to_the_stage_above_it(rank, stage):
    assert grading.assign_stage(np.array([rank]), (70, 90)) == [stage]


def test_with_no_cutoffs_there_is_one_stage():
    assert grading.assign_stage(np.array([1.0, 100.0]), ()).tolist() == [1, 1]
