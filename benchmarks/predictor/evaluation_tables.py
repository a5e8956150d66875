"""Reading the tables that `evaluate` wrote, without Spark, and formatting its estimates."""

from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable

from coldlift.config import Config
from coldlift.model.metrics import Estimate

EVENT_COLUMNS = ["user_id", "item_id", "event_time", "click"]  # they match an event across those tables


def read_partition(config: Config, table_name: str, partition_date: date) -> pa.Table:
    dataset = DeltaTable(f"{config.warehouse}/{table_name}").to_pyarrow_dataset()
    return dataset.to_table(filter=pc.field("date") == partition_date)


def format_gain(estimate: Estimate) -> str:
    return f"{estimate.value:+.4f} ±{estimate.high - estimate.value:.4f}"
