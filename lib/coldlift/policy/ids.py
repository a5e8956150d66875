"""Normalizing user and item ids to strings. `inputs.fields` applies the same rule to a Spark column."""

import math
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from uuid import UUID

import pandas as pd
import pyarrow as pa

from coldlift.errors import DataError

MAX_ID_LENGTH = 512
# What logs write as the `user_id` of logged-out traffic, in lower case.
PLACEHOLDER_USER_IDS = (
    *("undefined", "null", "none", "nil", "nan", "n/a", "unknown", "anonymous", "guest", "(not set)"),
    "00000000-0000-0000-0000-000000000000",
)


def normalize_id(value: object) -> str:
    """Return `value` as the jobs store it: 7, 7.0, b"7" and " 7" are all "7". A missing id is "".

    Raises `DataError` if `value` is not a scalar, or is longer than `MAX_ID_LENGTH`.
    """
    if isinstance(value, pa.Scalar):
        value = value.as_py()
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str | UUID):
        text = str(value).strip(" ")
    elif value is None or value is pd.NA or (isinstance(value, Real | Decimal) and math.isnan(value)):
        text = ""
    elif isinstance(value, Real | Decimal):
        text = str(math.floor(value) if math.isfinite(value) and value == math.floor(value) else value)
    else:
        raise DataError(f"An id must be text or a number, and one is of type {type(value).__name__}.")
    if len(text) > MAX_ID_LENGTH:
        raise DataError(f"An id has {len(text):,} characters, and the limit is {MAX_ID_LENGTH}.")
    return text


def normalize_ids(values: Iterable[object]) -> list[str]:
    """Return `normalize_id` of each element of the iterable `values`."""
    if isinstance(values, str | bytes):
        raise DataError(f"Pass ids as a list, as in [{values[:MAX_ID_LENGTH]!r}].")
    return [
        value.strip(" ") if type(value) is str and len(value) <= MAX_ID_LENGTH else normalize_id(value)
        for value in values
    ]
