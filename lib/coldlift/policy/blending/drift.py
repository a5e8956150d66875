"""Drift and inflation of a day's raw, aligned and boost scores (Uniboost 2.2.1)."""

from collections.abc import Sequence

import numpy as np

from coldlift.config.blend import BlendConfig
from coldlift.policy.blending.slates import BlendedCandidates
from coldlift.policy.rates import divide_or_none
from coldlift.schemas.blending import ScoreDistributionRow

_PERCENTILES = np.arange(1, 100)
_MIN_DRIFT_ROW_COUNT = 200  # with fewer rows, sampling noise looks like drift


def compute_score_distributions(
    candidates: BlendedCandidates,
    plan_names: Sequence[str],
    previous_rows: Sequence[ScoreDistributionRow],
    blend_config: BlendConfig,
) -> list[ScoreDistributionRow]:
    """Return the rows of `score_distributions` for one day's `candidates`.

    `drift` is the Wasserstein distance from the median percentiles of `previous_rows`, divided by their mean
    magnitude. A boost is in the anchor's unit, so it is divided by that of the aligned scores instead.
    `inflation` is the boost of the shown candidates, divided by their aligned value.
    """
    is_scaled, models, aligned = candidates["is_scaled"], candidates["score_model"], candidates["aligned"]
    is_shown = candidates["shown"] & is_scaled
    shown_boosts = candidates["boosts"][:, is_shown]
    boost_sums = dict(zip(plan_names, shown_boosts.sum(axis=1), strict=True))
    series: dict[tuple[str, str | None, str | None], np.ndarray] = {
        ("raw", None, name or None): candidates["score"][models == name] for name in sorted({*models})
    }
    series["aligned", None, None] = aligned[is_scaled]
    for name, is_member, boosts in zip(plan_names, candidates["members"], candidates["boosts"], strict=True):
        series["boost", name, None] = boosts[is_member & is_scaled]
    series["boost", None, None] = shown_boosts.sum(axis=0)

    rows = []
    for key, values in series.items():
        if not len(values):
            continue
        kind, plan, score_model = key
        percentiles, drift, inflation = np.percentile(values, _PERCENTILES), None, None
        if history := [row for row in previous_rows if key == (row["kind"], row["plan"], row["score_model"])]:
            baseline = np.median([row["percentiles"] for row in history], axis=0)
            magnitude = np.abs(aligned[is_scaled] if kind == "boost" else baseline).mean()
            drift = divide_or_none(np.abs(percentiles - baseline).mean(), magnitude)
        if kind == "boost":
            boost_sum = boost_sums[plan] if plan else sum(boost_sums.values())
            inflation = divide_or_none(boost_sum, aligned[is_shown].sum())
        row = ScoreDistributionRow(
            kind=kind,
            plan=plan,
            score_model=score_model,
            rows=len(values),
            percentiles=percentiles.tolist(),
            mean=float(values.mean()),
            drift=drift,
            inflation=inflation,
            drifted=len(values) >= _MIN_DRIFT_ROW_COUNT and (drift or 0) > blend_config.max_drift,
            inflated=(inflation or 0) > blend_config.max_inflation,
        )
        rows.append(row)
    return rows


def format_series_name(row: ScoreDistributionRow) -> str:
    source = row["plan"] or row["score_model"] or ("all plans" if row["kind"] == "boost" else None)
    return f"{row['kind']} scores{f' of {source}' if source else ''}"


def list_drift_warnings(rows: Sequence[ScoreDistributionRow]) -> list[str]:
    """Return a warning for each `drifted` or `inflated` flag in `rows`."""
    warnings = []
    for row in rows:
        series = f"The {format_series_name(row)}"
        if row["drifted"]:
            advice = " If the model has changed, name it in score_model." if row["kind"] == "raw" else ""
            warnings.append(f"{series} have drifted by {row['drift']:.0%} from the last week's.{advice}")
        if row["inflated"]:
            warnings.append(
                f"{series} inflate what was shown by {row['inflation']:.0%} of its aligned value."
            )
    return warnings
