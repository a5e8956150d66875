"""No command writes among, or deletes, files that are not the warehouse's or that a writer still needs."""

import os
import time
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from coldlift.errors import StateError
from coldlift.inputs import validation
from coldlift.pipeline.daily import spark_inputs
from coldlift.store import maintenance, tables
from coldlift.store.warehouse import Warehouse, create_dataframe

DAY, TABLE = date(2024, 1, 1), tables.USER_SAMPLE


@pytest.fixture
def warehouse(spark, tmp_path):
    return Warehouse(spark, str(tmp_path))


def write_row(warehouse):
    warehouse.replace_partition(TABLE, DAY, create_dataframe(warehouse.spark, TABLE, [{"user_id": "u"}]))


def create_file(path, age_days=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"user_id": ["foreign"]}), path)
    os.utime(path, (time.time() - age_days * 86_400,) * 2)
    return path


@pytest.mark.parametrize("name", ["log.parquet", f"date={DAY}/part-00000.snappy.parquet"])
def test_a_table_is_not_created_among_other_files(warehouse, tmp_path, name):
    create_file(tmp_path / TABLE.name / name)
    with pytest.raises(StateError, match=f"files that Coldlift did not write, such as .*{name}"):
        write_row(warehouse)
    assert not (tmp_path / TABLE.name / "_delta_log").exists()


def test_another_delta_table_of_the_same_name_is_not_written(warehouse, tmp_path):
    write_deltalake(tmp_path / TABLE.name, pa.table({"date": [DAY], "customer": ["foreign"]}))
    with pytest.raises(StateError, match="is not a Coldlift table: it has no column user_id"):
        write_row(warehouse)


def test_vacuum_keeps_an_uncommitted_file_after_a_killed_forget_and_rejects_foreign_files(
    warehouse, tmp_path
):
    directory = tmp_path / TABLE.name
    (directory / "_delta_log").mkdir(parents=True)  # the state during a first write, before its commit
    uncommitted = create_file(directory / f"date={DAY}" / "part-00000.snappy.parquet", age_days=1)
    write_row(warehouse)
    retention = "'delta.deletedFileRetentionDuration' = 'interval 0 hours'"
    warehouse.execute_sql("ALTER TABLE", TABLE, f"SET TBLPROPERTIES ({retention})")
    maintenance.compact_table(warehouse, TABLE, DAY)
    assert uncommitted.exists()

    foreign = create_file(directory / "logs" / "day1.parquet", age_days=8)
    with pytest.raises(StateError, match="files that Coldlift did not write"):
        maintenance.compact_table(warehouse, TABLE, DAY)
    assert foreign.exists()


def test_an_undated_rejected_row_expires_and_is_not_reported_again(spark, warehouse):
    rows = [
        {"input": "events", "reason": "no time", "row": row, "is_undated": True} for row in ("old", "new")
    ]
    warehouse.replace_partition(tables.REJECTED, DAY, create_dataframe(spark, tables.REJECTED, rows[:1]))
    maintenance.delete_partitions(warehouse, tables.REJECTED, [DAY])
    assert warehouse.read_table(tables.REJECTED).isEmpty()
    reported = spark_inputs.read_reported_digests(warehouse, "events", DAY, DAY)
    rejected = create_dataframe(spark, tables.REJECTED, rows)
    unreported = validation.select_unreported_rejections(rejected, reported)
    assert [row.row for row in unreported.collect()] == ["new"]
