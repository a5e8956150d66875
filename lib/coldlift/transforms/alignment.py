"""Aggregating events into the two means of Uniboost Eq. 1."""

import narwhals as nw

from coldlift.policy.blending.alignment import (
    MAX_SCORE_MODELS,
    AlignmentMeans,
    MagnitudeBucket,
    compute_alignment_means,
)
from coldlift.transforms.frames import Frame, collect_lists, collect_rows, sum_as_decimal

_MIN_MAGNITUDE = -50  # `sum_as_decimal` rounds smaller values to zero


def get_outcome_column(name: str) -> nw.Expr:
    """Return the outcome `name` of a row of `events`, which is null if it is unknown."""
    return (nw.col("click") if name == "click" else nw.col("outcomes").map.get(name)).cast(nw.Float64)


def select_anchored_events(events: Frame, anchor: str) -> Frame:
    """Return the `events` whose outcome `anchor` is known, with its value in the column `anchor`."""
    return events.with_columns(anchor=get_outcome_column(anchor)).drop_nulls("anchor")


def aggregate_alignment_means(events: Frame) -> list[AlignmentMeans]:
    """Return the means per exposure of each `score_model` in the scored `events`, most frequent first.

    An event whose `score` or `anchor` is an outlier, such as a sentinel value, is excluded.
    """
    magnitudes = {f"{name}_magnitude": _compute_magnitude(name) for name in ("score", "anchor")}
    scored_events = events.drop_nulls("score").with_columns(**magnitudes)
    buckets = scored_events.group_by("score_model", *magnitudes).agg(
        row_count=nw.col("exposure").cast(nw.Int64).sum(),
        score_sum=sum_as_decimal(nw.col("score") * nw.col("exposure")),
        anchor_sum=sum_as_decimal(nw.col("anchor")),
    )
    models = (
        collect_lists(buckets, "score_model", *MagnitudeBucket._fields)
        .with_columns(total_row_count=nw.col("row_count").list.sum())
        .sort("total_row_count", "score_model", descending=[True, False])
    )
    model_means = []
    for row in collect_rows(models.head(MAX_SCORE_MODELS + 1)):
        model_buckets = map(MagnitudeBucket, *(row[name] for name in MagnitudeBucket._fields))
        model_means.append(compute_alignment_means(row["score_model"], [*model_buckets]))
    return model_means


def _compute_magnitude(column_name: str) -> nw.Expr:
    """Return the binary exponent of a column's absolute value, which is null for zero."""
    value = nw.col(column_name).abs()
    return nw.when(value > 0).then(value.log(2).floor().clip(_MIN_MAGNITUDE).cast(nw.Int64))
