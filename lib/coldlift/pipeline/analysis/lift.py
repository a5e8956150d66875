"""`lift`: compare each holdout with the boosted units, over the days since its settings last changed."""

from datetime import date, timedelta
from functools import partial
from typing import NamedTuple

import narwhals as nw
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from coldlift.config import Config
from coldlift.engine.context import JobResult, RunContext
from coldlift.errors import StateError
from coldlift.pipeline.context import load_published_context, open_warehouse
from coldlift.pipeline.daily.tracking_sync import log_to_mlflow_run
from coldlift.policy.holdouts import HOLDOUT_UNITS, HoldoutUnit, get_holdout_share
from coldlift.policy.metrics import lift
from coldlift.schemas.metrics import LiftRow
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY
from coldlift.store.spark_errors import translate_spark_errors
from coldlift.tracking.runs import log_lift_metrics
from coldlift.transforms.anonymous import exclude_anonymous_accounts
from coldlift.transforms.audiences import add_user_holdout_flag

_MEASURE_COLUMNS = (*lift.LIFT_MEASURES, "boosted")


class LiftResult(NamedTuple):
    """The rows that `measure_lift` wrote to the table `lift` for `date`."""

    date: date
    rows: list[LiftRow]
    warnings: list[str]


def measure_lift(
    config: Config, day: date | str | None = None, *, spark: SparkSession | None = None
) -> LiftResult:
    """Compare boosted items and users with their holdouts, and write the result to `lift` and MLflow.

    Args:
        config: From `coldlift.config.load`.
        day: The last day to measure: a date, an ISO date, or "yesterday". By default the newest complete day.
        spark: The session to use. By default the active one, or a new local one.

    Returns:
        The `rows` of `lift`, one for each holdout, segment and measure, and any `warnings`.

    Raises:
        ColdliftError: `day` is not published, or no holdout applied to all of it.
    """
    with open_warehouse(config, spark) as warehouse, translate_spark_errors("lift failed"):
        context = load_published_context(config, warehouse, day)
        result = run_lift(context)
        return LiftResult(context.date, list(result.table_rows["lift"]), result.warnings)


def run_lift(context: RunContext) -> JobResult:
    if not (start_dates := find_holdout_start_dates(context)):
        raise StateError(
            f"No holdout was in force throughout {context.date}, so there is nothing to compare. Set "
            "experiment.item_holdout or experiment.user_holdout, and retry after two or three daily runs."
        )
    min_launch_date = min(start_dates.values()) - timedelta(context.config.stages.max_age_days)
    categories = _find_top_categories(context, min_launch_date)
    rows_by_holdout = context.run_tasks(
        *(partial(_compare_arms, context, unit, start, categories) for unit, start in start_dates.items())
    )
    rows = [row for holdout_rows in rows_by_holdout for row in holdout_rows]
    warnings = [
        f"No {unit} has joined the experiment since {start_date}."
        for unit, start_date in start_dates.items()
        if not lift.select_overall_lift(rows, unit)
    ]
    context.backend.replace_partition(
        tables.LIFT, context.date, context.backend.create_frame(tables.LIFT, rows)
    )
    warnings += log_to_mlflow_run(context, log_lift_metrics, rows)
    return JobResult(warnings=warnings, table_rows={"lift": rows})


def find_holdout_start_dates(context: RunContext) -> dict[HoldoutUnit, date]:
    """Return, for each holdout that applied to `context.date`, the run date after which it is measured."""
    if context.date <= context.first_date:
        return {}
    start_dates = {unit: _find_start_date(context, unit) for unit in HOLDOUT_UNITS}
    return {unit: start for unit, start in start_dates.items() if start and start < context.date}


def _find_start_date(context: RunContext, unit: HoldoutUnit) -> date | None:
    records, start_date = context.history.records, context.date - ONE_DAY

    def get_settings(run_date: date) -> tuple[float, str, bool]:
        record = records[run_date]
        return get_holdout_share(unit, record.experiment), record.experiment.name, record.is_shadow

    if not get_holdout_share(unit, records[start_date].experiment):
        return None
    while start_date > context.first_date and get_settings(start_date - ONE_DAY) == get_settings(start_date):
        start_date -= ONE_DAY
    if unit == "user" and start_date > context.first_date and not records[start_date - ONE_DAY].is_shadow:
        start_date += ONE_DAY  # the next day was served without this holdout until that run had finished
    return max(start_date, context.date - timedelta(max(lift.LIFT_AGE_LIMITS_DAYS)))


def _find_top_categories(context: RunContext, min_launch_date: date) -> list[str]:
    """Rank categories by their number of new items, which boosting does not affect."""
    items = context.read_partition(tables.ITEM_FEATURES).to_native()
    new_items = items.where(F.col("category").isNotNull() & (F.col("launched_on") >= min_launch_date))
    categories = new_items.groupBy("category").count().orderBy(F.desc("count"), "category")
    return [row.category for row in categories.take(lift.MAX_CATEGORIES)]


