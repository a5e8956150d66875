"""`evaluate`: walk-forward prediction of items that are hidden from the foundation (AliBoost, B.1)."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date
from functools import partial

import narwhals as nw
from pyspark.sql import SparkSession

from coldlift.config import Config
from coldlift.config.dates import MAX_DATE, MIN_DATE, parse_date, require_date_order
from coldlift.config.secrets import redact_uri
from coldlift.engine.day import ProgressCallback, ignore_progress
from coldlift.engine.fitting import cap_rows_if_sharded, train_adapters, train_foundation, train_head
from coldlift.engine.predictor import build_model
from coldlift.errors import DataError, SetupError
from coldlift.inputs.profiling import profile_inputs
from coldlift.inputs.reader import InputReader
from coldlift.model import foundations
from coldlift.model.metrics import PHASES, EvaluationReport, build_evaluation_report
from coldlift.model.spec import ModelSpec
from coldlift.model.training.gate import NON_FINITE_ERROR_MESSAGE
from coldlift.model.training.merging import merge_shard_weights
from coldlift.model.weights import HEAD_PARTS, ID_PARTS, Model
from coldlift.pipeline.analysis import evaluation_split
from coldlift.pipeline.analysis.evaluation_store import EvaluationStore, write_evaluation_tables
from coldlift.pipeline.context import open_warehouse
from coldlift.store import tables
from coldlift.store.run_table import read_run_history
from coldlift.store.spark_errors import translate_spark_errors
from coldlift.tracking.ranker import MlflowRankerRegistry
from coldlift.tracking.runs import log_evaluation, resolve_tracking_uri
from coldlift.transforms import examples
from coldlift.transforms.examples import FeatureSources, SizedDataFrame
from coldlift.transforms.frames import Frame, to_arrow
from coldlift.transforms.scoring import join_embeddings
from coldlift.transforms.training import collect_shared_weights, run_sharded_walk_forward

_MAX_METRIC_ROWS = 1_000_000


@dataclass(frozen=True)
class EvaluationResult:
    """The metrics of an evaluation, and the events that they were computed on."""

    start_date: date
    end_date: date
    foundation: str
    event_count: int  # in `predictions`
    event_counts_by_phase: dict[str, int]  # on a large log, of the sample of users that `report` is based on
    item_count: int
    report: EvaluationReport
    warnings: list[str]
    mlflow_run_id: str | None
    tracking_uri: str


def evaluate(
    config: Config,
    day: date | str,
    until: date | str | None = None,
    *,
    spark: SparkSession | None = None,
    progress: ProgressCallback = ignore_progress,
) -> EvaluationResult:
    """Test the predictor on a fifth of the items, which are hidden from the foundation.

    It writes `predictions` and its own working tables, and needs no earlier run.

    Args:
        config: From `coldlift.config.load`.
        day: The first test day: a date, an ISO date, or "yesterday". Earlier events are training data.
        until: The last test day. By default the last day of the log.
        spark: The session to use. By default the active one, or a new local one.
        progress: Takes a date and a step's name, and returns a context manager to run that step in.

    Returns:
        The `report` of metrics with confidence intervals, and any `warnings`.

    Raises:
        ColdliftError: An input is invalid, there are no events to train or test on, or another evaluation
            has started in the warehouse.
    """
    start_date = parse_date(day, config.timezone)
    end_date = parse_date(until, config.timezone) if until else MAX_DATE
    require_date_order(start_date, end_date)
    with open_warehouse(config, spark) as warehouse, translate_spark_errors("evaluate failed"):
        read_run_history(warehouse)  # refuses an unknown format
        store = EvaluationStore(config, warehouse, start_date)
        return run_evaluate(store, end_date, partial(progress, start_date))


def run_evaluate(
    store: EvaluationStore, end_date: date, track_step: Callable[[str], AbstractContextManager[object]]
) -> EvaluationResult:
    """Test on the days from `store.date` through `end_date`. Each step runs inside `track_step(name)`."""
    config, input_versions = store.config, dict[str, str]()
    with track_step("read"):
        reader = InputReader(store.warehouse.spark, config, input_versions)
        inputs = profile_inputs(reader, MIN_DATE, end_date, same_day_clicks_only=True)
        spec, warnings = inputs.spec, list(inputs.warnings)
        sources = write_evaluation_tables(store, inputs, end_date)
        labelled = examples.label_events(sources.events, sources.items, config).to_native()
        rows = nw.from_native(labelled.withColumn("cold", evaluation_split.is_hidden_item(config.seed)))
        sizes = evaluation_split.count_split_rows(rows.to_native(), store.date)
        _require_nonempty_splits(sizes, store.date)
    if foundations.FOUNDATIONS_BY_NAME[spec.foundation].IS_PRETRAINED:
        warnings.append(
            "The foundation is your own, so nothing could be hidden from it. If it was trained on the "
            f"hidden items, or on events since {store.date}, these metrics are too optimistic."
        )
    with track_step("fit"):
        model = _fit_evaluation_foundation(store, rows, sizes.foundation_row_count, sources, spec)
        hidden_rows = examples.build_head_examples(rows.filter(nw.col("cold")), sources, [spec])
        hidden_rows = join_embeddings(hidden_rows, store.read_embeddings(), "user")
        store.write_partition(tables.EVALUATION_EXAMPLES, hidden_rows)
        head_rows = SizedDataFrame(_read_examples(store, MIN_DATE, store.date), sizes.head_row_count)
        head_rows = cap_rows_if_sharded(head_rows, "item_id", spec, config)
        model = _apply_training_step(store, model, train_head(head_rows, model, config))
    with track_step("walk"):
        _run_walk_forward(store, model, sizes.test_row_counts)
    with track_step("measure"):
        return _compute_evaluation_result(store, spec, sizes.test_row_counts, input_versions, warnings)


def _require_nonempty_splits(split_sizes: evaluation_split.SplitSizes, start_date: date) -> None:
    if not split_sizes.foundation_row_count:
        raise DataError(
            f"inputs.events has nothing before {start_date} to fit the foundation on. Give a later --date."
        )
    if not split_sizes.test_row_counts:
        raise DataError(
            f"None of the hidden items, which are a fifth of all, has an event to test on from {start_date}. "
            f"The last event that was read is on {split_sizes.last_event_date}. "
            "Give an earlier --date, or more items."
        )


def _fit_evaluation_foundation(
    store: EvaluationStore, rows: Frame, row_count: int, sources: FeatureSources, spec: ModelSpec
) -> Model:
    """Fit the foundation and its adapters to the `row_count` training `rows` of items that are not hidden."""
    config = store.config
    visible_events = sources.events.to_native().where(~evaluation_split.is_hidden_item(config.seed))
    sources = sources._replace(events=nw.from_native(visible_events))
    rows = rows.filter(~nw.col("cold"), nw.col("day") < store.date)
    training_rows = examples.downsample_rows(SizedDataFrame(rows, row_count), config)
    model = build_model(spec, MlflowRankerRegistry(config))
    model = _apply_training_step(store, model, train_foundation(training_rows, sources, model, config))
    adapters = train_adapters(training_rows, sources, model, store.read_embeddings(), config)
    return model if adapters is None else _apply_training_step(store, model, adapters)


def _apply_training_step(store: EvaluationStore, model: Model, fitted_weights: Frame) -> Model:
    return model.merge_weight_rows(collect_shared_weights(store.add_step(fitted_weights)))


def _run_walk_forward(store: EvaluationStore, model: Model, row_counts_by_date: dict[date, int]) -> None:
    """Predict each test day and then train the head on it. Write `predictions`."""
    config = store.config
    for window in evaluation_split.build_evaluation_windows(row_counts_by_date, model.spec, config):
        rows = _read_examples(store, window.start_date, window.end_date)
        outputs = store.add_step(run_sharded_walk_forward(rows, model, window.shard_count, config))
        dense_weights = outputs.filter(nw.col("part").is_in(HEAD_PARTS), ~nw.col("part").is_in(ID_PARTS))
        model = model.merge_weight_rows(merge_shard_weights(to_arrow(dense_weights), model, config.seed))
    steps = store.read_partition(tables.EVALUATION_STEPS).to_native()
    hidden_rows = store.read_partition(tables.EVALUATION_EXAMPLES).to_native()
    predictions = evaluation_split.add_prediction_phase(steps, hidden_rows)
    store.write_partition(tables.PREDICTIONS, nw.from_native(predictions))


def _read_examples(store: EvaluationStore, start_date: date, end_date: date) -> Frame:
    """Return the hidden items' examples from `start_date` to `end_date`, exclusive, with cold embeddings."""
    rows = store.read_partition(tables.EVALUATION_EXAMPLES)
    rows = rows.filter(nw.col("day") >= start_date, nw.col("day") < end_date)
    return join_embeddings(examples.mask_item_embeddings(rows), store.read_embeddings(), "cold")


