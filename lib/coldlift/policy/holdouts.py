"""Assigning items and users to the holdout, the control arm that is never boosted (AliBoost 4.1.3)."""

import hashlib
from collections.abc import Iterable
from typing import Literal

import numpy as np

from coldlift.config.settings import ExperimentConfig

type HoldoutUnit = Literal["item", "user"]
HOLDOUT_UNITS: tuple[HoldoutUnit, ...] = ("item", "user")


def compute_hash_fraction(text: str) -> float:
    """Map `text` to [0, 1) by the first 8 hexadecimal digits of its MD5, which any language can reproduce."""
    return int(hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()[:8], 16) / 2**32


def get_holdout_share(unit: HoldoutUnit, experiment: ExperimentConfig) -> float:
    return experiment.item_holdout if unit == "item" else experiment.user_holdout


def is_held_out(unit: HoldoutUnit, unit_id: str, experiment: ExperimentConfig) -> bool:
    """A larger holdout contains every smaller one. A different `experiment.name` gives an independent one."""
    share = get_holdout_share(unit, experiment)
    return share > 0 and compute_hash_fraction(f"{experiment.name}:{unit}:{unit_id}") < share


def compute_holdout_mask(
    unit: HoldoutUnit, unit_ids: Iterable[str], experiment: ExperimentConfig
) -> np.ndarray:
    return np.array([is_held_out(unit, unit_id, experiment) for unit_id in unit_ids], bool)
