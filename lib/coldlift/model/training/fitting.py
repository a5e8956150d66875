"""Fitting each part of the model on one shard: the foundation, then its adapters, then the head.

Row 0 of each embedding table is reserved for an unknown id, and is not stored.
"""

from collections.abc import Callable

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coldlift.model import fields
from coldlift.model.columns import read_feature_arrays, to_matrix
from coldlift.model.embeddings import Embeddings, create_prior_embeddings, encode_embedding_indices
from coldlift.model.features import to_clipped_logit
from coldlift.model.foundations import FOUNDATIONS_BY_NAME, two_tower
from coldlift.model.head import initialize_head_weights
from coldlift.model.ranker_io import validate_ranker_scores
from coldlift.model.spec import ENTITY_TYPES, VOCABULARY_SIZE, Arrays, ModelSpec
from coldlift.model.stack import compute_pair_logits
from coldlift.model.training.calibration import fit_platt_scaling, fit_ranker_calibration
from coldlift.model.training.distillation import fit_generator
from coldlift.model.training.optimizer import TRAINING_BATCH_SIZE, train_weights
from coldlift.model.weights import WEIGHTS_SCHEMA, DenseWeights, Model, to_dense_rows, to_embedding_rows

# (a shard's examples, the initial model, alpha of Eq. 12, seed) -> weight rows
type FitFunction = Callable[[pa.Table, Model, float, int], pa.Table]

_ITEM_ID_DROPOUT = 0.1  # so that the foundation also learns to score an item that has no embedding
_TARGET_STEP_COUNT = 1000
_EXAMPLE_SORT_KEYS = [(name, "ascending") for name in ("event_time", "user_id", "item_id", "click", "weight")]


def fit_foundation(examples: pa.Table, initial_model: Model, l2_penalty: float, seed: int) -> pa.Table:
    """Train on `examples`, shuffled by `seed`. A row with a null `item_id` updates no item embedding."""
    rng, spec = np.random.default_rng(seed), initial_model.spec
    examples = examples.take(rng.permutation(_compute_sort_indices(examples, spec)))
    rows = _to_training_arrays(examples, spec)
    ids, indices, tables = {}, {}, {}
    for entity in ENTITY_TYPES:
        ids[entity], indices[entity] = encode_embedding_indices(examples[f"{entity}_id"])
        tables[entity] = create_prior_embeddings(entity, 1 + len(ids[entity]), spec.embedding_width)
        tables[f"{entity}_token"] = build_initial_token_embeddings(f"{entity}_token", initial_model, seed)
    rows["embedding_indices"] = indices | {
        "item": indices["item"] * (rng.random(len(examples)) >= _ITEM_ID_DROPOUT),
        "user_token": rows["user_tokens"],
        "item_token": np.hstack([rows[name] for name in ("item_tokens", "user_clicked") if name in rows]),
    }
    constants = initial_model.get_dense_weights("constants").values or fields.compute_feature_statistics(rows)
    weights = initial_model.get_dense_weights("foundation")
    epoch_count = _compute_epoch_count(len(examples), weights, max_untrained_epochs=2)
    if not weights.values:
        foundation_weights = FOUNDATIONS_BY_NAME[spec.foundation].initialize_weights(spec, rng)
        weights = DenseWeights(foundation_weights | fields.initialize_field_weights(spec, rng))

    weights, tables, loss = train_weights(
        _compute_foundation_logit, spec, weights, constants, tables, rows, epoch_count, l2_penalty
    )

    parts = [to_dense_rows("constants", DenseWeights(constants)), to_dense_rows("foundation", weights)]
    parts.append(to_dense_rows("foundation_loss", DenseWeights({"loss": loss})))
    for entity in ENTITY_TYPES:
        token_part = f"{entity}_token"
        tokens = np.setdiff1d(rows["embedding_indices"][token_part], 0)
        parts.append(to_embedding_rows(entity, ids[entity], tables[entity].take_rows(slice(1, None))))
        parts.append(to_embedding_rows(token_part, tokens, tables[token_part].take_rows(tokens)))
    return pa.concat_tables(parts)


def fit_adapters(examples: pa.Table, initial_model: Model, l2_penalty: float, seed: int) -> pa.Table:
    """With the foundation frozen, fit its calibration if it is pretrained, and then the generator."""
    examples, spec = initial_model.add_ranker_scores(examples.sort_by(_EXAMPLE_SORT_KEYS)), initial_model.spec
    rows, parts = _to_training_arrays(examples, spec), [WEIGHTS_SCHEMA.empty_table()]
    if FOUNDATIONS_BY_NAME[spec.foundation].IS_PRETRAINED:
        parts.append(to_dense_rows("calibration", DenseWeights(_fit_calibration(rows, initial_model))))
    if spec.generator:
        frozen_weights = initial_model.merge_weight_rows(pa.concat_tables(parts)).get_frozen_weights()
        _, item_indices = encode_embedding_indices(examples["item_id"])
        weights = fit_generator(spec, frozen_weights["foundation"], rows, item_indices, seed)
        parts.append(to_dense_rows("generator", DenseWeights(weights)))
    return pa.concat_tables(parts)


