"""`report`: query what the page of a published day shows, render that page, and log it to MLflow."""

from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial
from operator import itemgetter
from typing import Any

import narwhals as nw
import numpy as np
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from coldlift.concurrency import run_in_parallel
from coldlift.config import Config
from coldlift.engine.context import JobResult, RunContext
from coldlift.engine.day import JobFunction
from coldlift.engine.pauses import read_active_pauses
from coldlift.engine.predictor import get_current_model, join_model_inputs
from coldlift.errors import DataError, SetupError
from coldlift.model.metrics import compute_decile_calibration
from coldlift.pipeline.analysis.anchors import run_anchors
from coldlift.pipeline.analysis.lift import find_holdout_start_dates, run_lift
from coldlift.pipeline.context import load_published_context, open_warehouse, require_unexpired_date
from coldlift.pipeline.daily.ecosystem import run_ecosystem
from coldlift.pipeline.daily.tracking_sync import log_to_mlflow_run
from coldlift.policy.delivery.pacing import PACING_TOLERANCE
from coldlift.policy.delivery.traffic_forecast import BINS_PER_DAY
from coldlift.report.data import TREND_DAYS, FunnelRow, PacingRow, ReportData, filter_current_mode
from coldlift.report.findings import Assessment, Finding, assess_boosting, list_findings
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY
from coldlift.store.spark_errors import translate_spark_errors
from coldlift.store.tables import Table
from coldlift.tracking.runs import log_job_metrics, log_report
from coldlift.transforms.counts import aggregate_by_quarter_hour, filter_counts
from coldlift.transforms.examples import select_cold_events
from coldlift.transforms.frames import add_hash_fraction, collect_rows, to_arrow
from coldlift.transforms.scoring import add_pair_scores

_MAX_CALIBRATION_ROWS = 200_000
_MIN_REACH_TO_TARGET_RATIO = 2  # above 1, because other items compete for the same visits


@dataclass(frozen=True)
class ReportResult:
    """The page of one day, and the data and conclusions that it shows."""

    data: ReportData
    assessment: Assessment
    findings: list[Finding]
    html: str
    is_logged: bool  # to MLflow
    warnings: list[str]


def make_report(
    config: Config,
    day: date | str | None = None,
    *,
    stored_lift: bool = False,
    spark: SparkSession | None = None,
) -> ReportResult:
    """Render a published day as one HTML page, and log it to MLflow. It also writes `lift` and `anchors`.

    Args:
        config: From `coldlift.config.load`.
        day: A date, an ISO date, or "yesterday". By default the newest complete day.
        stored_lift: Show the most recent rows of `lift` instead of measuring it again.
        spark: The session to use. By default the active one, or a new local one.

    Returns:
        The page as `html`, its `data`, which `coldlift.report.charts` can plot, and any `warnings`.

    Raises:
        ColdliftError: `day` is not published, or its tables or those of the day before have expired.
    """
    from coldlift.report.page import render_page  # importing Matplotlib would slow every other command

    with open_warehouse(config, spark) as warehouse, translate_spark_errors("report failed"):
        context = load_published_context(config, warehouse, day)
        require_unexpired_date(context, max(context.date - ONE_DAY, context.first_date))
        warnings = []
        if not context.collect_rows(tables.ECOSYSTEM):  # the daily jobs were run separately, without it
            warnings = log_to_mlflow_run(
                context, log_job_metrics, {"ecosystem": run_ecosystem(context).metrics}
            )
        data, query_warnings = _collect_report_data(context, stored_lift)
        html = render_page(data)
        upload_warnings = log_to_mlflow_run(context, log_report, html)
    is_logged = bool(context.record.mlflow_run_id) and not upload_warnings
    warnings += query_warnings + upload_warnings
    return ReportResult(data, assess_boosting(data), list_findings(data), html, is_logged, warnings)


def _collect_report_data(context: RunContext, stored_lift: bool) -> tuple[ReportData, list[str]]:
    """Return the data of the page, and the warnings of its queries."""
    history, start_date = context.history, max(context.date - timedelta(TREND_DAYS - 1), context.first_date)
    records = [history.records[day] for day in sorted(history.records) if start_date <= day <= context.date]
    ecosystem_rows = _collect_rows_since(context, tables.ECOSYSTEM, start_date)
    run_calibration = partial(_compute_calibration, cold_view_count=ecosystem_rows[-1]["cold_views"])
    is_latest_date = context.date == history.complete_dates[-1]
    queries = {
        "funnel": lambda: _compute_stage_funnel(context, filter_current_mode(records)[0].date),
        "pacing": lambda: _compare_deliveries_to_targets(context),
        "quarter_hour_boosts": lambda: _count_quarter_hour_boosts(context),
        "plan_roi": lambda: context.collect_rows(tables.PLAN_ROI),
        "plan_params": lambda: context.collect_rows(tables.PLAN_PARAMS, context.date - ONE_DAY),
        "score_distributions": lambda: _collect_rows_since(context, tables.SCORE_DISTRIBUTIONS, start_date),
        "pauses": lambda: read_active_pauses(context.backend) if is_latest_date else [],
    }
    calibration, lift, anchors, *query_results = run_in_parallel(
        lambda: _run_optional_section(context, "calibration", run_calibration),
        lambda: _load_lift(context, stored_lift),
        lambda: _run_optional_section(context, "anchor curves", run_anchors),
        *queries.values(),
        max_workers=4,
    )
    data = ReportData(
        context.config,
        records,
        ecosystem_rows,
        sorted(day for day in history.records.keys() - history.complete_dates if day > context.date),
        calibration=calibration.table_rows.get("calibration", []),
        lift=lift.table_rows.get("lift", []),
        anchors=anchors.table_rows.get("anchors", []),
        **dict(zip(queries, query_results, strict=True)),
    )
    return data, calibration.warnings + lift.warnings + anchors.warnings


