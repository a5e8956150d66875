"""Inferring the locale format of a column of numbers or dates."""

from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coldlift.errors import DataError
from coldlift.inputs import locale_formats
from coldlift.inputs.locale_formats import DATE_ORDERS, DECIMAL_SEPARATORS, FormatGroup


def normalize_column(*column):
    """Return the values of `column`, normalized with the formats that are inferred from them."""
    groups = []
    for text in column:
        results = locale_formats.parse_locale_value(text)
        groups.append(FormatGroup([*results], len({*results.values()}) > 1, text, 1))
    formats = [
        *locale_formats.infer_locale_formats(DECIMAL_SEPARATORS, groups, len(column), "price"),
        *locale_formats.infer_locale_formats(DATE_ORDERS, groups, len(column), "price"),
    ]
    return [locale_formats.normalize_locale_value(text, formats) for text in column]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["1,234", "0,5", "n/a", "007"], ["1.234", "0.5", "n/a", "007"]),
        (["1,234", "1,234.5", "12,34,567"], ["1234", "1234.5", "1234567"]),
        (["1.234", "1\u00a0234,5", "\u22122,5E-3"], ["1234", "1234.5", "-2.5E-3"]),
        (["1.5", "2,5", "\uff13"], ["1.5", "2.5", "3"]),
        (["1/2/2024", "1/31/24 12:05 AM"], ["2024-01-02", "2024-01-31 0:05"]),
        (["01.02.2024", "31.01.2024 18:00:00+01:00"], ["2024-02-01", "2024-01-31 18:00:00+01:00"]),
        (
            ["31-Jan-24", "October 1, 2024 1:00 pm", "2024/02/01"],
            ["2024-01-31", "2024-10-01 13:00", "2024-02-01"],
        ),
        (["01/01/2024", "31/02/2024", "1,2,3"], ["2024-01-01", "31/02/2024", "1,2,3"]),
        (["1.234", "3.25", *["0,5"] * 200], [None, "3.25", *["0.5"] * 200]),
    ],
)
def test_the_values_of_a_column_determine_its_format(column, expected):
    assert normalize_column(*column) == expected


@pytest.mark.parametrize(
    "column",
    [
        ["1,234", "5"],
        ["1,234", "0,5", "0.5"],
        ["01/02/2024"],
        ["24/01/31"],
        ["1/2/2024", "13/1/2024", "1/13/2024"],
    ],
)
def test_an_ambiguous_column_is_rejected(column):
    with pytest.raises(DataError, match=f"price has '{column[0]}', which could be .* Give that input"):
        normalize_column(*column)


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'."]))
def test_any_amount_round_trips_in_each_number_format(cents, separators):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", separators))
    assert float(normalize_column(text)[0]) == cents / 100


@given(
    st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)),
    st.sampled_from(
        ["%d/%m/%Y %H:%M", "%m/%d/%y %I:%M %p", "%d.%m.%Y, %H:%M", "%d %b %Y %H:%M", "%Y/%m/%dT%H:%M"]
    ),
)
def test_any_timestamp_round_trips_if_its_column_has_a_day_above_12(timestamp, pattern):
    actual = normalize_column(timestamp.strftime(pattern), datetime(2024, 1, 31).strftime(pattern))[0]
    assert datetime.strptime(actual, "%Y-%m-%d %H:%M") == timestamp.replace(second=0, microsecond=0, fold=0)
