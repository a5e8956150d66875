"""Replaying a blend log in batches of whole requests."""

from datetime import date

import narwhals as nw
import polars as pl
import pyarrow as pa
import pytest
from chispa import assert_df_equality

from coldlift.config.inputs import BlendLogSource
from coldlift.errors import DataError
from coldlift.inputs import parsing, sources
from coldlift.policy.blending.alignment import AlignmentScales
from coldlift.policy.blending.parameter_history import ParameterHistory
from coldlift.transforms import replay

RUN_DATE = date(2024, 1, 2)
BLEND_LOG_CSV = """\
Request_ID,event_time,item_id,score,shown,channel
01,2024-01-02 10:00:00,hit,4,false,
01,2024-01-02 10:00:00,007,1,true,
01,2024-01-02 10:00:00,007,1,true,
1,2024-01-02 11:00:00,hit,4,0,natural
1,2024-01-02 11:00:00,new,3,1,boost
1,2024-01-02 11:00:00,broken,NaN,0,
2,2024-01-03 00:00:00,007,1,1,
"""


def test_a_csv_log_is_replayed_on_spark_without_duplicates_or_invalid_scores(spark, tmp_path):
    (tmp_path / "log.csv").write_text(BLEND_LOG_CSV)
    source = BlendLogSource(path=tmp_path / "log.csv", format="csv")
    rows = parsing.parse_log(
        "inputs.blend_log", sources.read_source(spark, source)[0], source, RUN_DATE, RUN_DATE
    )
    rows = parsing.fill_default_channel(rows)
    reasons = [row.reason for row in parsing.select_rejected_rows(rows).collect()]
    assert reasons == ["score is not a finite number under a trillion"]

    plan_params = [{"plan": name, "weight": 0, "bias": 2} for name in ("ads", "cold_start")]
    history = ParameterHistory.from_plan_params(plan_params, RUN_DATE, AlignmentScales({"": 0.5}))
    plan_items = spark.createDataFrame([(RUN_DATE, "ads", "007")], "date date, plan string, item_id string")
    blend_log = nw.from_native(parsing.select_accepted_rows(rows))
    candidates = replay.sort_request_candidates(blend_log, nw.from_native(plan_items), history)
    actual = replay.compute_plan_effects(candidates, history).to_native().where("plan IS NOT NULL")
    expected_rows = [
        ("ads", "007", 1, 1, 0, -0.5),
        ("ads", "hit", 0, 0, 1, 2.0),
        ("cold_start", "new", 1, 1, 0, -1.5),
        ("cold_start", "hit", 0, 0, 1, 2.0),
    ]
    schema = "plan string, item_id string, exposures long, lift_vv long, displaced long, cost double"
    expected = spark.createDataFrame(expected_rows, schema)
    assert_df_equality(actual.select(expected.columns), expected, ignore_row_order=True, ignore_nullable=True)


def test_batches_are_split_only_between_requests(monkeypatch):
    monkeypatch.setattr(replay, "_TARGET_BATCH_ROWS", 2)
    batches = pa.table({"request_id": [*"aaaaabccd"]}).to_batches(2)
    actual = ["".join(rows["request_id"].to_pylist()) for rows in replay.rebatch_by_request(batches)]
    assert actual == ["aaaaa", "b", "cc", "d"]


def test_an_oversized_request_is_rejected_before_it_is_fully_read():
    infinite_batches = iter(lambda: pa.record_batch({"request_id": ["same"] * 10_000}), None)
    with pytest.raises(DataError, match="the request 'same' has more candidates than the limit of 10,000"):
        list(replay.rebatch_by_request(infinite_batches))


def test_only_distinct_candidates_count_toward_the_request_size_limit():
    blend_log = nw.from_native(pl.LazyFrame({"request_id": "same", "item_id": range(10_001)}))
    replay.check_request_sizes(blend_log.with_columns(nw.col("item_id") % 10_000))
    with pytest.raises(DataError, match="the request 'same' has more candidates"):
        replay.check_request_sizes(blend_log)
