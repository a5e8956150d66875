"""Events, their counts, and the features of items and users."""

from datetime import date, datetime
from typing import TypedDict

from coldlift.schemas.fields import Column, Float32, Int32


class Events(TypedDict):
    """A click that arrives after its exposure was recorded is a row with an `exposure` of 0."""

    day: Column[date]
    user_id: Column[str]
    item_id: Column[str]
    event_id: Column[str | None]
    event_time: Column[datetime]
    exposure: Column[Int32]
    click: Column[Int32]
    channel: Column[str]
    source: Column[str | None]
    score_model: Column[str | None]
    score: Column[float | None]
    pay: Column[float | None]
    gmv: Column[float | None]
    outcomes: Column[dict[str, float] | None]


class ChannelCounts(TypedDict):
    natural_exposures: Column[int]
    natural_clicks: Column[int]
    boost_exposures: Column[int]
    boost_clicks: Column[int]


class _CountKeys(TypedDict):
    level: Column[str]  # "item", "user" or "anonymous"
    id: Column[str]
    day: Column[date]


class Counts(_CountKeys, ChannelCounts):
    pass


class _ItemAttributes(TypedDict):
    item_id: Column[str]
    category: Column[str | None]
    seller_id: Column[str | None]
    listed: Column[bool]
    available: Column[bool]
    eligible: Column[bool | None]  # null, like `paused`, for an item that is not listed
    paused: Column[bool | None]
    launched_on: Column[date | None]
    item_tokens: Column[list[Int32] | None]
    item_numbers: Column[list[float] | None]
    item_labels: Column[list[str] | None]
    item_vector: Column[list[Float32] | None]


class ItemFeatures(_ItemAttributes, ChannelCounts):
    category_exposures: Column[int]
    category_clicks: Column[int]


class UserFeatures(TypedDict):
    user_id: Column[str]
    last_seen: Column[date | None]
    user_tokens: Column[list[Int32] | None]
    user_numbers: Column[list[float] | None]
    user_labels: Column[list[str] | None]
    user_vector: Column[list[Float32] | None]
    user_exposures: Column[int]
    user_clicks: Column[int]


class RejectedRows(TypedDict):
    input: Column[str]
    reason: Column[str]
    row: Column[str | None]
    user_id: Column[str | None]
    is_undated: Column[bool]


class RejectedDigests(TypedDict):
    input: Column[str]
    digest: Column[int]
