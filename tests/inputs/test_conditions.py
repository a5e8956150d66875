"""Matching the SQL conditions of plans against the item catalog."""

import pytest

from coldlift.config.inputs import ItemSource
from coldlift.errors import ConfigError
from coldlift.inputs.conditions import match_item_conditions
from coldlift.inputs.sources import read_source

ITEMS_CSV = "sku,Kind,unit price,row\n007,Ad,9,1\n8,video,10,1\n9,AD,100,1\n10,,n/a,1\n11,ad,50,2\n"


@pytest.fixture
def match_conditions(spark, tmp_path):
    """A function that takes a condition for each plan, and returns the matches in `ITEMS_CSV`."""
    (tmp_path / "items.csv").write_text(ITEMS_CSV)
    columns = {"item_id": "sku", "category": "lower(kind)"}
    source = ItemSource(path=tmp_path / "items.csv", format="csv", columns=columns, where="row = 1")
    catalog_rows = read_source(spark, source)[0]
    return lambda **conditions: match_item_conditions(
        catalog_rows, source, conditions, "blend.plans.{}.where"
    )


def test_a_condition_can_use_typed_source_columns_and_mapped_columns(match_conditions):
    matches = match_conditions(
        ads="category = 'ad'", expensive="`unit price` > 9.5", single="item_id IN ('007', '08') OR sku = 'x'"
    )
    expected = [("ads", "007"), ("ads", "9"), ("expensive", "8"), ("expensive", "9"), ("single", "007")]
    assert sorted(map(tuple, matches.collect())) == expected


@pytest.mark.parametrize(
    ("condition", "message"),
    [("kindd = 'ad'", "blend.plans.ads.where: cannot evaluate"), ("kind", "ads.where is of type string")],
)
def test_the_error_for_an_invalid_condition_names_its_config_key(match_conditions, condition, message):
    with pytest.raises(ConfigError, match=message):
        match_conditions(ads=condition)
