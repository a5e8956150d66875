"""Deriving Arrow and Spark schemas, and null handling, from the annotations of a `TypedDict`.

`spent: int` declares a field of one row, and `spent: Column[int]` a NumPy array with a value for each row.
A field may be null only if its type says so: `float | None` is NaN in an array, `date | None` is NaT and
`str | None` is None. Integer and boolean arrays have no null, so they name the value that replaces it.
"""

from collections.abc import Mapping
from datetime import date, datetime
from functools import cache
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    NamedTuple,
    TypeAliasType,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np
import pyarrow as pa


class NullAs(NamedTuple):
    """Annotates a nullable field whose nulls are `value` in an array."""

    value: int | bool


type Column[T] = np.ndarray
type Int32 = Annotated[int, pa.int32()]
type Float32 = Annotated[float, pa.float32()]
type NullAsZero[T] = Annotated[T, NullAs(0)]
type NullAsFalse = Annotated[bool, NullAs(False)]
type JsonObject = dict[str, Any]

_ARROW_TYPES = {
    str: pa.string(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    date: pa.date32(),
    datetime: pa.timestamp("us", "UTC"),
}
_SQL_TYPES = dict(
    zip(_ARROW_TYPES.values(), ("string", "boolean", "bigint", "double", "date", "timestamp"), strict=True)
) | {pa.int32(): "int", pa.float32(): "float"}


class Field(NamedTuple):
    data_type: pa.DataType
    is_nullable: bool = False
    null_value: int | bool | None = None


@cache
def get_fields(schema: type) -> dict[str, Field]:
    """Return each field of the `TypedDict` or `NamedTuple` class `schema`, in order of declaration."""
    return {name: _parse_field(hint) for name, hint in get_type_hints(schema, include_extras=True).items()}


def to_arrow_schema(schema: type) -> pa.Schema:
    """Return the Arrow schema of `schema`. Delta and Spark store every field as nullable."""
    return pa.schema({name: field.data_type for name, field in get_fields(schema).items()})


def to_sql_type(data_type: pa.DataType) -> str:
    """Return the Spark SQL name of `data_type`."""
    if pa.types.is_map(data_type):
        return f"map<{to_sql_type(data_type.key_type)}, {to_sql_type(data_type.item_type)}>"
    if pa.types.is_list(data_type):
        return f"array<{to_sql_type(data_type.value_type)}>"
    return _SQL_TYPES[data_type]


def to_columns[Schema](rows: pa.Table | pa.RecordBatch, schema: type[Schema]) -> Schema:
    """Return the fields of `schema` in `rows` as writable NumPy arrays. Integers are widened to 64 bits.

    Raises:
        ValueError: A field that `schema` declares as not nullable has a null.
    """
    columns = {}
    for name, field in get_fields(cast(type, schema)).items():
        values = rows[name].combine_chunks() if isinstance(rows, pa.Table) else rows[name]
        if values.null_count and not field.is_nullable:
            raise ValueError(
                f"{schema.__name__}.{name} is not nullable, and has {values.null_count:,} nulls."
            )
        if field.data_type == pa.int32():
            values = values.cast(pa.int64())
        if field.null_value is not None:
            values = values.fill_null(field.null_value)
        columns[name] = values.to_numpy(zero_copy_only=False, writable=True)
    return schema(**columns)


def from_columns(columns: Mapping[str, object], schema: type) -> pa.RecordBatch:
    """Return the arrays in `columns` that `schema` declares. NaN and NaT become null, and a matrix lists."""
    arrays = {}
    for name, field in get_fields(schema).items():
        values = np.asarray(columns[name])
        if values.ndim == 2:
            arrays[name] = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        else:
            arrays[name] = pa.array(values, from_pandas=True)
        arrays[name] = arrays[name].cast(field.data_type)
    return pa.record_batch(arrays)


def _parse_field(hint: Any) -> Field:
    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(hint, TypeAliasType):
        return _parse_field(hint.__value__)
    if origin is Column:
        return _parse_field(arguments[0])
    if origin is NullAsZero:
        return _parse_field(Annotated[arguments[0], NullAs(0)])
    if origin is Annotated:
        if isinstance(arguments[1], NullAs):
            return Field(_parse_field(arguments[0]).data_type, True, arguments[1].value)
        return Field(arguments[1])
    if origin in (Union, UnionType):
        return _parse_field(next(each for each in arguments if each is not NoneType))._replace(
            is_nullable=True
        )
    element_types = [_parse_field(argument).data_type for argument in arguments]
    if origin in (list, dict):
        return Field(pa.list_(*element_types) if origin is list else pa.map_(*element_types))
    return Field(_ARROW_TYPES[hint])
