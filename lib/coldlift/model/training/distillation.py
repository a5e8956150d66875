"""Training the generator by distillation, as in ALDI (Huang et al., SIGIR 2023).

The teacher is the foundation with a warm item's real embedding. The student is the same foundation with a
generated one, and learns to give the same scores, the same order of two items, and the same embedding. An
item's weight grows with its row count, up to a limit.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from coldlift.model import generator
from coldlift.model.fields import embed_fields, look_up_token_embeddings
from coldlift.model.foundations import FOUNDATIONS_BY_NAME
from coldlift.model.spec import Arrays, ModelSpec

_MIN_TEACHER_ITEMS = 20
_HALF_WEIGHT_ROW_COUNT = 5
_VALIDATION_ITEM_SHARE, _VALIDATION_ROW_COUNT = 0.2, 8192
_BATCH_SIZE, _STEPS_PER_ROUND, _MAX_ROUNDS = 256, 25, 80
_EARLY_STOPPING_PATIENCE = 6  # rounds
_OPTIMIZER = optax.adam(5e-3)

type _TrainingState = tuple[Arrays, optax.OptState]


def fit_generator(
    spec: ModelSpec, foundation_weights: Arrays, rows: Arrays, item_indices: np.ndarray, seed: int
) -> Arrays:
    """Return the generator's weights, which are empty if too few items have an embedding.

    `item_indices` has the item of each of `rows`, as `encode_embedding_indices` numbers them.
    """
    rng, name = np.random.default_rng(seed), generator.get_generated_column(spec)
    teacher_rows = np.flatnonzero(rows[f"has_{name}"] & (item_indices > 0))
    _, first_rows, row_items, row_counts = np.unique(
        item_indices[teacher_rows], return_index=True, return_inverse=True, return_counts=True
    )
    if len(first_rows) < _MIN_TEACHER_ITEMS:
        return {}
    items = look_up_token_embeddings(foundation_weights, _take_rows(rows, teacher_rows[first_rows]))
    inputs = generator.build_generator_inputs(spec, foundation_weights, items)
    weights, scales = generator.initialize_generator_weights(np.asarray(inputs), items[name], rng)
    is_validation = (rng.permutation(len(first_rows)) < _VALIDATION_ITEM_SHARE * len(first_rows))[row_items]

    def sample_rows(mask: np.ndarray, *shape: int) -> Arrays:
        row_weights = mask / (row_counts[row_items] + _HALF_WEIGHT_ROW_COUNT)
        return _take_rows(rows, rng.choice(teacher_rows, shape, p=row_weights / row_weights.sum()))

    validation_rows = jax.device_put(sample_rows(is_validation, _VALIDATION_ROW_COUNT))
    foundation_weights = jax.device_put(foundation_weights)
    state, checkpoints, losses = _OPTIMIZER.init(weights), [], []
    for round_index in range(_MAX_ROUNDS):
        checkpoints.append(weights)
        losses.append(float(_compute_loss(spec, weights, scales, foundation_weights, validation_rows)))
        if round_index - np.argmin(losses) >= _EARLY_STOPPING_PATIENCE:
            break
        batches = sample_rows(~is_validation, _STEPS_PER_ROUND, _BATCH_SIZE)
        weights, state = _run_steps(spec, (weights, state), scales, foundation_weights, batches)
    return jax.device_get(checkpoints[np.argmin(losses)]) | scales


@partial(jax.jit, static_argnums=0)
def _compute_loss(
    spec: ModelSpec, weights: Arrays, scales: Arrays, foundation_weights: Arrays, rows: Arrays
) -> jax.Array:
    foundation, name = FOUNDATIONS_BY_NAME[spec.foundation], generator.get_generated_column(spec)
    rows = look_up_token_embeddings(foundation_weights, rows)
    inputs = generator.build_generator_inputs(spec, foundation_weights, rows)
    generated = generator.generate_embeddings(weights | scales, inputs)
    compute_tower = partial(foundation.compute_tower, foundation_weights)
    user_tower = compute_tower("user", rows, embed_fields(foundation_weights, "user", rows))

    def compute_offsets(items: Arrays) -> tuple[jax.Array, jax.Array]:
        """Return the logit offset of each row's item, and its margin over the previous row's item."""
        item_tower = compute_tower("item", items, embed_fields(foundation_weights, "item", items))
        offset = foundation.compute_logit_offset(foundation_weights, user_tower, item_tower, {})
        shifted_tower = jax.tree.map(lambda values: jnp.roll(values, 1, 0), item_tower)
        return offset, offset - foundation.compute_logit_offset(
            foundation_weights, user_tower, shifted_tower, {}
        )

    teacher_offset, teacher_margin = compute_offsets(rows)
    student_offset, student_margin = compute_offsets(rows | {name: generated})
    rating_loss = (student_offset - teacher_offset) ** 2
    ranking_loss = optax.sigmoid_binary_cross_entropy(student_margin, jax.nn.sigmoid(teacher_margin))
    embedding_loss = ((generated - rows[name]) ** 2).sum(1) / (1e-12 + (scales["spread"] ** 2).sum())
    return jnp.mean(rating_loss + ranking_loss + 0.1 * embedding_loss)


@partial(jax.jit, static_argnums=0)
def _run_steps(
    spec: ModelSpec,
    initial_state: _TrainingState,
    scales: Arrays,
    foundation_weights: Arrays,
    batches: Arrays,
) -> _TrainingState:
    def run_step(state: _TrainingState, batch: Arrays) -> tuple[_TrainingState, None]:
        weights, optimizer_state = state
        gradient = jax.grad(_compute_loss, 1)(spec, weights, scales, foundation_weights, batch)
        updates, optimizer_state = _OPTIMIZER.update(gradient, optimizer_state)
        return (optax.apply_updates(weights, updates), optimizer_state), None

    return jax.lax.scan(run_step, initial_state, batches)[0]


def _take_rows(rows: Arrays, indices: np.ndarray) -> Arrays:
    return {name: column[indices] for name, column in rows.items()}
