"""Inferring column mappings from synthetic samples, and rendering them as a config, without Spark."""

import pytest
import yaml

from coldlift.config import load
from coldlift.inputs.draft import column_inference, yaml_output
from coldlift.inputs.draft.samples import ColumnSample, InputSample

IDS = [f"p{index}" for index in range(40)]
EVENTS = {
    "user_id": IDS,
    "item_id": IDS,
    "event_time": ["2024-01-31 18:00:00"] * 40,
    "click": ["0", "1"] * 20,
}


def create_sample(columns):
    """Return a sample of string `columns`. A slash in a name denotes a struct field."""
    samples = [
        ColumnSample(tuple(name.split("/")), "string", [value for value in values if value], len(values))
        for name, values in columns.items()
    ]
    return InputSample({"path": "/data/a: b.csv", "format": "csv"}, samples)


def infer_mappings(events=EVENTS, items=None):
    return column_inference.infer_columns(
        {"events": create_sample(events), "items": create_sample(items or {"item_id": IDS})}
    )


def replace_event_column(target, columns):
    """Return `EVENTS` with `columns` instead of the column `target`."""
    return {name: values for name, values in EVENTS.items() if name != target} | columns


@pytest.mark.parametrize(
    ("target", "source_name", "values", "expected"),
    [
        ("user_id", "Customer ID", IDS, "`Customer ID`"),
        ("user_id", "viewerId", IDS, "viewerId"),
        ("user_id", "user/id", IDS, "user.id"),
        ("user_id", "who", IDS, "FILL_IN"),
        ("item_id", "thing", IDS, "thing"),
        ("event_time", "ts", ["1706724000"] * 40, "timestamp_seconds(ts)"),
        ("event_time", "time_ms", ["1706724000123"] * 40, "timestamp_millis(bigint(time_ms))"),
        ("event_time", "Wann", ["31.01.2024 18:00"] * 40, "Wann"),
        ("event_time", "play_time_ms", ["4500"] * 40, "FILL_IN"),
        ("click", "was_clicked", ["TRUE", "FALSE"] * 20, "was_clicked"),
        ("click", "clicks", ["0", "3"] * 20, "clicks > 0"),
        ("click", "clicked_at", ["2024-01-31 18:00:05", None] * 20, "clicked_at IS NOT NULL"),
        ("click", "rating", ["1", "5"] * 20, "FILL_IN"),
    ],
)
def test_a_column_is_inferred_from_name_and_values_or_is_a_placeholder(target, source_name, values, expected):
    events = replace_event_column(target, {source_name: values})
    assert infer_mappings(events)["events"].expressions[target] == expected


TIME, DATE, NUMBERS = (
    EVENTS["event_time"],
    ["2024-01-31"] * 40,
    [str(1706724000 + index) for index in range(40)],
)


@pytest.mark.parametrize(
    ("target", "columns", "expected"),
    [
        ("event_time", {"impression_date": DATE, "created": DATE, "logged_at": TIME}, "logged_at"),
        ("event_time", {"date": DATE, "time": ["18:00:05"] * 40}, "concat(date, ' ', time)"),
        ("event_time", {"ingested_at": NUMBERS, "user_first_seen": NUMBERS, "shown": TIME}, "shown"),
        ("event_time", {"last_seen": NUMBERS, "timestamp": TIME}, "timestamp"),
        (
            "event_time",
            {"date": DATE, "purchase_time": [TIME[0]] + [None] * 39, "watch_time": ["00:45"] * 40},
            "date",
        ),
        ("event_time", {"EVENTDATE": DATE, "EVENTTIME": NUMBERS}, "timestamp_seconds(EVENTTIME)"),
        ("event_time", {"session": NUMBERS}, "FILL_IN"),
        ("user_id", {"device": ["ios", "android"] * 20, "uid": IDS}, "uid"),
        ("user_id", {"client": ["web", "app"] * 20, "session_id": IDS}, "FILL_IN"),
        ("item_id", {"ad": ["0", "1"] * 20, "thing": IDS}, "thing"),
        ("gmv", {"revenue_share": ["0.1"] * 40, "order_value": [None] * 40}, "order_value"),
    ],
)
def test_a_matching_name_is_not_sufficient(target, columns, expected):
    assert infer_mappings(replace_event_column(target, columns))["events"].expressions[target] == expected


def test_item_id_is_the_key_that_events_and_items_share():
    events = replace_event_column("item_id", {"ad_id": NUMBERS, "sku": IDS})
    assert infer_mappings(events, {"sku": IDS})["events"].expressions["item_id"] == "sku"


def test_unrelated_dates_and_flags_are_not_launched_at_or_available():
    items = dict.fromkeys(("delisted_at", "listing_updated_at", "unpublish_date", "created_at"), DATE)
    items |= {"post_id": NUMBERS, "on_sale": ["0", "1"] * 20, "product_id": IDS[:2] * 20, "item_id": IDS}
    actual = infer_mappings(items=items)["items"].expressions
    assert (actual["item_id"], actual["launched_at"], actual.get("available")) == (
        "item_id",
        "created_at",
        None,
    )


def test_a_standard_name_with_incompatible_values_is_mapped_to_null():
    incompatible = infer_mappings(EVENTS | {"Channel": ["web", "app"] * 20})["events"]
    compatible = infer_mappings(EVENTS | {"channel": ["natural", "boost"] * 20})["events"]
    assert (incompatible.expressions["channel"], compatible.expressions["channel"]) == ("null", "channel")


def test_titles_ids_and_cumulative_counters_are_not_features():
    items = {"sku": IDS, "title": IDS, "genres": ["Crime|Drama", "Comedy"] * 20, "brand": ["a", "b"] * 20}
    items |= {"Price (EUR)": ["1,5", "2"] * 20, "total_clicks": ["1", "7"] * 20, "music_id": ["1", "2"] * 20}
    items |= dict.fromkeys(
        ("num_purchases", "pageviews", "phone", "display_size", "music_type"), ("1", "7") * 20
    )
    mapping = infer_mappings(items=items)["items"]
    assert mapping.features == {
        "categorical": ["brand", "music_type"],
        "numeric": ["price_eur", "display_size"],
    }
    assert mapping.expressions["category"] == "substring_index(genres, '|', 1)"


def test_the_draft_is_a_valid_shadow_config_for_any_column_names(tmp_path):
    unusual_columns = {"a`b: #c\nstages: x": ["a", "b"] * 20, "on": ["1", "2"] * 20, "x\nwarehouse: y": IDS}
    config_text = yaml_output.render_config(
        infer_mappings(items={"item_id": IDS} | unusual_columns), tmp_path, "warehouse", "Asia/Tokyo"
    )
    (tmp_path / "draft.yaml").write_text(config_text, encoding="utf-8")
    config = load(tmp_path / "draft.yaml")
    assert [*yaml.safe_load(config_text)] == ["warehouse", "timezone", "inputs", "stages", "experiment"]
    assert (config.stages.shadow, config.timezone) == (True, "Asia/Tokyo")
    assert config.inputs.items.path == "/data/a: b.csv"
    assert config.inputs.items.columns["a_b_c_stages_x"] == "`a``b: #c\nstages: x`"
    assert config.inputs.items.numeric == ("on",)
