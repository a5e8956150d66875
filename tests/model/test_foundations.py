"""The contract tests of every foundation, followed by tests of individual foundations."""

from dataclasses import replace

import mlflow
import numpy as np
import pyarrow as pa
import pytest

import model_fixtures
from coldlift.errors import ConfigError
from coldlift.model import columns, foundations, weights
from coldlift.model.kernel import CPU_TILING, GPU_TILING, Scorer
from coldlift.model.training import fitting
from coldlift.tracking import model_export
from model_fixtures import (
    SPECS,
    attach_embeddings,
    create_untrained_model,
    generate_examples,
    replace_columns,
    score_examples,
    train_foundation_model,
)
from reference_model import compute_reference_auc


@pytest.fixture(params=foundations.FOUNDATIONS_BY_NAME)
def foundation_name(request):
    return request.param


def test_the_foundation_is_accurate_and_calibrated(foundation_name):
    rows = generate_examples(4, 5000)
    scores = score_examples(model_fixtures.get_foundation_model(foundation_name), rows)["foundation_score"]
    assert compute_reference_auc(scores, rows["click"]) > 0.68  # the true CTRs give 0.71
    assert scores.sum() == pytest.approx(sum(rows["click"].to_numpy()), rel=0.06)


def test_the_head_learns_the_latent_quality_of_cold_items(foundation_name):
    rows = generate_examples(5, 5000, is_cold=True)
    scores = score_examples(model_fixtures.get_stacked_model(foundation_name), rows)
    assert (
        compute_reference_auc(scores["cold_score"], rows["click"])
        > compute_reference_auc(scores["foundation_score"], rows["click"]) + 0.08
    )


def test_training_the_head_does_not_change_the_foundation(foundation_name):
    rows = generate_examples(6, 50, is_cold=True)
    before = score_examples(model_fixtures.get_foundation_model(foundation_name), rows)
    after = score_examples(model_fixtures.get_stacked_model(foundation_name), rows)
    np.testing.assert_array_equal(before["cold_score"], before["foundation_score"])
    np.testing.assert_array_equal(after["foundation_score"], before["foundation_score"])


def test_a_warm_item_gets_no_correction(foundation_name):
    scores = score_examples(model_fixtures.get_stacked_model(foundation_name), generate_examples(6, 50))
    np.testing.assert_array_equal(scores["cold_score"], scores["foundation_score"])


@pytest.mark.parametrize("tiling", [CPU_TILING, GPU_TILING._replace(user_count=600)], ids=["cpu", "gpu"])
def test_block_scores_equal_pair_scores(foundation_name, tiling):
    model = model_fixtures.get_stacked_model(foundation_name)
    rows = attach_embeddings(generate_examples(3, 1100, is_cold=True), model)
    users = rows.select([key for key in rows.column_names if key in columns.list_user_columns(model.spec)])
    items = rows.select([key for key in rows.column_names if key in columns.list_item_columns(model.spec)])
    blocks = Scorer(model, tiling=tiling).build_block_scorer(users)(items[:35])
    user, item = users.take(np.tile(np.arange(1100), 35)), items.take(np.repeat(np.arange(35), 1100))
    pairs = replace_columns(user, **dict(zip(item.column_names, item.columns, strict=True)))
    expected = Scorer(model).score_pairs(pairs)["cold_score"]
    np.testing.assert_allclose(np.concatenate(list(blocks)).ravel(), expected, rtol=1e-5)


def build_null_columns(rows, *names):
    return {name: pa.nulls(len(rows), rows[name].type) for name in names if name in rows.column_names}


@pytest.mark.parametrize(
    "build_overrides",
    [
        lambda rows, spec: build_null_columns(rows, *columns.list_user_columns(spec)),
        lambda rows, spec: build_null_columns(rows, *columns.list_item_columns(spec)),
        lambda rows, spec: build_null_columns(rows, *columns.list_pair_columns(spec)),
        lambda rows, spec: {"item_tokens": [[999]] * len(rows), "user_tokens": [[998]] * len(rows)},
        lambda rows, spec: {"item_numbers": [[np.nan]] * len(rows), "user_numbers": [[1e300]] * len(rows)},
    ],
    ids=["user", "item", "both", "category", "number"],
)
def test_unknown_or_missing_features_give_typical_scores(foundation_name, build_overrides):
    model = model_fixtures.get_stacked_model(foundation_name)
    rows = attach_embeddings(generate_examples(7, 500, is_cold=True), model)
    baseline, actual = (
        Scorer(model).score_pairs(examples)
        for examples in (rows, replace_columns(rows, **build_overrides(rows, model.spec)))
    )
    for key, scores in actual.items():
        assert baseline[key].min() / 1.5 < scores.min() <= scores.max() < baseline[key].max() * 1.2
        assert scores.mean() == pytest.approx(baseline[key].mean(), abs=0.13)


