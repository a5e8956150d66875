"""`evaluate`, on the demo's log and on modified copies of it."""

import hashlib
import io
from contextlib import redirect_stdout
from datetime import date
from pathlib import Path

import mlflow
import narwhals as nw
import numpy as np
import pandas as pd
import pytest

from coldlift import cli, pipeline
from coldlift.config import Config, load
from coldlift.config.settings import ModelConfig
from coldlift.errors import StateError
from coldlift.pipeline.analysis import evaluation_split
from coldlift.pipeline.analysis.evaluation_store import EvaluationStore
from coldlift.store import tables
from coldlift.store.warehouse import Warehouse, create_dataframe
from coldlift.tracking import runs
from model_fixtures import SPEC
from reference_model import compute_reference_auc
from warehouse_reader import read_input_events, read_stored_table, read_table_versions

START_DATE = date(2026, 3, 4)
EVENT_COLUMNS = ["event_time", "user_id", "item_id", "click"]
DEFAULT_CONFIG = Config.model_construct(model=ModelConfig())


def write_event_log(config, directory, events):
    """Return the demo's config file, and the overrides for an empty warehouse, `events` and DIN."""
    events.drop(columns=["day", "dt"]).to_parquet(directory / "events.parquet")
    source = f"{{path: {directory}/events.parquet, format: parquet, outcomes: {{completion: completion}}}}"
    overrides = [f"warehouse={directory}/warehouse", f"inputs.events={source}", "model.foundation=din"]
    return Path(config.warehouse).with_name("coldlift.yaml"), overrides


def read_predictions(config):
    rows = read_stored_table(config, "predictions").sort_values(EVENT_COLUMNS, ignore_index=True)
    return rows.assign(event_time=rows["event_time"].dt.tz_localize(None).astype("datetime64[ns]"))


@pytest.fixture(scope="module")
def evaluation(spark, config, tmp_path_factory):
    """The config of an evaluation of the demo's log, and the command's standard output."""
    path, overrides = write_event_log(config, tmp_path_factory.mktemp("evaluate"), read_input_events(config))
    options = [f"--set={override}" for override in overrides]
    with redirect_stdout(io.StringIO()) as stdout:
        cli.main(["evaluate", f"--config={path}", f"--date={START_DATE}", *options])
    return load(path, overrides), stdout.getvalue()


@pytest.fixture(scope="module")
def hidden_events(config):
    """Every event of the hidden items, numbered from 1 within its item."""
    events = read_input_events(config).sort_values(EVENT_COLUMNS, ignore_index=True)
    digests = [hashlib.md5(f"0:{item_id}".encode()).hexdigest() for item_id in events["item_id"]]
    events = events[[int(digest[:8], 16) % 5 == 0 for digest in digests]]
    return events.assign(event_number=events.groupby("item_id").cumcount() + 1)


def test_every_test_event_of_the_hidden_items_is_predicted_once_with_its_phase(evaluation, hidden_events):
    actual, expected = read_predictions(evaluation[0]), hidden_events[hidden_events["day"] >= START_DATE]
    assert actual[EVENT_COLUMNS].values.tolist() == expected[EVENT_COLUMNS].values.tolist()
    assert actual["phase"].tolist() == np.where(expected["event_number"] <= 3, 1, 2).tolist()
    assert set(actual["date"]) == {START_DATE}


def test_the_foundation_embeds_no_hidden_item_and_no_daily_table_is_written(evaluation, hidden_events):
    config, _ = evaluation
    embedded_ids = set(read_stored_table(config, "evaluation_steps").query("part == 'item'")["key"])
    assert embedded_ids
    assert not embedded_ids & set(hidden_events["item_id"])
    assert all(name.startswith(("evaluation", "predictions")) for name in read_table_versions(config))


