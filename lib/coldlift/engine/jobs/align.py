"""`align`: fit the scale from each model's raw scores to the unit of the anchor outcome (Uniboost Eq. 1)."""

from datetime import date

import narwhals as nw

from coldlift.config import Config
from coldlift.engine.context import JobResult, RunContext
from coldlift.engine.predictor import get_current_model, join_model_inputs
from coldlift.errors import DataError
from coldlift.policy.blending.alignment import fit_alignment_scales
from coldlift.store import tables
from coldlift.transforms.alignment import aggregate_alignment_means, select_anchored_events
from coldlift.transforms.frames import Frame, add_hash_fraction, count_rows
from coldlift.transforms.scoring import add_pair_scores

_MAX_SCORED_ROWS = 1_000_000


def run_align(context: RunContext) -> JobResult:
    """Write `alignment`. If no recent event has a `score`, the foundation model scores a sample of them."""
    anchor, start_date = context.config.blend.anchor, context.recent_start_date
    events = select_anchored_events(context.read_since(tables.EVENTS, start_date), anchor)
    score_from, model_means = "events", aggregate_alignment_means(events)
    if not model_means:
        sample = sample_events(context, events, _MAX_SCORED_ROWS / _count_events(events, anchor, start_date))
        score_from = "foundation"
        model_means = aggregate_alignment_means(add_foundation_score(context, sample, "anchor"))
    rows, warnings = fit_alignment_scales(model_means, anchor, score_from)
    context.write_rows(tables.ALIGNMENT, rows)
    return JobResult({name: rows[0][name] for name in ("mu_score", "mu_anchor", "scale", "rows")}, warnings)


def validate_alignment_inputs(config: Config, start_date: date, recent_events: Frame) -> None:
    """Raise the `DataError` that `run_align` would. A constant replaces the foundation's positive scores."""
    events = select_anchored_events(recent_events, config.blend.anchor)
    if not (model_means := aggregate_alignment_means(events)):
        _count_events(events, config.blend.anchor, start_date)
        scored_events = events.with_columns(score=nw.lit(1.0), score_model=nw.lit(""))
        model_means = aggregate_alignment_means(scored_events)
    fit_alignment_scales(model_means, config.blend.anchor)


def sample_events(context: RunContext, events: Frame, fraction: float) -> Frame:
    hashed_events = add_hash_fraction(events, "hash_fraction", context.config.seed)
    return hashed_events.filter(nw.col("hash_fraction") < fraction)


def add_foundation_score(context: RunContext, events: Frame, *extra_columns: str) -> Frame:
    """Score `events` with the foundation model, under a `score_model` that no logged request has."""
    columns = ("user_id", "item_id", "exposure", *extra_columns)
    pairs = add_pair_scores(join_model_inputs(context, events.select(*columns)), get_current_model(context))
    score_model = nw.lit(f"foundation {context.record.foundation_date}")
    return pairs.select(*columns, score=nw.col("foundation_score"), score_model=score_model)


def _count_events(anchored_events: Frame, anchor: str, start_date: date) -> int:
    """Return the number of `anchored_events`. Raises `DataError` if there are none."""
    if not (event_count := count_rows(anchored_events)):
        raise DataError(f"No event since {start_date} has a value for {anchor}, which is blend.anchor.")
    return event_count
