"""The size of each item's audience, and the selection of its users from blocks of recent users."""

import math
from typing import TypedDict

import numpy as np
from scipy.special import ndtr, ndtri

from coldlift.config import Config
from coldlift.policy import RECENT_DAYS
from coldlift.policy.delivery.bid_landscape import FloorInputs, compute_floor
from coldlift.policy.rates import compute_smoothed_ctr
from coldlift.policy.trials.grading import TOP_USER_PERCENTILE
from coldlift.schemas.fields import Column

VISITS_PER_TARGET = 6  # the expected visits of an audience for each planned exposure
MIN_SCORED_PER_SELECTED = 4
USERS_PER_BLOCK = 2000
UNKNOWN_USER_VISIT_RATE = 1 / (2 * RECENT_DAYS)  # half that of a user with a visit on one recent day

_USER_PRIOR_CLICKS = 4.0
_SCORED_PER_DELIVERABLE = 1.25  # a margin on the estimated share of users above the floor


class AudienceInputs(FloorInputs):
    target: Column[int]  # exposures per day


class AudienceSizes(TypedDict):
    audience_size: Column[int]
    block_count: Column[int]  # the blocks of users that are scored for the item
    users_per_block: Column[int]  # the users that are selected from each of them
    floor: Column[float]


def count_user_blocks(user_count: int) -> int:
    """Return the number of blocks that `user_count` users are hashed into."""
    return math.ceil(user_count / USERS_PER_BLOCK)


def compute_audience_sizes(
    items: AudienceInputs, user_count: int, visit_rate: float, config: Config
) -> AudienceSizes:
    """Size each audience for its `target`, given `user_count` users with `visit_rate` visits per day.

    The fewer users are above an item's floor, the more blocks are scored for it.
    """
    floor, total_blocks = compute_floor(items, config.bidding.gamma), count_user_blocks(user_count)
    deliverable_share = _estimate_share_above(floor, items, config.potentials.percentile)
    scored_per_selected = np.maximum(MIN_SCORED_PER_SELECTED, _SCORED_PER_DELIVERABLE / deliverable_share)
    size = np.ceil(items["target"] * VISITS_PER_TARGET / visit_rate)
    block_count = np.clip(np.ceil(size * scored_per_selected * total_blocks / user_count), 1, total_blocks)
    return AudienceSizes(
        audience_size=size.astype(np.int64),
        block_count=block_count.astype(np.int64),
        users_per_block=np.where(size < user_count, np.ceil(size / block_count), user_count).astype(np.int64),
        floor=floor,
    )


def compute_baseline_ctr(clicks: np.ndarray, exposures: np.ndarray) -> np.ndarray:
    """Return each user's CTR on all items, smoothed toward the CTR of all these users."""
    prior_ctr = (clicks.sum() + 1) / (exposures.sum() + 1)
    return compute_smoothed_ctr(clicks, exposures, prior_ctr, _USER_PRIOR_CLICKS)


def select_top_users(
    scores: np.ndarray, baseline_ctr: np.ndarray, users_per_block: int, floor: float
) -> np.ndarray:
    """Return the indices of the `users_per_block` users with the highest `scores / baseline_ctr`.

    By `scores` alone, every item would select the same few users with a high CTR. Only users above `floor`
    qualify. If none is, the top scores do, and `build_bid_landscape` lowers the floor to admit them.
    """
    indices = np.flatnonzero(scores > floor)
    if not len(indices):
        top_count = math.ceil(len(scores) * (100 - TOP_USER_PERCENTILE) / 100)
        indices = np.argsort(-scores, kind="stable")[:top_count]
    return indices[np.argsort(-scores[indices] / baseline_ctr[indices], kind="stable")[:users_per_block]]


def _estimate_share_above(floor: np.ndarray, items: FloorInputs, percentile: float) -> np.ndarray:
    """Return the share of users above `floor`, for log-normal scores fitted to `p40` and `p95`."""
    log_floor, low, high = np.log(np.maximum([floor, items["p40"], items["p95"]], 1e-12))
    low_z, high_z = ndtri(np.array([np.clip(percentile, 1, 90), TOP_USER_PERCENTILE]) / 100)
    return ndtr(-(high_z - (high - log_floor) / np.maximum(high - low, 1e-9) * (high_z - low_z)))
