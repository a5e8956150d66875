"""The quality gate that a newly trained model must pass to replace the previous one."""

import numpy as np

from coldlift.model.metrics import compute_log_losses

NON_FINITE_REASON = "its weights or scores are not all finite"
NON_FINITE_ERROR_MESSAGE = (
    "Training gave a model that is not finite. Check model.source_weights and model.l2."
)

_MAX_CALIBRATION_RATIO = 1.25  # predicted over actual clicks, or actual over predicted
_MAX_LOG_LOSS_RATIO = 1.01  # relative to the previous model
_MIN_Z_SCORE = 3  # a failure must also be significant, so that noise in a few rows rejects no model


def find_gate_failure(
    clicks: np.ndarray,
    sample_weights: np.ndarray,
    candidate_scores: np.ndarray,
    previous_scores: np.ndarray | None,
) -> str | None:
    """Return why `candidate_scores` on validation rows fail the gate, or None if they pass.

    A miscalibrated model passes if `previous_scores` are calibrated even worse. Otherwise a lasting change in
    the platform's CTR would keep the previous model forever.
    """
    if not np.isfinite(candidate_scores).all():
        return NON_FINITE_REASON
    rows = f"{len(clicks):,} held-out rows"
    previous_error = -np.inf if previous_scores is None else abs(sample_weights @ (previous_scores - clicks))
    has_larger_error = abs(sample_weights @ (candidate_scores - clicks)) > previous_error
    if has_larger_error and is_miscalibrated(clicks, sample_weights, candidate_scores):
        predicted, actual = sample_weights @ candidate_scores, sample_weights @ clicks
        return f"it predicts {predicted:,.0f} clicks on {rows} that had {actual:,.0f}"
    if previous_scores is not None and sample_weights.any():
        losses = sample_weights * compute_log_losses(candidate_scores, clicks) / sample_weights.mean()
        previous_losses = sample_weights * compute_log_losses(previous_scores, clicks) / sample_weights.mean()
        loss, previous_loss = losses.mean(), previous_losses.mean()
        standard_error = np.std(losses - previous_losses) / np.sqrt(len(clicks))
        is_significant = len(clicks) >= 30 and loss - previous_loss > _MIN_Z_SCORE * standard_error
        if is_significant and loss > _MAX_LOG_LOSS_RATIO * previous_loss:
            return f"its log loss on {rows} is {loss:.4f}, against {previous_loss:.4f} for yesterday's"
    return None


def is_miscalibrated(clicks: np.ndarray, sample_weights: np.ndarray, scores: np.ndarray) -> bool:
    variance = max(sample_weights**2 @ (scores - clicks) ** 2, sample_weights**2 @ (scores * (1 - scores)))
    return has_significant_click_gap(sample_weights @ scores, sample_weights @ clicks, np.sqrt(variance))


def has_significant_click_gap(predicted_clicks: float, actual_clicks: float, standard_error: float) -> bool:
    """Whether the click counts differ by over `_MAX_CALIBRATION_RATIO`, and by over `_MIN_Z_SCORE` errors."""
    smaller, larger = sorted((predicted_clicks, actual_clicks))
    return larger > _MAX_CALIBRATION_RATIO * smaller and larger - smaller > _MIN_Z_SCORE * standard_error
