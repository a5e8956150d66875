"""Building the input of the user's MLflow ranker, and parsing its output."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from coldlift.errors import ConfigError
from coldlift.model import ranker_io
from model_fixtures import SPECS

SPEC = replace(SPECS["mlflow"], item_vector=2)
IMPUTATION_VALUES = {"user_numbers": np.array([41.6]), "item_numbers": np.array([9.5])}
PAIRS = pa.table(
    {
        "user_id": ["9007199254740993", "7", "not a number"],
        "item_id": ["007", "b", "c"],
        "user_labels": [["12"], None, ["3"]],
        "user_numbers": [[30.0], None, [50.0]],
        "item_labels": [["toys"], [None], ["books"]],
        "item_numbers": [[2.5], [None], [1.0]],
        "item_vector": [[1.0, 2.0], None, [3.0, 4.0]],
        "natural_clicks": [4, 0, 1],
    }
)


def build_inputs(required=True, **types):
    return [ranker_io.RankerInput(name, np.dtype(dtype), required) for name, dtype in types.items()]


def test_the_ranker_gets_the_columns_and_types_of_its_signature():
    signature = build_inputs(
        item_id=str, user_id="int64", region="int32", age="int64", category=str, price="float32"
    )
    signature += build_inputs(natural_clicks=float, item_embedding="float32")
    frame, is_scorable = ranker_io.build_ranker_frame(PAIRS, SPEC, signature, IMPUTATION_VALUES)
    assert is_scorable.tolist() == [True, True, False]
    assert [vector.tolist() for vector in frame.pop("item_embedding")] == [[1, 2], [0, 0]]
    assert frame.values.tolist() == [
        ["007", 9007199254740993, 12, 30, "toys", 2.5, 4],
        ["b", 7, 0, 42, "", 9.5, 0],
    ]
    assert list(frame.dtypes) == ["object", "int64", "int32", "int64", "object", "float32", "float64"]


def test_a_missing_value_stays_missing_where_the_signature_allows():
    frame, _ = ranker_io.build_ranker_frame(
        PAIRS, SPEC, build_inputs(False, category=str, price=float), IMPUTATION_VALUES
    )
    assert frame.isna().to_dict("list") == {"category": [False, True, False], "price": [False, True, False]}
    assert frame["category"].tolist() == ["toys", None, "books"]


def test_boolean_labels_convert_to_integers_and_other_labels_raise():
    flags = PAIRS.set_column(2, "user_labels", [[["true"], ["False"], None]])
    assert ranker_io.build_ranker_frame(flags, SPEC, build_inputs(region="int64"), IMPUTATION_VALUES)[0][
        "region"
    ].tolist() == [1, 0, 0]
    with pytest.raises(ConfigError, match="takes category as int64, and it has the value 'toys'"):
        ranker_io.build_ranker_frame(PAIRS, SPEC, build_inputs(category="int64"), IMPUTATION_VALUES)


def test_many_missing_scores_give_a_warning():
    assert ranker_io.validate_ranker_scores(np.linspace(0, 1, 200), SPEC) == []
    assert (
        "only 3 of 4 events" in ranker_io.validate_ranker_scores(np.array([0.1, 0.2, 0.3, np.nan]), SPEC)[0]
    )


def test_an_input_that_matches_no_feature_or_two_is_rejected():
    with pytest.raises(ConfigError, match=r"takes brand, and can be given only user_id, region.*categorical"):
        ranker_io.validate_ranker_inputs(SPEC, build_inputs(False, price=float, brand=str))
    with pytest.raises(ConfigError, match="takes age, which is a feature of both"):
        ranker_io.validate_ranker_inputs(replace(SPEC, item_numeric=("age",)), build_inputs(age=float))


@pytest.mark.parametrize(
    ("output", "output_name"),
    [
        ([0.2, 0.7], None),
        (np.array([[0.2], [0.7]]), None),
        (np.array([[0.8, 0.2], [0.3, 0.7]]), None),
        (pd.Series([0.2, 0.7], index=[9, 3]), None),
        (pd.DataFrame({"ctr": [0.2, 0.7], "cvr": [0.1, 0.1]}), "ctr"),
        ({"ctr": np.array([[0.2], [0.7]]), "cvr": np.zeros((2, 1))}, "ctr"),
        ({"label": np.array([0, 1]), "probabilities": np.array([[0.8, 0.2], [0.3, 0.7]])}, "probabilities"),
    ],
)
def test_each_supported_output_format_gives_the_same_scores(output, output_name):
    assert ranker_io.parse_ranker_output(output, 2, replace(SPEC, ranker_output=output_name)).tolist() == [
        0.2,
        0.7,
    ]


@pytest.mark.parametrize(
    ("output", "output_name"),
    [
        ({"ctr": [0.2, 0.7], "cvr": [0.1, 0.1]}, None),
        ([0.2], None),
        ({"label": ["no", "yes"], "score": [0.8, 0.7]}, None),
        ([0.2, 0.7], "typo"),
    ],
)
def test_an_ambiguous_output_is_rejected(output, output_name):
    with pytest.raises(ConfigError, match="must give one score for each pair"):
        ranker_io.parse_ranker_output(output, 2, replace(SPEC, ranker_output=output_name))
