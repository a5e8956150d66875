"""A foundation from the catalogs' `embedding` columns: their dot product, calibrated to a logit."""

import jax
import jax.numpy as jnp
import numpy as np

from coldlift.model.spec import Arrays, ModelSpec
from coldlift.model.training.calibration import compute_calibrated_offset

IS_PRETRAINED = True
ITEM_EMBEDDING_COLUMN: str | None = "item_vector"


def initialize_weights(spec: ModelSpec, rng: np.random.Generator) -> Arrays:
    return {}


def compute_tower(weights: Arrays, entity_type: str, rows: Arrays, embeddings: Arrays) -> Arrays:
    return {"vector": rows[f"{entity_type}_vector"], "has_vector": rows[f"has_{entity_type}_vector"]}


def compute_logit_offset(weights: Arrays, user_tower: Arrays, item_tower: Arrays, pairs: Arrays) -> jax.Array:
    return compute_calibrated_offset(weights, compute_dot_product(user_tower, item_tower))


def compute_dot_product(user_tower: Arrays, item_tower: Arrays) -> jax.Array:
    """The result is NaN where the user or the item has no vector."""
    products = (user_tower["vector"] * item_tower["vector"]).sum(-1)
    return jnp.where(user_tower["has_vector"] & item_tower["has_vector"], products, jnp.nan)
