"""DIN (Zhou et al., KDD 2018): DeepFM plus attention over the user's click history.

It deviates from the paper in two ways. A click is represented by its item's categorical features and not its
id, because the scored item is new. And the attended interest is an input to DeepFM's MLP, so the
factorization machine remains.
"""

import jax
import jax.numpy as jnp
import numpy as np

from coldlift.model.fields import compute_fm_logit
from coldlift.model.foundations import deepfm
from coldlift.model.layers import apply_mlp_layers, to_column_vectors
from coldlift.model.spec import MAX_CLICK_HISTORY_LENGTH, Arrays, ModelSpec

IS_PRETRAINED = False
ITEM_EMBEDDING_COLUMN: str | None = "item_embedding"

_ATTENTION_UNITS = 8


def initialize_weights(spec: ModelSpec, rng: np.random.Generator) -> Arrays:
    size = spec.embedding_size
    shapes = {f"attention_{name}": (size, _ATTENTION_UNITS) for name in ("user", "item", "match")}
    shapes |= {"w0_interest": (size, spec.hidden[0]), "w0_match": (size, spec.hidden[0])}
    return {
        **deepfm.initialize_weights(spec, rng),
        **{name: rng.normal(0, np.sqrt(1 / size), shape) for name, shape in shapes.items()},
        "attention_out": np.zeros(_ATTENTION_UNITS),
        "direct_match": np.zeros(size),
    }


def compute_tower(weights: Arrays, entity_type: str, rows: Arrays, embeddings: Arrays) -> Arrays:
    if entity_type == "user":
        shape = len(rows["user_clicked"]), MAX_CLICK_HISTORY_LENGTH, -1
        is_click = (rows["user_clicked"].reshape(shape) > 0).any(-1)
        vectors = rows["user_clicked_vectors"][..., 1:]
        tower = {"key": vectors.reshape(*shape, vectors.shape[-1]).sum(2)}
        tower["click_weight"] = is_click / jnp.sqrt(1 + is_click.sum(1, keepdims=True))
    else:
        tower = {"key": rows["item_tokens_vectors"][..., 1:].sum(1, keepdims=True)}
    tower["attention"] = tower["key"] @ weights[f"attention_{entity_type}"]
    return deepfm.compute_tower(weights, entity_type, rows, embeddings) | tower


def compute_logit_offset(weights: Arrays, user_tower: Arrays, item_tower: Arrays, pairs: Arrays) -> jax.Array:
    hidden = user_tower["attention"] + item_tower["attention"]
    hidden += (user_tower["key"] * item_tower["key"]) @ weights["attention_match"]
    attention = user_tower["click_weight"] * (1 + jax.nn.relu(hidden) @ weights["attention_out"])
    interest = (attention[..., None] * user_tower["key"]).sum(-2)
    match = interest * item_tower["key"][..., 0, :]
    attended = interest @ weights["w0_interest"] + match @ weights["w0_match"]
    first_layer = (
        attended.T + to_column_vectors(user_tower["hidden"]) + to_column_vectors(item_tower["hidden"])
    )
    mlp_logit = apply_mlp_layers(weights, first_layer)
    return compute_fm_logit(user_tower, item_tower) + match @ weights["direct_match"] + mlp_logit
