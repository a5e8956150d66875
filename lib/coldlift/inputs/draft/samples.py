"""The first rows of an input, and heuristics for the type of data in each column."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial
from typing import NamedTuple

from coldlift.config.base import quote_identifier
from coldlift.config.dates import MAX_DATE, MIN_DATE
from coldlift.config.inputs import normalize_column_name
from coldlift.inputs.locale_formats import DATE_ORDERS, DECIMAL_SEPARATORS, parse_locale_value
from coldlift.schemas.fields import JsonObject

_MIN_MATCH_SHARE = 0.9  # of a column's values or rows
_BOOLEAN_LITERALS = {"0", "1", "0.0", "1.0", "true", "false", "yes", "no", "y", "n", "t", "f"}
_DATE_ONLY_PATTERN = re.compile(r"\d{8}|\D*(\d+\D+){2}\d+([ T]00:00(:00)?Z?)?")
_MIN_EPOCH_SECONDS = (MIN_DATE - date(1970, 1, 1)).total_seconds()
_MAX_EPOCH_SECONDS = (MAX_DATE - date(1970, 1, 1)).total_seconds()
_EPOCH_UNIT_EXPRESSIONS = {
    1: "timestamp_seconds({})",
    10**3: "timestamp_millis(bigint({}))",
    10**6: "timestamp_micros(bigint({}))",
    10**9: "timestamp_micros(bigint({}) div 1000)",
}


@dataclass(frozen=True)
class ColumnSample:
    """The sampled values of one source column."""

    path: tuple[str, ...]  # the column's name, after those of any enclosing structs
    spark_type: str
    values: list[str]  # the non-null values, cast to strings
    row_count: int
    is_partition: bool = False

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def normalized_name(self) -> str:
        """The name in snake_case: both `userID` and `user.id` become `user_id`."""
        parts = self.path[-2:] if self.path[-1].lower() == "id" else self.path[-1:]
        name = normalize_column_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", "_".join(parts)))
        return re.sub(r"[\W_]+", "_", name).strip("_")

    @property
    def sql_reference(self) -> str:
        is_plain = all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", part) for part in self.path)
        return self.name if is_plain else quote_identifier(*self.path)

    @cached_property
    def distinct_values(self) -> set[str]:
        return {*self.values}

    @property
    def is_unique(self) -> bool:
        return len(self.distinct_values) >= _MIN_MATCH_SHARE * self.row_count

    @property
    def is_mostly_non_null(self) -> bool:
        return len(self.values) >= _MIN_MATCH_SHARE * self.row_count

    @property
    def is_scalar(self) -> bool:
        return not self.spark_type.startswith(("array", "map", "binary"))

    @property
    def is_boolean(self) -> bool:
        return self.is_mostly(lambda value: value.lower() in _BOOLEAN_LITERALS)

    @cached_property
    def is_number(self) -> bool:
        return self.is_mostly(lambda value: parse_locale_value(value).keys() & DECIMAL_SEPARATORS)

    @cached_property
    def time_expression(self) -> str | None:
        """The SQL expression that reads the column as a timestamp, or None if its values are not times."""
        if self.is_mostly(lambda value: parse_locale_value(value).keys() & DATE_ORDERS):
            return self.sql_reference
        if self.is_mostly(re.compile(r"(19|20)\d\d[01]\d[0-3]\d").fullmatch):
            return self.sql_reference if self.spark_type == "string" else f"string({self.sql_reference})"
        for units_per_second, template in _EPOCH_UNIT_EXPRESSIONS.items():
            if self.is_mostly(partial(_is_epoch_timestamp, units_per_second=units_per_second)):
                return template.format(self.sql_reference)
        return None

    @property
    def has_time_of_day(self) -> bool:
        """Whether any value of a time column is more precise than a date."""
        return not all(map(_DATE_ONLY_PATTERN.fullmatch, self.distinct_values))

    def is_mostly(self, predicate: Callable[[str], object]) -> bool:
        """Whether `predicate` holds for `_MIN_MATCH_SHARE` of about 200 evenly spaced values."""
        if not (self.is_scalar and self.values):
            return False
        values = self.values[:: max(len(self.values) // 200, 1)]
        return sum(bool(predicate(value)) for value in values) >= _MIN_MATCH_SHARE * len(values)


class InputSample(NamedTuple):
    source_config: JsonObject  # the input's config keys, such as `path` and `format`
    columns: list[ColumnSample]


def _is_epoch_timestamp(value: str, units_per_second: int) -> bool:
    number = parse_locale_value(value).get(".")
    return number is not None and _MIN_EPOCH_SECONDS <= float(number) / units_per_second < _MAX_EPOCH_SECONDS
