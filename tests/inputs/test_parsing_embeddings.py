"""Parsing the `embedding` column of a catalog, from arrays and from strings."""

import narwhals as nw
import pytest

from coldlift.config.inputs import ItemSource
from coldlift.engine.predictor import compute_embedding_dimension
from coldlift.errors import ColdliftError
from coldlift.inputs import parsing

SOURCE = ItemSource(path="items.csv", format="csv")


def parse_items(spark, spark_type, values):
    rows = spark.createDataFrame(list(enumerate(values)), f"item_id int, Embedding {spark_type}")
    return parsing.parse_catalog("item", rows, SOURCE)


def test_each_string_format_gives_the_same_vector_or_a_rejection(spark):
    valid = [
        "[0.5, -2.0]",
        "0.5,-2",
        "[ 0.5 -2. \n ]",
        "(5e-1, -2)",
        "{0.5,-2}",
        "0.5;-2",
        "0.5|-2",
        "0.5\t-2",
    ]
    missing = [None, " ", "[]"]
    invalid = ["0,5;-2", "0,5 -2,0", "[0.5 ... -2]", "[nan, 1]", "[1e99, 1]", "0.5,,-2"]
    rows = parse_items(spark, "string", [*valid, *missing, *invalid, "[1, 2, 3]"])
    actual = sorted(rows.collect(), key=lambda row: int(row.item_id))
    assert [row.item_vector for row in actual if not row.reason] == [[0.5, -2.0]] * 8 + [None] * 3
    assert [row.reason for row in actual if row.reason] == [
        *["embedding is not a list of finite numbers under a million, such as [0.1, -0.2]"] * 6,
        "embedding does not have 2 numbers, as the others do",
    ]


def test_an_array_with_a_null_element_is_rejected(spark):
    rows = parsing.select_accepted_rows(parse_items(spark, "array<double>", [[1.0, 2.0], [1.0, None], None]))
    assert sorted((row.item_id, row.item_vector) for row in rows.collect()) == [("0", [1, 2]), ("2", None)]
    assert compute_embedding_dimension(nw.from_native(rows), "item_vector") == 2


@pytest.mark.parametrize(
    ("spark_type", "value", "message"),
    [("array<double>", [0.0] * 2049, "the limit is 2,048"), ("binary", b"x", "not a list of numbers")],
)
def test_an_oversized_or_binary_embedding_column_raises(spark, spark_type, value, message):
    with pytest.raises(ColdliftError, match=message):
        parse_items(spark, spark_type, [value])
