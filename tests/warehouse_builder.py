"""Writing a small warehouse without Spark, with only the tables and columns that serving reads."""

import json
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
from deltalake import CommitProperties, Transaction, write_deltalake

from coldlift.serving import Booster
from coldlift.store import fencing

RUN_DATE, BASE_TIME = date(2024, 1, 1), datetime(2024, 1, 2, 12, tzinfo=UTC)
EDITION = 1
DEFAULT_PRICE_ROW = {
    "item_id": "lamp",
    "p40": 0.125,
    "speed_factor": 2.0,
    "floor": 0.1,
    "remaining": 80,
    "reach": 300.0,
}


def get_offset_time(offset_minutes):
    return BASE_TIME + timedelta(minutes=offset_minutes)


def create_booster(warehouse, minute=20, **options):
    """Return a `Booster` without a refresh thread, whose clock is fixed at `minute` after `BASE_TIME`."""
    return Booster(warehouse, **{"refresh_seconds": None, "clock": lambda: get_offset_time(minute)} | options)


def write_table_rows(directory, table, rows, run_date=RUN_DATE, attempt=None):
    rows = pa.Table.from_pylist([{"date": run_date} | row for row in rows])
    for name in {"halt", "score_model"} & {*rows.column_names}:
        rows = rows.drop_columns(name).append_column(name, rows[name].cast(pa.string()))
    has_slots = "slot" in rows.column_names
    options = {"mode": "append"} if has_slots else {"mode": "overwrite", "predicate": f"date = '{run_date}'"}
    if attempt:
        transaction = Transaction(fencing.TXN_APP_ID, fencing.RUN_FENCING.compute_token(attempt, 1))
        options["commit_properties"] = CommitProperties(app_transactions=[transaction])
    write_deltalake(directory / table, rows, partition_by=["date"], **options)


def write_run_status(
    directory, status, run_date=RUN_DATE, attempt=1, format_version=4, edition=EDITION, row_counts=None
):
    run = {"status": status, "attempt": attempt, "format_version": format_version, "edition": edition}
    run |= {"was_published": True, "row_counts": json.dumps(row_counts or {})}
    write_table_rows(directory, "runs", [run], run_date)


def write_published_run(directory, run_date=RUN_DATE, factor=2.0, attempt=1, edition=EDITION):
    write_table_rows(directory, "user_factors", [{"user_id": "0042", "factor": factor}], run_date, attempt)
    bids = [{"user_id": user_id, "item_id": "lamp", "bid": 0.3} for user_id in ("0042", "7")]
    write_table_rows(directory, "bids", bids, run_date)
    write_run_status(directory, "complete", run_date, attempt, edition=edition)


def write_prices(
    directory,
    rows=(DEFAULT_PRICE_ROW,),
    start_minute=0,
    valid_minutes=30,
    run_date=RUN_DATE,
    top_k=2,
    edition=EDITION,
):
    slot = {
        "slot": get_offset_time(start_minute),
        "valid_until": get_offset_time(start_minute + valid_minutes),
        "top_k": top_k,
        "halt": None,
    }
    slot |= {"edition": edition, "experiment": "coldlift", "user_holdout": 0.0}
    write_table_rows(directory, "prices", [slot | row for row in rows], run_date)


def append_pause(directory, offset_minutes, action="pause", condition=None, item_ids=()):
    command = {
        "date": RUN_DATE,
        "at": get_offset_time(offset_minutes),
        "action": action,
        "condition": condition,
        "reason": None,
    }
    schema = pa.schema(
        {"date": pa.date32(), "at": pa.timestamp("us", "UTC")} | dict.fromkeys([*command][2:], pa.string())
    )
    if item_ids:
        rows = pa.Table.from_pylist([{"at": command["at"], "item_id": item_id} for item_id in item_ids])
        write_deltalake(directory / "paused_items", rows, mode="append")
    write_deltalake(directory / "pauses", pa.Table.from_pylist([command], schema), mode="append")
