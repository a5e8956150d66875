"""Two days of a minimal input: 54 events with integer ids, no features and no launch dates, in UTC+8."""

from datetime import UTC, date, datetime

import pandas as pd
import pytest

from coldlift import pipeline
from coldlift.config import load
from warehouse_reader import read_stored_table

pytestmark = pytest.mark.slow

CONFIG_YAML = """\
warehouse: warehouse
timezone: Asia/Shanghai
inputs:
  events: {path: events.parquet, format: parquet}
  items: {path: items.csv, format: csv}
  candidates: {path: candidates.csv, format: csv}
quality: {max_rejected_share: 0.3}
stages: {capacity_share: null, budgets: [4, 8, 16], min_exposures: 4, cutoffs: [98, 99]}
"""
FIRST_DATE, SECOND_DATE = date(2024, 1, 1), date(2024, 1, 2)


@pytest.fixture(scope="module")
def minimal_run(spark, tmp_path_factory):
    """The config and both results. On day 2, item 1 exceeds two stage budgets, and the rest are delisted."""
    directory = tmp_path_factory.mktemp("minimal")
    rows = [
        (hour % 5, 1 + hour % 3, f"2024-01-01 {hour:02}:30", hour % 4 == 0, "natural") for hour in range(24)
    ]
    rows += [(minute % 5, 1, f"2024-01-02 00:{minute:02}", True, "boost") for minute in range(30)]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "event_time", "click", "channel"])
    events.assign(event_time=pd.to_datetime(events["event_time"])).to_parquet(directory / "events.parquet")
    (directory / "items.csv").write_text("item_id\n1\n2\n3\n")
    (directory / "candidates.csv").write_text("user_id,item_id\n0,1\n99,1\n1,2\n,2\n")
    (directory / "coldlift.yaml").write_text(CONFIG_YAML)
    config = load(directory / "coldlift.yaml")
    results = pipeline.run(config, FIRST_DATE, spark=spark)
    (directory / "items.csv").write_text("item_id\n1\n")
    return config, results + pipeline.run(config, SECOND_DATE, spark=spark)


def test_days_end_at_midnight_in_the_configured_time_zone(minimal_run):
    config, results = minimal_run
    assert [result.metrics["ingest"]["events"] for result in results] == [24, 30]
    slot_starts = set(read_stored_table(config, "prices", FIRST_DATE)["slot"])
    assert slot_starts == {datetime(2024, 1, 1, 16, tzinfo=UTC)}


def test_bids_are_limited_to_the_candidates_and_invalid_or_missing_candidates_are_reported(minimal_run):
    config, results = minimal_run
    bids = read_stored_table(config, "bids", FIRST_DATE)
    assert set(zip(bids["user_id"], bids["item_id"], strict=True)) == {("0", "1"), ("99", "1"), ("1", "2")}
    rejected_rows = read_stored_table(config, "rejected", FIRST_DATE)
    assert rejected_rows[["input", "reason"]].values.tolist() == [["candidates", "user_id is missing"]]
    assert any("no row in inputs.candidates" in warning for warning in results[0].warnings)


def test_without_a_score_column_alignment_uses_the_foundation_score_of_the_same_events(spark, minimal_run):
    config, _ = minimal_run
    first_day_pairs = pd.read_parquet(config.inputs.events.path)[:24][["user_id", "item_id"]]
    pipeline.score_pairs(config, FIRST_DATE, spark.createDataFrame(first_day_pairs), spark=spark)
    (row,) = read_stored_table(config, "alignment", FIRST_DATE).itertuples()
    assert (row.score_from, row.rows, row.mu_anchor) == ("foundation", 24, 0.25)
    assert row.mu_score == pytest.approx(read_stored_table(config, "scores")["foundation_score"].mean())


def test_a_day_on_which_every_target_is_zero_is_published(minimal_run):
    config, results = minimal_run
    assert results[1].status == "complete"
    state = read_stored_table(config, "item_state", SECOND_DATE).set_index("item_id")
    assert state["target"].to_dict() == {"1": 0, "2": 0, "3": 0}
    transitions = read_stored_table(config, "transitions", SECOND_DATE).set_index("item_id")
    assert transitions["action"][["2", "3"]].tolist() == ["withdraw"] * 2
    assert read_stored_table(config, "bids", SECOND_DATE).empty
