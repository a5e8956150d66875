"""Parsing logs and catalogs into their standard columns, with a `reason` on each rejected row."""

from collections.abc import Sequence
from datetime import date, timedelta

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from coldlift.config.inputs import (
    SOURCE_FILE_COLUMN,
    ClickSource,
    EntitySource,
    EventSource,
    InputSource,
    LogSource,
    list_categorical_features,
    normalize_column_name,
)
from coldlift.errors import DataError
from coldlift.inputs.fields import (
    AMOUNT_TYPE,
    LABEL_TYPE,
    MALFORMED_ROW_REASON,
    NUMBER_TYPE,
    SOURCE_FILE_FIELD,
    InputField,
    parse_input,
)
from coldlift.inputs.mapping import ColumnMapper
from coldlift.inputs.values import parse_date
from coldlift.model.spec import VOCABULARY_SIZE

MAX_EMBEDDING_SIZE = 2048
_TOTAL_ROW_IDS = ("total", "totals", "grand total")


def parse_events(rows: DataFrame, source: EventSource, start_date: date, end_date: date) -> DataFrame:
    """Return the events from `start_date` to `end_date`, and those with an invalid `event_time`.

    The result has the column `file` if `rows` has `SOURCE_FILE_COLUMN` and no `event_id`.
    """
    outcomes = [
        InputField(name, f"outcome_{index}", expression, AMOUNT_TYPE, config_section="outcomes")
        for index, (name, expression) in enumerate(source.outcomes.items())
    ]
    map_entries = [column for field in outcomes for column in (F.lit(field.name), F.col(field.alias))]
    needs_file = SOURCE_FILE_COLUMN in rows.columns and not _has_column(rows, source, "event_id")
    file_fields = [SOURCE_FILE_FIELD] if needs_file else []
    rows = parse_log("inputs.events", rows, source, start_date, end_date, [*outcomes, *file_fields])
    return fill_default_channel(rows).select(
        *("user_id", "item_id", "event_id", "event_time", "channel", "source", "score", "score_model"),
        *("pay", "gmv", "reason", "row", *(field.alias for field in file_fields)),
        F.col("click").cast("int"),
        F.create_map(*map_entries).cast("map<string, double>").alias("outcomes"),
    )


def parse_log(
    config_key: str,
    rows: DataFrame,
    source: LogSource,
    start_date: date,
    end_date: date,
    extra_fields: Sequence[InputField] = (),
) -> DataFrame:
    """Return `parse_input` for the rows from `start_date` to `end_date`, or with an invalid `event_time`."""
    if source.partition_date:
        mapper = ColumnMapper(config_key, rows, source)
        partition_date = parse_date(*mapper.resolve_expression("partition_date", source.partition_date))
        margin = timedelta(days=1)  # the input may be partitioned in another time zone
        is_in_range = partition_date.between(start_date - margin, end_date + margin)
        rows = rows.where(is_in_range | partition_date.isNull())
    rows, event_date = parse_input(config_key, rows, source, extra_fields), F.to_date("event_time")
    return rows.where(event_date.between(start_date, end_date) | event_date.isNull())


def fill_default_channel(rows: DataFrame) -> DataFrame:
    return rows.withColumn("channel", F.coalesce("channel", F.lit("natural")))


def parse_clicks(rows: DataFrame, source: ClickSource, start_date: date, end_date: date) -> DataFrame:
    """Return the first click of each `event_id` in the date range, with its row count as `copies`."""
    rows = parse_log("inputs.clicks", rows, source, start_date, end_date)
    rejected_row = F.when(F.col("reason").isNotNull(), F.col("row")).alias("row")
    groups = rows.groupBy("event_id", "reason", rejected_row)
    return groups.agg(F.min("event_time").alias("event_time"), F.count("*").alias("copies"))


def join_clicks(exposures: DataFrame, click_events: DataFrame, same_day_only: bool) -> DataFrame:
    """Set `click` to 1 in the `exposures` whose `event_id` is in `click_events`, and to 0 where it is null.

    With `same_day_only`, a click on a later date than its exposure is ignored.
    """
    clicks = click_events.select("event_id", F.to_date("event_time").alias("click_date"))
    click_date = F.col("click_date")
    is_clicked = click_date <= F.to_date("event_time") if same_day_only else click_date.isNotNull()
    rows = exposures.join(clicks, "event_id", "left")
    return rows.withColumn("click", F.greatest("click", is_clicked.cast("int"), F.lit(0))).drop("click_date")


