"""Each user's price factor (Eq. 22), from their recent activity and fatigue."""

from typing import NamedTuple, TypedDict

import narwhals as nw
import numpy as np

from coldlift.policy.delivery.bidding import compute_activity_decile, compute_user_factor
from coldlift.schemas.delivery import UserFactors
from coldlift.schemas.fields import Column, NullAsZero
from coldlift.transforms.counts import filter_counts
from coldlift.transforms.frames import Frame, apply_rule, repartition_rows, to_arrow


class UserActivity(NamedTuple):
    """A histogram of recent users by exposures. Ten billion events give at most 150,000 distinct totals."""

    exposure_totals: np.ndarray  # the distinct totals, ascending
    user_counts_below: np.ndarray  # for each total, the users with fewer exposures
    user_count: int
    visit_count: int  # a visit is a day on which a user had events

    def compute_visit_rate(self, day_count: int) -> float:
        return self.visit_count / (self.user_count * day_count)


class _UserTotals(TypedDict):
    user_id: Column[str]
    exposures: Column[int]
    visits: Column[int]
    fatigue: Column[NullAsZero[int]]


def summarize_user_activity(recent_counts: Frame) -> UserActivity:
    groups = _aggregate_user_activity(recent_counts).group_by("exposures")
    histogram = to_arrow(groups.agg(users=nw.len(), visits=nw.col("visits").sum())).sort_by("exposures")
    exposures, users, visits = (column.to_numpy().astype(np.int64) for column in histogram.columns)
    return UserActivity(exposures, np.cumsum(users) - users, int(users.sum()), int(visits.sum()))


def compute_user_factors(
    recent_counts: Frame, cold_events: Frame, activity: UserActivity, day_count: int
) -> Frame:
    """Return the rows of `user_factors` for the users of `recent_counts`, which covers `day_count` days."""

    def compute_factors(users: _UserTotals) -> UserFactors:
        indices = np.searchsorted(activity.exposure_totals, users["exposures"])
        deciles = compute_activity_decile(activity.user_counts_below[indices], activity.user_count)
        return UserFactors(
            user_id=users["user_id"],
            active=deciles,
            tired=users["fatigue"],
            factor=compute_user_factor(users["fatigue"], deciles),
            visit_rate=users["visits"] / day_count,
        )

    totals = _aggregate_user_activity(recent_counts).join(
        _count_fatigue(cold_events), on="user_id", how="left"
    )
    return apply_rule(totals, compute_factors, _UserTotals, UserFactors)


def _aggregate_user_activity(recent_counts: Frame) -> Frame:
    # Late events give a day several rows. Without the repartition, the distinct count would shuffle twice.
    groups = repartition_rows(filter_counts(recent_counts, "user"), "user_id").group_by("user_id")
    return groups.agg(exposures=nw.col("exposures").sum(), visits=nw.col("day").n_unique())


def _count_fatigue(cold_events: Frame) -> Frame:
    """Return each user's `fatigue`: the exposures in `cold_events` after the last click in it."""
    clicks = cold_events.filter(nw.col("click") == 1).group_by("user_id").agg(last_click=nw.max("event_time"))
    is_after_click = nw.col("last_click").is_null() | (nw.col("event_time") > nw.col("last_click"))
    unclicked = cold_events.join(clicks, on="user_id", how="left").filter(is_after_click)
    return unclicked.group_by("user_id").agg(fatigue=nw.col("exposure").sum())
