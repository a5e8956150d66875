"""One slot's prices and one day's users, held in memory, and the delivery decisions made from them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from coldlift.config.settings import ExperimentConfig
from coldlift.errors import DataError
from coldlift.policy.delivery.bidding import UNKNOWN_USER_FACTOR
from coldlift.policy.delivery.selection import Offers, Reason, select_deliveries, sort_by_priority
from coldlift.policy.holdouts import is_held_out
from coldlift.schemas.delivery import Prices
from coldlift.schemas.fields import to_arrow_schema
from coldlift.serving.decision import Decision
from coldlift.serving.frequency import ViewCounts
from coldlift.serving.pauses import NOT_PAUSED, ActivePauses

_PRICING_COLUMNS = ("p40", "speed_factor", "floor", "remaining")
_REMAINING_INDEX = _PRICING_COLUMNS.index("remaining")
_UNIX_EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True)
class UserSnapshot:
    """A published day's price factors and bids, by `user_id`."""

    factors: Mapping[str, float] = field(default_factory=dict)
    bids: Mapping[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)  # item ids, and bids

    @classmethod
    def from_arrow(cls, factor_rows: pa.Table | None, bid_rows: pa.Table | None) -> Self:
        """Convert a day's rows of `user_factors` and of `bids`. A table that is not loaded is None."""
        factors, bids_by_user = {}, {}
        if factor_rows:
            user_ids = factor_rows["user_id"].to_numpy()
            factors = dict(zip(user_ids, factor_rows["factor"].to_numpy().tolist(), strict=True))
        if bid_rows:
            rows = bid_rows.to_pandas(strings_to_categorical=True)
            # Dictionary-encoded, so that all bids for one item share one string object.
            item_ids = rows["item_id"].cat.categories.to_numpy(object)[rows["item_id"].cat.codes]
            bids, groups = rows["bid"].to_numpy(), rows.groupby("user_id", observed=True).indices
            bids_by_user = {user_id: (item_ids[group], bids[group]) for user_id, group in groups.items()}
        return cls(factors, bids_by_user)

    def get_factor(self, user_id: str) -> float:
        return self.factors.get(user_id, UNKNOWN_USER_FACTOR)