def test_the_metrics_of_the_predictions_are_printed_and_logged_to_mlflow(evaluation):
    config, stdout = evaluation
    predictions, client = read_predictions(config), mlflow.MlflowClient(runs.resolve_tracking_uri(config))
    (run,) = client.search_runs([client.get_experiment_by_name("coldlift").experiment_id])
    metrics = run.data.metrics
    expected_auc = compute_reference_auc(predictions["cold_score"], predictions["click"])
    assert metrics["all.stack.auc_low"] < metrics["all.stack.auc"] == pytest.approx(expected_auc)
    assert metrics["all.gain.auc"] > 0.02
    expected_names = {"phase_1.foundation.log_loss_high", "phase_2.stack.user_auc", "all.stack.calibration"}
    assert expected_names <= set(metrics)
    assert f"{expected_auc:.3f} ±" in stdout
    assert run.info.run_id in stdout


@pytest.mark.slow
def test_changing_later_events_changes_no_earlier_prediction(spark, config, evaluation, tmp_path):
    events, cutoff_date = read_input_events(config), date(2026, 3, 6)
    events = events.assign(event_id=range(len(events)))
    earlier, later = events[events["day"] < cutoff_date], events[events["day"] >= cutoff_date]
    late_clicks = earlier[::3].assign(click=1, event_time=pd.Timestamp("2026-03-07 12:00"))
    modified_events = pd.concat([earlier, later.assign(click=1 - later["click"])[::2], late_clicks])
    modified_config = load(*write_event_log(config, tmp_path, modified_events))
    pipeline.evaluate(modified_config, START_DATE, spark=spark)

    merged = read_predictions(evaluation[0]).merge(read_predictions(modified_config), on=EVENT_COLUMNS[:3])
    days, is_unchanged = merged["event_time"].dt.date, merged["cold_score_x"] == merged["cold_score_y"]
    # A day is predicted before the head trains on it, so `cutoff_date` is unchanged too.
    assert sorted(set(days[is_unchanged])) == [START_DATE, date(2026, 3, 5), cutoff_date]
    assert is_unchanged[days <= cutoff_date].all()
    assert (merged["foundation_score_x"] == merged["foundation_score_y"])[days <= cutoff_date].all()


@pytest.mark.slow
def test_random_clicks_give_an_auc_of_one_half_on_several_shards(spark, config, tmp_path):
    events = read_input_events(config)
    events = events.assign(click=np.random.default_rng(0).random(len(events)) < 0.3)
    path, overrides = write_event_log(config, tmp_path, events)
    result = pipeline.evaluate(load(path, [*overrides[:2], "model.shards=2"]), "2026-03-05", spark=spark)
    assert result.event_count > 4000
    for model in ("foundation", "stack"):
        assert result.report["all"][model]["auc"].value == pytest.approx(0.5, abs=0.025)
        assert result.report["all"][model]["calibration"].value == pytest.approx(1, abs=0.06)


def test_days_share_a_window_only_while_they_fit_in_one_shard():
    row_counts = [300_000, 100_000, 200_000, 900_000, 5]
    row_counts_by_date = {date(2024, 1, day): row_count for day, row_count in enumerate(row_counts, 1)}
    windows = evaluation_split.build_evaluation_windows(row_counts_by_date, SPEC, DEFAULT_CONFIG)
    actual = [(window.start_date.day, window.end_date.day, window.shard_count) for window in windows]
    assert actual == [(1, 3, 1), (3, 4, 1), (4, 5, 2), (5, 6, 1)]


def test_a_superseded_evaluation_raises_and_its_write_is_skipped(spark, tmp_path):
    def write_prediction(store, user_id):
        rows = create_dataframe(spark, tables.PREDICTIONS, [{"user_id": user_id}])
        store.write_partition(tables.PREDICTIONS, nw.from_native(rows))

    older, newer = (
        EvaluationStore(DEFAULT_CONFIG, Warehouse(spark, str(tmp_path)), START_DATE) for _ in range(2)
    )
    write_prediction(older, "older")
    write_prediction(newer, "newer")
    with pytest.raises(StateError, match="Another evaluation has started"):
        write_prediction(older, "older again")
    assert [row.user_id for row in newer.read_partition(tables.PREDICTIONS).to_native().collect()] == [
        "newer"
    ]
