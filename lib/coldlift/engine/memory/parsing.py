"""Parsing pandas frames into the columns that `coldlift.inputs.parsing` returns on Spark.

Values are converted with Arrow, whose overhead for each call is far below that of pandas or Polars.
"""

from collections.abc import Collection, Mapping

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from coldlift.config import Config
from coldlift.config.inputs import CHANNELS, BlendLogSource, EventSource, list_categorical_features
from coldlift.errors import DataError
from coldlift.model.spec import VOCABULARY_SIZE
from coldlift.policy.ids import normalize_ids
from coldlift.transforms.frames.memory import add_hash

_TIMESTAMP = pa.timestamp("us", "UTC")
_COLUMN_TYPES = {
    **dict.fromkeys(("event_time", "launched_at", "plan_slot"), _TIMESTAMP),
    **dict.fromkeys(("shown", "available"), pa.bool_()),
    **dict.fromkeys(("score", "pay", "gmv"), pa.float64()),
    "click": pa.int32(),
}  # any other standard column is text


def parse_catalog(entity_type: str, rows: pd.DataFrame, config: Config) -> pl.DataFrame:
    """Return the "item" or "user" catalog, with the features that `config.inputs` names."""
    name, source = f"{entity_type}s", getattr(config.inputs, f"{entity_type}s")
    require_columns(name, rows, source.features)
    optional_columns = [column for column in source.OPTIONAL if column != "embedding"]
    catalog = pl.DataFrame(_parse_table(name, rows, source.REQUIRED, optional_columns, config))
    ids = catalog[f"{entity_type}_id"]
    if len(duplicates := ids.filter(ids.is_duplicated())):
        raise DataError(f"{name} lists the {entity_type}_id {duplicates[0]!r} more than once.")

    def parse_features(columns: Collection[str], data_type: pa.DataType) -> list[pl.Series]:
        return [pl.Series(column, _parse_column(name, rows, column, data_type, config)) for column in columns]

    labels = parse_features(list_categorical_features(entity_type, source), pa.string())
    features = {
        "labels": (labels, pl.String),
        "tokens": (list(map(_hash_to_tokens, labels)), pl.Int32),
        "numbers": (parse_features(source.numeric, pa.float64()), pl.Float64),
    }
    lists = {
        f"{entity_type}_{part}": pl.concat_list(columns) if columns else pl.lit([], pl.List(data_type))
        for part, (columns, data_type) in features.items()
    }
    return catalog.with_columns(pl.lit(None, pl.List(pl.Float32)).alias(f"{entity_type}_vector"), **lists)


def parse_events(rows: pd.DataFrame, config: Config) -> pl.DataFrame:
    """Return events with `day`, a null `event_id`, and `outcome_NAME` for each outcome of the config.

    An outcome is read from the column that it is mapped to, or else from the column of its own name.
    """
    columns = {"event_id": pa.nulls(len(rows), pa.string())}
    for name, mapped_name in config.inputs.events.outcomes.items():
        column = mapped_name if mapped_name in rows else name
        columns[f"outcome_{name}"] = _parse_column("events", rows, column, pa.float64(), config)
    return _parse_log("events", rows, EventSource, columns, config)


def parse_requests(rows: pd.DataFrame, config: Config) -> pl.DataFrame:
    """Return rows of the blend log, with `day`."""
    return _parse_log("requests", rows, BlendLogSource, {}, config)


def _parse_log(
    name: str,
    rows: pd.DataFrame,
    source: type[EventSource | BlendLogSource],
    extra_columns: Mapping[str, pa.Array],
    config: Config,
) -> pl.DataFrame:
    columns = _parse_table(name, rows, source.REQUIRED, source.OPTIONAL, config) | dict(extra_columns)
    columns["channel"] = pc.utf8_lower(columns["channel"]).fill_null("natural")
    if unknown_channels := set(columns["channel"].unique().to_pylist()) - set(CHANNELS):
        raise DataError(f"{name}: channel must be natural or boost, not {min(unknown_channels)!r}.")
    columns["day"] = columns["event_time"].cast(pa.timestamp("us", config.timezone)).cast(pa.date32())
    return pl.DataFrame(pa.table(columns))


def _parse_table(
    name: str, rows: pd.DataFrame, required: Collection[str], optional: Collection[str], config: Config
) -> dict[str, pa.Array]:
    require_columns(name, rows, required)
    columns = {
        column: _parse_column(name, rows, column, _COLUMN_TYPES.get(column, pa.string()), config)
        for column in (*required, *optional)
    }
    for column in required:
        if null_count := columns[column].null_count:
            raise DataError(f"{name}: {column} is missing in {null_count:,} of {len(rows):,} rows.")
    return columns


def require_columns(name: str, rows: pd.DataFrame, columns: Collection[str]) -> None:
    if missing := [column for column in columns if column not in rows]:
        raise DataError(f"{name} has no column {missing[0]}. It has: {', '.join(map(str, rows.columns))}.")


def _parse_column(
    name: str, rows: pd.DataFrame, column: str, data_type: pa.DataType, config: Config
) -> pa.Array:
    """Return nulls if `rows` lacks `column`. As on Spark, blank text and an infinite number are null."""
    if column not in rows:
        return pa.nulls(len(rows), data_type)
    try:
        if data_type == pa.string():
            return _parse_text(rows[column])
        values = pa.array(rows[column])
        if values.null_count == len(values):
            return pa.nulls(len(rows), data_type)
        if data_type == _TIMESTAMP:
            return _parse_timestamps(values, config.timezone)
        numbers = values.cast(pa.float64(), safe=False)
        if data_type != pa.float64() and not set(numbers.unique().to_pylist()) <= {0, 1, None}:
            raise ValueError("it must be 0, 1, true or false.")
        return pc.if_else(pc.is_finite(numbers), numbers, None).cast(data_type)
    except (DataError, pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise DataError(f"{name}: cannot read {column}: {str(error).splitlines()[0]}") from error


def _parse_text(values: pd.Series) -> pa.Array:
    can_cast = pd.api.types.infer_dtype(values) in ("string", "integer", "boolean")
    text = pa.array(values if can_cast else normalize_ids(values.tolist()))
    text = pc.ascii_trim(text.cast(pa.string()), " ")
    return pc.if_else(pc.equal(text, ""), None, text)


def _parse_timestamps(values: pa.Array, timezone: str) -> pa.Array:
    """A time without a zone is in `timezone`."""
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        raise ValueError("it is a number, not a time.")
    if not pa.types.is_timestamp(values.type):
        has_offset = pd.Timestamp(values.drop_null()[0].as_py()).tzinfo is not None  # offsets may differ
        values = pa.array(pd.to_datetime(values.to_pandas(), format="ISO8601", utc=has_offset))
    if not values.type.tz:
        values = pc.assume_timezone(values, timezone, ambiguous="earliest", nonexistent="latest")
    return values.cast(_TIMESTAMP, safe=False)


def _hash_to_tokens(labels: pl.Series) -> pl.Series:
    """Return the tokens that Spark computes for the feature `labels.name`. A null label is token 0."""
    rows = add_hash(pl.LazyFrame({"label": labels.fill_null("")}), "hash", labels.name, ["label"])
    tokens = pl.when(labels.is_null()).then(0).otherwise(1 + pl.col("hash") % (VOCABULARY_SIZE - 1))
    return rows.collect().select(tokens.cast(pl.Int32)).to_series()
