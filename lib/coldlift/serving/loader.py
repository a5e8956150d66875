"""Loading the latest slot's prices from Delta tables, with the users of the day that they build on."""

import logging
from collections.abc import Hashable
from datetime import datetime

import pyarrow as pa

from coldlift.config.settings import BiddingConfig
from coldlift.serving.delta_reader import DeltaReader, PublishedRun, PublishedSlot
from coldlift.serving.frequency import ViewCounts
from coldlift.serving.snapshot import EMPTY_SNAPSHOT, PriceSnapshot, UserSnapshot
from coldlift.store import tables


class SnapshotLoader:
    """Reads users, or prices, only when they have changed, and merges published views into `view_counts`."""

    def __init__(
        self, warehouse: DeltaReader, view_counts: ViewCounts, *, load_users: bool, load_bids: bool
    ) -> None:
        self._warehouse, self._view_counts = warehouse, view_counts
        self._loads_users, self._loads_bids = load_users, load_bids
        self._slot: PublishedSlot | None = None
        self._prices_version: int | None = None
        self._users_version: Hashable = None

    def load_latest_snapshot(self, now: datetime, current: PriceSnapshot) -> PriceSnapshot:
        """Return the latest slot of a published day that has begun by `now`; `current` if it is unchanged."""
        warehouse = self._warehouse
        prices_version = warehouse.open_table(tables.PRICES).version()
        if not (slot := warehouse.find_latest_slot(tables.PRICES, current.slot_start, now)):
            if self._slot and warehouse.is_complete(self._slot.run.day) and current.slot_start <= now:
                self._slot = self._users_version = None  # the prices of `current` were deleted
                return EMPTY_SNAPSHOT
            return current
        loaded_tables = [tables.USER_FACTORS] * self._loads_users + [tables.BIDS] * self._loads_bids
        users_version = (slot.run, *(warehouse.list_files(table, slot.run) for table in loaded_tables))
        if (slot, prices_version, users_version) == (self._slot, self._prices_version, self._users_version):
            return current

        prices, users = warehouse.read_slot(tables.PRICES, slot), current.users
        if users_version != self._users_version:
            users, views = self._read_users(slot.run), self._read_views(slot.run)
            warehouse.require_unchanged(slot.run)
            bidding = BiddingConfig().model_dump() | slot.run.config.get("bidding", {})
            if self._slot and self._slot.run == slot.run:  # only `forget` deletes users of a published run
                self._view_counts.remove_users(current.users.factors.keys() - users.factors.keys())
            self._view_counts.merge_published_views(views, prices, bidding["max_views_per_user"])
        snapshot = PriceSnapshot(prices, users)
        snapshot.merge_remaining_budgets(current)
        self._slot, self._prices_version, self._users_version = slot, prices_version, users_version
        return snapshot

    def _read_users(self, run: PublishedRun) -> UserSnapshot:
        read_day = self._warehouse.read_day
        return UserSnapshot.from_arrow(
            read_day(tables.USER_FACTORS, run, "user_id", "factor") if self._loads_users else None,
            read_day(tables.BIDS, run, "user_id", "item_id", "bid") if self._loads_bids else None,
        )

    def _read_views(self, run: PublishedRun) -> pa.Table | None:
        if not (self._loads_users and run.row_counts.get(tables.BOOST_VIEWS.name)):
            return None
        if self._warehouse.has_table(tables.BOOST_VIEWS):
            return self._warehouse.read_day(tables.BOOST_VIEWS, run, "user_id", "item_id", "views")
        # A replica may hold only some tables. If the table was lost, the daily jobs refuse to run.
        logging.getLogger("coldlift").warning(
            "The warehouse has no table boost_views, so bidding.max_views_per_user counts only the views "
            "in this process. `bids` still omits each user who has reached it."
        )
        return None
