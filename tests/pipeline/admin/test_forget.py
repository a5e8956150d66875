"""`forget` deletes users from every table and file, and excludes them from later writes."""

from datetime import date
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from coldlift import cli, pipeline
from coldlift.errors import DataError
from coldlift.pipeline.admin.forget import _to_spark_input
from coldlift.store import tables, user_deletion
from coldlift.store.warehouse import Warehouse, create_dataframe
from warehouse_reader import find_files_containing, read_input_events, read_stored_table

DAILY_USER_TABLES = {"events", "counts", "weights", "bids"}


def find_tables_containing(config, user_id):
    return {file.relative_to(config.warehouse).parts[0] for file in find_files_containing(config, user_id)}


def list_users_with_bids(config, run_date):
    return sorted(read_stored_table(config, "bids", run_date)["user_id"].unique())


@pytest.mark.parametrize(
    "users",
    [
        [7.0, " u"],
        pd.DataFrame({"User ID": ["7", "u"]}),
        pd.Series([7, "u"]),
        pa.table({"user_id": ["7", "u"]}),
    ],
)
def test_forget_accepts_ids_from_any_collection(spark, users):
    assert [row.user_id for row in _to_spark_input(spark, users).collect()] == ["7", "u"]


@pytest.mark.parametrize("users", [pd.DataFrame({"id": ["u"]}), [("u", 1)]])
def test_forget_rejects_a_collection_without_user_ids(spark, users):
    with pytest.raises(DataError, match=r"no column user_id|of type tuple"):
        _to_spark_input(spark, users)


def test_every_table_that_can_contain_a_user_id_defines_user_id_sql():
    id_columns = {"user_id", "id", "key", "row"}
    expected = {name for name, table in tables.TABLES_BY_NAME.items() if id_columns & {*table.columns}}
    assert {name for name, table in tables.TABLES_BY_NAME.items() if table.user_id_sql} == expected


def test_a_write_excludes_a_forgotten_user_even_from_an_unparsed_line(spark, tmp_path):
    warehouse, run_date = Warehouse(spark, str(tmp_path)), date(2026, 3, 5)
    users = spark.createDataFrame([("1",), ("auth0|5f 7c",), ('{a"b}',)], "user_id string")
    warehouse.append_rows(tables.FORGOTTEN, run_date, user_deletion.hash_user_ids(users))
    forgotten_rows = [
        ("1", '{"who":"01"}'),
        (None, "a; 1;extra"),
        (None, "x,auth0|5f 7c,extra"),
        (None, '"{a""b}",extra'),
    ]
    retained_rows = [
        (None, "11,a,extra"),
        (None, "auth0|5f 7cd,extra"),
        ("2", '{"who":"2","click":"1"}'),
    ]
    rows = [
        {"input": "events", "user_id": user_id, "row": line}
        for user_id, line in forgotten_rows + retained_rows
    ]
    warehouse.replace_partition(tables.REJECTED, run_date, create_dataframe(spark, tables.REJECTED, rows))
    stored_rows = warehouse.read_table(tables.REJECTED).collect()
    assert {(row.user_id, row.row) for row in stored_rows} == {*retained_rows}


def test_the_command_deletes_a_user_from_every_file_and_keeps_other_users(
    spark, config_path, load_config, demo_dates
):
    config = load_config()
    user_id = list_users_with_bids(config, demo_dates[-1])[0]
    assert find_tables_containing(config, user_id) >= DAILY_USER_TABLES

    def count_rows_by_user():
        return [read_stored_table(config, name)["user_id"].value_counts() for name in ("events", "bids")]

    expected = [row_counts.drop(user_id).to_dict() for row_counts in count_rows_by_user()]
    assert all(expected)

    cli.main(["forget", f"--config={config_path}", f"--user={user_id}"])
    assert find_files_containing(config, user_id) == []
    assert [row_counts.to_dict() for row_counts in count_rows_by_user()] == expected


@pytest.mark.slow
def test_a_user_is_deleted_from_rejected_and_evaluation_tables_and_a_replay_does_not_restore_them(
    spark, config_path, load_config, demo_dates
):
    config, run_date = load_config(), demo_dates[-1]
    forgotten_id, retained_id = list_users_with_bids(config, run_date)[:2]
    event = read_input_events(config).query("user_id == @forgotten_id")[:1].drop(columns=["day", "dt"])
    invalid_event = event.assign(click=7, event_time=pd.Timestamp(run_date)).astype({"click": "int32"})
    event_path = Path(config.inputs.events.path, f"dt={run_date}", "invalid.parquet")
    invalid_event.to_parquet(event_path, index=False, coerce_timestamps="us")
    pipeline.run(config, run_date, spark=spark)
    pipeline.evaluate(config, run_date, spark=spark)
    expected_tables = DAILY_USER_TABLES | {"rejected", "evaluation_steps", "evaluation_users"}
    assert find_tables_containing(config, forgotten_id) >= expected_tables
    other_events = read_stored_table(config, "events").query("user_id != @forgotten_id")

    users_path = config_path.with_name("users_to_forget.csv")
    users_path.write_text(f"User ID\r\n{forgotten_id}\r\nnobody\r\n")
    cli.main(["forget", f"--config={config_path}", f"--users={users_path}"])
    assert find_files_containing(config, forgotten_id) == []
    assert len(read_stored_table(config, "events")) == len(other_events)
    assert retained_id in set(read_stored_table(config, "bids")["user_id"])

    pipeline.run(config, demo_dates[0], run_date, spark=spark)
    assert find_files_containing(config, forgotten_id) == []
