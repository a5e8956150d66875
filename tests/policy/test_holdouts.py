import numpy as np
import pytest

from coldlift.config.settings import ExperimentConfig
from coldlift.policy import holdouts

UNIT_IDS = [str(index) for index in range(20_000)]


def compute_mask(unit="user", **settings):
    return holdouts.compute_holdout_mask(unit, UNIT_IDS, ExperimentConfig(**settings))


def test_hash_fraction_is_the_first_32_bits_of_the_md5():
    assert holdouts.compute_hash_fraction("abc") == 0x90015098 / 2**32  # the digest of "abc" in RFC 1321


def test_a_larger_holdout_contains_a_smaller_one():
    smaller, larger = compute_mask(user_holdout=0.1), compute_mask(user_holdout=0.3)
    assert (smaller.mean(), larger.mean()) == pytest.approx((0.1, 0.3), abs=0.01)
    assert larger[smaller].all()
    assert not compute_mask(item_holdout=0.3).any()


def test_holdouts_of_different_names_or_units_are_independent():
    masks = (
        compute_mask(user_holdout=0.5),
        compute_mask(user_holdout=0.5, name="b"),
        compute_mask("item", item_holdout=0.5),
    )
    assert np.abs(np.corrcoef(masks) - np.eye(3)).max() < 0.03
