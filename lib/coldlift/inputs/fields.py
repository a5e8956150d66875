"""The type of each standard input column, and the checks that reject a row.

A row's `reason` is part of its digest in `rejected`, so a reworded reason reports old rows again.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from coldlift.config.dates import VALID_YEARS_TEXT
from coldlift.config.inputs import CHANNELS, SOURCE_FILE_COLUMN, InputSource, ItemSource
from coldlift.errors import ConfigError
from coldlift.inputs import values
from coldlift.inputs.mapping import ColumnMapper, ColumnMapping, TypeInference
from coldlift.policy.ids import MAX_ID_LENGTH


@dataclass(frozen=True)
class _FieldType:
    parser: Callable[[Column, str], Column]
    type_inference: TypeInference
    expected_format: str | None = None  # if set, an unparsable value rejects its row


@dataclass(frozen=True)
class InputField:
    """A column to parse from an input."""

    name: str  # in the config and in messages
    alias: str  # in the parsed DataFrame
    expression: str | None  # None to read the source column called `name`
    field_type: _FieldType
    config_section: str = "columns"


def _parse_channel(value: Column, spark_type: str) -> Column:
    name = F.lower(values.parse_string(value, spark_type))
    return F.when(name.isin(*CHANNELS), name)


MALFORMED_ROW_REASON = "the line does not have the header's columns"

_TIME_FORMAT = f"a time such as 2024-01-31 18:00:00, {VALID_YEARS_TEXT}"
_NULL_SQL = "cast(null as string)"
_VECTOR_FORMAT = "a list of finite numbers under a million, such as [0.1, -0.2]"
LABEL_TYPE = _FieldType(values.parse_string, TypeInference.STRICT)
NUMBER_TYPE = _FieldType(values.parse_number, TypeInference.LENIENT)
AMOUNT_TYPE = _FieldType(values.parse_amount, TypeInference.LENIENT)
_ID_TYPE = _FieldType(values.parse_string, TypeInference.NONE)
_TIMESTAMP_TYPE = _FieldType(values.parse_timestamp, TypeInference.LENIENT, _TIME_FORMAT)
_BOOLEAN_TYPE = _FieldType(values.parse_boolean, TypeInference.LENIENT, "0, 1, true or false")
_PATH_TYPE = _FieldType(lambda path, _: path, TypeInference.NONE)
SOURCE_FILE_FIELD = InputField("file", "file", SOURCE_FILE_COLUMN, _PATH_TYPE)
_FIELD_TYPES = {
    **dict.fromkeys(("user_id", "item_id", "event_id", "seller_id", "request_id", "score_model"), _ID_TYPE),
    **dict.fromkeys(("source", "category"), LABEL_TYPE),
    **dict.fromkeys(("score", "pay", "gmv"), AMOUNT_TYPE),
    **dict.fromkeys(("event_time", "launched_at", "plan_slot"), _TIMESTAMP_TYPE),
    **dict.fromkeys(("click", "available", "shown"), _BOOLEAN_TYPE),
    "embedding": _FieldType(values.parse_vector, TypeInference.NONE, _VECTOR_FORMAT),
    "channel": _FieldType(_parse_channel, TypeInference.STRICT, "natural or boost"),
}


def build_item_column_mappings(source: ItemSource) -> dict[str, ColumnMapping]:
    """Return a mapping for each entry of `inputs.items.columns`."""
    mappings = {}
    for name, expression in source.columns.items():
        field_type = _FIELD_TYPES.get(name, NUMBER_TYPE if name in source.numeric else LABEL_TYPE)
        mappings[name] = ColumnMapping(f"inputs.items.columns.{name}", expression, field_type.type_inference)
    return mappings


def parse_input(
    config_key: str, rows: DataFrame, source: InputSource, extra_fields: Sequence[InputField] = ()
) -> DataFrame:
    """Return the standard columns of `source` and `extra_fields`, for the `rows` that meet `source.where`.

    The column `reason` says why a row is rejected, or is null. `row` has the original row as text.
    """
    mapper = ColumnMapper(config_key, rows, source)
    names = (*source.REQUIRED, *source.OPTIONAL)
    fields = [InputField(name, name, source.columns.get(name), _FIELD_TYPES[name]) for name in names]
    fields += extra_fields
    mappings = {}
    for field in fields:
        expression = field.expression or mapper.find_source_column(field.name)
        if not (expression or field.alias in source.OPTIONAL):
            raise mapper.build_missing_column_error(field.name)
        key = f"{config_key}.{field.config_section}.{field.name}"
        mappings[field.alias] = ColumnMapping(key, expression or _NULL_SQL, field.field_type.type_inference)
    mappings["keep"] = ColumnMapping(f"{config_key}.where", source.where or "true", TypeInference.STRICT)
    rows = mapper.select_columns(mappings)
    types = dict(rows.dtypes)
    if types["keep"] != "boolean":
        raise ConfigError(f"{config_key}.where is of type {types['keep']}, not a condition such as tab = 1.")

    columns, reasons = [], [F.when(F.col("malformed"), MALFORMED_ROW_REASON)]
    for field in fields:
        raw_value, spark_type, field_type = F.col(field.alias), types[field.alias], field.field_type
        _validate_spark_type(mappings[field.alias].config_key, field_type, spark_type)
        value, is_blank = field_type.parser(raw_value, spark_type), values.is_blank(raw_value, spark_type)
        columns.append(value.alias(field.alias))
        expected_format = field_type.expected_format
        if field.alias in source.REQUIRED:
            reasons.append(F.when(is_blank, f"{field.name} is missing"))
            if field_type is AMOUNT_TYPE:
                expected_format = "a finite number under a trillion"
        if expected_format:
            reasons.append(F.when(value.isNull() & ~is_blank, f"{field.name} is not {expected_format}"))
        if mappings[field.alias].expression == _NULL_SQL:
            continue
        if field.alias in ("user_id", "item_id"):
            is_too_long = F.octet_length(raw_value.cast("string")) > MAX_ID_LENGTH  # a cheap prefilter
            is_too_long &= F.length(value) > MAX_ID_LENGTH
            reasons.append(F.when(is_too_long, f"{field.name} is longer than {MAX_ID_LENGTH} characters"))
        if source.is_text and field_type in (_ID_TYPE, LABEL_TYPE):
            reasons += _build_corruption_checks(field, value)
    return rows.where("keep OR malformed").select(*columns, F.coalesce(*reasons).alias("reason"), "row")


def _build_corruption_checks(field: InputField, value: Column) -> Iterator[Column]:
    """Yield a rejection reason for each lossy conversion that can make distinct values equal."""
    is_undecodable = value.contains("\ufffd")
    yield F.when(is_undecodable, f"{field.name} is not UTF-8; name the file's encoding under options")
    if field.field_type is _ID_TYPE:
        is_rounded = value.contains("E+") & value.rlike(r"^\d([.,]\d+)?E\+\d+$")
        yield F.when(is_rounded, f"{field.name} was rounded by a spreadsheet; save that column as text")


def _validate_spark_type(config_key: str, field_type: _FieldType, spark_type: str) -> None:
    prefix = f"{config_key} is of type {spark_type}"
    if field_type is _TIMESTAMP_TYPE and not spark_type.startswith(("timestamp", "date", "string", "void")):
        raise ConfigError(
            f"{prefix}, not a timestamp. For a number, give its unit, "
            "as in timestamp_seconds(your_column) or timestamp_millis(your_column)."
        )
    if field_type.parser is values.parse_vector:
        if not re.fullmatch(r"string|void|vector|array<[\w(),]+>", spark_type):
            raise ConfigError(f"{prefix}, not a list of numbers. To ignore the column, map it to 'null'.")
    elif spark_type.startswith(("array", "map", "struct")):
        raise ConfigError(f"{prefix}. Map it to a single value, such as its first element.")
