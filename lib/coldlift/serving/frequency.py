"""The frequency cap: how many times each user has been shown each boosted item."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from threading import Lock

import pyarrow as pa


class DeliveredId(str):
    """An item id that carries its `user_id`, so that `Booster.count` finds it in any slice of `delivered`."""

    user_id: str


def tag_with_user(item_id: str, user_id: str) -> DeliveredId:
    tagged = DeliveredId(item_id)
    tagged.user_id = user_id
    return tagged


class ViewCounts:
    """The published views, and those counted in this process. A user's key is a hash, never the id."""

    def __init__(self) -> None:
        self._views: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._max_views: int | None = None
        self._lock = Lock()

    def add_view(self, user_id: str, item_id: str) -> None:
        with self._lock:
            self._views[hash(user_id)][sys.intern(str(item_id))] += 1

    def get_capped_items(self, user_id: str) -> list[str]:
        """Return the items that `user_id` has seen `max_views` times."""
        if self._max_views is None:
            return []
        with self._lock:
            views: Mapping[str, int] = self._views.get(hash(user_id), {})
            return [item_id for item_id, view_count in views.items() if view_count >= self._max_views]

    def remove_users(self, user_ids: Iterable[str]) -> None:
        for user_id in user_ids:
            with self._lock:
                self._views.pop(hash(user_id), None)

    def merge_published_views(
        self, view_rows: pa.Table | None, price_rows: pa.Table, max_views: int | None
    ) -> None:
        """Raise each count to that in `view_rows`, of `boost_views`. Drop items that `price_rows` lacks."""
        trial_ids, self._max_views = set(price_rows["item_id"].to_pylist()), max_views
        columns = view_rows.select(["user_id", "item_id", "views"]).columns if view_rows else []
        for user_id, item_id, view_count in zip(*(column.to_pylist() for column in columns), strict=True):
            with self._lock:  # for each row, so that no request waits for the whole merge
                views = self._views[hash(user_id)]
                views[sys.intern(item_id)] = max(views[item_id], view_count)
        with self._lock:
            user_keys = list(self._views)
        for user_key in user_keys:
            with self._lock:
                views = self._views.pop(user_key)
                if retained := {item_id: count for item_id, count in views.items() if item_id in trial_ids}:
                    self._views[user_key] = Counter(retained)
