"""`make_report` on the demo's warehouse, compared with its tables and its input log."""

import mlflow
import pytest

from coldlift import pipeline
from coldlift.errors import StateError
from demo_reference import get_mlflow_run, read_events_with_items
from warehouse_reader import read_stored_table


def test_the_report_matches_the_tables_and_is_logged_to_mlflow(spark, load_config, demo_dates):
    config = load_config()
    spark.sql(f"DELETE FROM delta.`{config.warehouse}/ecosystem`")  # as if that job had not run
    report = pipeline.make_report(config, spark=spark)
    data, events = report.data, read_events_with_items(config)
    events = events[events["day"] == demo_dates[-1]]

    targets = read_stored_table(config, "item_state", demo_dates[-2])["target"]
    assert data.sum_pacing_column("target") == targets.sum()
    boost_count = sum(events["channel"] == "boost")
    assert data.sum_pacing_column("delivered") == data.quarter_hour_boosts.sum() == boost_count
    assert data.count_items("exit") == sum(read_stored_table(config, "transitions")["action"] == "exit")
    cold_events = events.query("age < 30")
    assert sum(row["views"] for row in data.calibration) == len(cold_events)
    assert sum(row["clicks"] for row in data.calibration) == cold_events["click"].sum()

    assert (report.warnings, report.html.count('class="none"')) == ([], 0)
    assert "every figure is simulated" in report.html
    artifact_uri = get_mlflow_run(config, demo_dates[-1]).info.artifact_uri
    assert mlflow.artifacts.load_text(f"{artifact_uri}/report.html") == report.html
    assert pipeline.make_report(config, stored_lift=True, spark=spark).html == report.html


def test_an_unpublished_day_is_rejected_with_the_range_of_complete_days(spark, config):
    with pytest.raises(StateError, match="complete days run from 2026-03-05 to 2026-03-07"):
        pipeline.make_report(config, "yesterday", spark=spark)
