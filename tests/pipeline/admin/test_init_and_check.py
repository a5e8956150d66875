"""`init` and `check`, on inputs that do not use the standard column names."""

from statistics import median_low

import pandas as pd
import pytest

import warehouse_reader
from coldlift import cli, pipeline
from coldlift.config import load
from coldlift.errors import ConfigError, DataError, SetupError


def read_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def write_spreadsheet_exports(directory, events, items):
    """Write `views.csv` and `products.csv` with other column names, semicolons and a title line."""
    exported_events = {
        "Customer ID": events["user_id"],
        "SKU": events["item_id"],
        "Channel": "web",
        "Clicked": events["click"] > 0,
        "Shown at": events["event_time"].astype("datetime64[ms]").astype(int),
    }
    pd.DataFrame(exported_events).to_csv(directory / "views.csv", sep=";", index=False, encoding="utf-8-sig")
    names = {"item_id": "SKU", "category": "Department", "launched_at": "Listed on", "price": "Price (EUR)"}
    items_csv = items[[*names]].rename(columns=names).to_csv(sep=";", decimal=",", index=False)
    (directory / "products.csv").write_text(f"Our products\n\n{items_csv}")


def test_a_draft_from_spreadsheet_exports_passes_check_which_writes_nothing(
    spark, config, demo_dates, tmp_path
):
    complete_date, partial_date = demo_dates[-2:]
    events = warehouse_reader.read_input_events(config)
    events = events[events["event_time"] < f"{partial_date} 11:00"]
    write_spreadsheet_exports(tmp_path, events, warehouse_reader.read_input_items(config).reset_index())
    draft = tmp_path / "coldlift.yaml"
    cli.main(
        ["init", f"--events={tmp_path}/views.csv", f"--items={tmp_path}/products.csv", f"--config={draft}"]
    )
    assert load(draft).inputs.items.numeric == ("price_eur",)
    assert "path: views.csv" in draft.read_text()

    modification_times = read_modification_times(tmp_path)
    result = pipeline.check(load(draft), spark=spark)
    assert read_modification_times(tmp_path) == modification_times
    complete_events = events[events["day"] <= complete_date]
    assert result.date == complete_date
    assert result.platform.daily_exposures == median_low(complete_events.groupby("day").size())
    assert result.platform.user_count == complete_events["user_id"].nunique()
    assert result.platform.natural_ctr == complete_events["click"].mean()
    assert result.platform.cold_item_count == len(warehouse_reader.get_cold_item_ids(config, complete_date))
    assert result.warnings[0].startswith(f"The log goes on to {partial_date}, but")
    with pytest.raises(ConfigError, match="init replaces nothing"):
        pipeline.init(draft, "a.csv", "b.csv", spark=spark)


def test_a_file_with_no_header_is_drafted_with_placeholders(spark, tmp_path):
    ratings = (f"u{index}::0{index % 30}::{index % 10}::{1362901837 + index}\n" for index in range(90))
    movies = (f"0{index}::Film, The ({1990 + index})::Drama\n" for index in range(30))
    (tmp_path / "ratings.dat").write_text("".join(ratings))
    (tmp_path / "movies.dat").write_text("".join(movies))
    draft = tmp_path / "coldlift.yaml"
    mappings = pipeline.init(draft, f"{tmp_path}/ratings.dat", f"{tmp_path}/movies.dat", spark=spark)
    assert mappings["events"].expressions == {
        "user_id": "FILL_IN",
        "item_id": "column_2",
        "event_time": "timestamp_seconds(column_4)",
        "click": "FILL_IN",
    }
    with pytest.raises(ConfigError, match=r"columns.user_id: cannot evaluate `FILL_IN`.* column_1, column_2"):
        pipeline.check(load(draft), spark=spark)


def test_date_and_time_columns_are_combined_and_a_duplicate_event_counts_once(spark, tmp_path):
    lines = (
        f"e{row // 2},u{row // 2 % 20},p{row // 2 % 30},31/01/2024,{row // 10:02}:00:05,{int(row % 8 == 1)}\n"
        for row in range(240)
    )
    (tmp_path / "log.csv").write_text(f"impression_id,user,product,date,time,clicked\n{''.join(lines)}")
    (tmp_path / "items.csv").write_text("product\n" + "".join(f"p{index}\n" for index in range(30)))
    pipeline.init(tmp_path / "coldlift.yaml", f"{tmp_path}/log.csv", f"{tmp_path}/items.csv", spark=spark)
    result = pipeline.check(load(tmp_path / "coldlift.yaml"), spark=spark)
    assert str(result.date) == "2024-01-31"
    assert (result.platform.daily_exposures, result.platform.natural_ctr) == (120, 0.25)
    assert result.warnings[0].startswith("Every item looks new")


def test_check_rejects_an_empty_missed_day_and_null_times_as_run_does(spark, load_config, demo_dates):
    missed_date, latest_date = demo_dates[-2:]
    warehouse_reader.delete_run_date(load_config(), latest_date)
    warehouse_reader.delete_run_date(load_config(), missed_date)
    with pytest.raises(DataError, match=f"{missed_date} has no events"):
        pipeline.check(load_config(f"inputs.events.where=dt != '{missed_date}'"), spark=spark)
    nullable_time = f"if(dt = '{latest_date}' AND hour(event_time) = 20, null, event_time)"
    with pytest.raises(DataError, match="event_time is missing"):
        pipeline.check(load_config(f"inputs.events.columns.event_time={nullable_time}"), spark=spark)


def test_the_format_and_partition_column_of_a_directory_are_inferred(spark, config, tmp_path):
    events, items = config.inputs.events.path, f"{config.warehouse}/item_features"
    pipeline.init(tmp_path / "coldlift.yaml", events, items, spark=spark)
    inputs = load(tmp_path / "coldlift.yaml").inputs
    assert (inputs.events.format, inputs.events.partition_date) == ("parquet", "dt")
    assert inputs.items.format == "delta"
    with pytest.raises(DataError, match=r"Cannot read the items: .*nowhere"):
        pipeline.init(tmp_path / "other.yaml", events, f"{tmp_path}/nowhere", spark=spark)
    (tmp_path / "empty.csv").touch()
    with pytest.raises(DataError, match="The items have no rows"):
        pipeline.init(tmp_path / "other.yaml", events, f"{tmp_path}/empty.csv", spark=spark)
    assert not (tmp_path / "other.yaml").exists()


def test_check_reports_the_remaining_budget_and_size_of_an_existing_warehouse(
    spark, config_path, load_config, demo_dates, capsys
):
    modification_times = read_modification_times(config_path.parent)
    cli.main(["check", f"--config={config_path}"])
    output = capsys.readouterr().out
    state = warehouse_reader.read_stored_table(load_config(), "item_state", demo_dates[-1])
    active, queued_count = state.query("status == 'active'"), sum(state["status"] == "queued")
    queued_budget = queued_count * (0.7 * 60 + 0.2 * 180 + 0.1 * 420)
    remaining_budget = (active["budget"] - active["spent"]).sum() + queued_budget
    assert f"promised {remaining_budget:,.0f} exposures" in output
    assert f"Of {queued_count} items yet to start" in output
    assert "all tables" in output
    assert read_modification_times(config_path.parent) == modification_times
    with pytest.raises(SetupError, match="CREATE SCHEMA nowhere"):
        pipeline.check(load_config("warehouse={catalog: nowhere}"), spark=spark)
