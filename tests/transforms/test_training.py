"""Sharded training, compared with calling the fit function directly."""

import narwhals as nw
import numpy as np
import polars as pl
import pyarrow.compute as pc

import model_fixtures
from coldlift.config import Config
from coldlift.config.settings import ModelConfig
from coldlift.model import weights
from coldlift.model.training import fitting
from coldlift.transforms import frames, training

CONFIG = Config.model_construct(model=ModelConfig(), seed=0)
INITIAL_MODEL = weights.Model(model_fixtures.SPEC, weights.WEIGHTS_SCHEMA.empty_table())
USER_COLUMNS = ["user_id", "user_tokens", "user_numbers"]
EXAMPLE_COLUMNS = ["user_id", "event_time", "item_id", "click", "weight", "item_tokens", "item_numbers"]


def fit_sharded_foundation(native_examples, shard_count):
    """Pass the user columns in a separate frame, which also has users without examples."""
    examples = nw.from_native(native_examples)
    users = frames.select_distinct(examples, *USER_COLUMNS)
    idle_users = users.with_columns(user_id=nw.concat_str(nw.lit("idle "), "user_id"))
    # A source of its own, as in `train`: Spark confuses the columns of a frame that is cogrouped with itself.
    users = frames.from_arrow(frames.to_arrow(frames.union_frames(users, idle_users)), examples)
    rows = examples.select(EXAMPLE_COLUMNS)
    weight_rows = training.fit_shards(fitting.fit_foundation, rows, INITIAL_MODEL, shard_count, CONFIG, users)
    return to_values_by_key(frames.to_arrow(weight_rows))


def to_values_by_key(weight_rows):
    return {(row["part"], row["key"]): row["values"] for row in weight_rows.to_pylist()}


def test_a_separate_user_frame_gives_the_same_weights_as_user_columns_on_each_example():
    examples = model_fixtures.generate_examples(0, 3000)
    actual = fit_sharded_foundation(pl.LazyFrame(examples), 1)
    expected = to_values_by_key(fitting.fit_foundation(examples, INITIAL_MODEL, 1e-4, 0))
    assert actual.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(actual[key], values, atol=1e-5)


def test_several_shards_give_each_id_one_embedding_regardless_of_partitioning_and_backend(spark):
    examples = model_fixtures.generate_examples(0, 3000).select(EXAMPLE_COLUMNS + USER_COLUMNS[1:])
    actual = fit_sharded_foundation(spark.createDataFrame(examples).repartition(1), 3)
    assert actual == fit_sharded_foundation(spark.createDataFrame(examples).repartition(4), 3)
    assert actual == fit_sharded_foundation(pl.LazyFrame(examples), 3)
    for entity_type in ("user", "item"):
        expected_ids = set(pc.unique(examples[f"{entity_type}_id"]).to_pylist())
        assert {key for part, key in actual if part == entity_type} == expected_ids
