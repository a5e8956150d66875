"""`maintain` expires and compacts partitions, and jobs refuse a date that has expired."""

import os
import time
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pytest
from deltalake import DeltaTable, write_deltalake

from coldlift import pipeline
from coldlift.errors import StateError
from warehouse_reader import find_differing_tables, read_stored_table


def append_two_files(table_directory, partition_date):
    """Copy two rows of the table to `partition_date`, each in a file of its own."""
    rows = DeltaTable(table_directory).to_pyarrow_dataset().head(2)
    rows = rows.set_column(0, "date", [[partition_date] * 2])
    for index in range(2):
        write_deltalake(table_directory, rows.slice(index, 1), mode="append")


def create_uncommitted_file(directory, age_days):
    """Create a data file that no commit references, as a failed write does."""
    path = directory / f"part-{age_days}-days-old.parquet"
    path.touch()
    os.utime(path, (time.time() - age_days * 86_400,) * 2)
    return path


@pytest.mark.slow
def test_maintain_expires_and_compacts_and_the_newest_two_days_can_still_be_replayed(
    spark, config, load_config, demo_dates
):
    maintained_config = load_config()
    warehouse_directory = Path(maintained_config.warehouse)
    expired_date = demo_dates[-2] - timedelta(30)
    append_two_files(warehouse_directory / "bids", expired_date)
    append_two_files(warehouse_directory / "item_features", expired_date)
    append_two_files(warehouse_directory / "item_features", expired_date + timedelta(1))
    partition_directory = warehouse_directory / "bids" / f"date={demo_dates[0]}"
    old_file = create_uncommitted_file(partition_directory, age_days=8)
    recent_file = create_uncommitted_file(partition_directory, age_days=6)

    results = {result.table: result for result in pipeline.maintain(maintained_config, spark=spark)}
    assert {name: result.expired_dates for name, result in results.items() if result.expired_dates} == {
        "bids": [expired_date],
        "item_features": [expired_date],
        "verdicts": [demo_dates[0]],
    }
    assert results["item_features"].compacted_file_count == 2
    assert (old_file.exists(), recent_file.exists()) == (False, True)

    def read_demo_item_features(warehouse_config):
        rows = read_stored_table(warehouse_config, "item_features")
        return rows[rows["date"] >= demo_dates[0]].sort_values(["date", "item_id"], ignore_index=True)

    pipeline.run(maintained_config, demo_dates[-2], demo_dates[-1], spark=spark)
    assert sorted(find_differing_tables(config, maintained_config)) == ["item_features", "verdicts"]
    pd.testing.assert_frame_equal(read_demo_item_features(config), read_demo_item_features(maintained_config))


def test_a_job_that_depends_on_an_expired_date_is_refused(spark, load_config, demo_dates):
    config = load_config()
    DeltaTable(f"{config.warehouse}/item_features").delete(f"date = '{demo_dates[0]}'")
    message = f"which have expired. The oldest day kept is {demo_dates[1]}"
    with pytest.raises(StateError, match=message):
        pipeline.run(config, demo_dates[1], demo_dates[2], spark=spark)
    with pytest.raises(StateError, match=message):
        pipeline.run_job("attribute", config, demo_dates[1], spark=spark)
    with pytest.raises(StateError, match=message):
        pipeline.study_anchors(config, demo_dates[0], spark=spark)
