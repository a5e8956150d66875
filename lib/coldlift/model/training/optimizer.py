"""The training loop of one shard: epochs over its rows in their given order, under the loss of Eq. 12."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from coldlift.model.embeddings import Embeddings, apply_newton_step
from coldlift.model.kernel import split_padded_chunks
from coldlift.model.spec import Arrays, ModelSpec
from coldlift.model.weights import DenseWeights

TRAINING_BATCH_SIZE = 256
_BATCHES_PER_CALL = 64  # a compiled call for each batch would cost more than its step
_INITIAL_LEARNING_RATE, _FINAL_LEARNING_RATE = 3e-3, 3e-4
_SECOND_MOMENT_DECAY = 0.995
_DENSE_OPTIMIZER = optax.scale_by_adam(b1=0.0, b2=_SECOND_MOMENT_DECAY)
_WARM_START_STEP_COUNT = 100_000  # large enough to turn off Adam's bias correction

# (spec, dense weights, frozen weights, the batch's embeddings, rows) -> a logit for each row
type ForwardFunction = Callable[[ModelSpec, Arrays, Arrays, Arrays, Arrays], jax.Array]
# (dense weights, optimizer state, embedding tables, the sum of log losses)
type _TrainingState = tuple[Arrays, optax.ScaleByAdamState, dict[str, Embeddings], jax.Array]


def compute_training_loss(
    logits: jax.Array, clicks: jax.Array, sample_weights: jax.Array, weights: Arrays, l2_penalty: float
) -> jax.Array:
    """Eq. 12 and 13, with omega as `sample_weights`. `l2_penalty` (alpha) is per row, so losses add up."""
    penalty = sum(
        jnp.sum(value**2) for name, value in weights.items() if not name.startswith(("b", "direct"))
    )
    log_losses = optax.sigmoid_binary_cross_entropy(logits, clicks)
    return jnp.sum(sample_weights * (log_losses + l2_penalty * penalty))


def compute_late_click_correction(logits: jax.Array, batch: Arrays) -> jax.Array:
    """Return the loss to subtract for late clicks, whose exposures were already trained on as negatives."""
    sample_weights = batch["weight"] * batch["is_late_click"]
    return compute_training_loss(logits, jnp.zeros_like(logits), sample_weights, {}, 0.0)


def train_weights(
    forward: ForwardFunction,
    spec: ModelSpec,
    initial_weights: DenseWeights,
    frozen_weights: Arrays,
    initial_tables: dict[str, Embeddings],
    rows: Arrays,
    epoch_count: int,
    l2_penalty: float,
) -> tuple[DenseWeights, dict[str, Embeddings], float]:
    """Return the trained dense weights and embedding tables, and the mean log loss of the last epoch.

    `rows` has `click`, `weight`, `is_late_click`, and `embedding_indices`, the row numbers in each table.
    Every epoch restarts from `initial_tables`. Otherwise the dense weights would overfit to embeddings that
    were already trained on the same rows.
    """
    chunks = jax.device_put(list(split_padded_chunks(rows, _BATCHES_PER_CALL * TRAINING_BATCH_SIZE)))
    batch_count = math.ceil(len(rows["click"]) / TRAINING_BATCH_SIZE) or 1
    frozen_weights = jax.device_put(frozen_weights)
    weights = jax.tree.map(lambda value: jnp.array(value, jnp.float32), initial_weights.values)
    adam_state = _DENSE_OPTIMIZER.init(weights)
    if initial_weights.moments is not None:
        moments = jax.tree.map(jnp.array, initial_weights.moments)
        adam_state = adam_state._replace(count=jnp.int32(_WARM_START_STEP_COUNT), nu=moments)
    step_count = epoch_count * batch_count
    schedule = np.linspace(_INITIAL_LEARNING_RATE, _FINAL_LEARNING_RATE, step_count, dtype=np.float32)
    for epoch_rates in schedule.reshape(epoch_count, -1):
        state = weights, adam_state, jax.tree.map(_pad_table, initial_tables), jnp.zeros((), jnp.float32)
        for index, rates in enumerate(split_padded_chunks({"rate": epoch_rates}, _BATCHES_PER_CALL)):
            count = min(batch_count - index * _BATCHES_PER_CALL, _BATCHES_PER_CALL)
            state = _run_steps(
                forward, spec, state, frozen_weights, chunks[index], rates["rate"], count, l2_penalty
            )
        weights, adam_state, tables, total_loss = state
    moments = optax.tree_utils.tree_bias_correction(adam_state.nu, _SECOND_MOMENT_DECAY, adam_state.count)
    tables = jax.tree.map(lambda padded, initial: np.asarray(padded)[: len(initial)], tables, initial_tables)
    mean_loss = float(total_loss) / max(float(rows["weight"].sum()), 1e-9)
    return DenseWeights(*jax.device_get((weights, moments))), tables, mean_loss


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def _run_steps(
    forward: ForwardFunction,
    spec: ModelSpec,
    initial_state: _TrainingState,
    frozen_weights: Arrays,
    chunk: Arrays,
    learning_rates: jax.Array,
    batch_count: int,
    l2_penalty: float,
) -> _TrainingState:
    """Run a training step on each of the first `batch_count` batches of `chunk`."""

    def compute_loss(weights: Arrays, embeddings: Arrays, batch: Arrays) -> tuple[jax.Array, jax.Array]:
        logits = forward(spec, weights, frozen_weights, embeddings, batch)
        loss = compute_training_loss(logits, batch["click"], batch["weight"], weights, l2_penalty)
        return loss - compute_late_click_correction(logits, batch), logits

    def run_step(index: int, state: _TrainingState) -> _TrainingState:
        weights, adam_state, tables, total_loss = state
        start, size = index * TRAINING_BATCH_SIZE, TRAINING_BATCH_SIZE
        batch = jax.tree.map(lambda rows: jax.lax.dynamic_slice_in_dim(rows, start, size), chunk)
        indices, learning_rate = batch["embedding_indices"], learning_rates[index]
        embeddings = {name: table.values[indices[name]] for name, table in tables.items()}
        compute_gradients = jax.grad(compute_loss, (0, 1), has_aux=True)
        (dense_gradient, gradients), logits = compute_gradients(weights, embeddings, batch)
        updates, adam_state = _DENSE_OPTIMIZER.update(dense_gradient, adam_state)
        weights = jax.tree.map(lambda value, update: value - learning_rate * update, weights, updates)
        tables = {name: apply_newton_step(tables[name], indices[name], gradients[name]) for name in tables}
        total_loss += compute_training_loss(logits, batch["click"], batch["weight"], {}, 0.0)
        return weights, adam_state, tables, total_loss

    return jax.lax.fori_loop(0, batch_count, run_step, initial_state)


def _pad_table(table: np.ndarray) -> jax.Array:
    """Pad an embedding table to one of a few sizes, so that shards share a compiled `_run_steps`."""
    size = 2**15
    while size < len(table):
        size *= 4
    return jnp.asarray(np.pad(table, [(0, size - len(table)), (0, 0)], mode="edge"))
