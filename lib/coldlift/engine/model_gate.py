"""The checks of `train`. A tenth of recent cold events is held out of training to validate each new model."""

from datetime import date

import narwhals as nw
import numpy as np

from coldlift.engine.context import RunContext
from coldlift.engine.predictor import StoredModel, read_feature_sources
from coldlift.model.ranker_io import validate_ranker_scores
from coldlift.model.training.gate import NON_FINITE_REASON, find_gate_failure
from coldlift.model.training.sampling import MAX_VALIDATION_ROWS, VALIDATION_SHARE, find_window_start_date
from coldlift.model.weights import Model
from coldlift.store import tables
from coldlift.transforms import examples
from coldlift.transforms.frames import to_arrow
from coldlift.transforms.scoring import add_pair_scores, add_ranker_scores, join_embeddings

_MAX_RANKER_CHECK_ROWS = 5000
_OVERSAMPLING_FACTOR = 1.05


def is_held_out(context: RunContext) -> nw.Expr:
    """Whether a labelled event is a validation row. It needs `examples.add_validation_hash`."""
    is_recent_cold = nw.col("cold") & (nw.col("day") >= context.recent_start_date)
    return is_recent_cold & (nw.col("validation_hash") < VALIDATION_SHARE) & context.config.model.gate


def check_model_gate(
    context: RunContext, new_model: StoredModel, previous_model: StoredModel | None
) -> str | None:
    """Return the reason why `new_model` must not replace `previous_model`, or None if it passes."""
    if not new_model.model.is_finite:
        return NON_FINITE_REASON
    if not context.config.model.gate:
        return None
    start_date, hash_fraction = _select_validation_window(context)
    models = {"new": new_model} | ({"previous": previous_model} if previous_model else {})
    sources = read_feature_sources(context, start_date)
    events = context.read_since(tables.EVENTS, start_date)
    rows = examples.select_cold_events(events, sources.items, start_date, context.config)
    rows = examples.add_validation_hash(rows).filter(nw.col("validation_hash") < hash_fraction)
    rows = rows.filter(is_held_out(context)).sort("validation_hash").head(MAX_VALIDATION_ROWS)
    rows = examples.build_head_examples(rows, sources, [model.spec for model, _ in models.values()])
    for name, (model, weight_rows) in models.items():
        rows = join_embeddings(rows, weight_rows, "user", "cold")
        rows = add_pair_scores(rows, model, keep_features=True).rename({"cold_score": name})
    scored = to_arrow(rows.select("click", "weight", *models))
    columns = {name: np.asarray(scored[name], float) for name in scored.column_names}
    return find_gate_failure(columns["click"], columns["weight"], columns["new"], columns.get("previous"))


def check_ranker(context: RunContext, model: Model) -> list[str]:
    """Validate the scores of the user's ranker on a sample of the day's events, and return any warnings.

    The gate cannot detect a broken ranker, because both models that it compares would use it.
    """
    if not model.ranker:
        return []
    sources = read_feature_sources(context, context.date)
    events = examples.add_validation_hash(context.read_since(tables.EVENTS, context.date))
    sample = events.sort("validation_hash").head(_MAX_RANKER_CHECK_ROWS)
    rows = examples.label_events(sample, sources.items, context.config)
    rows = add_ranker_scores(examples.build_head_examples(rows, sources, [model.spec]), model)
    return validate_ranker_scores(np.asarray(to_arrow(rows.select("ranker_score"))[0]), model.spec)


def _select_validation_window(context: RunContext) -> tuple[date, float]:
    """Return the `start_date` and `hash_fraction` that select about `MAX_VALIDATION_ROWS` of a large log."""
    target_row_count = _OVERSAMPLING_FACTOR * MAX_VALIDATION_ROWS
    min_event_count = target_row_count / VALIDATION_SHARE
    if context.record.metrics["ingest"]["events"] < min_event_count:
        return context.recent_start_date, VALIDATION_SHARE
    sources = read_feature_sources(context, context.recent_start_date)
    cold_counts = {
        day: count for day, _, count in examples.count_warm_cold_exposures(sources, context.config)
    }
    start_date = find_window_start_date(min_event_count, cold_counts) or context.recent_start_date
    event_count = sum(count for day, count in cold_counts.items() if day >= start_date)
    return start_date, target_row_count / max(event_count, 1)