class PriceSnapshot:
    """One slot's rows of `prices`, with the `users` of the day that they were computed from."""

    def __init__(self, price_rows: pa.Table, users: UserSnapshot) -> None:
        (slot,) = price_rows.slice(0, 1).to_pylist() or [{}]  # for the columns that all rows share
        self.slot_start: datetime = slot.get("slot", _UNIX_EPOCH)
        self.valid_until: datetime = pc.max(price_rows["valid_until"]).as_py() or _UNIX_EPOCH
        self.top_k: int = slot.get("top_k", 0)
        self.users, self._experiment = users, ExperimentConfig()
        if slot.get("user_holdout"):
            self._experiment = ExperimentConfig(name=slot["experiment"], user_holdout=slot["user_holdout"])
        item_ids = price_rows["item_id"].to_numpy()
        order = sort_by_priority(item_ids, price_rows["reach"].to_numpy())
        # Indexed by 64-bit hash: a dict would take three cache misses for each candidate.
        self._priority_index = pd.Index(_hash_ids(item_ids[order]))
        self._get_priorities([""])  # builds the hash table now, and not in the first request
        # An item's values are adjacent in memory. The last row, at index -1, is for items not on trial.
        matrix = np.column_stack([price_rows[name].to_numpy()[order] for name in _PRICING_COLUMNS])
        self._pricing_matrix = np.vstack([matrix, np.full(len(_PRICING_COLUMNS), np.nan)])
        self._halts = price_rows["halt"].to_numpy()[order]
        self._pauses_applied_at = slot.get("pauses_applied_at")
        self._pause_state, self._is_paused = NOT_PAUSED, np.zeros(len(self._pricing_matrix), bool)

    def decide_request(
        self,
        user_id: str,
        item_ids: list[str],
        bids: ArrayLike | None,
        factor: float,
        now: datetime,
        view_counts: ViewCounts,
    ) -> Decision:
        """Decide which of one request's `item_ids` to deliver, with the reason for each."""
        bids = np.asarray(() if bids is None else bids, float)
        if bids.shape != (len(item_ids),):
            raise DataError(
                f"There are {len(item_ids):,} candidates and {bids.size:,} bids. Give one bid for each."
            )
        priorities, capped_ids = self._get_priorities(item_ids), view_counts.get_capped_items(user_id)
        is_capped = np.isin(priorities, self._get_priorities(capped_ids)) if capped_ids else False
        offers = self._build_offers(np.zeros_like(priorities), priorities, bids, factor, is_capped)
        reasons, prices, indices = select_deliveries(offers, self.top_k)
        if blocking_reason := self._find_blocking_reason(user_id, now):
            reasons[:], indices = blocking_reason, indices[:0]
        halts, is_halted = np.empty(len(item_ids), object), reasons == Reason.HALTED
        halted = priorities[is_halted]
        halts[is_halted] = np.where(self._is_paused[halted], "paused", self._halts[halted])
        return Decision(item_ids, bids, prices, reasons, halts, indices, user_id)

    def decide_batch(
        self, user_ids: Sequence[str], now: datetime, view_counts: ViewCounts, top_k: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Decide a request for each of `user_ids` from its published bids, as `decide_request` would.

        Returns:
            For each delivery, the index into `user_ids` and the item id, by index and then by priority.
        """
        eligible = {
            index: user_id
            for index, user_id in enumerate(user_ids)
            if user_id in self.users.bids and not self._find_blocking_reason(user_id, now)
        }
        if not eligible:
            return np.zeros(0, int), np.zeros(0, object)
        id_arrays, bid_arrays = zip(*(self.users.bids[user_id] for user_id in eligible.values()), strict=True)
        item_ids, bid_counts = np.concatenate(id_arrays), [*map(len, id_arrays)]
        request_indices, priorities = np.repeat([*eligible], bid_counts), self._get_priorities(item_ids)
        factors = np.repeat([*map(self.users.get_factor, eligible.values())], bid_counts)
        is_capped = np.zeros(len(item_ids), bool)
        for user_id, ids, end in zip(eligible.values(), id_arrays, np.cumsum(bid_counts), strict=True):
            if capped_ids := view_counts.get_capped_items(user_id):
                is_capped[end - len(ids) : end] = np.isin(ids, capped_ids)
        offers = self._build_offers(
            request_indices, priorities, np.concatenate(bid_arrays), factors, is_capped
        )
        _, _, indices = select_deliveries(offers, self.top_k if top_k is None else top_k)
        return request_indices[indices], item_ids[indices]

    def record_exposures(self, item_ids: list[str]) -> np.ndarray:
        """Decrement `remaining` for each of `item_ids`, and return whether each is on trial."""
        priorities = self._get_priorities(item_ids)
        np.subtract.at(self._pricing_matrix[:, _REMAINING_INDEX], priorities, 1)
        return priorities >= 0

    def merge_remaining_budgets(self, previous: Self) -> None:
        """If `previous` is of the same slot, cap `remaining` at its values, since the log may lag behind."""
        if previous.slot_start == self.slot_start:
            indices = previous._priority_index.get_indexer(self._priority_index)
            was_served = np.append(~previous._halts.astype(bool), False)[indices]
            remaining = self._pricing_matrix[:-1, _REMAINING_INDEX]
            limits = previous._pricing_matrix[indices, _REMAINING_INDEX]
            np.minimum(remaining, limits, out=remaining, where=was_served)

    def apply_pauses(self, pauses: ActivePauses) -> None:
        """Halt the items that `pauses` stops by commands newer than this slot's prices."""
        state = pauses.get_state_after(self._pauses_applied_at)
        if state is not self._pause_state:
            is_paused = np.full(len(self._pricing_matrix), state.is_global)
            is_paused[self._get_priorities(state.is_paused_by_item)] = [*state.is_paused_by_item.values()]
            self._pause_state, self._is_paused = state, is_paused

    def _build_offers(
        self,
        request_indices: np.ndarray,
        priorities: np.ndarray,
        bids: np.ndarray,
        factors: np.ndarray | float,
        is_capped: np.ndarray | bool,
    ) -> Offers:
        p40, speed_factor, floor, remaining = self._pricing_matrix.take(priorities, axis=0).T
        remaining[self._is_paused[priorities]] = 0
        return Offers(
            request_index=request_indices,
            priority=priorities,
            bid=bids,
            factor=factors,
            is_capped=is_capped,
            p40=p40,
            speed_factor=speed_factor,
            floor=floor,
            remaining=remaining,
        )

    def _get_priorities(self, item_ids: Collection[str]) -> np.ndarray:
        return self._priority_index.get_indexer(_hash_ids(item_ids))

    def _find_blocking_reason(self, user_id: str, now: datetime) -> Reason | None:
        """Return the reason for which `user_id` gets no delivery at all, if there is one."""
        if self is EMPTY_SNAPSHOT:
            return Reason.NO_SNAPSHOT
        if self.valid_until <= self.slot_start:
            return Reason.SHADOW
        if now >= self.valid_until:
            return Reason.EXPIRED
        return Reason.HELD_OUT if is_held_out("user", user_id, self._experiment) else None


def _hash_ids(ids: Collection[str]) -> np.ndarray:
    return np.fromiter(map(hash, ids), np.int64, len(ids))


EMPTY_SNAPSHOT = PriceSnapshot(to_arrow_schema(Prices).empty_table(), UserSnapshot())