def _collect_rows_since(context: RunContext, table: Table, start_date: date) -> list[Any]:
    """Return the rows of `table` from `start_date` through `context.date`, by date."""
    rows = collect_rows(context.read_date_range(table, start_date, context.date))
    return sorted(rows, key=itemgetter("date"))


def _run_optional_section(context: RunContext, section_name: str, job: JobFunction) -> JobResult:
    """Turn a failure of `job` into a warning. The other sections do not need the model, or its ranker."""
    try:
        with translate_spark_errors("Spark failed", SetupError):
            return job(context)
    except (DataError, SetupError) as error:
        cause = context.config.redact_secrets(str(error))
        return JobResult(warnings=[f"The report has no {section_name}. {cause}"])


def _load_lift(context: RunContext, stored_lift: bool) -> JobResult:
    """Return the rows of `lift`, each with the `date` up to which it was measured."""
    if not (start_dates := find_holdout_start_dates(context)):
        return JobResult()
    if stored_lift:
        rows = context.read_date_range(tables.LIFT, max(start_dates.values()) + ONE_DAY, context.date)
        latest_date = rows.to_native().agg(F.max("date")).collect()[0][0]
        return JobResult(
            table_rows={"lift": context.collect_rows(tables.LIFT, latest_date) if latest_date else []}
        )
    result = run_lift(context)
    return replace(
        result, table_rows={"lift": [row | {"date": context.date} for row in result.table_rows["lift"]]}
    )


def _compute_calibration(context: RunContext, cold_view_count: int) -> JobResult:
    """Score a sample of the day's cold events with the previous day's model, which served them."""
    if context.date == context.first_date or not cold_view_count:
        return JobResult()
    previous_context = replace(context, record=context.history.records[context.date - ONE_DAY], model=None)
    events = add_hash_fraction(
        context.read_since(tables.EVENTS, context.date), "fraction", context.config.seed
    )
    events = events.filter(nw.col("fraction") < _MAX_CALIBRATION_ROWS / cold_view_count)
    items = previous_context.read_partition(tables.ITEM_FEATURES)
    events = select_cold_events(events, items, context.date, context.config)
    pairs = join_model_inputs(previous_context, events.select("user_id", "item_id", "click"))
    pairs = add_pair_scores(pairs, get_current_model(previous_context))
    scores = to_arrow(pairs.select("cold_score", "click").drop_nulls())
    deciles = compute_decile_calibration(scores["cold_score"].to_numpy(), scores["click"].to_numpy())
    return JobResult(table_rows={"calibration": deciles})


def _compute_stage_funnel(context: RunContext, start_date: date) -> list[FunnelRow]:
    transitions = context.read_date_range(tables.TRANSITIONS, start_date, context.date).to_native()
    stage_exits = transitions.where((F.col("from_stage") > 0) & (F.col("action") != "extend"))
    trials = context.read_partition(tables.ITEM_STATE).to_native()
    open_trials = trials.where(F.col("status").isin("active", "queued")).select("stage", "status")
    outcomes = stage_exits.select("from_stage", "action").union(open_trials).toDF("stage", "outcome")
    return sorted(FunnelRow(*row) for row in outcomes.groupBy("stage", "outcome").count().collect())


def _compare_deliveries_to_targets(context: RunContext) -> list[PacingRow]:
    """Compare the targets that the previous date set with the boosted exposures of `context.date`."""
    counts = filter_counts(context.read_since(tables.COUNTS, context.date), "item").to_native()
    deliveries = counts.groupBy("item_id").agg(F.sum("boost_exposures").alias("delivered"))
    reaches = context.read_previous_partition(tables.CURVES).to_native().select("item_id", "reach")
    trials = context.read_previous_partition(tables.ITEM_STATE).to_native()
    trials = trials.where((F.col("target") > 0) & ~F.col("shadow")).join(reaches, "item_id", "left")
    trials = trials.join(deliveries, "item_id", "left").fillna(0, "delivered")
    deviation = F.col("delivered") / F.col("target") - 1
    is_behind, is_ahead = deviation < -PACING_TOLERANCE, deviation > PACING_TOLERANCE
    has_low_reach = F.col("reach") < _MIN_REACH_TO_TARGET_RATIO * F.col("target")
    stages = trials.groupBy("stage").agg(
        F.count("*").alias("trial_count"),
        *(F.sum(name).alias(name) for name in ("target", "delivered")),
        F.count_if(is_behind).alias("behind_count"),
        F.count_if(is_ahead).alias("ahead_count"),
        F.count_if(is_behind & has_low_reach).alias("low_reach_count"),
    )
    return sorted(PacingRow(**row.asDict()) for row in stages.collect())


def _count_quarter_hour_boosts(context: RunContext) -> np.ndarray:
    events = context.read_since(tables.EVENTS, context.date).filter(nw.col("channel") == "boost")
    rows = aggregate_by_quarter_hour(events, context.config.timezone, views=nw.sum("exposure"))
    return np.bincount([row["quarter"] for row in rows], [row["views"] for row in rows], BINS_PER_DAY)
