"""The rows of the tables `ecosystem` and `lift`."""

from datetime import date
from typing import TypedDict

from coldlift.schemas.fields import Int32


class TrafficMetrics(TypedDict):
    views: int
    cold_views: int
    boosted_views: int
    boosted_clicks: int
    cold_items: int
    few_views: int  # the number of available cold items with under `LOW_VIEW_THRESHOLD` views
    hot_items: int
    traffic_share: float | None
    natural_per_boosted: float | None
    unboosted_clicks: float  # the clicks expected of the boosted views at each item's natural CTR
    ctr_ratio: float | None
    undisturbed: bool | None  # whether Eq. 3 held


class _RetentionMetrics(TypedDict):
    top_100_after_1: float | None
    top_100_after_7: float | None
    top_100_after_14: float | None
    top_100_after_21: float | None
    top_100_after_30: float | None
    top_1000_after_1: float | None
    top_1000_after_7: float | None
    top_1000_after_14: float | None
    top_1000_after_21: float | None
    top_1000_after_30: float | None


class AmplificationCurve(TypedDict):
    amplification_ctrs: list[float]
    amplification: list[float]
    amplification_items: list[int]


class EcosystemRow(TrafficMetrics, _RetentionMetrics, AmplificationCurve):
    pass


class LiftRow(TypedDict):
    """One measure in one segment. A null `max_age_days` or `category` means all ages or all categories."""

    experiment: str
    unit: str
    share: float
    first_day: date
    max_age_days: Int32 | None
    category: str | None
    measure: str
    boosted_units: int
    held_out_units: int
    boosted_mean: float | None
    held_out_mean: float | None
    lift: float | None
    low: float | None
    high: float | None
    sample_ratio_p: float
    leak: float | None  # boosted views per held-out unit, divided by those per boosted unit
    difference: float | None
    difference_low: float | None
    difference_high: float | None
