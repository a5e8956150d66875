"""Parsers for input values. Each takes a column and its Spark type, and gives null for an invalid value."""

from pyspark.sql import Column
from pyspark.sql import functions as F

from coldlift.config.dates import MAX_DATE, MIN_DATE

_MAX_AMOUNT, _MAX_VECTOR_ELEMENT = 1e12, 1e6


def parse_string(value: Column, spark_type: str) -> Column:
    """Parse an id or a label. An integer gives the same string whether it is stored as 7 or as 7.0."""
    if spark_type in ("float", "double") or spark_type.startswith("decimal"):
        integer = value.try_cast("bigint")
        value = F.when(integer == value, integer.cast("string")).when(~F.isnan(value), value.cast("string"))
    return F.nullif(F.trim(value.cast("string")), F.lit(""))


def is_blank(value: Column, spark_type: str) -> Column:
    return value.isNull() | (F.trim(value) == "") if spark_type == "string" else value.isNull()


def parse_number(value: Column, spark_type: str) -> Column:
    """Parse a finite number. True is 1 and false is 0."""
    if spark_type == "string":
        value = F.coalesce(value.try_cast("double"), value.try_cast("boolean").cast("double"))
    value = value.try_cast("double")
    return F.when(F.abs(value) < float("inf"), value)


def parse_amount(value: Column, spark_type: str) -> Column:
    """Parse a number under `_MAX_AMOUNT`. A larger one is assumed invalid, and would dominate a sum."""
    value = parse_number(value, spark_type)
    return F.when(F.abs(value) < _MAX_AMOUNT, value)


def parse_vector(value: Column, spark_type: str) -> Column:
    """Parse an array of finite numbers, or a string of them separated by `;`, `|`, `,` or spaces."""
    if not spark_type.startswith("array"):
        text = F.regexp_replace(value.cast("string"), r"^[\s\[({]+|[\s\])}]+$", "")
        # Only the separator with the highest precedence applies, so that a decimal comma never splits.
        separator = F.when(text.rlike("[;|]"), "[;|]").when(text.contains(","), ",").otherwise(r"\s+")
        value = F.when(text == "", F.array()).otherwise(F.split(text, separator))
    numbers = F.transform(value, lambda element: element.try_cast("float"))
    return F.when(F.forall(numbers, lambda number: F.abs(number) < _MAX_VECTOR_ELEMENT), numbers)


def parse_boolean(value: Column, spark_type: str) -> Column:
    """Parse true or false, yes or no, 1 or 0."""
    if spark_type == "boolean":
        return value
    value = parse_number(value, spark_type)
    return F.when(value.isin(0.0, 1.0), value == 1.0)


def parse_timestamp(value: Column, spark_type: str) -> Column:
    """Parse a time from `MIN_DATE` to `MAX_DATE`. A string with no offset is in the session's time zone."""
    if spark_type == "string":  # Spark would give today's date to a string that has only a time of day
        value = F.when(F.length(value) == 8, _to_iso_date_string(value)).otherwise(value)
        value = F.when(~F.substring(F.trim(value), 1, 4).contains(":"), value)
    value = value.try_cast("timestamp")
    return F.when(value.between(F.lit(MIN_DATE).cast("timestamp"), F.lit(MAX_DATE).cast("timestamp")), value)


def parse_date(value: Column, spark_type: str) -> Column:
    """Parse an ISO date, or one such as 20240131."""
    if spark_type == "date":
        return value
    return _to_iso_date_string(value.cast("string")).try_cast("date")


def _to_iso_date_string(text: Column) -> Column:
    return F.regexp_replace(text, r"^(\d{4})(\d\d)(\d\d)$", "$1-$2-$3")
