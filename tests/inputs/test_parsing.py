"""Reading and parsing events and catalogs from files and tables, in the forms that users export."""

import json
import re
from datetime import date

import pandas as pd
import pytest
from chispa import assert_df_equality
from pyspark.sql import functions as F

from coldlift.config.dates import MIN_DATE
from coldlift.config.inputs import EventSource, ItemSource
from coldlift.errors import ColdliftError
from coldlift.inputs import parsing, sources, values
from coldlift.store import session, spark_errors

HEADER = "user_id,item_id,event_time,click\n"
ROWS = [("007", "0104257", "2024-01-02 03:04:05", 1), ("8", "b", "2024-01-03 00:00:00", 0)]
VALID_CSV = HEADER + "".join(",".join(map(str, row)) + "\n" for row in ROWS)


def read_events(spark, start_date=MIN_DATE, end_date=date(2024, 1, 31), **source):
    source = EventSource.model_validate(source)
    return parsing.parse_events(sources.read_source(spark, source)[0], source, start_date, end_date)


@pytest.fixture
def read_csv(spark, tmp_path):
    def write_and_read(text, **source):
        (tmp_path / "events.csv").write_bytes(text.encode())
        return read_events(spark, path=tmp_path / "events.csv", format="csv", **source)

    return write_and_read


def assert_expected_events(spark, rows):
    expected = spark.createDataFrame(ROWS, "user_id string, item_id string, event_time string, click int")
    expected = expected.withColumns({"event_time": F.to_timestamp("event_time"), "channel": F.lit("natural")})
    actual = parsing.select_accepted_rows(rows).select(expected.columns)
    assert_df_equality(actual, expected, ignore_row_order=True, ignore_nullable=True)


def test_a_row_with_an_id_over_the_length_limit_is_rejected(spark, read_csv):
    rows = read_csv(VALID_CSV + f"{'u' * 513},b,2024-01-03 00:00:00,0\n8,{'i' * 513},2024-01-03 00:00:00,0\n")
    assert rows.count() == 4
    assert_expected_events(spark, rows)


@pytest.mark.parametrize("source_format", ["parquet", "delta", "json", "table", "view"])
def test_every_format_gives_the_same_events(spark, tmp_path, source_format):
    source_rows = spark.createDataFrame(ROWS, "viewer string, item_id string, event_time string, CLICK int")
    if source_format == "table":
        source_rows.write.format("delta").mode("overwrite").saveAsTable("source_events")
    elif source_format == "view":
        source_rows.createOrReplaceTempView("source_view")
    else:
        source_rows.write.format(source_format).save(str(tmp_path / "log"))
    tables = {"table": {"table": "default.source_events"}, "view": {"table": "source_view"}}
    source = tables.get(source_format, {"path": tmp_path / "log", "format": source_format})
    assert_expected_events(spark, read_events(spark, columns={"user_id": "viewer"}, **source))


@pytest.mark.parametrize("timezone", [None, "UTC"])
def test_nanosecond_timestamps_from_pandas_are_read_as_timestamps(spark, tmp_path, timezone):
    source_rows = pd.DataFrame(ROWS, columns=HEADER.strip().split(","))
    source_rows["event_time"] = pd.to_datetime(source_rows["event_time"]).dt.tz_localize(timezone)
    source_rows.to_parquet(tmp_path / "my log.parquet")
    assert_expected_events(spark, read_events(spark, path=tmp_path / "my log.parquet", format="parquet"))


def test_a_delta_input_is_pinned_to_the_reported_version(spark, tmp_path):
    spark.range(3).write.format("delta").save(str(tmp_path))
    rows, version = sources.read_source(spark, EventSource(path=tmp_path, format="delta"))
    spark.range(3).write.format("delta").mode("append").save(str(tmp_path))
    assert (rows.count(), version) == (3, "Delta version 0")


