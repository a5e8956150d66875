"""A date's model: its spec, its stored weights, and its input columns for users and items.

Weights of bounded size are loaded on the driver. The embeddings of users and items are joined to their rows.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import date, timedelta
from typing import NamedTuple, Protocol

import narwhals as nw
import numpy as np
import pyarrow as pa

from coldlift.config import Config
from coldlift.config.inputs import list_categorical_features
from coldlift.config.settings import RankerConfig
from coldlift.engine.context import RunContext
from coldlift.errors import ConfigError, DataError
from coldlift.model import foundations
from coldlift.model.spec import CLICK_HISTORY_DAYS, ModelSpec
from coldlift.model.weights import HEAD_PARTS, WEIGHTS_SCHEMA, Model
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY, RunRecord
from coldlift.transforms.examples import FeatureSources
from coldlift.transforms.features import add_item_age
from coldlift.transforms.frames import Frame, add_click_history, collect_rows
from coldlift.transforms.scoring import join_embeddings, join_pair_features
from coldlift.transforms.training import collect_shared_weights


class RankerRegistry(Protocol):
    """Resolves and loads the user's own ranker, which `spec.ranker` names."""

    def pin_version(self, spec: ModelSpec) -> ModelSpec:
        """Return `spec` with the `ranker_source` and `ranker_id` that `spec.ranker` resolves to now."""

    def is_available(self, spec: ModelSpec) -> bool:
        """Whether the pinned ranker is neither replaced nor deleted. An outage raises `SetupError`."""

    def load_ranker(self, spec: ModelSpec) -> Callable[..., np.ndarray]:
        """Return the pinned ranker, as `Model.ranker`."""


class StoredModel(NamedTuple):
    """A model, and all its rows of `weights`, including the embeddings of users and items."""

    model: Model
    weight_rows: Frame


def build_input_spec(config: Config, items: Frame, users: Frame | None) -> ModelSpec:
    """Return a spec with every feature of the accepted catalog rows `items` and `users`."""
    user_source, item_source = config.inputs.users, config.inputs.items
    return ModelSpec(
        user_categorical=list_categorical_features("user", user_source),
        user_numeric=user_source.numeric if user_source else (),
        item_categorical=list_categorical_features("item", item_source),
        item_numeric=item_source.numeric,
        embedding_size=config.model.embedding_size,
        hidden=config.model.hidden,
        user_vector=0 if users is None else compute_embedding_dimension(users, "user_vector"),
        item_vector=compute_embedding_dimension(items, "item_vector"),
    )


def compute_embedding_dimension(rows: Frame, vector_column: str) -> int:
    """Return the length of the vectors in `vector_column`, or 0 if there are none."""
    vectors = rows.select(vector_column)
    if vectors.collect_schema()[vector_column] != nw.List:  # an unmapped column is an untyped null
        return 0
    return collect_rows(vectors.select(length=nw.col(vector_column).list.len().max()))[0]["length"] or 0


def build_model_spec(input_spec: ModelSpec, config: Config) -> ModelSpec:
    """Return the spec of `config.model`, with the features of `input_spec` that its foundation reads."""
    configured = config.model.foundation
    ranker_config = configured if isinstance(configured, RankerConfig) else None
    name = configured if isinstance(configured, str) else "mlflow"
    if name == "two_tower" and not input_spec.user_vector == input_spec.item_vector > 0:
        raise DataError(
            "two_tower needs an embedding column of one length in inputs.users and inputs.items. "
            f"That of users has {input_spec.user_vector} numbers, and that of items {input_spec.item_vector}."
        )
    foundation = foundations.FOUNDATIONS_BY_NAME[name]
    has_generator = config.model.generator and foundation.ITEM_EMBEDDING_COLUMN is not None
    return replace(
        input_spec,
        user_vector=input_spec.user_vector if foundation.IS_PRETRAINED else 0,
        item_vector=input_spec.item_vector if foundation.IS_PRETRAINED or has_generator else 0,
        embedding_size=config.model.embedding_size,
        hidden=config.model.hidden,
        foundation=name,
        generator=has_generator,
        ranker=ranker_config.mlflow if ranker_config else None,
        ranker_output=ranker_config.output if ranker_config else None,
    )


