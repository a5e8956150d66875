"""Generated embeddings for items that the foundation was not trained on."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from model_fixtures import (
    FLOAT_LIST_TYPE,
    SPEC,
    SPECS,
    create_untrained_model,
    generate_examples,
    replace_columns,
    score_examples,
    train_foundation_model,
)
from reference_model import compute_reference_auc

VECTOR_SPEC = replace(SPEC, item_vector=8, generator=True)


def generate_vector_examples(seed, row_count, item_count, is_informative=True):
    """Each item has a latent quality, which its `item_vector` encodes if `is_informative`."""
    rng = np.random.default_rng(seed)
    vectors, item = rng.normal(size=(item_count, 8)), rng.integers(item_count, size=row_count)
    quality = vectors[:, 3] if is_informative else rng.normal(size=item_count)
    return replace_columns(
        generate_examples(seed, row_count),
        item_id=[f"{seed} {index}" for index in item],
        item_tokens=(1 + item % 4)[:, None].tolist(),
        item_numbers=(1.0 + item % 5)[:, None].tolist(),
        item_vector=(100 + 5 * vectors[item]).tolist(),
        click=(rng.random(row_count) < 1 / (1 + np.exp(1 - quality[item]))).astype(int),
    )


def compute_foundation_auc(model, rows):
    return compute_reference_auc(score_examples(model, rows)["foundation_score"], rows["click"])


def remove_generator(model):
    return replace(model, weight_rows=model.weight_rows.filter(pa.compute.field("part") != "generator"))


def test_catalog_vectors_improve_predictions_for_unseen_items():
    model = train_foundation_model(
        create_untrained_model(VECTOR_SPEC), generate_vector_examples(0, 20_000, 300)
    )
    cold_rows = generate_vector_examples(1, 5000, 300)
    assert compute_foundation_auc(remove_generator(model), cold_rows) < 0.55
    assert compute_foundation_auc(model, cold_rows) > 0.7  # the true CTRs give 0.74

    scores_without_vectors = score_examples(
        model, replace_columns(cold_rows, item_vector=pa.nulls(5000, FLOAT_LIST_TYPE))
    )["foundation_score"]
    assert abs(scores_without_vectors.mean() - cold_rows["click"].to_numpy().mean()) < 0.06
    warm_rows = generate_vector_examples(0, 20_000, 300)[:100]
    np.testing.assert_allclose(
        score_examples(model, warm_rows)["cold_score"],
        score_examples(remove_generator(model), warm_rows)["cold_score"],
        rtol=1e-6,
    )


def test_the_generator_does_not_overfit_uninformative_vectors():
    model = train_foundation_model(
        create_untrained_model(VECTOR_SPEC), generate_vector_examples(0, 20_000, 300, is_informative=False)
    )
    cold_rows = generate_vector_examples(1, 5000, 300, is_informative=False)
    generated_scores, baseline_scores = (
        score_examples(variant, cold_rows)["foundation_score"] for variant in (model, remove_generator(model))
    )
    assert np.abs(generated_scores - baseline_scores).mean() < 0.04


def test_with_too_few_warm_items_there_is_no_generator():
    assert (
        not train_foundation_model(create_untrained_model(VECTOR_SPEC), generate_vector_examples(0, 2000, 10))
        .get_dense_weights("generator")
        .values
    )


def test_two_tower_generates_a_missing_vector_from_item_attributes():
    model = train_foundation_model(
        create_untrained_model(replace(SPECS["two_tower"], generator=True)), generate_examples(0, 10_000)
    )
    cold_rows = replace_columns(
        generate_examples(1, 5000, is_cold=True), item_vector=pa.nulls(5000, FLOAT_LIST_TYPE)
    )
    assert compute_foundation_auc(remove_generator(model), cold_rows) == 0.5
    assert compute_foundation_auc(model, cold_rows) > 0.63  # with their real vectors, 0.66
