"""`train`: update the previous date's head with this date's cold events, or refit the whole model.

A new model replaces the previous one only if it passes the model gate.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import date, timedelta
from functools import partial

import narwhals as nw

from coldlift.config.dates import MIN_DATE
from coldlift.engine import predictor
from coldlift.engine.context import JobResult, Metrics, RecordChanges, RunContext
from coldlift.engine.fitting import cap_rows_if_sharded, train_adapters, train_foundation, train_head
from coldlift.engine.model_gate import check_model_gate, check_ranker, is_held_out
from coldlift.engine.predictor import StoredModel
from coldlift.errors import DataError, SetupError
from coldlift.model.spec import ModelSpec
from coldlift.model.training.gate import NON_FINITE_ERROR_MESSAGE, NON_FINITE_REASON
from coldlift.model.training.sampling import find_refit_start_date
from coldlift.model.weights import ADAPTER_PARTS, HEAD_PARTS, Model
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY, RunRecord
from coldlift.transforms import examples
from coldlift.transforms.examples import SizedDataFrame
from coldlift.transforms.frames import Frame, count_rows
from coldlift.transforms.scoring import join_embeddings
from coldlift.transforms.training import upsert_weights


def run_train(context: RunContext) -> JobResult:
    """Try a refit if one is due, then a head update. If the gate refuses both, keep the previous model."""
    input_spec = ModelSpec.from_json(str(context.record.input_spec))
    spec = predictor.build_model_spec(input_spec, context.config)
    previous_record, warnings = _find_reusable_record(context, input_spec)
    previous_model = predictor.load_stored_model(context, previous_record) if previous_record else None
    attempts: dict[str, Callable[[], JobResult]] = {
        "The refitted model": partial(_refit_model, context, spec)
    }
    if previous_record and previous_model:
        model_age_days = (context.date - (previous_record.foundation_date or context.date)).days
        if previous_model.model.spec != spec:
            warnings.append("The model's settings have changed, so it is refitted.")
        elif not context.config.model.is_refit_due(model_age_days):
            attempts.clear()
        attempts["Today's head"] = partial(_update_head, context, previous_record, previous_model)

    for refused_count, (name, attempt) in enumerate(attempts.items()):
        result = attempt()
        warnings += result.warnings
        record = replace(context.record, **result.record_changes)
        new_model = predictor.load_stored_model(context, record)
        failure = check_model_gate(context, new_model, previous_model)
        if failure and previous_model:
            warnings.append(f"{name} does not replace yesterday's: {failure}.")
            continue
        if failure == NON_FINITE_REASON:
            raise DataError(NON_FINITE_ERROR_MESSAGE)
        if failure:
            warnings.append(f"There is no earlier model to keep, so this one is used, though {failure}.")
        metrics = result.metrics | _get_loss_metrics(new_model.model, result.metrics)
        metrics |= {"refused": refused_count} if refused_count else {}
        return JobResult(metrics, warnings, result.record_changes, new_model.model)

    assert previous_model  # the last attempt was the head update, so `record` has the previous foundation
    context.write_partition(tables.WEIGHTS, _select_head_weights(previous_model))
    model = predictor.load_stored_model(context, record).model
    return JobResult({"refused": len(attempts)}, warnings, result.record_changes, model)


def _find_reusable_record(context: RunContext, input_spec: ModelSpec) -> tuple[RunRecord | None, list[str]]:
    """Return the previous date's record if its model can score rows of `input_spec`, and any warnings."""
    if context.date == context.first_date:
        return None, []
    record = context.history.records[context.date - ONE_DAY]
    spec = predictor.parse_model_spec(record)
    if not spec.is_compatible_with(input_spec):
        return None, ["The model's features have changed, so it is refitted."]
    if spec.ranker and not _is_ranker_available(context, spec):
        return None, [f"The ranker {spec.ranker_source} has changed, so the model is refitted."]
    return record, []


def _is_ranker_available(context: RunContext, spec: ModelSpec) -> bool:
    """An MLflow outage fails the run, unless `model.foundation` no longer names the ranker of `spec`."""
    try:
        return predictor.require_rankers(context.backend.rankers).is_available(spec)
    except SetupError:
        if getattr(context.config.model.foundation, "mlflow", None) == spec.ranker:
            raise
        return False


