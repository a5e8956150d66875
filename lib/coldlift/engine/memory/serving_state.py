"""The serving snapshots of `Engine`, loaded from in-memory tables."""

from datetime import date
from itertools import compress

import narwhals as nw
import pandas as pd
import pyarrow as pa

from coldlift.config import Config
from coldlift.engine.memory.backend import MemoryBackend
from coldlift.policy.ids import normalize_ids
from coldlift.serving.frequency import ViewCounts
from coldlift.serving.pauses import ActivePauses
from coldlift.serving.plans import DailyPlanData, PlanSnapshot
from coldlift.serving.snapshot import EMPTY_SNAPSHOT, PriceSnapshot, UserSnapshot
from coldlift.store import tables
from coldlift.store.tables import Table
from coldlift.transforms.frames import to_arrow


class ServingState:
    """What a `Booster` holds in memory, loaded from a `MemoryBackend`."""

    def __init__(self) -> None:
        self.prices, self.view_counts = EMPTY_SNAPSHOT, ViewCounts()
        self._plans: PlanSnapshot | None = None  # loaded on demand, as most simulators do not blend
        self._users_date: date | None = None
        self._plan_data: dict[date, DailyPlanData] = {}  # of the latest date only

    def count_boosts(self, events: pd.DataFrame) -> None:
        """Count boosted `events` as `Booster.count` would have. Budgets already reflect earlier slots."""
        item_ids = normalize_ids(events["item_id"].tolist())
        for user_id, item_id in zip(normalize_ids(events["user_id"].tolist()), item_ids, strict=True):
            self.view_counts.add_view(user_id, item_id)
        is_in_slot = pd.to_datetime(events["event_time"], utc=True) >= self.prices.slot_start
        self.prices.record_exposures([*compress(item_ids, is_in_slot)])

    def load_prices(self, backend: MemoryBackend, config: Config, pauses: ActivePauses) -> None:
        self._plans = None
        if not (price_rows := _read_latest_slot(backend, tables.PRICES)):
            return
        users, run_date = self.prices.users, price_rows["date"][0].as_py()
        if run_date != self._users_date:
            factors, bids, views = _read_partitions(
                backend, run_date, tables.USER_FACTORS, tables.BIDS, tables.BOOST_VIEWS
            )
            users, self._users_date = UserSnapshot.from_arrow(factors, bids), run_date
            self.view_counts.merge_published_views(views, price_rows, config.bidding.max_views_per_user)
        previous, self.prices = self.prices, PriceSnapshot(price_rows, users)
        self.prices.merge_remaining_budgets(previous)
        self.prices.apply_pauses(pauses)

    def load_plans(self, backend: MemoryBackend) -> PlanSnapshot:
        if not self._plans and (slot_rows := _read_latest_slot(backend, tables.PLAN_SLOTS)):
            run_date = slot_rows["date"][0].as_py()
            if run_date not in self._plan_data:
                daily_rows = _read_partitions(backend, run_date, tables.PLAN_ITEMS, tables.ALIGNMENT)
                self._plan_data = {run_date: DailyPlanData.from_arrow(*daily_rows)}
            (exclusions,) = _read_partitions(backend, run_date, tables.PLAN_EXCLUSIONS)
            excluded_ids = frozenset(exclusions["item_id"].to_pylist())
            self._plans = PlanSnapshot.from_arrow(slot_rows, self._plan_data[run_date], excluded_ids)
        return self._plans or PlanSnapshot()


def _read_latest_slot(backend: MemoryBackend, table: Table) -> pa.Table:
    """Return the rows of the latest slot. The newest published day may have none yet, so two are searched."""
    rows = backend.read_table(table, min(backend.history.complete_dates[-2:], default=date.max))
    return to_arrow(rows.filter(nw.col("slot") == nw.col("slot").max()))


def _read_partitions(backend: MemoryBackend, run_date: date, *source_tables: Table) -> list[pa.Table]:
    return [to_arrow(backend.read_table(table, run_date, run_date)) for table in source_tables]
