"""Potentials and the state of trials."""

from datetime import date
from typing import TypedDict

from coldlift.schemas.fields import Column, Int32, NullAsFalse, NullAsZero


class UserSample(TypedDict):
    user_id: Column[str]


class Potentials(TypedDict):
    item_id: Column[str]
    p40: Column[float]
    p95: Column[float]
    rank: Column[float | None]  # null, like `stage`, only between the two writes of a large catalog
    stage: Column[NullAsZero[Int32]]


class TrialState(TypedDict):
    """All but `item_id` are null for an item that is graded for the first time."""

    item_id: Column[str]
    status: Column[str | None]
    stage: Column[NullAsZero[Int32]]
    budget: Column[NullAsZero[int]]
    spent: Column[NullAsZero[int]]
    clicks: Column[NullAsZero[int]]
    stage_exposures: Column[NullAsZero[int]]
    stage_clicks: Column[NullAsZero[int]]
    target: Column[NullAsZero[int]]
    gamma: Column[float | None]
    min_exposures: Column[NullAsZero[Int32]]
    rule: Column[str | None]
    queued_on: Column[date | None]
    enrolled_on: Column[date | None]
    admitted_on: Column[date | None]
    entered_on: Column[date | None]
    deadline: Column[date | None]
    ended_on: Column[date | None]
    extended: Column[NullAsFalse]
    shadow: Column[NullAsFalse]
    excess: Column[NullAsZero[int]]
    unlogged: Column[NullAsZero[int]]


class Verdicts(TrialState):
    """The state of trials after their evaluation, and before admission."""

    action: Column[str | None]
    reason: Column[str | None]
    from_stage: Column[NullAsZero[Int32]]
    graded_stage: Column[NullAsZero[Int32]]
    stopped: Column[NullAsFalse]
    paused: Column[NullAsFalse]
    verdict_exposures: Column[NullAsZero[int]]
    verdict_clicks: Column[NullAsZero[int]]
    rank: Column[float | None]
    benchmark_ctr: Column[float | None]
    threshold: Column[float | None]
    turn_by_rank: Column[float | None]  # this and `turn_by_wait` are admission priorities, lowest first
    turn_by_wait: Column[float | None]


class TransitionRow(TypedDict):
    item_id: str
    action: str
    from_stage: Int32
    to_stage: Int32
    exposures: int
    clicks: int
    benchmark_ctr: float | None
    threshold: float | None
    reason: str | None
