"""Normalizing the string columns of CSV and JSON inputs whose numbers or dates are in a locale format.

An input that has none costs one aggregation, and runs no Python UDF.
"""

from collections.abc import Collection
from functools import partial

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from coldlift.config.base import quote_identifier
from coldlift.config.inputs import InputSource
from coldlift.errors import DataError
from coldlift.inputs import locale_formats
from coldlift.inputs.locale_formats import DATE_ORDERS, DECIMAL_SEPARATORS, FormatGroup, infer_locale_formats

_AMBIGUOUS_THOUSANDS_PATTERN = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
_DECIMAL_COMMA_PATTERN = r"^[+-]?[\d.]+,(\d\d?|\d{4,})$"
_NUMBER_OR_DATE_PREFIX_PATTERN = r"(?iU)^([\d+\u2212-]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"


def normalize_locale_columns(
    rows: DataFrame,
    typed_columns: Collection[str],
    candidate_columns: Collection[str],
    source: InputSource,
    config_key: str,
) -> dict[str, Column]:
    """Return, by name, a normalized expression for each column of `rows` that needs one.

    `typed_columns` are mapped to numbers or timestamps, and `candidate_columns` may hold either.
    Raises `DataError` if a format is ambiguous, or if most values of a typed column match none.
    """
    if not (names := sorted({*typed_columns, *candidate_columns})):
        return {}
    aggregations = (_build_format_counts(name, name in typed_columns) for name in names)
    column_counts = dict(zip(names, rows.agg(*aggregations).collect()[0], strict=True))
    ambiguous_names = [name for name, counts in column_counts.items() if 0 < counts.grouped == counts.dotted]
    if not (ambiguous_names and (source.decimal == "," or _has_decimal_commas(rows))):
        ambiguous_names = []  # with no decimal comma in the input, the dot in 1.234 is a decimal point
    replacements = {}
    for name, counts in column_counts.items():
        if not (counts.localized or name in ambiguous_names):
            continue
        value, label = F.col(quote_identifier(name)), f"{config_key}: {name}"
        max_unparsable_count = counts.non_null / 2 if name in typed_columns else counts.non_null
        groups = _group_values_by_format(rows, value, max_unparsable_count, label)
        formats: list[str] = []
        for choices, option in ((DECIMAL_SEPARATORS, source.decimal), (DATE_ORDERS, source.date_order)):
            formats += [option] if option else infer_locale_formats(choices, groups, counts.non_null, label)
        normalize_value = partial(locale_formats.normalize_locale_value, locale_formats=formats)
        replacements[name] = F.udf(normalize_value, "string", useArrow=False)(value)
    return replacements


def _build_format_counts(column_name: str, is_typed: bool) -> Column:
    value = F.col(quote_identifier(column_name))
    conditions = {
        "localized": _is_locale_formatted(value, is_typed),
        "dotted": value.contains("."),
        "grouped": value.contains(".") & value.rlike(_AMBIGUOUS_THOUSANDS_PATTERN),
        "non_null": value.isNotNull(),
    }
    return F.struct(*(F.count_if(condition).alias(name) for name, condition in conditions.items()))


def _has_decimal_commas(rows: DataFrame) -> bool:
    """Whether any string column, mapped or not, has a value that can only be read with a decimal comma."""
    strings = F.array(*(quote_identifier(name) for name, spark_type in rows.dtypes if spark_type == "string"))
    return not rows.where(F.exists(strings, lambda value: value.rlike(_DECIMAL_COMMA_PATTERN))).isEmpty()


def _is_locale_formatted(value: Column, is_typed: bool) -> Column:
    is_timestamp = value.rlike(r"^\d{4}-") & value.try_cast("timestamp").isNotNull()
    is_localized = value.try_cast("double").isNull() & ~is_timestamp & value.rlike(r"(?U)\d")
    return is_localized if is_typed else is_localized & value.rlike(_NUMBER_OR_DATE_PREFIX_PATTERN)


def _group_values_by_format(
    rows: DataFrame, value: Column, max_unparsable_count: float, column_label: str
) -> list[FormatGroup]:
    def match_formats(text: str) -> tuple[list[str], bool]:
        results = locale_formats.parse_locale_value(text)
        return [*results], len({*results.values()}) > 1

    match_udf = F.udf(match_formats, "formats array<string>, is_ambiguous boolean", useArrow=False)
    values = rows.groupBy(value.alias("value")).count().dropna().withColumn("match", match_udf("value"))
    localized_count = F.when(_is_locale_formatted(F.col("value"), True), F.col("count"))
    example = F.coalesce(F.min(F.when(localized_count > 0, F.col("value"))), F.min("value"))
    aggregations = (example.alias("example"), F.sum("count"), F.sum(localized_count).alias("localized_count"))
    groups = values.groupBy("match.formats", "match.is_ambiguous").agg(*aggregations).collect()
    for group in groups:
        if not group.formats and (group.localized_count or 0) > max_unparsable_count:
            raise DataError(
                f"{column_label} has values such as {group.example!r}, which are neither numbers nor times. "
                "Save them as plain numbers or ISO timestamps, or map the column with an expression."
            )
    return [FormatGroup(*group[:4]) for group in groups]
