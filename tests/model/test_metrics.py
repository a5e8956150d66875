import math

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from coldlift.model import metrics
from reference_model import compute_reference_auc


def generate_predictions(seed, row_count=3000, item_count=150):
    """Only `cold_score` includes each item's quality. Both scores have ties."""
    rng = np.random.default_rng(seed)
    item, affinity = rng.integers(item_count, size=row_count), rng.normal(0, 0.7, row_count)
    true_ctr = expit(-1 + rng.normal(0, 1, item_count)[item] + affinity)
    columns = {"item_id": item, "user_id": rng.integers(400, size=row_count), "phase": 1 + (item > 20)}
    scores = {"foundation_score": expit(-1 + affinity).round(2), "cold_score": true_ctr.round(2).clip(0.01)}
    return pd.DataFrame(columns | scores | {"click": (rng.random(row_count) < true_ctr).astype(int)})


@pytest.mark.parametrize(("phase", "query"), [("all", "phase > 0"), ("phase_1", "phase == 1")])
def test_each_metric_equals_its_reference_implementation(phase, query):
    report, rows = (
        metrics.build_evaluation_report(generate_predictions(0))[phase],
        generate_predictions(0).query(query),
    )
    scores, clicks = rows["cold_score"], rows["click"]
    users = [group for _, group in rows.groupby("user_id") if group["click"].nunique() == 2]
    assert {name: estimate.value for name, estimate in report["stack"].items()} == pytest.approx(
        {
            "auc": compute_reference_auc(scores, clicks),
            "user_auc": np.average(
                [compute_reference_auc(user_rows["cold_score"], user_rows["click"]) for user_rows in users],
                weights=[*map(len, users)],
            ),
            "log_loss": np.mean(
                [
                    -math.log(score if click else 1 - score)
                    for score, click in zip(scores, clicks, strict=True)
                ]
            ),
            "calibration": scores.sum() / clicks.sum(),
        }
    )
    assert report["gain"]["auc"].value == pytest.approx(
        compute_reference_auc(scores, clicks) - compute_reference_auc(rows["foundation_score"], clicks)
    )


def test_intervals_have_95_percent_coverage_despite_correlation_within_items():
    population = generate_predictions(0, 400_000, 100_000)
    true_auc = compute_reference_auc(population["cold_score"], population["click"])
    estimates = []
    for rows in (generate_predictions(seed, 1500, 90) for seed in range(1, 201)):
        scores = {"foundation": rows["foundation_score"], "stack": rows["cold_score"]}
        estimates.append(metrics.compare_scores(rows, scores)["stack"]["auc"])
    assert 0.9 <= np.mean([estimate.low < true_auc < estimate.high for estimate in estimates]) <= 0.99


def test_an_undefined_metric_is_nan():
    report = metrics.build_evaluation_report(generate_predictions(0).query("item_id == 30").assign(click=0))
    assert list(report) == ["all", "phase_2"]
    assert np.isnan([*report["all"]["stack"]["auc"], report["all"]["stack"]["log_loss"].high]).all()
    assert report["all"]["stack"]["log_loss"].value > 0