def _compute_evaluation_result(
    store: EvaluationStore,
    spec: ModelSpec,
    row_counts_by_date: dict[date, int],
    input_versions: dict[str, str],
    warnings: list[str],
) -> EvaluationResult:
    config, event_count = store.config, sum(row_counts_by_date.values())
    predictions = store.read_partition(tables.PREDICTIONS).drop("event_time")
    predictions = examples.sample_rows(predictions, _MAX_METRIC_ROWS / event_count, config.seed, "user_id")
    sample = to_arrow(predictions).to_pandas()
    if sample["cold_score"].isna().any():
        raise DataError(NON_FINITE_ERROR_MESSAGE)
    report = build_evaluation_report(sample)
    try:
        run_id = log_evaluation(config, store.date, input_versions, report)
    except SetupError as error:
        run_id, warnings = None, [*warnings, str(error)]
    return EvaluationResult(
        start_date=store.date,
        end_date=max(row_counts_by_date),
        foundation=spec.ranker_source or spec.foundation,
        event_count=event_count,
        event_counts_by_phase={name: int(sample["phase"].isin(PHASES[name]).sum()) for name in report},
        item_count=sample["item_id"].nunique(),
        report=report,
        warnings=warnings,
        mlflow_run_id=run_id,
        tracking_uri=redact_uri(resolve_tracking_uri(config)),
    )