def _refit_model(context: RunContext, spec: ModelSpec) -> JobResult:
    """Write a new foundation, then its adapters, then a new head."""
    config, rankers = context.config, context.backend.rankers
    spec = predictor.pin_ranker_version(spec, rankers)
    changes = RecordChanges(model_spec=spec.to_json(), foundation_date=context.date)
    record = replace(context.record, **changes)
    start_date = _find_refit_start_date(context)
    sources = predictor.read_feature_sources(context, start_date)
    splits = examples.split_foundation_and_head(sources, ~is_held_out(context), config)
    foundation_rows, head_rows = (examples.downsample_rows(split, config) for split in splits)
    foundation = train_foundation(foundation_rows, sources, predictor.build_model(spec, rankers), config)
    context.write_partition(tables.WEIGHTS, foundation)

    model, weight_rows = predictor.load_stored_model(context, record)
    if (adapters := train_adapters(foundation_rows, sources, model, weight_rows, config)) is not None:
        context.write_partition(tables.WEIGHTS, adapters, ADAPTER_PARTS)

    initial_model = predictor.load_stored_model(context, record)
    warnings = check_ranker(context, initial_model.model)
    head = _compute_head_weights(context, head_rows, initial_model, start_date)
    context.write_partition(tables.WEIGHTS, head, HEAD_PARTS)
    metrics: Metrics = {"foundation_rows": foundation_rows.row_count, "head_rows": head_rows.row_count}
    return JobResult(metrics, warnings, changes)


def _find_refit_start_date(context: RunContext) -> date:
    records = context.history.records | {context.date: context.record}
    event_counts = {
        run_date: record.metrics["ingest"]["events"]
        for run_date, record in records.items()
        if context.first_date <= run_date <= context.date
    }
    return find_refit_start_date(event_counts, context.date, context.config.model.max_rows) or MIN_DATE


def _update_head(context: RunContext, previous_record: RunRecord, previous_model: StoredModel) -> JobResult:
    """Write the head of `previous_model` after training on the cold events that this date recorded."""
    start_date = context.date - timedelta(context.config.late_days)
    events, items = context.read_partition(tables.EVENTS), context.read_partition(tables.ITEM_FEATURES)
    rows = examples.select_cold_events(events, items, start_date, context.config)
    rows = examples.add_validation_hash(rows).filter(~is_held_out(context))
    row_count = count_rows(rows)
    warnings = check_ranker(context, previous_model.model)
    head = _compute_head_weights(context, SizedDataFrame(rows, row_count), previous_model, start_date)
    context.write_partition(tables.WEIGHTS, upsert_weights(head, _select_head_weights(previous_model)))
    changes = RecordChanges(
        model_spec=previous_record.model_spec, foundation_date=previous_record.foundation_date
    )
    return JobResult({"head_rows": row_count}, warnings, changes)


def _compute_head_weights(
    context: RunContext, labelled_rows: SizedDataFrame, initial_model: StoredModel, start_date: date
) -> Frame:
    """Train the head of `initial_model` on `labelled_rows`, which have no `day` before `start_date`."""
    model, weight_rows = initial_model
    rows, row_count = cap_rows_if_sharded(labelled_rows, "item_id", model.spec, context.config)
    rows = examples.build_head_examples(
        rows, predictor.read_feature_sources(context, start_date), [model.spec]
    )
    rows = join_embeddings(rows, weight_rows, "user", "cold")
    return train_head(SizedDataFrame(rows, row_count), model, context.config)


def _select_head_weights(stored_model: StoredModel) -> Frame:
    """Return the weights that the next date inherits. `head_loss` describes only its own date."""
    return stored_model.weight_rows.filter(nw.col("part").is_in(HEAD_PARTS), nw.col("part") != "head_loss")


def _get_loss_metrics(model: Model, metrics: Metrics) -> Metrics:
    return {
        f"{part}_log_loss": float(model.get_dense_weights(f"{part}_loss").values["loss"])
        for part in ("foundation", "head")
        if metrics.get(f"{part}_rows")
    }
