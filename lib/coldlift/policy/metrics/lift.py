"""The effect of boosting relative to a holdout (AliBoost Tables 2 and 8), and checks of its validity."""

from collections.abc import Mapping, Sequence
from datetime import date
from itertools import pairwise
from typing import NamedTuple, Self, TypedDict

import numpy as np
import scipy

from coldlift.config.settings import ExperimentConfig
from coldlift.policy.holdouts import HoldoutUnit, get_holdout_share
from coldlift.schemas.metrics import LiftRow

# Exclusive upper bounds on an item's age, from Table 2 and Table 8.
LIFT_AGE_LIMITS_DAYS, CATEGORY_AGE_LIMITS_DAYS = (3, 7, 30, 60, 90, 120, 150, 180), (7, 30)
MAX_CATEGORIES = 50
LIFT_MEASURES = ("views", "clicks", "payments", "gmv")
MIN_NONZERO_UNITS = 10  # in each arm, for a confidence interval
MIN_SAMPLE_RATIO_P_VALUE, MAX_LEAK_RATIO = 0.001, 0.05


class ArmStatistics(NamedTuple):
    """The moments of one measure over the units (items or users) in one arm of a holdout."""

    unit_count: int = 0
    nonzero_count: int = 0
    total: float = 0.0
    sum_of_squares: float = 0.0

    @classmethod
    def from_values(cls, values: np.ndarray) -> Self:
        return cls(len(values), int(np.count_nonzero(values)), values.sum(), values @ values)

    @property
    def mean(self) -> float | None:
        return self.total / self.unit_count if self.unit_count else None

    @property
    def variance(self) -> float:
        return max(self.sum_of_squares - self.total**2 / self.unit_count, 0) / (self.unit_count - 1)

    @property
    def relative_variance(self) -> float:
        """The variance divided by the square of the mean."""
        biased_estimate = max(self.sum_of_squares * self.unit_count / self.total**2 - 1, 0)
        return biased_estimate * self.unit_count / (self.unit_count - 1)


class SegmentArm(NamedTuple):
    """One arm of a holdout, restricted to an item age and category. None means no restriction."""

    max_age_days: int | None
    category: str | None
    is_held_out: bool


class LiftEstimate(TypedDict):
    """The relative lift and the absolute difference of means, each with its 95% confidence interval."""

    lift: float | None
    low: float | None
    high: float | None
    difference: float | None
    difference_low: float | None
    difference_high: float | None


type SegmentStatistics = Mapping[SegmentArm, Mapping[str, ArmStatistics]]
type _Estimate = tuple[float | None, float | None, float | None]  # a value and its confidence interval


def estimate_lift(boosted: ArmStatistics, held_out: ArmStatistics) -> LiftEstimate:
    """Compare the means of two arms. The absolute difference is defined even where the ratio is not."""
    lift, low, high = _estimate_relative_lift(boosted, held_out)
    difference, lower, upper = _estimate_difference(boosted, held_out)
    return LiftEstimate(
        lift=lift, low=low, high=high, difference=difference, difference_low=lower, difference_high=upper
    )


def _estimate_relative_lift(boosted: ArmStatistics, held_out: ArmStatistics) -> _Estimate:
    """Apply the delta method to the logarithm of the ratio of means."""
    if boosted.mean is None or not held_out.mean or held_out.mean < 0:
        return None, None, None
    ratio, sample_size = boosted.mean / held_out.mean, min(boosted.nonzero_count, held_out.nonzero_count)
    if sample_size < MIN_NONZERO_UNITS:
        return ratio - 1, None, None
    t_value = scipy.stats.t.ppf(0.975, sample_size - 1)
    if ratio <= 0:  # the logarithm is undefined, so the delta method is applied to the ratio itself
        variance = boosted.variance / boosted.unit_count + ratio**2 * held_out.variance / held_out.unit_count
        margin = float(t_value * np.sqrt(variance) / held_out.mean)
        return ratio - 1, ratio - 1 - margin, ratio - 1 + margin
    variances = (boosted.relative_variance, held_out.relative_variance)
    factor = float(np.exp(t_value * _compute_standard_error(variances, boosted, held_out)))
    return ratio - 1, ratio / factor - 1, ratio * factor - 1


def _estimate_difference(boosted: ArmStatistics, held_out: ArmStatistics) -> _Estimate:
    if boosted.mean is None or held_out.mean is None:
        return None, None, None
    difference = boosted.mean - held_out.mean
    sample_size = min(boosted.unit_count, held_out.unit_count, boosted.nonzero_count + held_out.nonzero_count)
    if sample_size < MIN_NONZERO_UNITS:
        return difference, None, None
    standard_error = _compute_standard_error((boosted.variance, held_out.variance), boosted, held_out)
    margin = float(scipy.stats.t.ppf(0.975, sample_size - 1) * standard_error)
    return difference, difference - margin, difference + margin


