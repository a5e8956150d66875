"""Reading and writing the table `runs` with Spark."""

import json
from dataclasses import asdict

from coldlift.store.run_history import RunHistory, RunRecord
from coldlift.store.tables import RUNS, require_known_format
from coldlift.store.warehouse import Warehouse, create_dataframe

_JSON_COLUMNS = ("metrics", "inputs", "config", "row_counts", "log_volumes")


def read_run_history(warehouse: Warehouse) -> RunHistory:
    """Return all rows of `runs`. Raises `StateError` if this release cannot read their format."""
    rows = [row.asDict() for row in warehouse.read_table(RUNS).collect()]
    require_known_format([row["format_version"] for row in rows])
    records = (
        RunRecord(**row | {key: json.loads(row[key] or "{}") for key in _JSON_COLUMNS}) for row in rows
    )
    return RunHistory({record.date: record for record in records})


def write_run_record(warehouse: Warehouse, record: RunRecord, fencing_token: int) -> None:
    row = asdict(record) | {key: json.dumps(getattr(record, key)) for key in _JSON_COLUMNS}
    warehouse.replace_partition(
        RUNS, record.date, create_dataframe(warehouse.spark, RUNS, [row]), fencing_token=fencing_token
    )
