"""The model gate and scheduled refits, on the last day of the demo's warehouse."""

from datetime import timedelta

import pytest
from scipy.stats import entropy

from coldlift import pipeline
from coldlift.engine import model_gate, predictor
from coldlift.model.training import sampling
from coldlift.pipeline.context import load_trained_context
from coldlift.store.warehouse import Warehouse
from warehouse_reader import find_differing_tables, read_input_events, read_input_items, read_stored_table


def read_head_weights(config, run_date):
    rows = read_stored_table(config, "weights", run_date).query("part != 'head_loss'")
    return {(row.part, row.key): row.values.tobytes() for row in rows.itertuples()}


def test_a_non_finite_model_is_refused_with_a_warning(spark, load_config, demo_dates):
    config = load_config("model.source_weights={natural: 1.0e+39}")
    result = pipeline.run_job("train", config, demo_dates[-1], spark=spark)
    assert result.warnings == [
        "Today's head does not replace yesterday's: its weights or scores are not all finite."
    ]
    assert result.metrics["train"]["refused"] == 1
    assert read_head_weights(config, demo_dates[-1]) == read_head_weights(config, demo_dates[-2])


def test_the_gate_samples_about_max_validation_rows_from_a_large_log(spark, config, demo_dates, monkeypatch):
    context = load_trained_context(config, Warehouse(spark, config.warehouse), demo_dates[-1])
    row_counts = []
    monkeypatch.setattr(model_gate, "MAX_VALIDATION_ROWS", 300)
    monkeypatch.setattr(model_gate, "find_gate_failure", lambda clicks, *_: row_counts.append(len(clicks)))
    model_gate.check_model_gate(context, predictor.load_stored_model(context, context.record), None)
    start_date, hash_fraction = model_gate._select_validation_window(context)
    assert start_date > context.recent_start_date
    assert hash_fraction < sampling.VALIDATION_SHARE
    assert 270 <= row_counts[0] <= 300


@pytest.mark.slow
def test_a_refit_on_corrupted_history_is_refused_and_the_previous_foundation_is_kept(
    spark, config, load_config, demo_dates
):
    run_date, events_table = demo_dates[-1], f"delta.`{load_config().warehouse}/events`"
    is_training_row = "pmod(xxhash64(-1, event_time, user_id, item_id), 4294967296) / 4294967296 >= 0.1"
    spark.sql(f"UPDATE {events_table} SET click = 1 WHERE {is_training_row} AND date < '{run_date}'")
    refit_config = load_config("model.refit=true", "model.hidden=[8]")
    result = pipeline.run_job("train", refit_config, run_date, spark=spark)
    assert result.warnings[-1].startswith("The refitted model does not replace yesterday's: it predicts")
    record = read_stored_table(load_config(), "runs", run_date).iloc[0]
    assert record["foundation_date"] == demo_dates[0]
    assert record["model_spec"] == read_stored_table(config, "runs", run_date)["model_spec"].item()
    assert find_differing_tables(config, load_config()) == ["events"]


@pytest.mark.slow
def test_a_scheduled_refit_trains_a_new_foundation_and_head_on_several_shards(spark, load_config, demo_dates):
    config, run_date = load_config("model.refit_days=2", "model.shards=3"), demo_dates[-1]
    result = pipeline.run_job("train", config, run_date, spark=spark)
    metrics = result.metrics["train"]
    assert result.warnings == []
    assert read_stored_table(config, "runs", run_date)["foundation_date"].item() == run_date
    events = read_input_events(config).join(read_input_items(config), on="item_id")
    cold_count = sum(events["day"] - events["launched_at"] < timedelta(30))
    held_out_count = len(events) - metrics["foundation_rows"] - metrics["head_rows"]
    assert 0.08 * cold_count < held_out_count < 0.12 * cold_count
    assert metrics["foundation_log_loss"] < entropy([events["click"].mean(), 1 - events["click"].mean()])
    assert 0.85 * cold_count < metrics["head_rows"]
    assert not read_stored_table(config, "weights").duplicated(["date", "part", "key"]).any()
