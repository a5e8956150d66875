"""Calibrating a pretrained foundation's scores with a slope and an intercept (Platt, 1999)."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from coldlift.model.features import to_clipped_logit
from coldlift.model.spec import Arrays
from coldlift.model.training.gate import is_miscalibrated

_IDENTITY_CALIBRATION = {"slope": np.float32(1), "intercept": np.float32(0), "is_probability": np.float32(0)}


def compute_calibrated_offset(weights: Arrays, scores: jax.Array) -> jax.Array:
    """Return the logit of `scores` minus that of the base CTR. It is 0 where a score is not finite."""
    is_finite = jnp.isfinite(scores)
    return is_finite * (weights["slope"] * jnp.where(is_finite, scores, 0.0) + weights["intercept"])


def fit_ranker_calibration(
    scores: np.ndarray, clicks: np.ndarray, sample_weights: np.ndarray, base_ctr: float
) -> Arrays:
    """Leave probabilities unchanged unless they are miscalibrated, as they are after negative sampling."""
    if not np.all((scores >= 0) & (scores <= 1)):
        return fit_platt_scaling(scores, clicks, sample_weights, base_ctr)
    if is_miscalibrated(clicks, sample_weights, scores):
        logits = np.asarray(to_clipped_logit(jnp.asarray(scores)))
        return fit_platt_scaling(logits, clicks, sample_weights, base_ctr) | {"is_probability": 1.0}
    return _IDENTITY_CALIBRATION | {"intercept": -logit(base_ctr), "is_probability": 1.0}


def fit_platt_scaling(
    scores: np.ndarray, clicks: np.ndarray, sample_weights: np.ndarray, base_ctr: float
) -> Arrays:
    """Fit a logistic regression on `scores` of any scale. A weak L2 prior limits the slope for few rows."""
    if not len(scores):
        return _IDENTITY_CALIBRATION | {"slope": 0.0}
    mean, std = scores.mean(dtype=float), scores.std(dtype=float) or np.inf
    design = np.c_[(scores - mean) / std, np.ones(len(scores))]

    def compute_loss(params: np.ndarray) -> tuple[float, np.ndarray]:
        logits = logit(base_ctr) + design @ params
        loss = sample_weights @ (np.logaddexp(0, logits) - clicks * logits) + params @ params / 2
        return loss, (sample_weights * (expit(logits) - clicks)) @ design + params

    slope, intercept = minimize(compute_loss, np.zeros(2), jac=True, method="L-BFGS-B").x
    return _IDENTITY_CALIBRATION | {"slope": slope / std, "intercept": intercept - slope * mean / std}
