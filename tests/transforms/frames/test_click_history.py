"""`add_click_history`, which only Spark implements."""

from datetime import date

import narwhals as nw

from coldlift.transforms.frames import add_click_history
from coldlift.transforms.frames import spark as spark_frames


def test_a_user_gets_the_last_clicks_from_before_the_day_newest_first(spark, monkeypatch):
    monkeypatch.setattr(spark_frames, "MAX_CLICK_HISTORY_LENGTH", 3)
    monkeypatch.setattr(spark_frames, "CLICK_HISTORY_DAYS", 5)
    exposures = [("a", 1, 12, 1), ("b", 2, 9, 1), ("c", 2, 10, 0), ("d", 2, 11, 1), ("e", 3, 12, 1)]
    events = spark.createDataFrame(exposures, "item_id string, day int, hour int, click int").selectExpr(
        *("'u' AS user_id", "item_id", "click", "make_date(2024, 1, day) AS day"),
        "make_timestamp(2024, 1, day, hour, 0, 0) AS event_time",
    )
    item_rows = [(item_id, [token, 10 * token]) for token, item_id in enumerate("abcde", 1)]
    items = spark.createDataFrame(item_rows, "item_id string, item_tokens array<int>")
    keys = [("u", date(2024, 1, day)) for day in (1, 2, 4, 8)] + [("v", date(2024, 1, 4))]
    rows = spark.createDataFrame(keys, "user_id string, day date")
    actual = add_click_history(*map(nw.from_native, (rows, events, items))).to_native()
    expected = [[], [1, 10], [5, 50, 4, 40, 2, 20], [5, 50], []]
    assert [row.user_clicked for row in actual.orderBy("user_id", "day").collect()] == expected
