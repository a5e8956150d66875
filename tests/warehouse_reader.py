"""Reading a warehouse, and the demo's inputs, without Spark."""

import hashlib
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable


def read_stored_table(config, table, run_date=None):
    return _read_arrow_table(config, table, pc.field("date") == run_date if run_date else None).to_pandas()


def _read_arrow_table(config, table, row_filter=None):
    return DeltaTable(f"{config.warehouse}/{table}").to_pyarrow_dataset().to_table(filter=row_filter)


def read_all_tables(config):
    """The rows of every table but `runs`, in a form that can be compared exactly."""
    names = sorted(path.name for path in Path(config.warehouse).iterdir() if path.name != "runs")
    return {name: sorted(map(repr, _read_arrow_table(config, name).to_pylist())) for name in names}


def find_differing_tables(config, other_config):
    """The names of the tables whose rows are not the same."""
    tables, other_tables = read_all_tables(config), read_all_tables(other_config)
    return [name for name in tables | other_tables if tables.get(name) != other_tables.get(name)]


def delete_run_date(config, run_date):
    """Delete the latest date, `run_date`, from every table."""
    for path in Path(config.warehouse).iterdir():
        DeltaTable(path).delete(f"date = '{run_date}'")


def read_run_statuses(config):
    return read_stored_table(config, "runs").sort_values("date")["status"].tolist()


def find_files_containing(config, text):
    """The files of the warehouse, in use or not, that contain `text`."""

    def read_content(file):
        if file.suffix == ".parquet":
            return repr(pq.read_table(file, partitioning=None).to_pydict()).encode()
        return file.read_bytes()

    files = (file for file in Path(config.warehouse).rglob("*") if file.is_file())
    return [file for file in files if text.encode() in read_content(file)]


def read_table_versions(config):
    return {path.name: DeltaTable(path).version() for path in Path(config.warehouse).iterdir()}


def read_input_events(config):
    """The demo's events from its input files, with the column `day`."""
    events = pd.read_parquet(config.inputs.events.path)
    return events.assign(day=events["event_time"].dt.date)


def get_cold_item_ids(config, run_date):
    launches = read_input_items(config)["launched_at"]
    return set(launches[launches.between(run_date - timedelta(29), run_date)].index)


def read_input_items(config):
    items = pd.read_csv(config.inputs.items.path, parse_dates=["launched_at"])
    return items.assign(launched_at=items["launched_at"].dt.date).set_index("item_id")


def is_held_out(unit, unit_id):
    """Whether the demo holds out this user or item, by the rule in the manual."""
    return int(hashlib.md5(f"coldlift:{unit}:{unit_id}".encode()).hexdigest()[:8], 16) < 0.2 * 2**32
