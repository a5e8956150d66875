"""The user's own ranker as the foundation: a scikit-learn model in the MLflow registry."""

import io
import re
from contextlib import redirect_stderr
from dataclasses import replace
from datetime import date

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from coldlift import cli, pipeline
from coldlift.config import load
from coldlift.engine.predictor import pin_ranker_version
from coldlift.errors import ConfigError
from coldlift.simulator import logs, loop
from coldlift.simulator.interfaces import START_DATE, Policy
from coldlift.simulator.market import Market
from coldlift.simulator.marketplaces import MARKET_SPECS
from coldlift.simulator.settings import build_simulation_config
from coldlift.tracking.runs import resolve_tracking_uri
from model_fixtures import SPEC
from reference_model import compute_reference_auc
from warehouse_reader import read_input_events, read_stored_table

RUN_DATE = date(2026, 3, 5)
FEATURES = ["interest", "age", "category", "photo_score"]
OVERRIDES = [
    'model.foundation={mlflow: "models:/ranker@prod"}',
    "inputs.events.columns.score=cast(null as double)",
]
# Every listed item gets equal exposure, so that the head has events of each to learn from.
UNIFORM_MARKET = replace(
    MARKET_SPECS["video"], user_count=500, ctr_exponent=0.0, popularity_exponent=0.0, lifetime_days=20
)


def register_ranker(config, model_directory, rows):
    """Fit a ranker to `rows`, and move the alias `prod` to it."""
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), FEATURES[::2]), (StandardScaler(), FEATURES[1::2])
    )
    ranker = make_pipeline(encoder, LogisticRegression()).fit(rows[FEATURES], rows["click"])
    with pytest.warns(UserWarning, match="contains integer column"):
        signature = mlflow.models.infer_signature(rows[FEATURES])
    mlflow.sklearn.save_model(
        ranker,
        model_directory,
        signature=signature,
        pyfunc_predict_fn="predict_proba",
        pip_requirements=[],
        serialization_format="cloudpickle",
    )
    client = mlflow.MlflowClient(resolve_tracking_uri(config))
    model_version = client.create_model_version("ranker", model_directory.as_uri())
    client.set_registered_model_alias("ranker", "prod", model_version.version)
    return ranker


@pytest.fixture(scope="module")
def ranker_run(spark, tmp_path_factory):
    """The config, the ranker, the next day's events with their features, and the standard error of `run`.

    After the run, the alias `prod` moves to a second ranker.
    """
    directory, market = tmp_path_factory.mktemp("ranker"), Market(UNIFORM_MARKET, 6, seed=0)
    logs.prepare_output_directory(directory, build_simulation_config(None, ()))
    config = load(directory / "coldlift.yaml", OVERRIDES)
    for events in loop.simulate_days(market, Policy(), config, 6):
        logs.write_daily_inputs(config, market, events)
    rows = read_input_events(config).merge(market.users).merge(market.items)
    mlflow.MlflowClient(resolve_tracking_uri(config)).create_registered_model("ranker")
    ranker = register_ranker(config, directory / "first", rows[rows["launched_at"] < START_DATE])
    options = [f"--set={override}" for override in OVERRIDES]
    with redirect_stderr(io.StringIO()) as stderr:
        cli.main(["run", f"--config={directory / 'coldlift.yaml'}", f"--date={RUN_DATE}", *options])
    register_ranker(config, directory / "second", rows[:100])
    return config, ranker, rows[rows["day"] > RUN_DATE], stderr.getvalue()


@pytest.mark.slow
def test_the_model_uses_the_pinned_ranker_version_and_has_a_higher_auc(spark, ranker_run):
    config, ranker, next_day_events, _ = ranker_run
    unknown_pairs = pd.DataFrame({"user_id": ["unknown", "u000001"], "item_id": ["i000280", "unknown"]})
    pairs = pd.concat([next_day_events[["user_id", "item_id"]].drop_duplicates(), unknown_pairs])
    pipeline.score_pairs(config, RUN_DATE, spark.createDataFrame(pairs), spark=spark)
    scores = read_stored_table(config, "scores")
    rows = next_day_events.merge(scores)
    expected_scores = ranker.predict_proba(rows[FEATURES])[:, 1]
    np.testing.assert_allclose(rows["foundation_score"], expected_scores, rtol=1e-4)
    foundation_auc = compute_reference_auc(rows["foundation_score"], rows["click"])
    assert compute_reference_auc(rows["cold_score"], rows["click"]) > foundation_auc + 0.02
    assert unknown_pairs.merge(scores)["cold_score"].between(0.01, 0.4).tolist() == [True, True]
    assert not mlflow.is_tracking_uri_set()


@pytest.mark.slow
def test_the_cost_of_potentials_is_logged_before_they_are_scored(ranker_run):
    config, _, _, stderr = ranker_run
    pair_count = len(read_stored_table(config, "potentials")) * len(read_stored_table(config, "user_sample"))
    pattern = (
        rf"will call models:/ranker/1 on {pair_count:,} pairs .* core-seconds(?s:.*){RUN_DATE} potentials"
    )
    assert re.search(pattern, stderr)


@pytest.mark.slow
def test_the_registered_model_takes_ranker_score_and_reproduces_the_bids(spark, ranker_run):
    config = ranker_run[0]
    bids = read_stored_table(config, "bids")[::20]
    rows = pipeline.pair_features(config, RUN_DATE, spark.createDataFrame(bids), spark=spark).toPandas()
    model_version = mlflow.MlflowClient(resolve_tracking_uri(config)).get_model_version("coldlift", "1")
    model = mlflow.pyfunc.load_model(model_version.source)
    scored_bids = rows.assign(score=model.predict(rows)["cold_score"]).merge(bids)
    assert len(scored_bids) == len(bids) > 0
    np.testing.assert_allclose(scored_bids["score"], scored_bids["bid"], rtol=1e-5)


def test_a_ranker_is_a_config_error_on_a_backend_without_a_registry():
    with pytest.raises(ConfigError, match=r"model\.foundation\.mlflow needs Spark"):
        pin_ranker_version(replace(SPEC, ranker="models:/ranker@prod"), None)