def parse_model_spec(record: RunRecord) -> ModelSpec:
    return ModelSpec.from_json(str(record.model_spec))


def require_rankers(rankers: RankerRegistry | None) -> RankerRegistry:
    """Return `rankers`. Raises `ConfigError` if the backend has no registry."""
    if rankers is None:
        raise ConfigError("model.foundation.mlflow needs Spark. In memory, use model.foundation=deepfm.")
    return rankers


def pin_ranker_version(spec: ModelSpec, rankers: RankerRegistry | None) -> ModelSpec:
    """Return `spec`, pinned to the current version of its ranker if it has one."""
    return require_rankers(rankers).pin_version(spec) if spec.ranker else spec


def build_model(
    spec: ModelSpec, rankers: RankerRegistry | None, weight_rows: pa.Table | None = None
) -> Model:
    """Return a model with `weight_rows`, or an untrained one."""
    ranker = require_rankers(rankers).load_ranker(spec) if spec.ranker else None
    return Model(spec, WEIGHTS_SCHEMA.empty_table() if weight_rows is None else weight_rows, ranker)


def get_current_model(context: RunContext) -> Model:
    """Return the model that `train` produced for this date: `context.model`, or else the stored one."""
    return context.model or load_stored_model(context, context.record).model


def load_stored_model(context: RunContext, record: RunRecord) -> StoredModel:
    """Return the model of `record.date`."""
    weight_rows = read_weight_rows(context, record)
    shared_weights = collect_shared_weights(weight_rows)
    model = build_model(parse_model_spec(record), context.backend.rankers, shared_weights)
    return StoredModel(model, weight_rows)


def read_weight_rows(context: RunContext, record: RunRecord) -> Frame:
    """Return the head's weights of `record.date`, and all other weights of `record.foundation_date`."""
    foundation_date = record.foundation_date or record.date
    rows = context.backend.read_table(tables.WEIGHTS, foundation_date, record.date)
    is_head = nw.col("part").is_in(HEAD_PARTS)
    is_current, is_last_refit = nw.col("date") == record.date, nw.col("date") == foundation_date
    rows = rows.filter(is_current | is_last_refit)  # a condition on `date` alone prunes partitions
    return rows.filter((is_head & is_current) | (~is_head & is_last_refit)).drop("date")


def read_feature_sources(context: RunContext, start_date: date) -> FeatureSources:
    """Return the tables from which the features of the events since `start_date` are computed."""
    return FeatureSources(
        events=context.read_since(tables.EVENTS, start_date - timedelta(CLICK_HISTORY_DAYS)),
        counts=context.read_since(tables.COUNTS, start_date),
        items=context.read_partition(tables.ITEM_FEATURES),
        users=context.read_partition(tables.USER_FEATURES),
    )


def read_user_inputs(context: RunContext) -> Frame:
    """Return every user, with the model's input columns as of the start of the next day."""
    weight_rows = read_weight_rows(context, context.record)
    users = join_embeddings(context.read_partition(tables.USER_FEATURES), weight_rows, "user")
    if not parse_model_spec(context.record).uses_click_history:
        return users
    next_date = context.date + ONE_DAY
    events = context.read_since(tables.EVENTS, next_date - timedelta(CLICK_HISTORY_DAYS))
    items = context.read_partition(tables.ITEM_FEATURES)
    return add_click_history(users.with_columns(day=nw.lit(next_date)), events, items).drop("day")


def read_recent_user_inputs(context: RunContext) -> Frame:
    return read_user_inputs(context).filter(nw.col("last_seen") >= context.recent_start_date)


def read_item_inputs(context: RunContext) -> Frame:
    """Return every item, with the model's input columns as of the start of the next day."""
    items = context.read_partition(tables.ITEM_FEATURES).with_columns(day=nw.lit(context.date + ONE_DAY))
    items = add_item_age(items, context.config.stages.max_age_days).drop("day", "cold")
    return join_embeddings(items, read_weight_rows(context, context.record), "item", "cold")


def join_model_inputs(context: RunContext, pairs: Frame) -> Frame:
    """Add the model's input columns to `pairs` of `user_id` and `item_id`."""
    spec = parse_model_spec(context.record)
    return join_pair_features(pairs, read_user_inputs(context), read_item_inputs(context), spec)
