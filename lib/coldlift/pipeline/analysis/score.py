"""`score`: apply a day's model to any pairs of user and item."""

from dataclasses import replace
from datetime import date
from functools import partial

import narwhals as nw
from pyspark.sql import DataFrame, SparkSession

from coldlift.config import Config
from coldlift.config.dates import parse_date
from coldlift.config.inputs import CandidateSource
from coldlift.engine.context import JobResult, RunContext
from coldlift.engine.day import ProgressCallback, ignore_progress
from coldlift.engine.predictor import get_current_model, join_model_inputs, parse_model_spec
from coldlift.errors import DataError
from coldlift.inputs.parsing import select_accepted_rows
from coldlift.inputs.reader import read_command_input
from coldlift.inputs.validation import check_rejected_share, count_rows
from coldlift.pipeline.context import get_spark_backend, load_trained_context, open_warehouse
from coldlift.pipeline.results import RunResult, run_single_job
from coldlift.store import tables
from coldlift.store.spark_errors import translate_spark_errors
from coldlift.transforms import frames
from coldlift.transforms.scoring import add_pair_scores, add_ranker_scores


def score_pairs(
    config: Config,
    day: date | str,
    pairs: DataFrame | str,
    *,
    spark: SparkSession | None = None,
    progress: ProgressCallback = ignore_progress,
) -> RunResult:
    """Score pairs of user and item with a day's model, and replace that day's rows of the table `scores`.

    Args:
        config: From `coldlift.config.load`.
        day: A date, an ISO date, or "yesterday", for which `train` has run.
        pairs: A DataFrame, a path or a table name, with the columns `user_id` and `item_id`.
        spark: The session to use. By default the active one, or a new local one.
        progress: Takes the date and "score", and returns a context manager to run the job in.

    Returns:
        The job's `metrics` and `warnings`.

    Raises:
        ColdliftError: `day` has no model, or `pairs` cannot be read or has too many invalid rows.
    """
    run_date = parse_date(day, config.timezone)
    with open_warehouse(config, spark) as warehouse:
        context = load_trained_context(config, warehouse, run_date)
        return run_single_job(context, "score", partial(run_score, pairs=pairs), progress)


def pair_features(
    config: Config, day: date | str, pairs: DataFrame | str, *, spark: SparkSession | None = None
) -> DataFrame:
    """Build the input rows of a day's registered MLflow model.

    Args:
        config: From `coldlift.config.load`.
        day: A date, an ISO date, or "yesterday", for which `train` has run.
        pairs: A DataFrame, a path or a table name, with the columns `user_id` and `item_id`.
        spark: The session to use. By default the active one, or a new local one.

    Returns:
        Each valid pair with the model's input columns.

    Raises:
        ColdliftError: As for `score_pairs`.
    """
    with open_warehouse(config, spark) as warehouse:
        context = load_trained_context(config, warehouse, parse_date(day, config.timezone))
        features, _ = _build_pair_features(context, pairs)
        return features.to_native()


def run_score(context: RunContext, pairs: DataFrame | str) -> JobResult:
    model = get_current_model(context)
    features, warnings = _build_pair_features(replace(context, model=model), pairs)
    context.backend.replace_partition(tables.SCORES, context.date, add_pair_scores(features, model))
    return JobResult({"pairs": frames.count_rows(context.read_partition(tables.SCORES))}, warnings)


def _build_pair_features(context: RunContext, pairs: DataFrame | str) -> tuple[frames.Frame, list[str]]:
    """Return the model's input for the accepted `pairs`, and any warnings about rejected ones."""
    with translate_spark_errors("Cannot read the pairs", DataError):
        rows = read_command_input(get_spark_backend(context).warehouse.spark, "pairs", pairs, CandidateSource)
        warnings = check_rejected_share("pairs", count_rows(rows), context.config.quality)
    features = join_model_inputs(context, nw.from_native(select_accepted_rows(rows)))
    if parse_model_spec(context.record).ranker:
        features = add_ranker_scores(features, get_current_model(context))
    return features, warnings
