"""Alignment, plans and their attribution."""

from datetime import date, datetime
from typing import TypedDict

from coldlift.schemas.fields import Column


class AlignmentRow(TypedDict):
    anchor: str
    mu_score: float
    mu_anchor: float
    scale: float
    rows: int
    score_from: str
    score_model: str | None


class PlanItems(TypedDict):
    plan: Column[str]
    item_id: Column[str]


class PlanExclusions(TypedDict):
    item_id: Column[str]


class PlanParameterRow(TypedDict):
    plan: str
    weight: float
    bias: float
    target_share: float | None
    goal: float | None
    expected_share: float | None
    expected_exposures: int | None
    at_least: bool
    start: date | None
    end: date | None
    curve: list[float] | None


class PlanSlotRow(TypedDict):
    slot: datetime
    valid_until: datetime
    plan: str
    weight: float
    bias: float
    edition: int
    daily_bias: float | None
    daily_until: datetime | None
    pauses_applied_at: datetime | None


class PlanKey(TypedDict):
    plan: str | None  # None for all plans together


class _PlanItemKey(PlanKey):
    item_id: str


class EffectSums(TypedDict):
    exposures: int
    replayed: int
    matched: int
    lift_vv: int
    displaced: int
    value: float
    boost_spent: float
    cost: float
    shapley_cost: float


class PlanEffectRow(_PlanItemKey, EffectSums):
    pass


class PlanRoiRow(PlanKey, EffectSums):
    traffic_share: float | None
    roi: float | None
    replay_match: float | None
    assumed: bool


class ScoreDistributionRow(TypedDict):
    kind: str
    plan: str | None
    score_model: str | None
    rows: int
    percentiles: list[float]
    mean: float
    drift: float | None
    inflation: float | None
    drifted: bool
    inflated: bool


class AnchorRow(TypedDict):
    outcome: str
    score_from: str
    rows: int
    mean: float
    density: float
    volatility: float | None
    calibration_error: float
    top_bin_error: float | None
    recommended: bool
    bin_scores: list[float]
    bin_aligned: list[float]
    bin_outcomes: list[float]