@pytest.mark.parametrize(
    ("text", "source"),
    [
        pytest.param(VALID_CSV, {}, id="valid"),
        pytest.param("\ufeff" + VALID_CSV.replace("\n", "\r\n"), {}, id="saved on Windows"),
        pytest.param(
            VALID_CSV.replace(",", " , ").replace("user_id", "User_ID") + "\n\n", {}, id="extra whitespace"
        ),
        pytest.param(VALID_CSV.replace(",", ";") + ";;;\n  \n", {}, id="semicolons"),
        pytest.param(
            VALID_CSV.replace(",", "\t").replace("_", " ").title().replace("B", "b"), {}, id="tabs, words"
        ),
        pytest.param("".join(f",{line}\n" for line in VALID_CSV.splitlines()), {}, id="pandas' index"),
        pytest.param(VALID_CSV.replace("\n", ",,\n"), {}, id="empty columns"),
        pytest.param("\ufeffViews, January\n,,,\n" + VALID_CSV, {}, id="a title"),
        pytest.param(
            VALID_CSV.replace("2024-01-02 03", "2 Jan 2024 3").replace("-01-", "/01/"), {}, id="dates"
        ),
        pytest.param(re.sub(r"2024-01-(\d+)", r"\1.01.24", VALID_CSV), {"date_order": "dmy"}, id="day first"),
        pytest.param(VALID_CSV + ",,,\n,,,\n", {}, id="a spreadsheet's empty rows"),
        pytest.param(
            VALID_CSV.replace(",1\n", ",TRUE\n").replace(",0\n", ",0.0\n"), {}, id="other click literals"
        ),
        pytest.param(VALID_CSV.replace("02 03:04:05", "02T11:04:05+08:00"), {}, id="an offset"),
        pytest.param(
            VALID_CSV.removeprefix(HEADER).replace(",", "::"),
            {"options": {"sep": "::"}, "names": HEADER.strip().split(",")},
            id="no header",
        ),
    ],
)
def test_each_csv_variant_gives_the_same_events(spark, read_csv, text, source):
    rows = read_csv(text, **source)
    assert_expected_events(spark, rows)
    assert parsing.select_rejected_rows(rows).count() == 0


def test_expressions_get_numeric_operands_and_ids_keep_leading_zeros(read_csv):
    text = "u,item_id,ms,played,length\n"
    text += "007,1,1704153600000,9,10\n008,1,1704153600000,100,20\n9,1,1704153600000,n/a,5\n"
    columns = {"user_id": "concat(u, '')", "event_time": "timestamp_millis(ms)", "click": "played >= length"}
    rows = read_csv(text, columns=columns, outcomes={"share": "played / length"}).collect()
    actual = {row.user_id: (row.click, row.outcomes["share"], row.reason) for row in rows}
    assert actual == {"007": (0, 0.9, None), "008": (1, 5.0, None), "9": (None, None, "click is missing")}


def test_locale_formats_are_normalized_except_in_string_operations(read_csv):
    text = "user_id;item_id;event_time;click;gmv;score;share;tags\n"
    text += "u;a;02/01/2024 18:00;1;1.234,5;0,5;0,25;1,2\nv;a;13/01/2024 6:00 PM;0;1.234;-2;0,75;30,4\n"
    text += "w;a;13/01/2024;0;1;1;0,05;5\n"
    settings = {"columns": {"source": "substring_index(tags, ',', 1)"}, "outcomes": {"done": "share > 0.5"}}
    rows = read_csv(text, where="share > 0.1 and user_id != 'A.P.C.'", **settings).selectExpr(
        "string(event_time)", "gmv", "score", "source", "outcomes.done"
    )
    assert [tuple(row) for row in rows.collect()] == [
        ("2024-01-02 18:00:00", 1234.5, 0.5, "1", 0),
        ("2024-01-13 18:00:00", 1234, -2, "30", 1),
    ]


def test_a_title_line_is_rejected_in_a_multi_file_input(spark, tmp_path):
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text(f"Export {name}\n{VALID_CSV}")
    with pytest.raises(ColdliftError, match="has lines above the header"):
        read_events(spark, path=tmp_path, format="csv")


def test_a_non_finite_or_huge_amount_is_null_and_its_event_is_accepted(read_csv):
    scores = ["NaN", "Infinity", "-inf", "", "#N/A", "3.4e38", "-2.5"]
    rows = read_csv(HEADER[:-1] + ",score\n" + "".join(f"u,a,2024-01-02,1,{score}\n" for score in scores))
    assert [row.score for row in parsing.select_accepted_rows(rows).collect()] == [None] * 6 + [-2.5]


def test_a_time_with_no_offset_is_in_the_session_timezone(spark, read_csv):
    with session.use_session_timezone(spark, "Asia/Shanghai"):
        rows = read_csv(HEADER + "u,a,2024-01-31 23:00:00,1\nv,a,2024-01-31T23:00:00Z,1\n")
        assert [tuple(row) for row in rows.select("user_id", F.unix_seconds("event_time")).collect()] == [
            ("u", 1706713200)
        ]


def test_where_and_partition_date_filter_rows(read_csv):
    text = "user_id,item_id,event_time,click,dt,tab\n" + "".join(
        f"{user},a,2024-01-10,1,{dt},{tab}\n"
        for user, dt, tab in [("u", 20240110, 10), ("v", 20240110, 9), ("w", 20230101, 10)]
    )
    rows = read_csv(text, start_date=date(2024, 1, 9), partition_date="dt", where="tab > 9")
    assert [row.user_id for row in rows.collect()] == ["u"]


