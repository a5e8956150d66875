"""The predictor's weights and scores, and the working tables of `evaluate`."""

from datetime import date, datetime
from typing import TypedDict

from coldlift.schemas.events import ItemFeatures, UserFeatures
from coldlift.schemas.fields import Column, Float32, Int32


class Weights(TypedDict):
    """A row is one dense array, or the embedding of one user, item or token."""

    part: Column[str]
    key: Column[str]
    shape: Column[list[Int32] | None]
    values: Column[list[Float32]]
    moments: Column[list[Float32] | None]


class Scores(TypedDict):
    user_id: Column[str]
    item_id: Column[str]
    foundation_score: Column[float]
    cold_score: Column[float]


class Predictions(Scores):
    event_time: Column[datetime]
    click: Column[Int32]
    phase: Column[Int32]


class EvaluationRow(TypedDict):
    attempt: int


class EvaluationExamples(ItemFeatures, UserFeatures):
    """The events of hidden items, with their features as of the start of `day`."""

    day: Column[date]
    event_time: Column[datetime]
    click: Column[Int32]
    age_days: Column[Int32 | None]
    weight: Column[float]
    user_embedding: Column[list[Float32] | None]
    user_clicked: Column[list[Int32] | None]


class _StepKeys(TypedDict):
    step: Column[int]
    shard: Column[int | None]
    examples: Column[int | None]


class EvaluationSteps(_StepKeys, Weights, Predictions):
    """A row holds either weights or a prediction, and is null in the fields of the other."""
