import pytest

from coldlift.inputs import expressions


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("price > 10 AND tag = 'A.P.C. or not'", ["price", "tag"]),
        ("price > 10 AND lower(tag) LIKE '%4%'", ["price"]),
        ("tag = '39,43' OR if(price > 1, 'a','b') = 'a'", ["price"]),
        ("CASE WHEN price > 1 THEN try_to_timestamp(concat('1/', tag), 'd/M/yy') END", ["price"]),
        ("replace(`price`, '.', '')", []),
    ],
)
def test_a_column_in_a_string_operation_is_not_castable(expression, expected):
    assert expressions.find_castable_columns(["price", "tag", "other"], [expression]) == expected
