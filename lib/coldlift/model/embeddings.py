"""Embedding tables, trained with diagonal Newton steps.

Each coordinate has a value and a precision: the strength of its L2 penalty plus the sum of its squared
gradients. A step divides the gradient by the precision, so a rare id stays near zero, a common one converges,
and there is no learning rate to tune to the platform's CTR.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

# The L2 penalty on each part's embeddings: on its bias, then on its vector.
EMBEDDING_L2_PENALTIES = {
    "user": (4.0, 4.0),
    "item": (4.0, 4.0),
    "user_token": (30.0, 200.0),
    "item_token": (30.0, 200.0),
    "cold": (30.0, 100.0),
}
_MAX_EFFECTIVE_SHARDS = 2


class Embeddings(NamedTuple):
    """Two NumPy or JAX matrices with a row for each id. Column 0 is a bias, and the rest a vector."""

    values: Any
    precision: Any

    def take_rows(self, indices: np.ndarray | slice) -> "Embeddings":
        return Embeddings(self.values[indices], self.precision[indices])


def encode_embedding_indices(ids: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct `ids`, and each row's 1-based index among them. A null id has index 0."""
    encoded = ids.combine_chunks().dictionary_encode()
    return encoded.dictionary, encoded.indices.fill_null(-1).to_numpy() + 1


def create_prior_embeddings(part: str, row_count: int, width: int) -> Embeddings:
    """Return untrained embeddings: zeros, with the L2 penalty of `part` as their precision."""
    precision = np.full((row_count, width), EMBEDDING_L2_PENALTIES[part][1], np.float32)
    precision[:, 0] = EMBEDDING_L2_PENALTIES[part][0]
    return Embeddings(np.zeros((row_count, width), np.float32), precision)


def apply_newton_step(table: Embeddings, indices: jax.Array, gradient: jax.Array) -> Embeddings:
    """Update the rows at `indices` from the `gradient` of a summed loss. Row 0, the null id, stays zero."""
    gradient = gradient * (indices > 0)[..., None]
    precision = table.precision.at[indices].add(gradient**2)
    return Embeddings(table.values.at[indices].add(-gradient / precision[indices]), precision)


def merge_embeddings(initial: Embeddings, shards: Embeddings, indices: np.ndarray) -> Embeddings:
    """Merge what `shards` learned from the same `initial` table, in which their row i is row `indices[i]`.

    For a bias, precisions add up and the prior counts once, as an average would shrink rare ids to zero.
    A vector moves about as far as `_MAX_EFFECTIVE_SHARDS` shards would move it: vectors multiply each other,
    and every shard fits the same residuals, so the sum of all steps would overshoot.
    """
    count = len(indices)
    membership = csr_array((np.ones(count), (indices, np.arange(count))), shape=(len(initial.values), count))
    weighted_steps = membership @ (shards.precision * (shards.values - initial.values[indices]))
    added_precision = membership @ (shards.precision - initial.precision[indices])
    prior_counts = np.ones_like(weighted_steps)
    prior_counts[:, 1:] = np.maximum(membership.sum(1)[:, None] / _MAX_EFFECTIVE_SHARDS, 1)
    values = initial.values + weighted_steps / (prior_counts * initial.precision + added_precision)
    return Embeddings(values, initial.precision + added_precision)