def parse_catalog(entity_type: str, rows: DataFrame, source: EntitySource) -> DataFrame:
    """Return the distinct rows of the catalog of `entity_type`, "item" or "user", with their features.

    `copies` counts identical rows. All rows of an id are rejected if they differ.
    """
    config_key, id_column = f"inputs.{entity_type}s", f"{entity_type}_id"
    field_types = dict.fromkeys(source.categorical, LABEL_TYPE) | dict.fromkeys(source.numeric, NUMBER_TYPE)
    fields = [
        InputField(name, f"feature_{index}", source.columns.get(name), field_type)
        for index, (name, field_type) in enumerate(field_types.items())
    ]
    has_vectors = _has_column(rows, source, "embedding")
    rows = parse_input(config_key, rows, source, fields)
    if has_vectors:
        rows = _validate_embedding_dimension(rows, config_key)
    features = {"category": F.col("category")} | {field.name: F.col(field.alias) for field in fields}
    labels = {name: features[name] for name in list_categorical_features(entity_type, source)}
    tokens = (_hash_to_token(name, label) for name, label in labels.items())
    numbers = (features[name] for name in source.numeric)
    rows = rows.select(
        *(name for name in (*source.REQUIRED, *source.OPTIONAL, "reason", "row") if name != "embedding"),
        (F.col("embedding") if has_vectors else F.lit(None)).alias(f"{entity_type}_vector"),
        F.array(*labels.values()).cast("array<string>").alias(f"{entity_type}_labels"),
        F.array(*tokens).cast("array<int>").alias(f"{entity_type}_tokens"),
        F.array(*numbers).cast("array<double>").alias(f"{entity_type}_numbers"),
    )
    groups = rows.groupBy([name for name in rows.columns if name != "row"])
    rows = groups.agg(F.min("row").alias("row"), F.count("*").alias("copies"))
    has_conflict = F.count("*").over(Window.partitionBy(id_column)) > 1
    conflict_reason = F.when(has_conflict, f"{id_column} is listed more than once, with different values")
    is_total = F.lit(source.format == "csv") & F.lower(id_column).isin(*_TOTAL_ROW_IDS)
    total_reason = F.when(is_total, "it is a row of totals")
    return rows.withColumn("reason", F.coalesce("reason", conflict_reason, total_reason))


def select_accepted_rows(rows: DataFrame) -> DataFrame:
    return rows.where(F.col("reason").isNull()).drop("reason", "row", "copies")


def select_rejected_rows(rows: DataFrame) -> DataFrame:
    """Return the rows that have a `reason`. `user_id`, for `forget`, is null in a malformed line."""
    user_id = F.lit(None)
    if "user_id" in rows.columns:
        user_id = F.when(F.col("reason") != MALFORMED_ROW_REASON, F.col("user_id"))
    is_undated = F.col("event_time").isNull() if "event_time" in rows.columns else F.lit(False)
    return rows.where(F.col("reason").isNotNull()).select(
        "reason", "row", user_id.cast("string").alias("user_id"), is_undated.alias("is_undated")
    )


def _has_column(rows: DataFrame, source: InputSource, name: str) -> bool:
    return name in (*source.columns, *map(normalize_column_name, rows.columns))


def _validate_embedding_dimension(rows: DataFrame, config_key: str) -> DataFrame:
    """Reject the rows whose `embedding` does not have the most frequent length. An empty one becomes null."""
    length = F.size("embedding")
    rows = rows.withColumn("embedding", F.when(length > 0, F.col("embedding")))
    dimension = rows.agg(F.mode(length, deterministic=True)).collect()[0][0] or 0
    if dimension > MAX_EMBEDDING_SIZE:
        raise DataError(
            f"{config_key}: embedding has {dimension:,} numbers, and the limit is {MAX_EMBEDDING_SIZE:,}."
        )
    reason = F.when(length != dimension, f"embedding does not have {dimension} numbers, as the others do")
    return rows.withColumn("reason", F.coalesce("reason", reason))


def _hash_to_token(feature_name: str, value: Column) -> Column:
    token = 1 + F.pmod(F.xxhash64(F.lit(feature_name), value), F.lit(VOCABULARY_SIZE - 1))
    return F.when(value.isNull(), 0).otherwise(token)
