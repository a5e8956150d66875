"""DeepFM (Guo et al., IJCAI 2017): a factorization machine and an MLP on the same field embeddings."""

import jax
import numpy as np

from coldlift.model.fields import compute_fm_logit
from coldlift.model.layers import apply_mlp_layers, flatten_fields, initialize_mlp_weights, to_column_vectors
from coldlift.model.spec import ENTITY_TYPES, Arrays, ModelSpec

IS_PRETRAINED = False
ITEM_EMBEDDING_COLUMN: str | None = "item_embedding"


def initialize_weights(spec: ModelSpec, rng: np.random.Generator) -> Arrays:
    input_sizes = {entity: spec.count_fields(entity) * spec.embedding_width for entity in ENTITY_TYPES}
    return initialize_mlp_weights(rng, input_sizes, spec.hidden)


def compute_tower(weights: Arrays, entity_type: str, rows: Arrays, embeddings: Arrays) -> Arrays:
    hidden = flatten_fields(embeddings["fields"]) @ weights[f"w0_{entity_type}"]
    return {"offset": embeddings["offset"], "vector": embeddings["vector"], "hidden": hidden}


def compute_logit_offset(weights: Arrays, user_tower: Arrays, item_tower: Arrays, pairs: Arrays) -> jax.Array:
    first_layer = to_column_vectors(user_tower["hidden"]) + to_column_vectors(item_tower["hidden"])
    return compute_fm_logit(user_tower, item_tower) + apply_mlp_layers(weights, first_layer)
