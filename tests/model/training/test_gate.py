import numpy as np
import pytest
from scipy.special import expit

from coldlift.model.training.gate import find_gate_failure

RNG = np.random.default_rng(0)
LOGITS = RNG.normal(-2.5, 1, 20_000)
TRUE_CTRS, CLICKS, UNIT_WEIGHTS = expit(LOGITS), RNG.random(20_000) < expit(LOGITS), np.ones(20_000)
CONSTANT_SCORES = np.full(20_000, TRUE_CTRS.mean())


@pytest.mark.parametrize(
    ("candidate_scores", "previous_scores", "expected"),
    [
        (np.r_[np.nan, TRUE_CTRS[1:]], TRUE_CTRS, "not all finite"),
        (TRUE_CTRS * 0.7, TRUE_CTRS, "clicks on 20,000 held-out rows that had"),
        (expit(LOGITS + 0.5), None, "clicks on 20,000 held-out rows that had"),
        (CONSTANT_SCORES, TRUE_CTRS, "its log loss on 20,000 held-out rows is 0.3"),
    ],
)
def test_a_bad_model_is_rejected_with_the_reason(candidate_scores, previous_scores, expected):
    assert expected in find_gate_failure(CLICKS, UNIT_WEIGHTS, candidate_scores, previous_scores)


@pytest.mark.parametrize(
    ("candidate_scores", "previous_scores"),
    [
        (TRUE_CTRS, None),
        (TRUE_CTRS, CONSTANT_SCORES),
        (TRUE_CTRS, TRUE_CTRS),
        (expit(LOGITS + RNG.normal(0, 0.1, 20_000)), TRUE_CTRS),
        (TRUE_CTRS * 0.7, TRUE_CTRS * 0.5),
    ],
    ids=["first", "better", "equal", "slightly worse", "adapting to a new CTR"],
)
def test_an_acceptable_model_passes(candidate_scores, previous_scores):
    assert find_gate_failure(CLICKS, UNIT_WEIGHTS, candidate_scores, previous_scores) is None


@pytest.mark.parametrize("row_count", [0, 1, 5, 40, 200])
def test_noise_in_small_samples_rarely_rejects_the_true_model(row_count):
    parts = [slice(start, start + row_count) for start in range(0, 20_000, 200)]
    assert (
        sum(
            bool(find_gate_failure(CLICKS[part], UNIT_WEIGHTS[part], TRUE_CTRS[part], None)) for part in parts
        )
        <= 2
    )


def test_rows_count_by_their_sample_weight():
    half_wrong_scores = np.where(np.arange(20_000) % 2, TRUE_CTRS, 0.9)
    assert find_gate_failure(CLICKS, UNIT_WEIGHTS, half_wrong_scores, TRUE_CTRS)
    assert find_gate_failure(CLICKS, np.arange(20_000) % 2 * 1.0, half_wrong_scores, TRUE_CTRS) is None
