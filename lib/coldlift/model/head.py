"""The head, which is stacked on the foundation to correct its logit for cold items (Eq. 10 and 11).

Unlike Eq. 11, it has skip connections (the `direct_` weights) from the foundation's logit, the count features
and the cold embedding. So an untrained head equals its foundation, and a small log suffices to improve on it.
"""

import jax
import jax.numpy as jnp
import numpy as np

from coldlift.model.features import build_item_count_features, build_user_count_features
from coldlift.model.fields import compute_fm_logit
from coldlift.model.foundations import FOUNDATIONS_BY_NAME
from coldlift.model.layers import apply_mlp_layers, flatten_fields, initialize_mlp_weights, to_column_vectors
from coldlift.model.spec import Arrays, ModelSpec

_USER_COUNT_FEATURE_WIDTH, _ITEM_COUNT_FEATURE_WIDTH = 3, 8
# The skip connections have few weights and need large values, so they learn this many times as fast.
_SKIP_GAIN = 4.0


def initialize_head_weights(spec: ModelSpec, rng: np.random.Generator) -> Arrays:
    input_sizes = {
        "score": 1,
        "user": spec.count_fields("user") * spec.embedding_width + _USER_COUNT_FEATURE_WIDTH,
        "item": spec.count_fields("item") * spec.embedding_width + _ITEM_COUNT_FEATURE_WIDTH,
    }
    weights = initialize_mlp_weights(rng, input_sizes, spec.hidden)
    if FOUNDATIONS_BY_NAME[spec.foundation].IS_PRETRAINED:
        weights["direct_fields"] = np.zeros(())
    return weights | {
        "direct_score": np.zeros(()),
        "direct_user": np.zeros(_USER_COUNT_FEATURE_WIDTH),
        "direct_item": np.zeros(_ITEM_COUNT_FEATURE_WIDTH),
    }


def compute_head_user_tower(
    weights: Arrays, users: Arrays, embeddings: Arrays, base_ctr: jax.Array
) -> Arrays:
    """Encode e_u and f_u of Eq. 10: the `embeddings` from `embed_fields`, and the user's counts."""
    tower = _compute_tower(weights, "user", embeddings, build_user_count_features(users, base_ctr))
    return tower | {"vector": embeddings["vector"]}


def compute_head_item_tower(
    weights: Arrays, items: Arrays, embeddings: Arrays, base_ctr: jax.Array
) -> Arrays:
    """Encode e_cold, f_boost and f_natural of Eq. 10. The cold embedding replaces the id embedding."""
    cold_embedding = items["cold_embedding"]
    embeddings = embeddings | {"fields": embeddings["fields"].at[:, 0].set(cold_embedding)}
    tower = _compute_tower(weights, "item", embeddings, build_item_count_features(items, base_ctr))
    vector = cold_embedding[:, 1:] + _compute_field_scale(weights) * embeddings["vector"]
    return tower | {"offset": tower["offset"] + cold_embedding[:, 0], "vector": vector}


def compute_head_correction(
    weights: Arrays, user_tower: Arrays, item_tower: Arrays, logit_offset: jax.Array
) -> jax.Array:
    """Return the term added to the foundation's logit. `logit_offset` is that logit minus the base CTR's."""
    first_layer = to_column_vectors(user_tower["hidden"]) + to_column_vectors(item_tower["hidden"])
    first_layer += weights["w0_score"].T * logit_offset
    skip_term = compute_fm_logit(user_tower, item_tower) + _SKIP_GAIN * weights["direct_score"] * logit_offset
    return skip_term + apply_mlp_layers(weights, first_layer)


def _compute_tower(
    weights: Arrays, entity_type: str, embeddings: Arrays, count_features: jax.Array
) -> Arrays:
    inputs = jnp.concatenate([flatten_fields(embeddings["fields"]), count_features], axis=1)
    skip_term = _SKIP_GAIN * count_features @ weights[f"direct_{entity_type}"]
    hidden = inputs @ weights[f"w0_{entity_type}"]
    return {"hidden": hidden, "offset": skip_term + _compute_field_scale(weights) * embeddings["offset"]}


def _compute_field_scale(weights: Arrays) -> jax.Array:
    """A pretrained foundation's score does not use the field embeddings, so they get a skip connection."""
    return _SKIP_GAIN * weights.get("direct_fields", 0.0)