def _compare_arms(
    context: RunContext, unit: HoldoutUnit, start_date: date, categories: list[str]
) -> list[LiftRow]:
    experiment, first_day = context.history.records[start_date].experiment, start_date + ONE_DAY
    items = context.read_partition(tables.ITEM_FEATURES).to_native()
    events = _read_measures(context, first_day)
    if unit == "item":
        enrolled_items = _read_enrolled_items(context, start_date)
        events = events.join(enrolled_items, "item_id", "inner").where(F.col("day") > F.col("enrolled_on"))
        # These rows have no measures, so that an item without events counts as zero.
        first_days = enrolled_items.withColumn("day", F.date_add("enrolled_on", 1))
        events = events.unionByName(first_days, allowMissingColumns=True)
        sums = _sum_by_age_and_category(events, items, categories, "item_id", "held_out")
    else:
        sums = _sum_by_age_and_category(events, items, categories, "user_id")
        sums = add_user_holdout_flag(nw.from_native(sums), experiment).to_native()
    return lift.compute_lift_rows(_collect_statistics(sums, f"{unit}_id"), unit, experiment, first_day)


def _read_measures(context: RunContext, first_day: date) -> DataFrame:
    events, counts = (context.read_since(table, first_day) for table in (tables.EVENTS, tables.COUNTS))
    boosted_views = F.when(F.col("channel") == "boost", F.col("exposure"))
    user_events = exclude_anonymous_accounts(events, counts).to_native()
    measures = user_events.select(
        "user_id", "item_id", "day", "exposure", "click", "pay", "gmv", boosted_views
    )
    return measures.toDF("user_id", "item_id", "day", *_MEASURE_COLUMNS)


def _read_enrolled_items(context: RunContext, start_date: date) -> DataFrame:
    """Return the items that first enrolled on or after `start_date`. Shadow mode makes some enroll again."""
    items = context.read_previous_partition(tables.ITEM_STATE).to_native()
    items = items.where(F.col("enrolled_on") >= start_date)
    if live_dates := [
        run_date
        for run_date, record in context.history.records.items()
        if context.first_date <= run_date < start_date and not record.is_shadow
    ]:
        earlier_items = context.read_partition(tables.ITEM_STATE, max(live_dates)).to_native()
        items = items.join(earlier_items.where(F.col("enrolled_on").isNotNull()), "item_id", "left_anti")
    return items.select("item_id", "enrolled_on", (F.col("status") == "holdout").alias("held_out"))


def _sum_by_age_and_category(
    events: DataFrame, items: DataFrame, categories: list[str], *unit_columns: str
) -> DataFrame:
    """Sum each unit's measures by `category` and `age_limit`, the lowest limit that the item was under.

    `age_limit` is null for an item that is over every limit or has no launch date.
    """
    age = F.datediff("day", "launched_on")
    age_limit = F.coalesce(*(F.when(age < limit, limit) for limit in lift.LIFT_AGE_LIMITS_DAYS))
    category = F.when(F.col("category").isin(categories), F.col("category")).alias("category")
    events = events.join(items.select("item_id", "launched_on", category), "item_id", "left")
    return events.groupBy(*unit_columns, age_limit.alias("age_limit"), "category").agg(*_build_measure_sums())


def _collect_statistics(sums: DataFrame, unit_column: str) -> lift.SegmentStatistics:
    """Add each row of `sums` to every segment that contains it, and compute the moments over units."""

    def build_segment(age: int | None, has_category: bool) -> Column:
        is_young_enough = F.col("age_limit") <= age if age else F.lit(True)
        category = F.col("category") if has_category else F.lit(None).cast("string")
        segment = F.struct(F.lit(age).cast("int").alias("max_age_days"), category.alias("category"))
        return F.when(is_young_enough & (category.isNotNull() if has_category else True), segment)

    segments = [build_segment(age, has_category=False) for age in (None, *lift.LIFT_AGE_LIMITS_DAYS)]
    segments += [build_segment(age, has_category=True) for age in lift.CATEGORY_AGE_LIMITS_DAYS]
    keys = ("max_age_days", "category", "held_out")
    sums = sums.select(
        unit_column, "held_out", *_MEASURE_COLUMNS, F.inline(F.array_compact(F.array(*segments)))
    )
    unit_sums = sums.groupBy(unit_column, *keys).agg(*_build_measure_sums())
    moments = (
        F.struct(F.count("*"), F.count_if(F.col(name) != 0), F.sum(name), F.sum(F.col(name) ** 2)).alias(name)
        for name in _MEASURE_COLUMNS
    )
    return {
        lift.SegmentArm(*row[: len(keys)]): {
            name: lift.ArmStatistics(*row[name]) for name in _MEASURE_COLUMNS
        }
        for row in unit_sums.groupBy(*keys).agg(*moments).collect()
    }


def _build_measure_sums() -> list[Column]:
    return [F.coalesce(F.sum(name), F.lit(0)).cast("double").alias(name) for name in _MEASURE_COLUMNS]
