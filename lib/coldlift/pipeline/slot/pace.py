"""`pace --at` and `pace --follow`: the engine's slot on Spark, with integrity checks."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import partial
from zoneinfo import ZoneInfo

from pyspark.sql import SparkSession

from coldlift.config import Config
from coldlift.config.dates import parse_timestamp
from coldlift.engine.context import Metrics
from coldlift.engine.slot.run import compute_slot_bounds, find_pricing_date, run_slot
from coldlift.errors import ColdliftError
from coldlift.pipeline.context import create_context, open_warehouse, require_committed_rows
from coldlift.store import tables
from coldlift.store.integrity import require_control_rows
from coldlift.store.run_table import read_run_history
from coldlift.store.spark_errors import translate_spark_errors
from coldlift.store.warehouse import Warehouse


@dataclass(frozen=True)
class PacingResult:
    """What `pace` did for one slot. Its times are in `config.timezone`."""

    slot_start: datetime
    valid_until: datetime
    date: date  # the published date that the prices are computed from
    metrics: Metrics | None  # None if a later slot had begun, so that nothing was written
    elapsed_seconds: float
    warnings: list[str]


def pace_slot(
    config: Config, at: datetime | str | None = None, *, spark: SparkSession | None = None
) -> PacingResult:
    """Write the prices and plan parameters of one slot, from the events before its start.

    Args:
        config: From `coldlift.config.load`.
        at: A time in the slot, by default the present. Without a zone, it is in `config.timezone`.
        spark: The session to use. By default the active one, or a new local one.

    Returns:
        The slot's times, `metrics` and `warnings`. `metrics` is None if a later slot had begun.

    Raises:
        ColdliftError: `at` or an input is invalid, no recent day is complete, or a table has lost rows.
    """
    timestamp = parse_timestamp(at, config.timezone) if at is not None else None
    with open_warehouse(config, spark) as warehouse:
        return _run_checked_slot(config, warehouse, timestamp or datetime.now(UTC))


def follow(
    config: Config,
    *,
    spark: SparkSession | None = None,
    clock: Callable[[], datetime] = partial(datetime.now, UTC),  # noqa: B008
    sleep: Callable[[float], object] = time.sleep,
) -> Iterator[PacingResult]:
    """Price each slot as it begins, indefinitely. A slot that fails is logged to `coldlift` and skipped.

    Args:
        config: From `coldlift.config.load`.
        spark: The session to use. By default the active one, or a new local one.
        clock: Returns the present time, with a time zone.
        sleep: Waits for a number of seconds.

    Returns:
        An endless iterator, with a result for each slot that did not fail.

    Raises:
        ColdliftError: The warehouse cannot be opened.
    """
    with open_warehouse(config, spark) as warehouse:
        while True:
            now = clock()
            try:
                result = _run_checked_slot(config, warehouse, now)
            except ColdliftError as error:
                message = f"The slot of {now:%F %R} UTC has no prices. {config.redact_secrets(str(error))}"
                logging.getLogger("coldlift").error(message)
            else:
                yield result
            while (wait_seconds := (compute_slot_bounds(now, config)[1] - clock()).total_seconds()) > 0:
                sleep(wait_seconds)


def _run_checked_slot(config: Config, warehouse: Warehouse, at: datetime) -> PacingResult:
    start_time, zone = time.monotonic(), ZoneInfo(config.timezone)
    with translate_spark_errors("pace failed"):
        history = read_run_history(warehouse)
        context = create_context(config, warehouse, history, find_pricing_date(config, history, at))
        required_tables = (tables.CURVES, tables.PLAN_PARAMS, tables.EVENTS)
        check_date = partial(require_committed_rows, context, context.date, required_tables)
        result = run_slot(context, at, partial(require_control_rows, warehouse), check_date)
    slot_start, valid_until = result.slot_start.astimezone(zone), result.valid_until.astimezone(zone)
    elapsed_seconds = time.monotonic() - start_time
    return PacingResult(
        slot_start, valid_until, context.date, result.metrics, elapsed_seconds, result.warnings
    )
