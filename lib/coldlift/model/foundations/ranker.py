"""The user's MLflow ranker as a foundation. It is called outside JAX, and its output is `ranker_score`."""

import jax
import jax.numpy as jnp
import numpy as np

from coldlift.model.features import to_clipped_logit
from coldlift.model.spec import Arrays, ModelSpec
from coldlift.model.training.calibration import compute_calibrated_offset

IS_PRETRAINED = True
ITEM_EMBEDDING_COLUMN: str | None = None


def initialize_weights(spec: ModelSpec, rng: np.random.Generator) -> Arrays:
    return {}


def compute_tower(weights: Arrays, entity_type: str, rows: Arrays, embeddings: Arrays) -> Arrays:
    return {}


def compute_logit_offset(weights: Arrays, user_tower: Arrays, item_tower: Arrays, pairs: Arrays) -> jax.Array:
    scores = jnp.where(jnp.isfinite(pairs["ranker_score"]), pairs["ranker_score"], jnp.nan)
    scores = jnp.where(weights["is_probability"], to_clipped_logit(scores), scores)
    return compute_calibrated_offset(weights, scores)
