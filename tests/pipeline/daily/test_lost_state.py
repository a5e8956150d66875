"""If a table has fewer rows than were committed, jobs fail with the command that recovers it."""

import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from coldlift import pipeline
from coldlift.errors import StateError
from released import extract_warehouse
from warehouse_reader import read_table_versions


def truncate_last_commit(table_directory):
    max((table_directory / "_delta_log").glob("*.json")).write_bytes(b"")
    for checksum_path in (table_directory / "_delta_log").glob("*.crc"):
        checksum_path.unlink()


@pytest.mark.parametrize(
    ("table_name", "corrupt_table", "recovery_hint"),
    [
        ("item_state", truncate_last_commit, "--date 2026-03-07 --until 2026-03-07"),
        ("counts", shutil.rmtree, "start from the first day, 2026-03-05"),
        ("runs", shutil.rmtree, "--date 2026-03-05 --until 2026-03-07"),
    ],
)
def test_the_next_day_is_refused_when_a_table_has_lost_rows(
    spark, load_config, demo_dates, table_name, corrupt_table, recovery_hint
):
    config = load_config()
    corrupt_table(Path(config.warehouse, table_name))
    versions = read_table_versions(config)
    with pytest.raises(StateError, match=f"The table {table_name} has lost rows.*{recovery_hint}"):
        pipeline.run(config, demo_dates[-1] + timedelta(1), spark=spark)
    assert read_table_versions(config) == versions


def test_lost_trials_are_detected_in_a_warehouse_of_format_3(spark, tmp_path):
    config = extract_warehouse(3, tmp_path)
    truncate_last_commit(tmp_path / "warehouse" / "item_state")
    message = "item_state has lost rows: 2026-03-05 committed at least 28, and it has 0"
    with pytest.raises(StateError, match=message):
        pipeline.run(config, "2026-03-06", spark=spark)


def test_pace_is_refused_when_a_pause_is_lost(spark, load_config):
    config = load_config()
    pipeline.pause(config, spark=spark)
    shutil.rmtree(Path(config.warehouse, "pauses"))
    with pytest.raises(StateError, match=r"pauses has lost rows.*coldlift resume --all"):
        pipeline.pace_slot(config, "2026-03-08T00:15", spark=spark)
