"""The training steps that `train` and `evaluate` share. Each returns rows of weights."""

import narwhals as nw

from coldlift.config import Config
from coldlift.model import foundations
from coldlift.model.spec import ModelSpec
from coldlift.model.training.fitting import fit_adapters, fit_foundation, fit_head
from coldlift.model.training.sampling import compute_task_sample_fraction
from coldlift.model.weights import Model
from coldlift.transforms import examples
from coldlift.transforms.examples import FeatureSources, SizedDataFrame, sample_rows
from coldlift.transforms.frames import Frame, count_rows
from coldlift.transforms.scoring import join_embeddings
from coldlift.transforms.training import collect_shared_weights, compute_shard_count, fit_shards


def train_foundation(
    labelled_rows: SizedDataFrame, feature_sources: FeatureSources, initial_model: Model, config: Config
) -> Frame:
    """Fit the foundation to `labelled_rows`, from `examples.label_events`."""
    spec, users = initial_model.spec, feature_sources.users
    heavy_users = users.filter(nw.col("user_exposures") > examples.MAX_ROWS_PER_ID).select("user_id")
    rows, row_count = cap_rows_if_sharded(labelled_rows, "user_id", spec, config, heavy_users)
    rows = examples.build_foundation_examples(rows, feature_sources, spec)
    users = users.filter(~nw.col("last_seen").is_null()).select("user_id", "user_tokens", "user_numbers")
    row_count = max(row_count, count_rows(users))  # a shard must hold its users too
    if (shard_count := compute_shard_count(row_count, spec, config)) > 1:
        # Sample whole users, as a shard has. A fit to a few rows of each would overfit their embeddings.
        fraction = compute_task_sample_fraction(row_count, spec)
        sampled_rows = sample_rows(rows, fraction, config.seed, "user_id")
        sampled_users = sample_rows(users, fraction, config.seed, "user_id")
        warm_start = fit_shards(fit_foundation, sampled_rows, initial_model, 1, config, sampled_users)
        initial_model = _apply_warm_start(initial_model, warm_start)
    return fit_shards(fit_foundation, rows, initial_model, shard_count, config, users)


def train_adapters(
    labelled_rows: SizedDataFrame,
    feature_sources: FeatureSources,
    initial_model: Model,
    foundation_weights: Frame,
    config: Config,
) -> Frame | None:
    """Fit the generator and a pretrained foundation's calibration. Return None if the model has neither."""
    spec = initial_model.spec
    if not (spec.generator or foundations.FOUNDATIONS_BY_NAME[spec.foundation].IS_PRETRAINED):
        return None
    fraction = compute_task_sample_fraction(labelled_rows.row_count, spec)
    rows = sample_rows(labelled_rows.rows, fraction, config.seed)
    rows = examples.build_adapter_examples(rows, feature_sources, spec)
    rows = join_embeddings(rows, foundation_weights, "user", "item")
    return fit_shards(fit_adapters, rows, initial_model, 1, config)


def train_head(head_examples: SizedDataFrame, initial_model: Model, config: Config) -> Frame:
    """Fit the head to rows from `examples.build_head_examples` that have the user and cold embeddings."""
    rows, row_count = head_examples
    shard_count = compute_shard_count(row_count, initial_model.spec, config)
    if shard_count > 1 and not initial_model.get_dense_weights("head").values:
        sample = sample_rows(rows, compute_task_sample_fraction(row_count, initial_model.spec), config.seed)
        warm_start = fit_shards(fit_head, sample, initial_model, 1, config)
        initial_model = _apply_warm_start(initial_model, warm_start)
    return fit_shards(fit_head, rows, initial_model, shard_count, config)


def cap_rows_if_sharded(
    labelled_rows: SizedDataFrame,
    key_column: str,
    spec: ModelSpec,
    config: Config,
    candidate_keys: Frame | None = None,
) -> SizedDataFrame:
    """Apply `examples.cap_rows_per_key`, unless `labelled_rows` fit in one shard."""
    if compute_shard_count(labelled_rows.row_count, spec, config) == 1:
        return labelled_rows
    return examples.cap_rows_per_key(labelled_rows, key_column, config.seed, candidate_keys)


def _apply_warm_start(initial_model: Model, warm_start_weights: Frame) -> Model:
    """Start all shards from one task's fit, because fits from random weights cannot be averaged."""
    return initial_model.merge_weight_rows(collect_shared_weights(warm_start_weights))
