"""Synthetic training examples for one shard, and models fitted to them without Spark."""

from dataclasses import replace
from datetime import date, timedelta
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coldlift.model import columns, weights
from coldlift.model.kernel import Scorer
from coldlift.model.spec import ModelSpec
from coldlift.model.training import fitting
from coldlift.model.weights import Model

SPEC = ModelSpec(("region",), ("age",), ("category",), ("price",), embedding_size=4, hidden=(8, 4))
SPECS = {
    "deepfm": SPEC,
    "din": replace(SPEC, foundation="din"),
    "two_tower": replace(SPEC, foundation="two_tower", user_vector=4, item_vector=4),
    "mlflow": replace(SPEC, foundation="mlflow", ranker="models:/ranker/1"),
}
FLOAT_LIST_TYPE = pa.list_(pa.float32())


def generate_examples(seed, row_count, is_cold=False):
    """The CTR is higher where the user's region matches the item's category. Cold items add a latent term."""
    rng = np.random.default_rng(seed)
    user, item = rng.integers(200, size=row_count), rng.integers(40, size=row_count)
    latent_quality = np.where(item < 20, 1.0, -1.0) if is_cold else 0.0
    ctr = 1 / (1 + np.exp(1.5 - 2.0 * (user % 4 == item % 4) - latent_quality))
    return pa.table(
        {
            "day": [date(2024, 1, 1) + timedelta(4 * index // row_count) for index in range(row_count)],
            "event_time": np.arange(row_count),
            "user_id": [f"u{index}" for index in user],
            "item_id": [f"{'cold' if is_cold else 'warm'}{index}" for index in item],
            "click": (rng.random(row_count) < ctr).astype(int),
            "weight": np.ones(row_count),
            "user_tokens": (1 + user % 4)[:, None].tolist(),
            "user_numbers": (20.0 + user % 50)[:, None].tolist(),
            "user_vector": np.eye(4)[user % 4].tolist(),
            "user_clicked": [[1 + index % 4] * (index % 7) for index in user],
            "item_tokens": (1 + item % 4)[:, None].tolist(),
            "item_numbers": (1.0 + item % 5)[:, None].tolist(),
            "item_vector": (30 * np.eye(4)[item % 4]).tolist(),
            **{
                name: rng.integers(*((0, 9) if "clicks" in name else (9, 90)), row_count)
                for name in columns.COUNT_COLUMNS
            },
            **dict.fromkeys(("user_embedding", "item_embedding"), pa.nulls(row_count, FLOAT_LIST_TYPE)),
            **dict.fromkeys(("cold_embedding", "cold_precision"), pa.nulls(row_count, FLOAT_LIST_TYPE)),
        }
    )


def score_with_fake_ranker(pairs, imputation_values):
    """Return scores that are not probabilities: 700 where region and category match, and otherwise 200."""
    user, item = (columns.to_matrix(pairs[f"{entity}_tokens"], 1)[:, 0] for entity in ("user", "item"))
    return np.where((user == item) & (user > 0), 700.0, 200.0)


def replace_columns(rows, **new_columns):
    return pa.table({name: rows[name] for name in rows.column_names} | new_columns)


def attach_embeddings(rows, model):
    def look_up(part, key, field="values"):
        part_rows = model.weight_rows.filter(pc.field("part") == part)
        return part_rows[field].take(pc.index_in(rows[key], part_rows["key"]))

    return replace_columns(
        rows,
        user_embedding=look_up("user", "user_id"),
        item_embedding=look_up("item", "item_id"),
        cold_embedding=look_up("cold", "item_id"),
        cold_precision=look_up("cold", "item_id", "moments"),
    )


def score_examples(model, rows):
    return Scorer(model).score_pairs(attach_embeddings(rows, model))


def create_untrained_model(spec, ranker=score_with_fake_ranker):
    return Model(spec, weights.WEIGHTS_SCHEMA.empty_table(), ranker if spec.ranker else None)


def train_foundation_model(initial_model, rows):
    """The result keeps the id embeddings in its `weight_rows`, which `attach_embeddings` reads."""
    model = replace(initial_model, weight_rows=fitting.fit_foundation(rows, initial_model, 1e-4, 0))
    adapters = fitting.fit_adapters(attach_embeddings(rows, model), model, 1e-4, 0)
    return replace(model, weight_rows=pa.concat_tables([model.weight_rows, adapters]))


def train_stacked_model(foundation_model, rows, initial_model=None, l2_penalty=1e-4):
    initial_model = initial_model or foundation_model
    head = fitting.fit_head(attach_embeddings(rows, initial_model), initial_model, l2_penalty, 0)
    return replace(foundation_model, weight_rows=pa.concat_tables([foundation_model.weight_rows, head]))


@cache
def get_foundation_model(foundation_name):
    return train_foundation_model(
        create_untrained_model(SPECS[foundation_name]), generate_examples(0, 30_000)
    )


@cache
def get_stacked_model(foundation_name):
    return train_stacked_model(
        get_foundation_model(foundation_name), generate_examples(1, 8000, is_cold=True)
    )
