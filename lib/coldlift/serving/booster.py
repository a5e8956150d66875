"""`Booster`: a serving process's last valid snapshot of a warehouse, and the thread that refreshes it."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Self

from deltalake.exceptions import DeltaError
from numpy.typing import ArrayLike

from coldlift.config.secrets import extract_secrets, redact_message
from coldlift.errors import ConfigError, DataError
from coldlift.policy.blending.slates import MAX_CANDIDATES
from coldlift.policy.ids import normalize_id, normalize_ids
from coldlift.serving.blend import Blend
from coldlift.serving.decision import Decision
from coldlift.serving.delta_reader import DeltaReader
from coldlift.serving.frequency import DeliveredId, ViewCounts
from coldlift.serving.loader import SnapshotLoader
from coldlift.serving.pauses import UNKNOWN_PAUSES, load_pause_commands
from coldlift.serving.plans import PlanSnapshot, load_plan_snapshot
from coldlift.serving.snapshot import EMPTY_SNAPSHOT
from coldlift.store import tables

_logger = logging.getLogger("coldlift")
_last_decision: ContextVar[Decision | None] = ContextVar("last_decision", default=None)


class Booster:
    """Makes request-time decisions from the latest published snapshot. It is thread-safe.

    A failure to load a snapshot is logged and stored in `error`, and is never raised in a request.

    Args:
        warehouse: A directory, a URI, or each table's location by name.
        users: Whether to hold `user_factors` in memory. If not, pass `factor` to `decide`.
        bids: Whether to hold `bids` in memory, so that `decide` needs no candidates.
        refresh_seconds: The interval of the background refresh, or None for no thread.
        storage_options: Options for `deltalake`, such as the credentials of an object store.
        clock: Returns the current time, with a time zone.

    Raises:
        ConfigError: `warehouse` is not a Coldlift warehouse.
    """

    def __init__(
        self,
        warehouse: str | Path | Mapping[str, str],
        *,
        users: bool = True,
        bids: bool = False,
        refresh_seconds: float | None = 30,
        storage_options: Mapping[str, str] | None = None,
        clock: Callable[[], datetime] = partial(datetime.now, UTC),  # noqa: B008
    ) -> None:
        self._warehouse = DeltaReader(warehouse, storage_options or {})
        self._view_counts, self._plans, self._pauses = ViewCounts(), PlanSnapshot(), UNKNOWN_PAUSES
        self._snapshot_loader = SnapshotLoader(
            self._warehouse, self._view_counts, load_users=users, load_bids=bids
        )
        self._has_users, self._has_bids, self._clock = users, bids, clock
        self._snapshot = EMPTY_SNAPSHOT
        self._refresh_lock, self._closed_event = threading.Lock(), threading.Event()
        self._secrets = extract_secrets({"warehouse": str(warehouse), "options": dict(storage_options or {})})
        self._has_reported_unknown_viewer = False
        self.error: str | None = None
        with suppress(OSError, DeltaError):  # a storage outage, which `refresh` reports
            self._warehouse.require_warehouse()
        if not all(map(self._warehouse.has_location, (tables.PAUSES, tables.PAUSED_ITEMS))):
            _logger.warning(
                "warehouse lacks pauses or paused_items, so a pause applies only from the next slot."
            )
        self.refresh()
        if refresh_seconds is not None:
            threading.Thread(target=self._run_refresh_loop, args=(refresh_seconds,), daemon=True).start()

    @property
    def valid_until(self) -> datetime:
        """The time at which boosting stops, unless a refresh loads newer prices."""
        return self._snapshot.valid_until

    def decide(
        self,
        user_id: object,
        item_ids: Iterable[object] | None = None,
        bids: ArrayLike | None = None,
        *,
        factor: float | None = None,
    ) -> Decision:
        """Decide which candidates to boost for one request, by AliBoost Eq. 17 and `bidding.top_k`.

        Args:
            user_id: The request's user, or None for a logged-out one.
            item_ids: The candidates. By default, the user's rows of the table `bids`.
            bids: The predicted click probability of each of `item_ids`.
            factor: The user's price factor. By default, that of the table `user_factors`.

        Returns:
            The `delivered` ids, and the `reasons` of all candidates.

        Raises:
            ConfigError: An argument is omitted, and the table that would supply it is not loaded.
            DataError: An id or `factor` is invalid, there are too many candidates, or `bids` has
                another length.
        """
        snapshot, user_id = self._snapshot, normalize_id(user_id)
        if item_ids is None:
            if not self._has_bids:
                raise ConfigError("Give item_ids and bids, or use Booster(warehouse, bids=True).")
            stored_ids, bids = snapshot.users.bids.get(user_id, ((), ()))
            ids = list(stored_ids)
        else:
            ids = _normalize_candidate_ids(item_ids)
        if factor is None:
            if not self._has_users:
                raise ConfigError("With users=False, give each user's factor from user_factors.")
            factor = snapshot.users.get_factor(user_id)
        elif not factor > 0:
            raise DataError(f"factor is {factor}, and must be positive. For an unknown user, give 1.")
        decision = snapshot.decide_request(user_id, ids, bids, factor, self._clock(), self._view_counts)
        _last_decision.set(decision)
        return decision

    def blend(
        self,
        item_ids: Iterable[object],
        scores: ArrayLike,
        slots: int,
        *,
        delivered: Iterable[object] = (),
        score_model: object = None,
    ) -> Blend:
        """Order one request's candidates by aligned score plus the plans' boosts (Uniboost Eq. 1 to 3).

        Args:
            item_ids: The candidates. A repeated id counts once, with its highest score.
            scores: The raw score of each of `item_ids`.
            slots: The number of items in the slate.
            delivered: From `decide`. The first `bidding.top_k` are the members of the plan `cold_start`.
            score_model: The name of the model that gave `scores`, as in `inputs.events`.

        Returns:
            The `shown` and `boosted` ids, and the terms of each final score.

        Raises:
            DataError: An id is invalid, `slots` is negative, there are too many candidates, `scores` has
                another length, or an id of `delivered` is not in `item_ids`.
        """
        if slots < 0:
            raise DataError(f"A slate cannot have {slots} slots.")
        ids, delivered_ids = _normalize_candidate_ids(item_ids), _normalize_delivered_ids(delivered)
        if missing_ids := set(delivered_ids).difference(ids):
            raise DataError(
                f"{min(missing_ids)} is delivered, but is not among item_ids. Add it, with its score."
            )
        members = {item_id: item_id for item_id in [*dict.fromkeys(delivered_ids)][: self._snapshot.top_k]}
        model = normalize_id(score_model)
        return self._plans.blend_request(ids, scores, members, int(slots), model, self._clock(), self._pauses)

    def count(self, item_ids: Iterable[object], user_id: object = None) -> None:
        """Count boosted items that were shown against their budgets and their user's cap, in this process.

        Args:
            item_ids: The boosted items that were shown.
            user_id: Who saw them. By default, the user that an id from `delivered` or `boosted` carries, or
                else the user of the last decision in this thread or task, if that delivered the item.

        Raises:
            DataError: An id is invalid, or `item_ids` is a single string.
        """
        ids = _normalize_delivered_ids(item_ids)
        for item_id in compress(ids, self._snapshot.record_exposures(ids)):
            viewer_id = _find_viewer_id(item_id) if user_id is None else normalize_id(user_id)
            if viewer_id is not None:
                self._view_counts.add_view(viewer_id, item_id)
            elif not self._has_reported_unknown_viewer:
                self._has_reported_unknown_viewer = True
                _logger.warning("count cannot apply bidding.max_views_per_user to plain ids. Give user_id=.")

    def refresh(self) -> None:
        """Load any newer pauses, prices and plans. A failure sets `error`, and keeps the current snapshot."""
        with self._refresh_lock:
            now, errors = self._clock(), list[str]()
            with _collect_errors(errors, self._secrets):
                self._warehouse.sync_runs()
                with _collect_errors(errors, self._secrets):  # first, so that a pause waits for no other load
                    self._pauses = load_pause_commands(self._warehouse)
                    self._snapshot.apply_pauses(self._pauses)
                with _collect_errors(errors, self._secrets):
                    snapshot = self._snapshot_loader.load_latest_snapshot(now, self._snapshot)
                    snapshot.apply_pauses(self._pauses)
                    self._snapshot = snapshot
                self._plans = load_plan_snapshot(self._warehouse, now, self._plans)
            self.error = next(iter(errors), None)
            if self.error:
                _logger.warning("Coldlift cannot load a snapshot, and keeps the one it has. %s", self.error)

    def close(self) -> None:
        """Stop the background refresh. Decisions continue from the current snapshot until it expires."""
        self._closed_event.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run_refresh_loop(self, refresh_seconds: float) -> None:
        while not self._closed_event.wait(refresh_seconds):
            self.refresh()


def _normalize_candidate_ids(item_ids: Iterable[object]) -> list[str]:
    if len(ids := normalize_ids(item_ids)) > MAX_CANDIDATES:
        raise DataError(f"There are {len(ids):,} candidates, and a request may have {MAX_CANDIDATES:,}.")
    return ids


def _normalize_delivered_ids(item_ids: Iterable[object]) -> list[str]:
    """Return `normalize_ids(item_ids)`, except that a `DeliveredId` keeps its `user_id`."""
    values = item_ids if isinstance(item_ids, str | bytes) else list(item_ids)
    pairs = zip(values, normalize_ids(values), strict=True)
    return [value if isinstance(value, DeliveredId) else text for value, text in pairs]


def _find_viewer_id(item_id: str) -> str | None:
    if isinstance(item_id, DeliveredId):
        return item_id.user_id
    decision = _last_decision.get()
    return decision.user_id if decision and item_id in decision.delivered else None


@contextmanager
def _collect_errors(errors: list[str], secrets: Iterable[str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        errors.append(redact_message(f"{type(error).__name__}: {error}", secrets))
