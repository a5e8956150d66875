"""The inputs of `coldlift demo`: a simulated log, on which the Spark jobs then run three days."""

import importlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import pyarrow as pa

from coldlift.config import Config
from coldlift.serving.delta_reader import DeltaReader, read_date_partition
from coldlift.simulator import Engine, logs
from coldlift.simulator.feed import FeedMarket
from coldlift.simulator.interfaces import to_simulated_date
from coldlift.simulator.loop import ColdliftPolicy, simulate_days
from coldlift.simulator.marketplaces import MARKET_SPECS
from coldlift.simulator.settings import build_simulation_config
from coldlift.store import tables

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_FIRST_RUN_DAY, _DAY_COUNT = 4, 7
REPORT_FILENAME = logs.REPORT_FILENAME
RUN_DATES = [to_simulated_date(day) for day in range(_FIRST_RUN_DAY, _DAY_COUNT)]

# Short stages and a high capacity, so that trials finish within three days of a small market.
_STAGE_OVERRIDES = ("stages.days=1", "stages.budgets=[60, 120, 240]", "stages.capacity_share=0.15")
_HOLDOUT_OVERRIDES = ("experiment.item_holdout=0.2", "experiment.user_holdout=0.2")
_MARKET_SPEC = MARKET_SPECS["feed"].replace_user_count(600)


def prepare_demo(output_directory: Path) -> Config:
    """Write the demo's config into `output_directory`, replacing an earlier demo, and return it."""
    config = build_simulation_config(None, (*_STAGE_OVERRIDES, *_HOLDOUT_OVERRIDES), _MARKET_SPEC.promotions)
    return logs.prepare_output_directory(output_directory, config)


def enable_compilation_cache(cache_directory: str) -> None:
    """Share JAX's compiled code between the simulator and Spark's local workers. Call it before either."""
    settings = {"jax_compilation_cache_dir": cache_directory, "jax_persistent_cache_min_compile_time_secs": 0}
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


def generate_demo_inputs(config: Config) -> Engine:
    """Write a simulated log to the inputs of `config`, and return the engine that served its requests.

    Plans are not steered: the Spark jobs replay only `run`, and `attribute` needs the slots that were served.
    """
    market = FeedMarket(_MARKET_SPEC, _DAY_COUNT, config.seed)
    policy = ColdliftPolicy(config, market, _FIRST_RUN_DAY, steer_plans=False)
    for events in simulate_days(market, policy, config, _DAY_COUNT):
        logs.write_daily_inputs(config, market, events)
    return policy.engine


def warm_up_spark(spark: "SparkSession") -> None:
    """Load Delta, and JAX in a Python worker, so that their startup overlaps with the simulation."""

    def load_jax(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        importlib.import_module("coldlift.model.training.fitting")
        return batches

    with suppress(Exception), tempfile.TemporaryDirectory() as path:  # the jobs report any real fault
        spark.range(0, 1, numPartitions=1).mapInArrow(load_jax, "id long").write.format("delta").save(path)
        spark.read.format("delta").load(path).collect()


def format_sample_transitions(config: Config, run_date: date) -> list[str]:
    """Return a line for each `action` in the `transitions` of `run_date`, for its most exposed item."""
    table = DeltaReader(str(config.warehouse), {}).open_table(tables.TRANSITIONS)
    rows = read_date_partition(table, run_date).to_pandas()
    rows = rows.sort_values(["exposures", "item_id"], ascending=[False, True]).drop_duplicates("action")
    return [f"{row.item_id} {row.action}: {row.reason}" for row in rows.itertuples()]
