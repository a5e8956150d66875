"""The field embeddings of a user or an item: one for its id, and one for each feature.

They are fitted with the foundation, and are the e and f of Eq. 9 and 10. Each is a bias, then a vector.
"""

import jax
import jax.numpy as jnp
import numpy as np

from coldlift.model.features import fit_feature_scaling, standardize_features
from coldlift.model.spec import ENTITY_TYPES, VOCABULARY_SIZE, Arrays, ModelSpec

_ID_SCALE_GAIN = 2.0


def initialize_field_weights(spec: ModelSpec, rng: np.random.Generator) -> Arrays:
    """Return a vector for each numeric feature, and the log scales (`_trust`) of an id's bias and vector."""
    weights = {}
    for entity in ENTITY_TYPES:
        shape = len(spec.get_numeric_features(entity)), spec.embedding_width
        weights[f"{entity}_number_vectors"] = rng.normal(0, 0.02, shape)
    return weights | {f"direct_{entity}_trust": np.zeros(2) for entity in ENTITY_TYPES}


def initialize_item_tokens(spec: ModelSpec, rng: np.random.Generator) -> np.ndarray:
    """Return random item token vectors. User vectors start at zero, and need these to get a gradient."""
    std = 1 / np.sqrt(spec.embedding_size * len(spec.item_categorical))
    vectors = rng.normal(0, std, (VOCABULARY_SIZE, spec.embedding_width))
    vectors[0] = vectors[:, 0] = 0
    return vectors


def compute_feature_statistics(rows: Arrays) -> Arrays:
    """Return the constants that are measured on `rows` and not trained: the base CTR and feature scalings."""
    scalings = {
        f"{entity}_scaling": fit_feature_scaling(rows[f"{entity}_numbers"]) for entity in ENTITY_TYPES
    }
    return {"base_ctr": np.float32((rows["click"].sum() + 1) / (len(rows["click"]) + 2)), **scalings}


def look_up_token_embeddings(weights: Arrays, rows: Arrays) -> Arrays:
    """Add to `rows` the embeddings of each token column, as `<column>_vectors`."""
    entities = {"user_tokens": "user", "item_tokens": "item", "user_clicked": "item"}
    return rows | {
        f"{name}_vectors": weights[f"{entity}_token_vectors"][rows[name]]
        for name, entity in entities.items()
        if name in rows
    }


def embed_fields(weights: Arrays, entity_type: str, rows: Arrays) -> Arrays:
    """Return the `fields` of `entity_type`, and the `offset` and `vector` that they contribute to an FM."""
    numbers = standardize_features(rows[f"{entity_type}_numbers"], weights[f"{entity_type}_scaling"])
    number_vectors = numbers[..., None] * weights[f"{entity_type}_number_vectors"]
    id_embedding = _scale_id_embedding(weights, entity_type, rows[f"{entity_type}_embedding"])[:, None]
    fields = jnp.concatenate([id_embedding, rows[f"{entity_type}_tokens_vectors"], number_vectors], axis=1)
    biases, vectors = fields[..., 0], fields[..., 1:]
    vector_sum = vectors.sum(1)
    interactions = 0.5 * ((vector_sum**2).sum(-1) - (vectors**2).sum((1, 2)))
    return {"fields": fields, "offset": biases.sum(1) + interactions, "vector": vector_sum}


def compute_fm_logit(user_tower: Arrays, item_tower: Arrays) -> jax.Array:
    """Return the logit of the factorization machine (FM), minus that of the base CTR."""
    offset = user_tower["offset"] + item_tower["offset"]
    return offset + jnp.einsum("...k,...k->...", user_tower["vector"], item_tower["vector"])


def _scale_id_embedding(weights: Arrays, entity_type: str, embedding: jax.Array) -> jax.Array:
    """The variance between ids depends on the platform, so these scales are learned."""
    bias_scale, vector_scale = jnp.exp(_ID_SCALE_GAIN * weights[f"direct_{entity_type}_trust"])
    return jnp.concatenate([bias_scale * embedding[:, :1], vector_scale * embedding[:, 1:]], axis=1)