def _compute_standard_error(variances: Sequence[float], *arms: ArmStatistics) -> float:
    """Return the standard error of a difference, with each of `variances` raised to the pooled variance.

    A few items receive most of the traffic, and a small arm with none of them underestimates its variance.
    """
    unit_counts = [arm.unit_count for arm in arms]
    return np.sqrt(np.sum(np.maximum(variances, np.average(variances, weights=unit_counts)) / unit_counts))


def compute_sample_ratio_p_value(boosted_count: int, held_out_count: int, holdout_share: float) -> float:
    """Return the p-value of a binomial test that each unit is held out with probability `holdout_share`."""
    unit_count = boosted_count + held_out_count
    return (
        float(scipy.stats.binomtest(held_out_count, unit_count, holdout_share).pvalue) if unit_count else 1.0
    )


def compute_lift_rows(
    statistics: SegmentStatistics, unit: HoldoutUnit, experiment: ExperimentConfig, first_day: date
) -> list[LiftRow]:
    """Return a row for each segment and measure, except for an age limit that duplicates another segment.

    `statistics` has each of `LIFT_MEASURES`, and `boosted` for boosted views. Every user belongs to every
    segment, with zeros where the user has no event in it.
    """

    def get_arms(measure: str, age: int | None = None, category: str | None = None) -> list[ArmStatistics]:
        arms = [
            statistics.get(SegmentArm(age, category, is_held_out), {}).get(measure, ArmStatistics())
            for is_held_out in (False, True)
        ]
        if unit == "item" or age is None:
            return arms
        pairs = zip(arms, get_arms(measure), strict=True)
        return [arm._replace(unit_count=overall_arm.unit_count) for arm, overall_arm in pairs]

    share, (boosted, held_out) = get_holdout_share(unit, experiment), get_arms("boosted")
    sample_ratio_p = compute_sample_ratio_p_value(boosted.unit_count, held_out.unit_count, share)
    leak = (held_out.mean or 0) / boosted.mean if boosted.mean else None
    measures = [
        name for name in LIFT_MEASURES if name == "views" or any(arm.nonzero_count for arm in get_arms(name))
    ]
    redundant_ages = [
        age
        for younger_age, age in pairwise(LIFT_AGE_LIMITS_DAYS)
        if age > max(CATEGORY_AGE_LIMITS_DAYS)
        and get_arms("views", age) in (get_arms("views", younger_age), get_arms("views"))
    ]
    segments = {(age, category) for age, category, _ in statistics if age not in redundant_ages}
    rows: list[LiftRow] = []
    for age, category in sorted(segments, key=lambda segment: (segment[1] or "", segment[0] or 0)):
        for measure in measures:
            boosted, held_out = get_arms(measure, age, category)
            row: LiftRow = {
                "unit": unit,
                "share": share,
                "max_age_days": age,
                "category": category,
                "measure": measure,
                "boosted_units": boosted.unit_count,
                "held_out_units": held_out.unit_count,
                "boosted_mean": boosted.mean,
                "held_out_mean": held_out.mean,
                **estimate_lift(boosted, held_out),
                "sample_ratio_p": sample_ratio_p,
                "leak": leak,
                "experiment": experiment.name,
                "first_day": first_day,
            }
            rows.append(row)
    return rows


def select_overall_lift(rows: Sequence[LiftRow], unit: str) -> dict[str, LiftRow]:
    """Return the `rows` of `unit` that cover all ages and categories, by measure."""
    overall_rows = (row for row in rows if row["max_age_days"] is None and row["category"] is None)
    rows_by_measure = {row["measure"]: row for row in overall_rows if row["unit"] == unit}
    return {measure: rows_by_measure[measure] for measure in LIFT_MEASURES if measure in rows_by_measure}


def list_lift_warnings(row: LiftRow) -> list[str]:
    """Return the validity checks that a holdout fails. `row` is any row from `select_overall_lift`."""
    warnings, unit_count = [], row["boosted_units"] + row["held_out_units"]
    if row["sample_ratio_p"] < MIN_SAMPLE_RATIO_P_VALUE:
        warnings.append(
            f"Sample ratio mismatch: {row['held_out_units'] / unit_count:.1%} of {unit_count:,} "
            f"{row['unit']}s are held out, where {row['share']:.1%} should be. Do not trust this lift. "
            "Check that the log has both sides in full, and that serving uses the same ids."
        )
    if (row["leak"] or 0) > MAX_LEAK_RATIO:
        warnings.append(
            f"The holdout leaks: a held-out {row['unit']} has {row['leak']:.0%} of the boosted views of any "
            "other, so the lift is too near zero. Check that serving honours the holdout."
        )
    return warnings