def test_each_invalid_row_is_rejected_with_its_reason_and_original_text(read_csv):
    lines = {
        ",a,2024-01-02,1,": "user_id is missing",
        "u,a,yesterday,1,": "event_time is not a time",
        "u,a,1970-01-20,1,": "event_time is not a time",
        "u,a,1704153600,1,": "event_time is not a time",
        "u,a,18:00:00,1,": "event_time is not a time",
        "1.23E+11,a,2024-01-02,1,": "user_id was rounded by a spreadsheet",
        "u,caf\ufffd,2024-01-02,1,": "item_id is not UTF-8",
        "u,a,2024-01-02,7,": "click is not 0, 1, true or false",
        "u,a,2024-01-02,NaN,": "click is not 0, 1, true or false",
        "u,a,2024-01-02,1,paid": "channel is not natural or boost",
        "u,a,2024-01-02,1,boost,extra": "the line does not have the header's columns",
    }
    rows = parsing.select_rejected_rows(
        read_csv(HEADER.replace("\n", ",channel\n") + "\n".join(lines))
    ).collect()
    reason_prefixes = [row.reason[: len(reason)] for row, reason in zip(rows, lines.values(), strict=True)]
    assert reason_prefixes == [*lines.values()]
    assert json.loads(rows[-4].row) == {
        "user_id": "u",
        "item_id": "a",
        "event_time": "2024-01-02",
        "click": "7",
    }
    assert rows[-1].row == "u,a,2024-01-02,1,boost,extra"


@pytest.mark.parametrize(
    ("text", "source", "message"),
    [
        (
            VALID_CSV.replace("click", "tap"),
            {},
            "has no column click. It has: user_id, item_id, event_time, tap",
        ),
        (VALID_CSV.replace(",", ":~"), {}, "Name its separator"),
        (VALID_CSV, {"columns": {"click": "click >"}}, "inputs.events.columns.click: cannot evaluate"),
        (
            VALID_CSV,
            {"columns": {"event_time": "click + 1"}},
            "event_time is of type bigint.*timestamp_seconds",
        ),
        (VALID_CSV, {"outcomes": {"like": "is_like"}}, "inputs.events.outcomes.like: cannot evaluate"),
        (VALID_CSV, {"where": "tab = 1"}, "inputs.events.where: cannot evaluate"),
        (VALID_CSV, {"where": "item_id"}, "inputs.events.where is of type string"),
        ("", {}, "Is it empty"),
        (HEADER[:-1] + ',gmv,other\nu,a,2024-01-02,1,1.234,"0,5"', {}, "gmv has '1.234', which could be"),
        (
            VALID_CSV.replace("2024-01-02", "02/01/2024"),
            {},
            "could be 2024-01-02 03:04:05 or 2024-02-01.*date_order: dmy",
        ),
        (HEADER[:-1] + ',gmv\nu,a,2024-01-02,1,"1,234"', {}, "gmv has '1,234', which could be 1234 or 1.234"),
        (HEADER[:-1] + ",gmv\nu,a,2024-01-02,1,$12", {}, "gmv has values such as '.12', which are neither"),
    ],
)
def test_an_invalid_mapping_error_names_its_key(read_csv, text, source, message):
    with pytest.raises(ColdliftError, match=message), spark_errors.translate_spark_errors("reading"):
        read_csv(text, **source).collect()


def test_a_catalog_deduplicates_equal_rows_and_rejects_conflicting_ones(spark, tmp_path):
    text = 'item_id,category,title,price\na,x,"Two\nlines, ""quoted""",1.5\n'
    text += "b,x,t,inf\nb,x,t,inf\nc,x,t,1\nc,y,t,1\n"
    (tmp_path / "items.csv").write_text(text)
    source = ItemSource(path=tmp_path / "items.csv", format="csv", numeric=["price"])
    rows = parsing.parse_catalog("item", sources.read_source(spark, source)[0], source)
    accepted, rejected = parsing.select_accepted_rows(rows), parsing.select_rejected_rows(rows)
    assert sorted((row.item_id, row.item_numbers) for row in accepted.collect()) == [
        ("a", [1.5]),
        ("b", [None]),
    ]
    assert ["more than once" in row.reason for row in rejected.collect()] == [True, True]


@pytest.mark.parametrize(
    "text", ["item_id\ra\rb\r", "item_id\r\na\nb\r\n", "item_id\na\r\nb", "Items\r\rItem ID\ra\rb"]
)
def test_a_catalog_may_have_any_line_terminators(spark, tmp_path, text):
    (tmp_path / "items.csv").write_bytes(text.encode())
    source = ItemSource(path=tmp_path / "items.csv", format="csv")
    rows = parsing.parse_catalog("item", sources.read_source(spark, source)[0], source)
    assert sorted(row.item_id for row in rows.collect()) == ["a", "b"]


def test_an_integer_gives_the_same_id_in_any_type(spark):
    row = spark.sql("SELECT 7 AS int, 7.0D AS double, 7.00 AS decimal, ' 7' AS string")
    ids = (values.parse_string(F.col(name), spark_type) for name, spark_type in row.dtypes)
    assert set(row.select(*ids).first()) == {"7"}
