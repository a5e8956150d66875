"""A warehouse written by a released version is served and continued. Format 3 was written at 81de489."""

import json
from datetime import date, datetime
from pathlib import Path

import mlflow
import pandas as pd
import pyarrow.compute as pc
import pytest
from deltalake import DeltaTable

from coldlift import pipeline
from coldlift.errors import StateError
from coldlift.serving import Booster
from released import extract_warehouse
from warehouse_reader import find_files_containing, read_stored_table, read_table_versions

LAST_DATE, NEXT_DATE = date(2026, 3, 5), date(2026, 3, 6)
FORGOTTEN_USER_ID, PAUSED_SELLER_ID = "user-0007", "seller-1"


@pytest.fixture
def released_config(tmp_path):
    return extract_warehouse(3, tmp_path)


def create_booster(config, timestamp):
    now = datetime.fromisoformat(timestamp)
    return Booster(config.warehouse, bids=True, refresh_seconds=None, clock=lambda: now)


def read_arrow_tables(config):
    names = [path.name for path in Path(config.warehouse).iterdir()]
    return {name: DeltaTable(f"{config.warehouse}/{name}").to_pyarrow_dataset().to_table() for name in names}


def to_sorted_rows(table):
    return sorted(map(repr, table.to_pylist()))


def test_serving_returns_the_responses_of_the_release(released_config, tmp_path):
    recording = json.loads((tmp_path / "served.json").read_text())
    booster = create_booster(released_config, recording["time"])
    assert booster.error is None
    for user_id, expected in recording["responses"].items():
        delivered, scores = booster.decide(user_id).delivered, expected["scores"]
        blend = booster.blend(list(scores), list(scores.values()), 4, delivered=delivered[:2])
        assert (delivered, blend.shown) == (expected["delivered"], expected["shown"])
        assert blend.final.tolist() == pytest.approx(expected["final"])
    assert any(response["delivered"] for response in recording["responses"].values())


def test_the_stored_weights_and_the_registered_model_give_the_stored_scores(spark, released_config, tmp_path):
    key_columns, score_columns = ["user_id", "item_id"], ["foundation_score", "cold_score"]

    def read_scores():
        return read_stored_table(released_config, "scores").set_index(key_columns).sort_index()[score_columns]

    expected = read_scores()
    pairs = spark.createDataFrame(expected.index.to_list(), key_columns)
    pipeline.score_pairs(released_config, LAST_DATE, pairs, spark=spark)
    pd.testing.assert_frame_equal(read_scores(), expected, rtol=1e-5)

    features = pipeline.pair_features(released_config, LAST_DATE, pairs, spark=spark).toPandas()
    model = mlflow.pyfunc.load_model(str(tmp_path / "model"), suppress_warnings=True)
    actual = model.predict(features).set_index(pd.MultiIndex.from_frame(features[key_columns])).sort_index()
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-5)


def test_the_next_day_continues_the_trials_and_leaves_earlier_days_unchanged(spark, released_config):
    config = released_config
    original_tables = read_arrow_tables(config)
    (result,) = pipeline.run(config, NEXT_DATE, spark=spark)
    updated_tables = read_arrow_tables(config)

    assert result.status == "complete"
    assert updated_tables["runs"].sort_by("date")["format_version"].to_pylist() == [3, 3, 3, 4]
    assert "foundation_rows" not in result.metrics["train"]  # the stored model is updated, not refitted
    for name, expected in original_tables.items():
        actual = updated_tables[name].filter(pc.field("date") != NEXT_DATE).select(expected.column_names)
        assert to_sorted_rows(actual) == to_sorted_rows(expected), name

    trials = read_stored_table(config, "item_state", LAST_DATE).set_index("item_id")
    continued = read_stored_table(config, "item_state", NEXT_DATE).set_index("item_id").loc[trials.index]
    is_active = trials["status"] == "active"
    events = pd.read_csv(Path(config.inputs.events.path, f"{NEXT_DATE}.csv"))
    boosts = events.query("channel == 'boost' and user_id != @FORGOTTEN_USER_ID")["item_id"].value_counts()
    assert boosts.sum() > 0
    assert (continued["spent"] - trials["spent"]).loc[lambda spend: spend > 0].to_dict() == boosts.to_dict()
    assert continued["admitted_on"][is_active].to_dict() == trials["admitted_on"][is_active].to_dict()
    assert (continued["status"] == "holdout").equals(trials["status"] == "holdout")

    items = pd.read_csv(config.inputs.items.path)
    prices = read_stored_table(config, "prices", NEXT_DATE).merge(items, on="item_id")
    assert set(prices.query("halt == 'paused'")["seller_id"]) == {PAUSED_SELLER_ID}
    assert set(prices.query("seller_id == @PAUSED_SELLER_ID")["remaining"]) == {0}
    assert set(read_stored_table(config, "plan_slots", NEXT_DATE)["plan"]) == {"ads", "cold_start", "sale"}
    assert FORGOTTEN_USER_ID in set(events["user_id"])
    assert find_files_containing(config, FORGOTTEN_USER_ID) == []

    booster = create_booster(config, "2026-03-07T12:00Z")
    assert any(booster.decide(user_id).delivered for user_id in set(events["user_id"]))


@pytest.mark.parametrize("format_version", [1, 2])
def test_a_warehouse_with_a_day_in_an_unreleased_format_is_refused(spark, released_config, format_version):
    runs = DeltaTable(f"{released_config.warehouse}/runs")
    runs.update({"format_version": f"CAST({format_version} AS INT)"}, predicate="date = '2026-03-03'")
    versions = read_table_versions(released_config)
    message = f"in format {format_version}, which was never released"
    with pytest.raises(StateError, match=message):
        pipeline.run(released_config, NEXT_DATE, spark=spark)
    assert message in create_booster(released_config, "2026-03-06T09:05Z").error
    assert read_table_versions(released_config) == versions
