"""Merging the weights that several shards trained into one model."""

import jax
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coldlift.model import embeddings
from coldlift.model.columns import to_matrix
from coldlift.model.embeddings import Embeddings
from coldlift.model.training.fitting import build_initial_token_embeddings
from coldlift.model.weights import ID_PARTS, WEIGHTS_SCHEMA, Model, to_dense_rows, to_embedding_rows


def merge_shard_weights(rows: pa.Table, initial_model: Model, seed: int) -> pa.Table:
    """Return one weight row for each part and key. `rows` also has `shard` and its count of `examples`."""
    rows = rows.sort_by("shard")  # so that floating-point sums are reproducible
    merged = [WEIGHTS_SCHEMA.empty_table()]
    for part in pc.unique(rows["part"]).to_pylist():
        part_rows = rows.filter(pc.field("part") == part)
        if part == "cold":  # an item's examples are all in one shard
            merged.append(part_rows.select(WEIGHTS_SCHEMA.names).cast(WEIGHTS_SCHEMA))
        elif part in embeddings.EMBEDDING_L2_PENALTIES:
            merged.append(_merge_embedding_rows(part, part_rows, initial_model, seed))
        else:
            merged.append(_average_dense_rows(part, part_rows, initial_model))
    return pa.concat_tables(merged)


def _merge_embedding_rows(part: str, rows: pa.Table, initial_model: Model, seed: int) -> pa.Table:
    keys, indices = embeddings.encode_embedding_indices(rows["key"])
    width = initial_model.spec.embedding_width
    if part in ID_PARTS:
        initial = embeddings.create_prior_embeddings(part, len(keys), width)
    else:
        tokens = keys.cast(pa.int32()).to_numpy()
        initial = build_initial_token_embeddings(part, initial_model, seed).take_rows(tokens)
    trained = Embeddings(to_matrix(rows["values"], width), to_matrix(rows["moments"], width))
    return to_embedding_rows(part, keys, embeddings.merge_embeddings(initial, trained, indices - 1))


def _average_dense_rows(part: str, rows: pa.Table, initial_model: Model) -> pa.Table:
    """Average the shards, weighted by their `examples`. `rows` is sorted by `shard`."""
    _, starts, lengths = np.unique(rows["shard"], return_index=True, return_counts=True)
    shards = list(map(rows.slice, starts, lengths))
    example_counts = [shard["examples"][0].as_py() for shard in shards]
    trees = [Model(initial_model.spec, shard).get_dense_weights(part) for shard in shards]
    return to_dense_rows(part, jax.tree.map(lambda *arrays: np.average(arrays, 0, example_counts), *trees))
