"""Scoring on a CPU or a GPU. Inputs are padded to fixed shapes, so each function compiles only once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa

from coldlift.model import stack
from coldlift.model.columns import ArrowRows, read_feature_arrays
from coldlift.model.head import initialize_head_weights
from coldlift.model.spec import Arrays, ModelSpec
from coldlift.model.weights import Model

SCORE_COLUMNS = ("foundation_score", "cold_score")
SCORES = SCORE_COLUMNS  # imported by the `registered_model.py` of each MLflow model that 0.4.0 registered

_SCORING_BATCH_SIZE = 2048
_MATMUL_PRECISION = "highest"  # a GPU may otherwise multiply with a mantissa of 10 bits

_compute_user_towers = jax.jit(stack.compute_user_towers, static_argnums=0)
_compute_item_towers = jax.jit(stack.compute_item_towers, static_argnums=0)


class Tiling(NamedTuple):
    """The shape of the items x users tile that one compiled call scores."""

    item_count: int
    user_count: int
    is_vectorized: bool  # over items; otherwise they are scored in a loop


CPU_TILING = Tiling(32, 1000, is_vectorized=False)  # one item's hidden units stay in the processor's cache
GPU_TILING = Tiling(64, 5000, is_vectorized=True)


def select_scoring_device(gpu_addresses: Sequence[str] = ()) -> jax.Device:
    """Return the first of the `gpu_addresses` that Spark assigned to this task, or JAX's first device."""
    index = int(gpu_addresses[0]) if gpu_addresses and gpu_addresses[0].isdigit() else 0
    return jax.local_devices()[index % len(jax.local_devices())]


def use_cpu_device() -> AbstractContextManager[object]:
    """Return a context for training. A GPU sums gradients in no fixed order, so a rerun would differ."""
    return jax.default_device(jax.local_devices(backend="cpu")[0])


class Scorer:
    """A model whose weights are on a device. With an untrained head, both scores are the foundation's."""

    def __init__(self, model: Model, device: jax.Device | None = None, tiling: Tiling | None = None) -> None:
        head_weights = model.get_dense_weights("head").values
        head_weights = head_weights or initialize_head_weights(model.spec, np.random.default_rng(0))
        self._model, self._device = model, device or select_scoring_device()
        self._weights = jax.device_put(model.get_frozen_weights() | {"head": head_weights}, self._device)
        self._tiling = tiling or (
            CPU_TILING if self._device.platform == "cpu" or model.ranker else GPU_TILING
        )

    def score_pairs(self, rows: ArrowRows) -> Arrays:
        """Return the `SCORE_COLUMNS` of `rows`, each of which has the features of a user and an item."""
        return self._apply_in_chunks(_compute_pair_scores, self._model.add_ranker_scores(rows))

    pairs = score_pairs  # called by the `registered_model.py` of each MLflow model that 0.4.0 registered

    def build_block_scorer(self, users: pa.Table) -> Callable[[ArrowRows], Iterator[np.ndarray]]:
        """Return a function that yields its items' cold scores for all `users`, in items x users blocks."""
        item_count, user_count, is_vectorized = self._tiling
        score_tile = partial(_compute_tile_scores, self._model.spec, is_vectorized, self._weights)
        user_tiles = list(split_padded_chunks(self._apply_in_chunks(_compute_user_towers, users), user_count))
        user_tiles = jax.device_put(jax.tree.map(lambda tower: tower.T.copy(), user_tiles), self._device)

        def score_blocks(items: ArrowRows) -> Iterator[np.ndarray]:
            item_towers = self._apply_in_chunks(_compute_item_towers, items)
            for index, chunk in enumerate(split_padded_chunks(item_towers, item_count)):
                block = items.slice(index * item_count, item_count)
                item_tile = jax.device_put(chunk, self._device)
                tiles = zip(user_tiles, self._compute_ranker_tiles(users, block), strict=True)
                with jax.default_matmul_precision(_MATMUL_PRECISION):
                    scores = [score_tile(user_tile, item_tile, pairs) for user_tile, pairs in tiles]
                yield np.concatenate(scores, axis=1)[: len(block), : len(users)]

        return score_blocks

    def _compute_ranker_tiles(self, users: pa.Table, items: ArrowRows) -> Iterator[Arrays]:
        """Yield the pair features of each tile. Pairs are materialized as rows only for an MLflow ranker."""
        item_count, user_count, _ = self._tiling
        for start in range(0, len(users), user_count):
            if not self._model.ranker:
                yield {}
                continue
            tile, scores = users.slice(start, user_count), np.zeros((item_count, user_count), np.float32)
            item_indices, user_indices = np.divmod(np.arange(len(items) * len(tile)), len(tile))
            columns = [*tile.take(user_indices).columns, *items.take(item_indices).columns]
            pairs = self._model.add_ranker_scores(
                pa.table(columns, names=tile.column_names + items.column_names)
            )
            scores[: len(items), : len(tile)] = pairs["ranker_score"].to_numpy().reshape(-1, len(tile))
            yield {"ranker_score": scores}

    def _apply_in_chunks(self, function: Callable[..., Arrays], rows: ArrowRows) -> Arrays:
        chunks = split_padded_chunks(read_feature_arrays(rows, self._model.spec), _SCORING_BATCH_SIZE)
        with jax.default_matmul_precision(_MATMUL_PRECISION):
            results = [function(self._model.spec, self._weights, chunk) for chunk in chunks]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *results)


def split_padded_chunks(rows: Arrays, chunk_size: int) -> Iterator[Arrays]:
    """Yield chunks of exactly `chunk_size` rows. The last one is padded with zeros."""
    leaves, structure = jax.tree.flatten(rows)
    row_count = len(leaves[0])
    for start in range(0, max(row_count, 1), chunk_size):
        chunk = [leaf[start : start + chunk_size] for leaf in leaves]
        if (padding := start + chunk_size - row_count) > 0:
            chunk = [np.pad(leaf, [(0, padding)] + [(0, 0)] * (leaf.ndim - 1)) for leaf in chunk]
        yield jax.tree.unflatten(structure, chunk)


@partial(jax.jit, static_argnums=0)
def _compute_pair_scores(spec: ModelSpec, weights: Arrays, rows: Arrays) -> Arrays:
    logits = stack.compute_pair_logits(spec, weights, rows)
    return dict(zip(SCORE_COLUMNS, map(jax.nn.sigmoid, logits), strict=True))


@partial(jax.jit, static_argnums=(0, 1))
def _compute_tile_scores(
    spec: ModelSpec, is_vectorized: bool, weights: Arrays, users: Arrays, items: Arrays, pairs: Arrays
) -> jax.Array:
    """`users` is stored transposed. The transpose below and that of `layers.to_column_vectors` cancel."""

    def compute_item_logits(item_inputs: tuple[Arrays, Arrays]) -> jax.Array:
        return stack.compute_stacked_logits(spec, weights, jax.tree.map(jnp.transpose, users), *item_inputs)[
            1
        ]

    inputs = items, pairs
    logits = (
        jax.vmap(compute_item_logits)(inputs) if is_vectorized else jax.lax.map(compute_item_logits, inputs)
    )
    return jnp.where(jnp.isfinite(logits), jax.nn.sigmoid(logits), 0.0)  # Spark would rank a NaN first
