"""`init`: sample the first rows of the user's inputs, and draft a config for them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from coldlift.concurrency import run_in_parallel
from coldlift.config.base import quote_identifier
from coldlift.config.inputs import CORRUPT_RECORD_COLUMN, InputSource
from coldlift.config.loading import validate_config
from coldlift.errors import ConfigError, DataError
from coldlift.inputs.draft.column_inference import InferredMapping, infer_columns
from coldlift.inputs.draft.column_names import COMMON_HEADER_NAMES, UNNAMED_COLUMN_PREFIX
from coldlift.inputs.draft.samples import ColumnSample, InputSample
from coldlift.inputs.draft.yaml_output import render_config
from coldlift.inputs.locale_formats import parse_locale_value
from coldlift.inputs.sources import read_source
from coldlift.pipeline.context import open_warehouse
from coldlift.store import session
from coldlift.store.locations import infer_source_config, is_possible_table_name
from coldlift.store.spark_errors import translate_spark_errors

_MAX_SAMPLE_ROWS = 5000


class _UnmappedSource(InputSource):
    """An input with no column mapping yet. Its CSV header is detected by common column names."""

    OPTIONAL = COMMON_HEADER_NAMES


def init(
    file: str | Path,
    events: str,
    items: str,
    users: str | None = None,
    *,
    catalog: str | None = None,
    timezone: str = "UTC",
    spark: SparkSession | None = None,
) -> dict[str, InferredMapping]:
    """Draft a config file, in shadow mode, from the first rows of each input.

    Args:
        file: The config file to create. It must not exist.
        events: The path or table name of the exposure log.
        items: The path or table name of the item catalog.
        users: The path or table name of the user catalog, if there is one.
        catalog: The catalog schema for the warehouse. By default it is a directory beside `file`.
        timezone: The IANA time zone of day boundaries, and of times that have no offset.
        spark: The session to use. By default the active one, or a new local one.

    Returns:
        The inferred mapping of each input, by name. Its `unresolved_columns` are `FILL_IN` in the file.

    Raises:
        ColdliftError: `file` exists or cannot be written, or an input is unreadable or empty.
    """
    path = Path(file).expanduser().resolve()
    if path.exists():
        raise ConfigError(f"{file} exists, and init replaces nothing. Move it, or give another --config.")
    locations = {"events": events, "items": items} | ({"users": users} if users else {})
    warehouse = {"catalog": catalog} if catalog else "warehouse"
    inputs = {name: {"path": location, "format": "parquet"} for name, location in locations.items()}
    settings = {"warehouse": warehouse, "timezone": timezone, "inputs": inputs}
    provisional_config = validate_config(settings, (), Path(), "The draft")
    spark = spark or session.get(catalog=any(map(is_possible_table_name, locations.values())))
    with open_warehouse(provisional_config, spark):  # redacts the credentials of a URI from any error
        tasks = (partial(_sample_input, spark, name, location) for name, location in locations.items())
        mappings = infer_columns(dict(zip(locations, run_in_parallel(*tasks), strict=True)))
    try:
        with path.open("x", encoding="utf-8") as stream:
            stream.write(render_config(mappings, path.parent, warehouse, timezone))
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}.") from None
    return mappings


def _sample_input(spark: SparkSession, input_name: str, location: str) -> InputSample:
    with translate_spark_errors(f"Cannot read the {input_name}", DataError):
        settings = infer_source_config(spark, location)
        source = _UnmappedSource.model_validate(settings)
        rows = read_source(spark, source)[0].drop(CORRUPT_RECORD_COLUMN)
        # A first line that contains a number or a date is data, not a header.
        if source.format == "csv" and any(map(parse_locale_value, rows.columns)):
            settings["names"] = [f"{UNNAMED_COLUMN_PREFIX}{index + 1}" for index in range(len(rows.columns))]
            rows = read_source(spark, InputSource.model_validate(settings))[0].drop(CORRUPT_RECORD_COLUMN)
        columns = _sample_columns(rows, "".join(map(unquote, rows.inputFiles()[:1])) if source.path else "")
    if not any(column.values for column in columns):
        raise DataError(f"The {input_name} have no rows to draft a config from.")
    return InputSample(settings, columns)


def _sample_columns(rows: DataFrame, file: str) -> list[ColumnSample]:
    """Return a sample of each leaf column. The path of one input `file` identifies partition columns."""
    if not (fields := list(_iterate_leaf_fields(rows.schema))):
        return []
    strings = (F.col(quote_identifier(*path)).cast("string") for path, _ in fields)
    rows = rows.select(*(column.alias(f"c{index}") for index, column in enumerate(strings)))
    sample = rows.limit(_MAX_SAMPLE_ROWS).toArrow()
    return [
        ColumnSample(path, sql_type, values.drop_null().to_pylist(), len(sample), f"/{path[0]}=" in file)
        for (path, sql_type), values in zip(fields, sample.columns, strict=True)
    ]


def _iterate_leaf_fields(schema: StructType, *parents: str) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the path and the Spark type of each field of `schema` that is not a struct."""
    for field in schema:
        if isinstance(field.dataType, StructType):
            yield from _iterate_leaf_fields(field.dataType, *parents, field.name)
        else:
            yield (*parents, field.name), field.dataType.simpleString()
