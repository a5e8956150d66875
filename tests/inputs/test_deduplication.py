"""Each event is recorded once, by the run that first reads it."""

from datetime import UTC, date, datetime

from chispa import assert_df_equality
from pyspark.sql import functions as F

from coldlift.inputs.deduplication import select_new_events, select_new_events_in_bulk

EVENT_SCHEMA = (
    "user_id string, item_id string, event_time timestamp, click int, event_id string, channel string"
)
NULL_COLUMN_TYPES = {
    **dict.fromkeys(("source", "score_model"), "string"),
    **dict.fromkeys(("score", "pay", "gmv"), "double"),
    "outcomes": "map<string,double>",
}


def to_time(day, hour=12):
    return datetime(2024, 1, day, hour, tzinfo=UTC)


def create_events(spark, *rows):
    nulls = {name: F.lit(None).cast(data_type) for name, data_type in NULL_COLUMN_TYPES.items()}
    return spark.createDataFrame(rows, EVENT_SCHEMA).withColumns(nulls)


def to_stored_events(events):
    return select_new_events(events, events.limit(0).withColumn("exposure", F.lit(1)))


def collect_tuples(rows, *columns):
    return [tuple(row) for row in rows.select(*columns).collect()]


def test_rows_of_one_event_id_are_one_exposure_that_is_clicked_if_any_row_is(spark):
    rows = ("u", "a", to_time(2), 1, "e", "natural"), ("u", "a", to_time(1), 0, "e", "boost")
    actual = collect_tuples(
        to_stored_events(create_events(spark, *rows)), "day", "channel", "exposure", "click"
    )
    assert actual == [(date(2024, 1, 1), "boost", 1, 1)]


def test_equal_rows_without_an_event_id_each_count_once(spark):
    row = ("u", "a", to_time(1), 1, None, "natural")
    stored_events = to_stored_events(create_events(spark, row, row))
    assert stored_events.count() == 2
    new_events = select_new_events(create_events(spark, row, row, row), stored_events)
    assert collect_tuples(new_events, "exposure", "click") == [(1, 1)]


def test_a_late_click_gets_the_day_and_channel_of_its_exposure(spark):
    stored_events = to_stored_events(create_events(spark, ("u", "a", to_time(1), 0, "e", "boost")))
    new_events = select_new_events(
        create_events(spark, ("u", "a", to_time(2), 1, "e", "natural")), stored_events
    )
    actual = collect_tuples(new_events, "day", "channel", "exposure", "click")
    assert actual == [(date(2024, 1, 1), "boost", 0, 1)]


def test_bulk_deduplication_selects_the_same_rows(spark):
    old_rows = [
        ("u", "a", to_time(day, hour), 0, None, "natural") for day in (1, 2, 3) for hour in (1, 1, 2, 3)
    ]
    old_rows.append(("u", "a", to_time(3, 2), 0, "e", "boost"))
    new_rows = [
        ("u", "a", to_time(2, 1), 0, None, "natural"),  # equal to two stored rows
        ("v", "a", to_time(3, 3), 1, None, "natural"),  # late, in the last stored second
        ("u", "a", to_time(4), 1, "e", "natural"),
        *[("u", "b", to_time(4), 1, event_id, "natural") for event_id in (None, None, "f", "f")],
    ]
    clicked_row = ("u", "a", to_time(2, 2), 1, None, "natural")
    old_events = to_stored_events(create_events(spark, *old_rows))
    events = create_events(spark, *old_rows[4:6], clicked_row, *old_rows[7:], *new_rows)
    for stored_events, expected_count in ((old_events, 7), (old_events.limit(0), 14)):
        expected = select_new_events(events, stored_events)
        actual = select_new_events_in_bulk(events, stored_events, date(2024, 1, 2)).select(expected.columns)
        # chispa sorts by every column, and Spark cannot sort a map.
        frames = (rows.withColumn("outcomes", F.to_json("outcomes")) for rows in (actual, expected))
        assert_df_equality(*frames, ignore_row_order=True, ignore_nullable=True)
        assert actual.count() == expected_count
