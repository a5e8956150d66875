"""The columns and types of every public table. A release may add a column, but never drop or retype one."""

import json
import re
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest
from deltalake import DeltaTable
from pyspark.sql.types import StructType

from coldlift.store import tables
from coldlift.store.warehouse import Warehouse
from released import extract_warehouse

PLAN_EFFECTS = {
    "bigint": "exposures replayed matched lift_vv displaced",
    "double": "value boost_spent cost shapley_cost",
}
# Table name -> Spark SQL type -> column names. Every table also has the partition column `date`.
PUBLIC_SCHEMAS = {
    "runs": {
        "string": "status mlflow_run_id model_version config_hash metrics inputs config",
        "int": "format_version",
        "bigint": "attempt edition",
        "boolean": "is_incomplete is_blind",
    },
    "user_sample": {"string": "user_id"},
    "potentials": {"string": "item_id", "double": "p40 p95 rank", "int": "stage"},
    "item_state": {
        "string": "item_id status rule",
        "int": "stage min_exposures",
        "bigint": "budget spent clicks stage_exposures stage_clicks target",
        "double": "gamma",
        "date": "queued_on enrolled_on admitted_on entered_on deadline ended_on",
        "boolean": "extended shadow",
    },
    "transitions": {
        "string": "item_id action reason",
        "int": "from_stage to_stage",
        "bigint": "exposures clicks",
        "double": "benchmark_ctr threshold",
    },
    "user_factors": {"string": "user_id", "int": "active tired", "double": "factor visit_rate"},
    "bids": {"string": "user_id item_id", "double": "bid"},
    "prices": {
        "timestamp": "slot valid_until",
        "string": "item_id halt experiment",
        "double": "p40 speed_factor floor reach share flow user_holdout",
        "bigint": "target remaining edition",
        "int": "top_k",
    },
    "alignment": {
        "string": "anchor score_from score_model",
        "double": "mu_score mu_anchor scale",
        "bigint": "rows",
    },
    "plan_items": {"string": "plan item_id"},
    "plan_params": {
        "string": "plan",
        "double": "weight bias target_share goal expected_share",
        "bigint": "expected_exposures",
        "boolean": "at_least",
        "date": "start end",
        "array<double>": "curve",
    },
    "plan_slots": {
        "timestamp": "slot valid_until",
        "string": "plan",
        "double": "weight bias",
        "bigint": "edition",
    },
    "plan_roi": {
        "string": "plan",
        "bigint": PLAN_EFFECTS["bigint"],
        "double": f"{PLAN_EFFECTS['double']} traffic_share roi replay_match",
        "boolean": "assumed",
    },
    "plan_effects": {"string": "plan item_id", **PLAN_EFFECTS},
    "score_distributions": {
        "string": "kind plan score_model",
        "bigint": "rows",
        "array<double>": "percentiles",
        "double": "mean drift inflation",
        "boolean": "drifted inflated",
    },
    "anchors": {
        "string": "outcome score_from",
        "bigint": "rows",
        "double": "mean density volatility calibration_error top_bin_error",
        "boolean": "recommended",
        "array<double>": "bin_scores bin_aligned bin_outcomes",
    },
    "ecosystem": {
        "bigint": "views cold_views boosted_views boosted_clicks cold_items few_views hot_items",
        "double": "traffic_share natural_per_boosted unboosted_clicks ctr_ratio "
        + " ".join(f"top_{size}_after_{days}" for size in (100, 1000) for days in (1, 7, 14, 21, 30)),
        "boolean": "undisturbed",
        "array<double>": "amplification_ctrs amplification",
        "array<bigint>": "amplification_items",
    },
    "lift": {
        "string": "experiment unit category measure",
        "double": "share boosted_mean held_out_mean lift low high sample_ratio_p leak",
        "date": "first_day",
        "int": "max_age_days",
        "bigint": "boosted_units held_out_units",
    },
    "scores": {"string": "user_id item_id", "double": "foundation_score cold_score"},
    "predictions": {
        "string": "user_id item_id",
        "double": "foundation_score cold_score",
        "timestamp": "event_time",
        "int": "click phase",
    },
    "rejected": {"string": "input reason row user_id", "boolean": "is_undated"},
    "pauses": {"timestamp": "at", "string": "action condition reason"},
    "forgotten": {"bigint": "digest"},
}


ADDED_IN_FORMAT_4 = {
    "item_state": {"bigint": "excess unlogged"},
    "boost_views": {"string": "user_id item_id", "bigint": "views"},
    "plan_slots": {"double": "daily_bias", "timestamp": "daily_until pauses_applied_at"},
    "prices": {"timestamp": "pauses_applied_at"},
    "plan_exclusions": {"string": "item_id"},
    "lift": {"double": "difference difference_low difference_high"},
    "paused_items": {"timestamp": "at", "string": "item_id"},
}
CURRENT_TABLE_NAMES = sorted(PUBLIC_SCHEMAS | ADDED_IN_FORMAT_4)


@pytest.fixture(scope="module")
def released_warehouse(tmp_path_factory):
    return Path(extract_warehouse(3, tmp_path_factory.mktemp("released")).warehouse)


def assert_public_contract(location, *schemas):
    """The Delta table at `location` has the public columns, and needs no optional reader feature."""
    expected = {"date": "date"} | {
        column: data_type
        for schema in schemas
        for data_type, columns in schema.items()
        for column in columns.split()
    }
    table = DeltaTable(location)
    schema = StructType.fromJson(json.loads(table.schema().to_json()))
    actual = {field.name: field.dataType.simpleString() for field in schema if field.name in expected}
    assert actual == expected
    assert table.metadata().partition_columns == ["date"]
    assert table.protocol().min_reader_version == 1


def test_every_table_documented_as_published_has_an_expected_schema():
    manual = (Path(__file__).parents[2] / "docs" / "tables.md").read_text()
    section = manual.split("## Published")[1].split("## Working tables")[0]
    assert (
        sorted(re.findall(r"^\| `(\w+)` \| (?:always|\d+) \|", section, re.MULTILINE)) == CURRENT_TABLE_NAMES
    )


@pytest.mark.parametrize("table_name", PUBLIC_SCHEMAS)
def test_the_released_fixture_has_rows_with_the_public_schema(released_warehouse, table_name):
    assert_public_contract(released_warehouse / table_name, PUBLIC_SCHEMAS[table_name])
    assert DeltaTable(released_warehouse / table_name).to_pyarrow_dataset().count_rows() > 0


@pytest.mark.parametrize("table_name", CURRENT_TABLE_NAMES)
def test_a_newly_created_table_has_the_public_schema(spark, tmp_path, table_name):
    table = tables.TABLES_BY_NAME[table_name]
    with closing(Warehouse(spark, str(tmp_path))) as warehouse:
        warehouse.append_rows(table, date(2024, 1, 1), warehouse.create_empty_dataframe(table))
    assert_public_contract(
        tmp_path / table_name, PUBLIC_SCHEMAS.get(table_name, {}), ADDED_IN_FORMAT_4.get(table_name, {})
    )
