"""The generator: a network that predicts an embedding for a new item from its attributes and its vector."""

import jax
import jax.numpy as jnp
import numpy as np

from coldlift.model.features import CONSTANT_FEATURE_STD, standardize_features
from coldlift.model.foundations import FOUNDATIONS_BY_NAME
from coldlift.model.layers import flatten_fields
from coldlift.model.spec import Arrays, ModelSpec

_HIDDEN_UNITS = 32
_MAX_INPUT_NORM = 3  # of a standardized row, to bound the effect of an outlier


def get_generated_column(spec: ModelSpec) -> str:
    return str(FOUNDATIONS_BY_NAME[spec.foundation].ITEM_EMBEDDING_COLUMN)


def build_generator_inputs(spec: ModelSpec, foundation_weights: Arrays, items: Arrays) -> jax.Array:
    """Concatenate the features that an item has at launch. A missing `item_vector` is NaN."""
    numbers = standardize_features(items["item_numbers"], foundation_weights["item_scaling"])
    parts = [flatten_fields(items["item_tokens_vectors"]), numbers]
    if spec.item_vector and get_generated_column(spec) != "item_vector":
        parts.append(jnp.where(items["has_item_vector"][:, None], items["item_vector"], jnp.nan))
    return jnp.concatenate(parts, axis=1)


def initialize_generator_weights(
    inputs: np.ndarray, target_embeddings: np.ndarray, rng: np.random.Generator
) -> tuple[Arrays, Arrays]:
    """Return weights that predict the mean of `target_embeddings`, and the fixed input and output scales."""
    input_width, output_width = inputs.shape[1], target_embeddings.shape[1]
    valid_inputs = np.ma.masked_invalid(inputs)
    input_std = np.ma.filled(valid_inputs.std(0), 0.0)
    scales = {
        "input_centre": np.ma.filled(valid_inputs.mean(0), 0.0),
        "input_spread": np.where(input_std > 1e-9, input_std * np.sqrt(input_width), CONSTANT_FEATURE_STD),
        "centre": target_embeddings.mean(0),
        "spread": target_embeddings.std(0),
    }
    weights = {
        "w_direct": np.zeros((input_width, output_width)),
        "w0": rng.normal(0, np.sqrt(2), (input_width, _HIDDEN_UNITS)),
        "b0": np.zeros(_HIDDEN_UNITS),
        "w_out": np.zeros((_HIDDEN_UNITS, output_width)),
    }
    return jax.tree.map(np.float32, (weights, scales))


def generate_embeddings(weights: Arrays, inputs: jax.Array) -> jax.Array:
    """Return an embedding for each row of `inputs`, which come from `build_generator_inputs`."""
    inputs = jnp.nan_to_num((inputs - weights["input_centre"]) / weights["input_spread"])
    inputs = inputs / jnp.maximum(jnp.linalg.norm(inputs, axis=1, keepdims=True) / _MAX_INPUT_NORM, 1)
    hidden = jax.nn.relu(inputs @ weights["w0"] + weights["b0"]) / np.sqrt(_HIDDEN_UNITS)
    return weights["centre"] + weights["spread"] * (inputs @ weights["w_direct"] + hidden @ weights["w_out"])


def fill_missing_embeddings(
    spec: ModelSpec, weights: Arrays, foundation_weights: Arrays, items: Arrays
) -> Arrays:
    """Return `items`, with an embedding from the generator's `weights` for each item that has none."""
    name = get_generated_column(spec)
    generated = generate_embeddings(weights, build_generator_inputs(spec, foundation_weights, items))
    mask = items[f"has_{name}"]
    return items | {
        name: jnp.where(mask[:, None], items[name], generated),
        f"has_{name}": jnp.ones_like(mask),
    }
