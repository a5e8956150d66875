"""Boosted views by user and item, for the frequency cap and to exclude repeated views from evaluations."""

from collections.abc import Collection
from datetime import date

import narwhals as nw

from coldlift.policy.trials.stage_evaluation import MAX_COUNTED_VIEWS_PER_USER
from coldlift.transforms.frames import Frame, union_frames

_PAIR_KEY = ["user_id", "item_id"]


def accumulate_boost_views(previous_views: Frame, new_events: Frame) -> Frame:
    """Return the rows of `boost_views`: `previous_views` plus the boosted exposures in `new_events`."""
    new_views = new_events.filter(nw.col("channel") == "boost").select(*_PAIR_KEY, views="exposure")
    all_views = union_frames(previous_views.select(*_PAIR_KEY, "views"), new_views)
    return all_views.group_by(_PAIR_KEY).agg(views=nw.col("views").sum())


def count_excess_exposures(
    previous_views: Frame, new_events: Frame, days_without_clicks: Collection[date]
) -> Frame:
    """Return the `excess_exposures` and `excess_clicks` among boosted `new_events`, by `item_id` and `day`.

    They are those after a user's first `MAX_COUNTED_VIEWS_PER_USER` views of the item, and all of those on
    `days_without_clicks`.
    """
    exposures = nw.col("exposures")
    by_day = new_events.filter(nw.col("channel") == "boost").group_by(*_PAIR_KEY, "day")
    pairs = by_day.agg(exposures=nw.col("exposure").cast(nw.Int64).sum(), clicks=nw.col("click").sum())
    pairs = pairs.join(previous_views.select(*_PAIR_KEY, "views"), _PAIR_KEY, "left")
    views = nw.col("views").fill_null(0) + exposures.cum_sum().over(_PAIR_KEY, order_by="day")
    pairs = pairs.with_columns(over_limit=views - MAX_COUNTED_VIEWS_PER_USER)
    # A late click has no exposure, and is excess if the pair is over the limit.
    share = (nw.col("over_limit") / exposures.clip(1)).clip(0.0, 1.0)
    share = nw.when(nw.col("day").is_in(list(days_without_clicks))).then(1.0).otherwise(share)
    sums = {f"excess_{name}": _round_half_up(nw.col(name) * share).sum() for name in ("exposures", "clicks")}
    return pairs.group_by("item_id", "day").agg(**sums)


def _round_half_up(values: nw.Expr) -> nw.Expr:
    """Polars rounds half to even, and `floor(values + 0.5)` would round up the largest double below 0.5."""
    return (((values * 2).floor() + 1) / 2).floor().cast(nw.Int64)
