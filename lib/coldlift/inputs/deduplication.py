"""Deduplicating the event log: files that were delivered twice, and events that are already stored."""

from datetime import date

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

_EXPOSURE_COLUMNS = ("event_time", "channel", "source", "score", "score_model")
_OUTCOME_COLUMNS = ("pay", "gmv", "outcomes")
_ID_COLUMNS = ("user_id", "item_id", "event_id")
_EVENT_COLUMNS = (*_ID_COLUMNS, *_EXPOSURE_COLUMNS, *_OUTCOME_COLUMNS, "exposure", "click")


def find_duplicate_files(events: DataFrame) -> dict[str, int]:
    """Return the row count of each `file` whose events are exactly those of a file whose path sorts first.

    Files are compared by their mapped rows, so a copy may differ in name, order or compression.
    """
    row_hash = F.pmod(F.xxhash64("user_id", "item_id", "event_time", "channel", "click"), F.lit(2**32))
    files = (
        events.where(F.col("event_time").isNotNull())
        .groupBy("file")
        .agg(F.count("*").alias("row_count"), F.sum(row_hash).alias("digest"))
        .where(F.col("row_count") > 1)  # a single equal row may be a second exposure
    )
    groups = files.groupBy("row_count", "digest").agg(F.sort_array(F.collect_list("file")).alias("files"))
    return {
        file: group.row_count
        for group in groups.where(F.size("files") > 1).collect()
        for file in group.files[1:]
    }


def select_new_events(events: DataFrame, stored_events: DataFrame) -> DataFrame:
    """Return the rows that `events` adds to `stored_events`, with their `day` and `exposure`.

    Rows that share an `event_id` are one exposure, with the attributes of the first, the outcomes of the
    last, and a click if any has one. Without an id, equal rows are separate exposures, and only those beyond
    the stored count are new. A click that arrives after its exposure was stored has an `exposure` of 0.
    """
    key, has_id = ["user_id", "item_id", "identity"], F.col("event_id").isNotNull()
    identity = F.coalesce(F.concat(F.lit("#"), "event_id"), F.unix_micros("event_time").cast("string"))
    tie_breakers = (*_EXPOSURE_COLUMNS, "pay", "gmv", F.map_values("outcomes"))
    window = Window.partitionBy(*key).orderBy("event_time", F.desc("click"), *tie_breakers)
    group = window.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    merged = {"click": F.max("click")} | {name: F.last(name, ignorenulls=True) for name in _OUTCOME_COLUMNS}
    numbered = events.withColumn("identity", identity).withColumns(
        {"row_number": F.row_number().over(window)}
        | {name: F.when(has_id, value.over(group)).otherwise(F.col(name)) for name, value in merged.items()}
    )
    stored_groups = stored_events.withColumn("identity", identity).groupBy(*key)
    stored_totals = stored_groups.agg(
        F.sum("exposure").alias("stored_exposures"),
        F.sum("click").alias("stored_clicks"),
        F.min(F.struct(*_EXPOSURE_COLUMNS)).alias("stored"),
    )
    row_number = F.col("row_number")
    rows = numbered.where(~has_id | (row_number == 1)).join(stored_totals, key, "left")
    is_new = row_number > F.coalesce("stored_exposures", F.lit(0))
    is_new_click = (F.col("click") == 1) & (row_number > F.coalesce("stored_clicks", F.lit(0)))
    new_events = rows.where(is_new | is_new_click).select(
        *_ID_COLUMNS,
        *(
            F.when(is_new, F.col(name)).otherwise(F.col("stored")[name]).alias(name)
            for name in _EXPOSURE_COLUMNS
        ),
        *(F.when(is_new, F.col(name)).alias(name) for name in _OUTCOME_COLUMNS),
        is_new.cast("int").alias("exposure"),
        is_new_click.cast("int").alias("click"),
    )
    return new_events.withColumn("day", F.to_date("event_time"))


def select_new_events_in_bulk(events: DataFrame, stored_events: DataFrame, start_date: date) -> DataFrame:
    """As `select_new_events`, for many `events` from `start_date` on. It sorts only the rows that need it.

    Among rows without an `event_id`, all that follow the last stored event are new, and none is new in a
    second whose checksum is the same in `events` and `stored_events`.
    """
    has_id, second = F.col("event_id").isNotNull(), F.unix_seconds("event_time")
    last_second = stored_events.agg(F.max(second)).collect()[0][0]
    is_new = ~has_id if last_second is None else ~has_id & (second > last_second)
    events = events.withColumn("exposure", F.lit(1))
    new_events = events.where(is_new).select(*_EVENT_COLUMNS, F.to_date("event_time").alias("day"))
    undecided = events.where(~is_new)
    if last_second is None:
        return new_events.union(select_new_events(undecided, new_events.limit(0)))

    row_hash = F.pmod(F.xxhash64("user_id", "item_id", "event_time"), F.lit(2**32)) + 1
    logged_hashes, stored_hashes = (
        rows.where(~has_id).select(second, *(sign * row_hash * F.col(name) for name in ("exposure", "click")))
        for rows, sign in ((undecided, 1), (stored_events.where(F.col("day") >= start_date), -1))
    )
    groups = (
        logged_hashes.union(stored_hashes).toDF("second", "exposure_hash", "click_hash").groupBy("second")
    )
    is_changed = (F.sum("exposure_hash") != 0) | (F.sum("click_hash") != 0)
    changed_seconds = F.broadcast(groups.agg(is_changed.alias("is_changed")).where("is_changed"))
    undecided, stored_events = (
        rows.where(has_id).unionByName(
            rows.where(~has_id).join(changed_seconds, second == F.col("second"), "left_semi")
        )
        for rows in (undecided, stored_events)
    )
    return new_events.union(select_new_events(undecided, stored_events))
