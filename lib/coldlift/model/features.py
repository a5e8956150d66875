"""Dense input features: standardized numeric attributes, and smoothed CTRs from counts."""

import jax
import jax.numpy as jnp
import numpy as np

from coldlift.model.spec import Arrays
from coldlift.policy.rates import compute_smoothed_ctr

# Each CTR is a feature twice, under a weak and a strong prior, and the head learns their weights.
_PRIOR_CLICKS = (1.5, 10.0)
_MAX_AGE_DAYS = 60

# The standard deviation stored for a constant feature, so that it has no effect if it varies later.
CONSTANT_FEATURE_STD = 1e30


def fit_feature_scaling(numeric_features: np.ndarray) -> np.ndarray:
    """Return the `feature_scaling` of `standardize_features`: a row of means, and one of deviations."""
    values = np.ma.masked_invalid(np.arcsinh(numeric_features.astype(np.float64)))
    mean, std = np.ma.filled(values.mean(0), 0.0), np.ma.filled(values.std(0), 0.0)
    return np.stack([mean, np.where(std > 1e-6, std, CONSTANT_FEATURE_STD)]).astype(np.float32)


def compute_imputation_values(feature_scaling: np.ndarray) -> np.ndarray:
    """Return the raw value that `standardize_features` imputes for each missing numeric feature."""
    return np.sinh(feature_scaling[0].astype(np.float64))


def standardize_features(numeric_features: jax.Array, feature_scaling: jax.Array) -> jax.Array:
    """Apply arcsinh to compress long tails, then standardize and clip. A missing value becomes the mean."""
    values = (jnp.arcsinh(numeric_features) - feature_scaling[0]) / feature_scaling[1]
    return jnp.clip(jnp.where(jnp.isfinite(values), values, 0.0), -4, 4)


def build_user_count_features(users: Arrays, base_ctr: jax.Array) -> jax.Array:
    """Return each user's smoothed CTRs relative to `base_ctr`, and log exposure count."""
    return jnp.stack(_build_ctr_features(users["user_clicks"], users["user_exposures"], base_ctr), axis=-1)


def build_item_count_features(items: Arrays, base_ctr: jax.Array) -> jax.Array:
    """Return the count features of f_boost and f_natural in Eq. 10, the category's CTR and the item's age."""
    clicks, exposures = items["category_clicks"], items["category_exposures"]
    category_ctr = compute_smoothed_ctr(clicks, exposures, base_ctr, _PRIOR_CLICKS[1])
    features = [
        *_build_ctr_features(items["natural_clicks"], items["natural_exposures"], category_ctr),
        *_build_ctr_features(items["boost_clicks"], items["boost_exposures"], category_ctr),
        to_clipped_logit(category_ctr) - to_clipped_logit(base_ctr),
        jnp.log1p(jnp.clip(items["age_days"], 0, _MAX_AGE_DAYS)) / 4,
    ]
    return jnp.stack(features, axis=-1)


def _build_ctr_features(clicks: jax.Array, exposures: jax.Array, prior_ctr: jax.Array) -> list[jax.Array]:
    ctrs = (
        compute_smoothed_ctr(clicks, exposures, prior_ctr, prior_clicks) for prior_clicks in _PRIOR_CLICKS
    )
    return [*(to_clipped_logit(ctr) - to_clipped_logit(prior_ctr) for ctr in ctrs), jnp.log1p(exposures) / 4]


def to_clipped_logit(probability: jax.Array) -> jax.Array:
    return jax.scipy.special.logit(jnp.clip(probability, 1e-6, 1 - 1e-6))
