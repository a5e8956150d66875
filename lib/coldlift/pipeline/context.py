"""Opening the warehouse, and the context of one of its dates. Every public function starts here."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import date
from functools import partial
from traceback import format_exception

import narwhals as nw
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from coldlift.concurrency import run_in_parallel
from coldlift.config import Config
from coldlift.config.dates import parse_date
from coldlift.engine.context import RunContext
from coldlift.engine.day import prepare_run
from coldlift.engine.job_graph import JOB_NAMES, PRE_PUBLISH_JOBS, REPORTING_JOBS
from coldlift.errors import ColdliftError, ConfigError, StateError
from coldlift.pipeline.spark_backend import SparkBackend
from coldlift.store import integrity, session, tables
from coldlift.store.run_history import ONE_DAY, RunHistory
from coldlift.store.run_table import read_run_history
from coldlift.store.spark_errors import translate_spark_errors
from coldlift.store.tables import Table
from coldlift.store.warehouse import Warehouse
from coldlift.transforms.frames import collect_rows, is_empty


def read_table(name: str, config: Config, day: date | str, *, spark: SparkSession | None = None) -> DataFrame:
    """Read one date of a table, from a directory or a catalog.

    Args:
        name: The table, such as "transitions".
        config: From `coldlift.config.load`.
        day: A date, an ISO date, or "yesterday".
        spark: The session to use. By default the active one, or a new local one.

    Returns:
        The rows of that date. They are empty if the table has not been written.

    Raises:
        ColdliftError: `name` is not a table, or the warehouse cannot be read.
    """
    if name not in tables.TABLES_BY_NAME:
        raise ConfigError(f"{name!r} is not one of the tables: {', '.join(tables.TABLES_BY_NAME)}.")
    with open_warehouse(config, spark) as warehouse:
        read_run_history(warehouse)  # refuses an unknown format
        rows = warehouse.read_table(tables.TABLES_BY_NAME[name])
        return rows.where(F.col("date") == parse_date(day, config.timezone))


@contextmanager
def open_warehouse(config: Config, spark: SparkSession | None) -> Iterator[Warehouse]:
    """Yield the warehouse, with the session in `config.timezone`. Errors lose any secret of `config`."""
    with _redact_error_secrets(config), translate_spark_errors("Cannot open the warehouse"):
        spark = spark or session.get(catalog=config.uses_catalog)
        with (
            session.use_session_timezone(spark, config.timezone),
            closing(Warehouse(spark, config.warehouse)) as warehouse,
        ):
            yield warehouse


def get_spark_backend(context: RunContext) -> SparkBackend:
    """Return the backend of a context from this module, for a step that needs Spark itself."""
    assert isinstance(context.backend, SparkBackend)
    return context.backend


def create_context(config: Config, warehouse: Warehouse, history: RunHistory, run_date: date) -> RunContext:
    """Return the context of `run_date` as `history` records it."""
    return RunContext(config, SparkBackend(config, warehouse, history), history, history.records[run_date])


def load_job_context(
    config: Config, warehouse: Warehouse, history: RunHistory, run_date: date, job: str
) -> RunContext:
    """Return `prepare_run`. Raises `StateError` if a table that `job` reads has expired or lost rows."""
    context = prepare_run(config, SparkBackend(config, warehouse, history), history, run_date, job)
    previous_date = run_date - ONE_DAY
    require_unexpired_date(
        context, max(previous_date, context.first_date) if job in REPORTING_JOBS else previous_date
    )
    checks = [partial(integrity.require_control_rows, warehouse)]
    if job in PRE_PUBLISH_JOBS:
        checks.append(partial(require_committed_rows, context, previous_date, tables.DAILY_STATE_TABLES))
    if job != JOB_NAMES[0]:
        served_tables = () if job in REPORTING_JOBS else tables.SERVED_STATE_TABLES  # these expire sooner
        checks.append(
            partial(require_committed_rows, context, run_date, (*tables.DAILY_STATE_TABLES, *served_tables))
        )
    elif run_date == context.first_date:
        checks.append(partial(integrity.require_no_earlier_state, warehouse, history, run_date))
    run_in_parallel(*checks)
    return context


def load_trained_context(config: Config, warehouse: Warehouse, run_date: date) -> RunContext:
    """Return the context of `run_date`. Raises `StateError` unless its model can be read."""
    history = read_run_history(warehouse)
    record = history.get_current_record(run_date)
    if not record or "train" not in record.metrics:
        hint = (
            f" The latest published day is {history.published_dates[-1]}." if history.published_dates else ""
        )
        raise StateError(f"There is no model for {run_date}: train has not run for that day.{hint}")
    context = create_context(config, warehouse, history, run_date)
    require_unexpired_date(context, run_date)
    require_committed_rows(context, run_date, (tables.WEIGHTS, tables.ITEM_FEATURES, tables.USER_FEATURES))
    return context


def load_published_context(
    config: Config, warehouse: Warehouse, requested_date: date | str | None
) -> RunContext:
    """Return the context of `requested_date`, or else of the newest complete date."""
    run_date = parse_date(requested_date, config.timezone) if requested_date else None
    history = read_run_history(warehouse)
    complete_dates = list(filter(history.get_current_record, history.complete_dates))
    if not complete_dates:
        raise StateError("No day has been published in this warehouse. Start with: coldlift run")
    if run_date and run_date not in complete_dates:
        raise StateError(
            f"{run_date} is not published. "
            f"The complete days run from {complete_dates[0]} to {complete_dates[-1]}."
        )
    context = create_context(config, warehouse, history, run_date or complete_dates[-1])
    require_unexpired_date(context, context.date)
    require_committed_rows(
        context, context.date, (tables.EVENTS, tables.COUNTS, tables.ITEM_STATE, tables.TRANSITIONS)
    )
    return context


def require_committed_rows(context: RunContext, run_date: date, selected_tables: Iterable[Table]) -> None:
    """Raise `StateError` if one of `selected_tables` has lost rows that `run_date` committed."""
    if run_date >= context.first_date and (record := context.history.records.get(run_date)):
        integrity.require_day_rows(
            get_spark_backend(context).warehouse, context.history, record, selected_tables
        )


def require_unexpired_date(context: RunContext, run_date: date) -> None:
    """Raise `StateError` if `maintain` has expired `run_date`, which would otherwise read as empty."""
    is_old = context.first_date <= run_date < max(context.history.published_dates, default=run_date) - ONE_DAY
    if is_old and is_empty(context.read_partition(tables.ITEM_FEATURES, run_date)):
        (oldest,) = collect_rows(
            context.read_date_range(tables.ITEM_FEATURES, run_date, date.max).select(nw.min("date"))
        )
        raise StateError(
            f"This needs the tables of {run_date}, which have expired. "
            f"The oldest day kept is {oldest['date']}. "
            f"A replay can start after that, or from the first day, {context.first_date}."
        )


@contextmanager
def _redact_error_secrets(config: Config) -> Iterator[None]:
    """A caller may log the whole traceback, so an error loses any cause that contains a secret."""
    try:
        yield
    except Exception as error:
        if not any(secret in "".join(format_exception(error)) for secret in config.secrets):
            raise
        error_type = type(error) if isinstance(error, ColdliftError) else ColdliftError
        raise error_type(config.redact_secrets(str(error))) from None
