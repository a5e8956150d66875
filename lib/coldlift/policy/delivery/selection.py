"""Which of a request's candidates are delivered (Eq. 17), in what order, and why the others are not."""

from enum import IntEnum
from typing import TypedDict

import numpy as np

from coldlift.policy.delivery.bidding import compute_price
from coldlift.schemas.fields import Column


class Reason(IntEnum):
    """A candidate gets the first of these that applies. A reason never changes its number."""

    NO_SNAPSHOT = 1
    SHADOW = 2
    EXPIRED = 3
    HELD_OUT = 12
    NOT_ON_TRIAL = 4
    HALTED = 5
    FREQUENCY_CAPPED = 13
    BAD_BID = 6
    UNDER_FLOOR = 7
    UNDER_PRICE = 8
    REPEATED = 9
    OVER_TOP_K = 10
    DELIVERED = 11

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__


class Offers(TypedDict):
    """The candidates of one or more requests, each with its item's row of `prices`."""

    request_index: Column[int]
    priority: Column[int]  # unique to an item, lowest first; negative if the item is not on trial
    bid: Column[float]
    factor: Column[float] | float  # the user's
    is_capped: Column[bool] | bool  # the user has seen the item `bidding.max_views_per_user` times
    p40: Column[float]
    speed_factor: Column[float]
    floor: Column[float]
    remaining: Column[float]


def select_deliveries(offers: Offers, top_k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each offer's `Reason` and price, and the indices of at most `top_k` deliveries per request.

    The indices are sorted by `request_index`, then by `priority`.
    """
    bids, priorities, request_indices = offers["bid"], offers["priority"], offers["request_index"]
    prices = compute_price(offers["p40"], offers["speed_factor"], offers["factor"], offers["floor"])
    reasons = np.full(len(bids), Reason.UNDER_PRICE, np.int8)
    reasons[bids > prices] = Reason.DELIVERED
    reasons[bids <= offers["floor"]] = Reason.UNDER_FLOOR
    reasons[~((bids >= 0) & (bids <= 1))] = Reason.BAD_BID
    reasons[offers["is_capped"]] = Reason.FREQUENCY_CAPPED
    reasons[offers["remaining"] <= 0] = Reason.HALTED
    reasons[priorities < 0] = Reason.NOT_ON_TRIAL

    winning = np.flatnonzero(reasons == Reason.DELIVERED)
    sort_keys = (request_indices[winning] << 32) + priorities[winning]
    distinct = winning[np.unique(sort_keys, return_index=True)[1]]
    requests = request_indices[distinct]
    delivered = distinct[np.arange(len(distinct)) - np.searchsorted(requests, requests) < top_k]
    reasons[winning] = Reason.REPEATED
    reasons[distinct] = Reason.OVER_TOP_K
    reasons[delivered] = Reason.DELIVERED
    return reasons, prices, delivered


def sort_by_priority(item_ids: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Return the indices of `item_ids` in the order in which they win a contested position.

    The smallest `reach` goes first: it takes little from the others, and has the fewest other chances.
    The order is constant all day, so each item's loss to competition is stable enough to be estimated.
    """
    id_order = np.argsort(item_ids, kind="stable")
    return id_order[np.argsort(reach[id_order], kind="stable")]
