"""Accuracy metrics of predicted CTRs (AUC, log loss, calibration), with jackknife confidence intervals."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypedDict

import numpy as np
import pandas as pd
from scipy import stats

# AliBoost B.1: phase I is an item's first three events, and phase II all its later ones.
PHASE_1_EVENT_COUNT = 3
PHASES = {"all": (1, 2), "phase_1": (1,), "phase_2": (2,)}

_JACKKNIFE_GROUP_COUNT = 30


class Estimate(NamedTuple):
    """A metric with its 95% confidence interval. A value that is undefined for the rows is NaN."""

    value: float
    low: float
    high: float


class CalibrationBin(TypedDict):
    views: int
    predicted: float  # the sum of predicted CTRs
    clicks: int


# Keyed by phase, then by "foundation", "stack" or "gain", then by metric name.
type EvaluationReport = dict[str, dict[str, dict[str, Estimate]]]
# Computes a metric on the rows that a boolean mask selects.
type _MetricFunction = Callable[[np.ndarray], float]


def compute_log_losses(scores: np.ndarray, clicks: np.ndarray) -> np.ndarray:
    """Eq. 13 for each row."""
    return -np.log(np.clip(np.where(clicks, scores, 1 - scores), 1e-7, 1))


def compute_decile_calibration(scores: np.ndarray, clicks: np.ndarray) -> list[CalibrationBin]:
    """Return the totals of each nonempty decile of `scores`, in ascending order."""
    return [
        {
            "views": len(indices),
            "predicted": float(scores[indices].sum()),
            "clicks": int(clicks[indices].sum()),
        }
        for indices in np.array_split(np.argsort(scores, kind="stable"), 10)
        if len(indices)
    ]


def build_evaluation_report(predictions: pd.DataFrame) -> EvaluationReport:
    """Compute every metric on rows of the table `predictions`. A phase without rows is omitted."""
    return {
        name: compare_scores(rows, {"foundation": rows["foundation_score"], "stack": rows["cold_score"]})
        for name, phases in PHASES.items()
        if len(rows := predictions[predictions["phase"].isin(phases)])
    }


def compare_scores(rows: pd.DataFrame, scores: Mapping[str, pd.Series]) -> dict[str, dict[str, Estimate]]:
    """Return the metrics of two named `scores` for `rows`, and the `gain` from the first to the second.

    An item's events are correlated, so the intervals come from a jackknife over groups of items.
    """
    groups = pd.factorize(rows["item_id"], sort=True)[0] % _JACKKNIFE_GROUP_COUNT
    user_indices, clicks = pd.factorize(rows["user_id"])[0], rows["click"].to_numpy(float)
    masks = [groups >= 0, *(groups != omitted_group for omitted_group in np.unique(groups))]
    replicates = {}
    for name, score in scores.items():
        functions = _build_metric_functions(score.to_numpy(float), clicks, user_indices)
        replicates[name] = {key: np.array([*map(function, masks)]) for key, function in functions.items()}
    first, second = replicates.values()
    replicates["gain"] = {key: second[key] - first[key] for key in first if key != "calibration"}
    return {
        name: {key: _compute_jackknife_estimate(values) for key, values in by_metric.items()}
        for name, by_metric in replicates.items()
    }


def _build_metric_functions(
    scores: np.ndarray, clicks: np.ndarray, user_indices: np.ndarray
) -> dict[str, _MetricFunction]:
    losses = compute_log_losses(scores, clicks)
    return {
        "auc": _build_grouped_auc(np.zeros_like(user_indices), scores, clicks),
        "user_auc": _build_grouped_auc(user_indices, scores, clicks),
        "log_loss": lambda mask: _divide_or_nan(losses @ mask, mask.sum()),
        "calibration": lambda mask: _divide_or_nan(scores @ mask, clicks @ mask),
    }


def _build_grouped_auc(group_indices: np.ndarray, scores: np.ndarray, clicks: np.ndarray) -> _MetricFunction:
    """The metric is the mean of the groups' AUCs, weighted by rows. A group with one class is excluded."""
    score_ranks = np.unique(scores, return_inverse=True)[1]
    # A tie is the rows of one group that have the same score.
    tie_keys, tie_indices = np.unique(group_indices * len(scores) + score_ranks, return_inverse=True)
    tie_groups = tie_keys // len(scores)

    def compute_auc(mask: np.ndarray) -> float:
        positives, negatives = (np.bincount(tie_indices, labels * mask) for labels in (clicks, 1 - clicks))
        group_positives, group_negatives = (
            np.bincount(tie_groups, positives),
            np.bincount(tie_groups, negatives),
        )
        group_offsets = np.cumsum(group_negatives) - group_negatives
        negatives_below = np.cumsum(negatives) - negatives / 2 - group_offsets[tie_groups]
        pair_counts = group_positives * group_negatives
        row_counts = (group_positives + group_negatives) * (pair_counts > 0)
        aucs = np.bincount(tie_groups, positives * negatives_below) / np.maximum(pair_counts, 1)
        return _divide_or_nan(row_counts @ aucs, row_counts.sum())

    return compute_auc


def _compute_jackknife_estimate(values: np.ndarray) -> Estimate:
    """`values` has the metric on all rows, followed by the replicates that each omit one group."""
    value, replicates = float(values[0]), values[1:]
    margin = float(
        stats.t.ppf(0.975, len(replicates) - 1) * np.sqrt((len(replicates) - 1) * replicates.var())
    )
    return Estimate(value, value - margin, value + margin)


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else np.nan
