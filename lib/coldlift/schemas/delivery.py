"""What serving needs to decide a boost: bids, user factors and prices."""

from datetime import datetime
from typing import TypedDict

from coldlift.schemas.fields import Column, Float32, Int32


class UserFactors(TypedDict):
    user_id: Column[str]
    active: Column[Int32]  # the decile of activity
    tired: Column[Int32]  # the cold exposures since the last click on one
    factor: Column[float]
    visit_rate: Column[float]


class Bids(TypedDict):
    user_id: Column[str]
    item_id: Column[str]
    bid: Column[float]


class BoostViews(TypedDict):
    user_id: Column[str]
    item_id: Column[str]
    views: Column[int]


class Curves(TypedDict):
    """Each active trial's bid landscape, and what remains of its stage."""

    item_id: Column[str]
    p40: Column[float]
    floor: Column[float]
    reach: Column[float]
    curve: Column[list[Float32]]
    target: Column[int]
    left: Column[int]  # the remaining budget
    days_left: Column[int]
    shadow: Column[bool]


class Prices(TypedDict):
    slot: Column[datetime]
    valid_until: Column[datetime]
    item_id: Column[str]
    p40: Column[float]
    speed_factor: Column[float]
    floor: Column[float]
    target: Column[int]
    remaining: Column[int]
    reach: Column[float]
    share: Column[float]
    flow: Column[float]  # the expected deliveries per day of traffic
    halt: Column[str | None]
    top_k: Column[Int32]
    experiment: Column[str]
    user_holdout: Column[float]
    edition: Column[int]
    pauses_applied_at: Column[datetime | None]