def test_training_does_not_depend_on_row_order(foundation_name):
    rows, initial_model = generate_examples(10, 2000), create_untrained_model(SPECS[foundation_name])
    assert (
        train_foundation_model(initial_model, rows).weight_rows
        == train_foundation_model(initial_model, rows[::-1]).weight_rows
    )


def test_the_exported_model_gives_the_same_scores(foundation_name, tmp_path):
    model = model_fixtures.get_stacked_model(foundation_name)
    rows = model.add_ranker_scores(attach_embeddings(generate_examples(11, 20, is_cold=True), model))
    exported = mlflow.pyfunc.load_model(str(model_export.save_mlflow_model(model, tmp_path)))
    model_input = rows.select(exported.metadata.get_input_schema().input_names()).to_pandas()
    model_input["user_embedding"] = model_input["user_embedding"].map(np.float64)
    model_input["cold_embedding"] = model_input["cold_embedding"].map(np.float64)
    np.testing.assert_allclose(
        exported.predict(model_input)["cold_score"], Scorer(model).score_pairs(rows)["cold_score"]
    )


def test_din_predicts_for_a_new_user_from_click_history():
    def generate_new_user_examples(seed, count):
        rows = generate_examples(seed, count)
        return replace_columns(
            rows,
            user_id=[f"{seed} {index}" for index in range(count)],
            **build_null_columns(rows, "user_tokens", "user_numbers"),
        )

    rows, test_rows = generate_new_user_examples(0, 30_000), generate_new_user_examples(1, 5000)
    din, deepfm = (
        score_examples(train_foundation_model(create_untrained_model(SPECS[name]), rows), test_rows)
        for name in ("din", "deepfm")
    )
    assert compute_reference_auc(din["foundation_score"], test_rows["click"]) > 0.66
    assert compute_reference_auc(deepfm["foundation_score"], test_rows["click"]) < 0.53


def test_two_tower_preserves_the_order_of_the_dot_products():
    rng = np.random.default_rng(0)
    user, item = rng.normal(size=(2, 200, 4))
    rows = replace_columns(generate_examples(0, 200), user_vector=user.tolist(), item_vector=item.tolist())
    scores = score_examples(model_fixtures.get_foundation_model("two_tower"), rows)["foundation_score"]
    assert np.all(np.diff(scores[np.argsort((user * item).sum(1))]) >= 0)


def test_ranker_probabilities_are_unchanged_and_non_finite_ones_become_the_base_ctr():
    def score_pairs(pairs, imputation_values):
        return np.resize([0.1, 0.2, 0.5, 0.4, np.nan, np.inf], len(pairs))

    rows = generate_examples(0, 600)
    scores = score_examples(
        train_foundation_model(create_untrained_model(SPECS["mlflow"], score_pairs), rows), rows
    )["foundation_score"]
    ctr = rows["click"].to_numpy().mean()
    np.testing.assert_allclose(scores[:6], [0.1, 0.2, 0.5, 0.4, ctr, ctr], atol=1e-3)


def test_miscalibrated_ranker_probabilities_are_recalibrated():
    initial_model = create_untrained_model(
        SPECS["mlflow"], lambda *args: 0.5 + model_fixtures.score_with_fake_ranker(*args) / 2000
    )
    rows = generate_examples(0, 5000)
    scores = score_examples(train_foundation_model(initial_model, rows), rows)["foundation_score"]
    assert np.unique(scores) == pytest.approx([0.182, 0.622], abs=0.03)


@pytest.mark.parametrize(
    ("output", "message"),
    [([0, 1], "classes and not scores"), ([0.3], "gave 0.3 for all"), ([np.nan], "only 0 of 600 events")],
)
def test_a_ranker_without_usable_scores_is_rejected(output, message):
    initial_model = create_untrained_model(
        SPECS["mlflow"], lambda pairs, imputation_values: np.resize(output, len(pairs)).astype(float)
    )
    with pytest.raises(ConfigError, match=message):
        train_foundation_model(initial_model, generate_examples(0, 600))


def test_a_constant_feature_leaves_the_model_finite():
    initial_model = create_untrained_model(model_fixtures.SPEC)
    rows = replace_columns(generate_examples(0, 600), item_numbers=[[5.0]] * 600)
    assert replace(initial_model, weight_rows=fitting.fit_foundation(rows, initial_model, 1e-4, 0)).is_finite


def test_row_order_does_not_matter_with_equal_times_and_null_item_ids():
    rows = replace_columns(
        generate_examples(0, 2000), event_time=np.zeros(2000, int), item_id=pa.nulls(2000, pa.string())
    )
    initial_model = weights.Model(model_fixtures.SPEC, weights.WEIGHTS_SCHEMA.empty_table())
    forward, backward = (
        fitting.fit_foundation(examples, initial_model, 1e-4, 0) for examples in (rows, rows[::-1])
    )
    assert forward.equals(backward)
