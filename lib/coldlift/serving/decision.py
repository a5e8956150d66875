"""The result of `Booster.decide`."""

from dataclasses import dataclass

import numpy as np

from coldlift.policy.delivery.pacing import HALT_DESCRIPTIONS
from coldlift.policy.delivery.selection import Reason
from coldlift.serving.frequency import tag_with_user

_REASON_TEMPLATES = {
    Reason.NO_SNAPSHOT: "no prices have been loaded",
    Reason.SHADOW: "shadow mode is on",
    Reason.EXPIRED: "the prices have expired",
    Reason.HELD_OUT: "the user is held out of boosting",
    Reason.NOT_ON_TRIAL: "it is not on trial",
    Reason.FREQUENCY_CAPPED: "the user has seen it as often as bidding.max_views_per_user allows",
    Reason.BAD_BID: "bid {bid:.4g} is not a probability from 0 to 1",
    Reason.UNDER_FLOOR: "bid {bid:.4g} does not clear the item's floor; the price is {price:.4g}",
    Reason.UNDER_PRICE: "bid {bid:.4g} does not beat the price of {price:.4g}",
    Reason.REPEATED: "it is among the candidates more than once",
    Reason.OVER_TOP_K: "bid {bid:.4g} beats the price of {price:.4g}, but top_k others go first",
    Reason.DELIVERED: "bid {bid:.4g} beats the price of {price:.4g}",
}
_REASONS_BY_CODE = np.array([None, *sorted(Reason)], object)


@dataclass(frozen=True)
class Decision:
    """Which candidates to boost. Each array but `delivered_indices` has a value for each of `item_ids`."""

    item_ids: list[str]
    bids: np.ndarray
    prices: np.ndarray  # NaN for an item that is not on trial
    reason_codes: np.ndarray
    halts: np.ndarray  # the `halt` of a candidate whose reason is `HALTED`
    delivered_indices: np.ndarray  # into `item_ids`, by priority
    user_id: str = ""

    @property
    def reasons(self) -> np.ndarray:
        """The `Reason` of each candidate."""
        return _REASONS_BY_CODE[self.reason_codes]

    @property
    def delivered(self) -> list[str]:
        """The ids of the items to boost, by priority. If the slate cannot hold all, take the first ones."""
        indices = self.delivered_indices.tolist()
        return [tag_with_user(self.item_ids[index], self.user_id) for index in indices]

    def explain(self) -> list[str]:
        """Return a sentence for each candidate, with the reason for its outcome."""
        lines = []
        for item_id, bid, price, reason, halt in zip(
            self.item_ids, self.bids, self.prices, self.reasons, self.halts, strict=True
        ):
            if reason == Reason.HALTED:
                detail = HALT_DESCRIPTIONS[halt or "spent"]
            else:
                detail = _REASON_TEMPLATES[reason].format(bid=bid, price=price)
            lines.append(f"{item_id} is {'' if reason == Reason.DELIVERED else 'not '}delivered: {detail}")
        return lines
