import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import model_fixtures
from coldlift.model import embeddings
from coldlift.model.kernel import Scorer
from coldlift.model.training import optimizer
from model_fixtures import (
    attach_embeddings,
    generate_examples,
    replace_columns,
    score_examples,
    train_stacked_model,
)
from reference_model import ReferenceModel, compute_reference_auc


@pytest.fixture
def foundation():
    return model_fixtures.get_foundation_model("deepfm")


@pytest.fixture
def model():
    return model_fixtures.get_stacked_model("deepfm")


@pytest.mark.parametrize("is_cold", [False, True])
def test_scores_equal_the_reference_forward_pass(model, is_cold):
    rows, reference = generate_examples(2, 30, is_cold), ReferenceModel(model.weight_rows.to_pylist())
    expected = np.array(
        [reference.predict_ctrs(row, row) for row in attach_embeddings(rows, model).to_pylist()]
    )
    actual = score_examples(model, rows)
    np.testing.assert_allclose(np.c_[actual["foundation_score"], actual["cold_score"]], expected, rtol=1e-4)


@pytest.mark.parametrize(
    "column",
    ["user_embedding", "user_tokens", "user_clicks", "cold_embedding", "boost_clicks", "natural_clicks"],
)
def test_every_input_of_equation_10_affects_the_heads_correction(model, column):
    def compute_correction(rows):
        odds = {name: score / (1 - score) for name, score in Scorer(model).score_pairs(rows).items()}
        return np.log(odds["cold_score"] / odds["foundation_score"])

    rows = attach_embeddings(generate_examples(7, 200, is_cold=True), model)
    assert (
        np.abs(
            compute_correction(rows) - compute_correction(replace_columns(rows, **{column: [None] * 200}))
        ).max()
        > 1e-3
    )


def test_the_loss_is_weighted_cross_entropy_plus_the_penalty():
    weights = {"w1": np.array([3.0, 4.0]), "b1": np.array([9.0])}
    actual = optimizer.compute_training_loss(*np.float32([[0, math.log(3)], [1, 0], [2, 0.5]]), weights, 0.01)
    assert actual == pytest.approx(2 * math.log(2) + 0.5 * math.log(4) + 2.5 * 0.01 * 25)


def test_a_row_of_weight_zero_does_not_affect_training(foundation):
    rows = replace_columns(generate_examples(8, 1000, is_cold=True), weight=np.arange(1000) % 2 * 1.0)
    flipped = replace_columns(
        rows, click=np.where(np.arange(1000) % 2, rows["click"], 1 - rows["click"].to_numpy())
    )
    assert (
        train_stacked_model(foundation, rows).weight_rows
        == train_stacked_model(foundation, flipped).weight_rows
    )


def test_a_stronger_penalty_gives_smaller_weights(foundation, model):
    regularized = train_stacked_model(foundation, generate_examples(1, 8000, is_cold=True), l2_penalty=1.0)
    assert (
        np.abs(regularized.get_dense_weights("head").values["w1"]).sum()
        < np.abs(model.get_dense_weights("head").values["w1"]).sum() / 2
    )


def test_training_resumes_from_the_previous_days_weights(foundation, model):
    train_rows, test_rows = generate_examples(9, 100, is_cold=True), generate_examples(5, 5000, is_cold=True)
    resumed = train_stacked_model(foundation, train_rows, initial_model=model)
    from_scratch = train_stacked_model(foundation, train_rows)
    assert compute_reference_auc(
        score_examples(resumed, test_rows)["cold_score"], test_rows["click"]
    ) > 0.03 + compute_reference_auc(
        score_examples(from_scratch, test_rows)["cold_score"], test_rows["click"]
    )


def test_merged_embeddings_add_precisions_and_count_the_prior_once():
    initial = embeddings.Embeddings(np.zeros((1, 1)), np.full((1, 1), 4.0))
    shard_embeddings = embeddings.Embeddings(np.array([[1.0], [0.5]]), np.array([[6.0], [8.0]]))
    merged = embeddings.merge_embeddings(initial, shard_embeddings, np.array([0, 0]))
    assert (merged.values.item(), merged.precision.item()) == ((6 * 1.0 + 8 * 0.5) / 10, 4 + 2 + 4)


@pytest.mark.parametrize("shard_count", [2, 20, 2000])
def test_more_shards_move_a_merged_bias_further_but_not_a_vector(shard_count):
    initial = embeddings.Embeddings(np.zeros((1, 2)), np.full((1, 2), 4.0))
    shard_embeddings = embeddings.Embeddings(np.full((shard_count, 2), 0.1), np.full((shard_count, 2), 5.0))
    bias, vector = embeddings.merge_embeddings(initial, shard_embeddings, np.zeros(shard_count, int)).values[
        0
    ]
    assert (bias, vector) == pytest.approx((0.5 * shard_count / (4 + shard_count), 0.5 * 2 / (4 + 2)))


def test_a_spec_is_compatible_unless_a_feature_that_it_uses_has_changed():
    deepfm, two_tower = model_fixtures.SPEC, model_fixtures.SPECS["two_tower"]
    assert deepfm.is_compatible_with(two_tower)
    assert not two_tower.is_compatible_with(deepfm)
    assert not deepfm.is_compatible_with(replace(deepfm, item_numeric=("weight",)))


def test_a_late_click_does_not_count_its_exposure_twice(foundation):
    rows = generate_examples(1, 8000, is_cold=True)
    clicked = rows.filter(np.asarray(rows["click"], bool))
    exposures = replace_columns(rows, click=np.zeros(len(rows), int), exposure=np.ones(len(rows), int))
    late_clicks = replace_columns(clicked, exposure=np.zeros(len(clicked), int))
    predicted = score_examples(
        train_stacked_model(foundation, pa.concat_tables([exposures, late_clicks])), rows
    )["cold_score"].mean()
    # Counting each of those clicks as an exposure too would lower the prediction by a quarter.
    assert predicted == pytest.approx(len(clicked) / len(rows), rel=0.08)


def test_an_item_whose_score_overflows_has_the_lowest_potential(model):
    rows = attach_embeddings(generate_examples(2, 3, is_cold=True), model)
    vectors = [[float("inf")] * model.spec.embedding_width, *rows["cold_embedding"].to_pylist()[1:]]
    (scores,) = Scorer(model).build_block_scorer(rows)(
        replace_columns(rows, cold_embedding=pa.array(vectors, model_fixtures.FLOAT_LIST_TYPE))
    )
    assert (scores > 0).tolist() == [[False] * 3, [True] * 3, [True] * 3]
    assert not scores[0].any()
