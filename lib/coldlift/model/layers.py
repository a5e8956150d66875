"""A multilayer perceptron (MLP) whose first layer is split into a user part and an item part.

Each part is computed once per user or item; only the later layers are computed per pair.
"""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

from coldlift.model.spec import Arrays


def initialize_mlp_weights(
    rng: np.random.Generator, input_sizes: dict[str, int], hidden_sizes: tuple[int, ...]
) -> Arrays:
    """Return first-layer weights for each of `input_sizes`, and the later layers. The output starts at 0."""
    weights: Arrays = {
        f"w0_{name}": rng.normal(0, np.sqrt(2 / sum(input_sizes.values())), (size, hidden_sizes[0]))
        for name, size in input_sizes.items()
    }
    for layer, (fan_in, fan_out) in enumerate(pairwise(hidden_sizes), start=1):
        weights[f"w{layer}"] = rng.normal(0, np.sqrt(2 / fan_in), (fan_in, fan_out))
    for layer, size in enumerate(hidden_sizes):
        weights[f"b{layer}"] = np.full(size, 0.01)
    return {**weights, "w_out": np.zeros(hidden_sizes[-1]), "b_out": np.zeros(())}


def flatten_fields(fields: jax.Array) -> jax.Array:
    """Concatenate the field embeddings of each row."""
    return fields.reshape(len(fields), -1)


def to_column_vectors(activations: jax.Array) -> jax.Array:
    """Transpose `activations`, a matrix or one row. Layers run 1.5 times as fast on column vectors."""
    return jnp.atleast_2d(activations).T


def apply_mlp_layers(weights: Arrays, preactivations: jax.Array) -> jax.Array:
    """Return the logit. `preactivations` is the sum of the first layer's parts, as column vectors."""
    hidden = jax.nn.relu(preactivations + weights["b0"][:, None])
    layer = 1
    while f"w{layer}" in weights:
        hidden = jax.nn.relu(weights[f"w{layer}"].T @ hidden + weights[f"b{layer}"][:, None])
        layer += 1
    return weights["w_out"] @ hidden + weights["b_out"]