def fit_head(examples: pa.Table, initial_model: Model, l2_penalty: float, seed: int) -> pa.Table:
    """Train the head and its items' cold embeddings in time order, on the frozen foundation."""
    examples, spec = initial_model.add_ranker_scores(examples.sort_by(_EXAMPLE_SORT_KEYS)), initial_model.spec
    rows = _to_training_arrays(examples, spec)
    item_ids, indices = encode_embedding_indices(examples["item_id"])
    rows["embedding_indices"], mask = {"cold": indices}, rows["has_cold_embedding"]
    table = create_prior_embeddings("cold", 1 + len(item_ids), spec.embedding_width)
    table.values[indices[mask]] = rows.pop("cold_embedding")[mask]
    table.precision[indices[mask]] = to_matrix(examples["cold_precision"], spec.embedding_width)[mask]

    weights, frozen_weights = initial_model.get_dense_weights("head"), initial_model.get_frozen_weights()
    epoch_count = _compute_epoch_count(len(examples), weights, max_untrained_epochs=10)
    if not weights.values:
        weights = DenseWeights(initialize_head_weights(spec, np.random.default_rng(seed)))
    weights, tables, loss = train_weights(
        _compute_head_logit, spec, weights, frozen_weights, {"cold": table}, rows, epoch_count, l2_penalty
    )
    loss_rows = to_dense_rows("head_loss", DenseWeights({"loss": loss}))
    embedding_rows = to_embedding_rows("cold", item_ids, tables["cold"].take_rows(slice(1, None)))
    return pa.concat_tables([to_dense_rows("head", weights), loss_rows, embedding_rows])


def build_initial_token_embeddings(part: str, initial_model: Model, seed: int) -> Embeddings:
    """Return the token embeddings of `part` from which every shard starts."""
    spec, rng = initial_model.spec, np.random.default_rng(seed)
    defaults = fields.initialize_item_tokens(spec, rng) if part == "item_token" else 0.0
    prior = create_prior_embeddings(part, VOCABULARY_SIZE, spec.embedding_width)
    return prior._replace(values=initial_model.get_token_embeddings(part, defaults))


def _compute_epoch_count(row_count: int, initial_weights: DenseWeights, max_untrained_epochs: int) -> int:
    """Repeat a small shard to approach `_TARGET_STEP_COUNT`. Trained `initial_weights` need fewer epochs."""
    min_epochs, max_epochs = (1, 2) if initial_weights.values else (2, max_untrained_epochs)
    return int(np.clip(_TARGET_STEP_COUNT * TRAINING_BATCH_SIZE // row_count, min_epochs, max_epochs))


def _compute_sort_indices(examples: pa.Table, spec: ModelSpec) -> np.ndarray:
    """Sort by item features too, so that the input order does not matter even where `item_id` is null."""
    features = read_feature_arrays(examples.select(["item_tokens", "item_numbers"]), spec)
    columns = [examples[name] for name, _ in _EXAMPLE_SORT_KEYS]
    columns += [*features["item_tokens"].T, *features["item_numbers"].T]
    keys = pa.table({str(index): column for index, column in enumerate(columns)})
    return pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()


def _compute_foundation_logit(
    spec: ModelSpec, dense_weights: Arrays, constants: Arrays, batch_embeddings: Arrays, rows: Arrays
) -> jax.Array:
    foundation, weights = FOUNDATIONS_BY_NAME[spec.foundation], dense_weights | constants
    rows = rows | {
        "user_embedding": batch_embeddings["user"],
        "item_embedding": batch_embeddings["item"],
        "user_tokens_vectors": batch_embeddings["user_token"],
        "item_tokens_vectors": batch_embeddings["item_token"][:, : len(spec.item_categorical)],
        "user_clicked_vectors": batch_embeddings["item_token"][:, len(spec.item_categorical) :],
    }
    embeddings = {entity: fields.embed_fields(weights, entity, rows) for entity in ENTITY_TYPES}
    base_logit = to_clipped_logit(weights["base_ctr"])
    if foundation.IS_PRETRAINED:
        return base_logit + fields.compute_fm_logit(embeddings["user"], embeddings["item"])
    user, item = (
        foundation.compute_tower(weights, entity, rows, embeddings[entity]) for entity in ENTITY_TYPES
    )
    return base_logit + foundation.compute_logit_offset(weights, user, item, rows)


def _compute_head_logit(
    spec: ModelSpec, dense_weights: Arrays, frozen_weights: Arrays, batch_embeddings: Arrays, rows: Arrays
) -> jax.Array:
    rows = rows | {"cold_embedding": batch_embeddings["cold"]}
    return compute_pair_logits(spec, frozen_weights | {"head": dense_weights}, rows)[1]


def _fit_calibration(rows: Arrays, model: Model) -> Arrays:
    if model.ranker:
        scores = rows["ranker_score"]
        validate_ranker_scores(scores, model.spec)
    else:
        towers = (two_tower.compute_tower({}, entity, rows, {}) for entity in ENTITY_TYPES)
        scores = np.asarray(two_tower.compute_dot_product(*towers))
    is_finite, base_ctr = np.isfinite(scores), float(model.get_dense_weights("constants").values["base_ctr"])
    fit_function = fit_ranker_calibration if model.ranker else fit_platt_scaling
    return fit_function(scores[is_finite], rows["click"][is_finite], rows["weight"][is_finite], base_ctr)


def _to_training_arrays(examples: pa.Table, spec: ModelSpec) -> Arrays:
    labels = {name: examples[name].to_numpy().astype(np.float32) for name in ("click", "weight")}
    labels["is_late_click"] = np.zeros(len(examples), np.float32)
    if "exposure" in examples.column_names:
        labels["is_late_click"][examples["exposure"].to_numpy() == 0] = 1
    return read_feature_arrays(examples, spec) | labels
