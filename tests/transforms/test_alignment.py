"""Aggregating events into the means of score and anchor."""

import narwhals as nw
import polars as pl
import pyarrow as pa
import pytest

from coldlift.schemas.events import Events
from coldlift.schemas.fields import to_arrow_schema
from coldlift.transforms.alignment import aggregate_alignment_means, select_anchored_events

COLUMNS = ("score_model", "exposure", "click", "score", "outcomes")
EVENTS = [
    ("a", 1, 1, 2.0, {"like": 1.0}),
    ("a", 1, 0, 4.0, {"like": 0.0}),
    ("a", 1, 0, 6.0, {"like": None}),
    ("a", 0, 1, 6.0, None),  # the late click of the row above
    ("a", 1, 1, None, {"like": 1.0}),
    ("b", 1, 1, 9.0, {"like": 1.0}),
]


@pytest.mark.parametrize(("anchor", "expected"), [("click", (3, 4.0, 2 / 3)), ("like", (2, 3.0, 0.5))])
def test_both_means_are_over_the_same_exposures_of_one_model(anchor, expected):
    rows = [dict(zip(COLUMNS, values, strict=True)) for values in EVENTS]
    events = nw.from_native(pl.LazyFrame(pa.Table.from_pylist(rows, to_arrow_schema(Events))))
    frequent_model, rare_model = aggregate_alignment_means(select_anchored_events(events, anchor))
    assert frequent_model[1:] == pytest.approx(expected)
    assert rare_model == ("b", 1, 9, 1)
