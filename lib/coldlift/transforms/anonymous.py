"""Anonymous traffic: a placeholder `user_id` for logged-out visitors, a crawler, or a bot."""

import narwhals as nw
import pyarrow as pa
import pyarrow.compute as pc

from coldlift.policy.ids import PLACEHOLDER_USER_IDS
from coldlift.transforms.counts import count_events_by_id, filter_counts
from coldlift.transforms.frames import (
    Frame,
    add_local_date,
    from_arrow,
    mark_broadcast,
    to_arrow,
    union_frames,
)

# An account is anonymous on a day with over this many exposures, and over this multiple of a busy user's.
MIN_ANONYMOUS_EXPOSURES, BUSY_USER_MULTIPLE, BUSY_USER_QUANTILE = 100, 10, 0.9

_MAX_ACCOUNT_DAYS = 100_000
_MIN_SHARE_TO_WARN = 0.01
_ACCOUNT_KEY = ["user_id", "day"]


def find_anonymous_accounts(counts: Frame) -> pa.Table:
    """Return the `user_id`, `day` and `exposures` of each anonymous account in `counts`, largest first."""
    user_days = filter_counts(counts, "user").select(*_ACCOUNT_KEY, "exposures")
    busy_user = user_days.select(busy_exposures=nw.col("exposures").quantile(BUSY_USER_QUANTILE, "linear"))
    limit = nw.max_horizontal(nw.col("busy_exposures") * BUSY_USER_MULTIPLE, nw.lit(MIN_ANONYMOUS_EXPOSURES))
    is_placeholder = nw.col("user_id").str.to_lowercase().is_in(PLACEHOLDER_USER_IDS)
    rows = user_days.join(mark_broadcast(busy_user), how="cross")
    accounts = rows.filter((nw.col("exposures") > limit) | is_placeholder).drop("busy_exposures")
    accounts = accounts.sort("exposures", *_ACCOUNT_KEY, descending=[True, False, False])
    return to_arrow(accounts.head(_MAX_ACCOUNT_DAYS))


def count_events_with_anonymous(events: Frame, accounts: pa.Table) -> Frame:
    """Return the rows of `counts`, with the natural events of `accounts` only at the level "anonymous".

    Their boosted events still count for the item, whose budget they spend.
    """
    flags = _to_account_keys(events, accounts).with_columns(is_anonymous=nw.lit(True))
    rows = events.join(flags, on=_ACCOUNT_KEY, how="left")
    is_user, is_boost = nw.col("is_anonymous").is_null(), nw.col("channel") == "boost"
    # Boosted events count as zero here, so that an account with no other events still has a row.
    natural_part = {name: nw.when(is_boost).then(0).otherwise(name) for name in ("exposure", "click")}
    return union_frames(
        count_events_by_id(rows.filter(is_user | is_boost), "item_id", "item"),
        count_events_by_id(rows.filter(is_user), "user_id", "user"),
        count_events_by_id(rows.filter(~is_user).with_columns(**natural_part), "user_id", "anonymous"),
    )


def select_anonymous_events(exposures: Frame, timezone: str) -> Frame:
    """Return the rows of anonymous accounts in `exposures`, a log that `ingest` has not counted."""
    rows = add_local_date(exposures, "day", "event_time", timezone)
    counts = count_events_by_id(rows.with_columns(exposure=nw.lit(1), click=nw.lit(0)), "user_id", "user")
    if not len(accounts := find_anonymous_accounts(counts)):
        return rows.head(0)
    return rows.join(_to_account_keys(rows, accounts), on=_ACCOUNT_KEY, how="semi")


def exclude_anonymous_accounts(events: Frame, counts: Frame) -> Frame:
    """Return `events` without those of any account that is anonymous on a day of `counts`."""
    accounts = counts.filter(nw.col("level") == "anonymous").select(user_id=nw.col("id"))
    return events.join(mark_broadcast(accounts), on="user_id", how="anti")


def list_anonymous_warnings(accounts: pa.Table, event_count: int) -> list[str]:
    share = (pc.sum(accounts["exposures"]).as_py() or 0) / max(event_count, 1)
    if share < _MIN_SHARE_TO_WARN:
        return []
    return [
        f"{share:.0%} of events are anonymous traffic, from a placeholder or outsized user_id such as "
        f"{accounts['user_id'][0].as_py()!r}. They are left out of benchmarks, the cap, audiences and lift."
    ]


def _to_account_keys(events: Frame, accounts: pa.Table) -> Frame:
    return mark_broadcast(from_arrow(accounts.select(_ACCOUNT_KEY), like=events))
