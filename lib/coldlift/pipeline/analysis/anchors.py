"""`anchors`: measure each outcome's suitability as `blend.anchor`, on the recent events (Uniboost 3.3)."""

from datetime import date

import narwhals as nw
from pyspark.sql import SparkSession

from coldlift.config import Config
from coldlift.config.dates import parse_date
from coldlift.engine.context import JobResult, RunContext
from coldlift.engine.day import ProgressCallback, ignore_progress
from coldlift.engine.jobs.align import add_foundation_score, sample_events
from coldlift.errors import DataError
from coldlift.pipeline.context import load_trained_context, open_warehouse
from coldlift.pipeline.results import RunResult, run_single_job
from coldlift.policy.blending.anchors import ScoredEvents, rank_anchors
from coldlift.schemas.fields import to_columns
from coldlift.store import tables
from coldlift.transforms import alignment
from coldlift.transforms.frames import add_epoch, count_rows, to_arrow

_MAX_SAMPLE_ROWS = 2_000_000


def study_anchors(
    config: Config,
    day: date | str,
    *,
    spark: SparkSession | None = None,
    progress: ProgressCallback = ignore_progress,
) -> RunResult:
    """Measure each outcome as an anchor on the week that ends with `day`, and write the table `anchors`.

    Args:
        config: From `coldlift.config.load`.
        day: A date, an ISO date, or "yesterday". `train` must have run for it.
        spark: The session to use. By default the active one, or a new local one.
        progress: Takes the date and the job's name, and returns a context manager that is open while it runs.

    Returns:
        The result, whose `table_rows["anchors"]` has a row for each usable outcome, the best first.

    Raises:
        ColdliftError: `day` has no model, or no outcome and score both have a positive mean.
    """
    run_date = parse_date(day, config.timezone)
    with open_warehouse(config, spark) as warehouse:
        context = load_trained_context(config, warehouse, run_date)
        return run_single_job(context, "anchors", run_anchors, progress)


def run_anchors(context: RunContext) -> JobResult:
    """Use the scores of the most frequent `score_model`, or the foundation model's if no event has one."""
    names, start_date = context.config.inputs.events.anchors, context.recent_start_date
    outcomes = {f"outcome_{index}": alignment.get_outcome_column(name) for index, name in enumerate(names)}
    events = context.read_since(tables.EVENTS, start_date).with_columns(**outcomes)
    events = add_epoch(events, "epoch_day", "day", "d")
    if model_means := alignment.aggregate_alignment_means(alignment.select_anchored_events(events, "click")):
        model, row_count = model_means[0][:2]
        is_model = nw.col("score_model").is_null() if model is None else nw.col("score_model") == model
        scored_events = events.drop_nulls("score").filter(is_model)
        sample = sample_events(context, scored_events, _MAX_SAMPLE_ROWS / max(row_count, 1))
    else:
        sample = sample_events(context, events, _MAX_SAMPLE_ROWS / max(count_rows(events), 1))
        sample = add_foundation_score(context, sample, "epoch_day", *outcomes)
    columns = ("score", "epoch_day", "exposure", *outcomes)
    # A fixed row order makes the floating-point sums reproducible.
    table = to_arrow(sample.select(*columns)).sort_by([(name, "ascending") for name in columns])
    values = {name: table[column].to_numpy() for name, column in zip(names, outcomes, strict=True)}
    score_from = "events" if model_means else "foundation"
    if not (rows := rank_anchors(to_columns(table, ScoredEvents), values, score_from) if len(table) else []):
        raise DataError(f"Since {start_date}, no outcome and score both have a mean above zero.")

    stored_rows = context.backend.create_frame(tables.ANCHORS, rows)
    context.backend.replace_partition(tables.ANCHORS, context.date, stored_rows)
    unusable = ", ".join(name for name in names if name not in {row["outcome"] for row in rows})
    warnings = [f"Outcomes with no mean above zero cannot be the anchor: {unusable}."] if unusable else []
    return JobResult({"events": len(table)}, warnings, table_rows={"anchors": rows})
