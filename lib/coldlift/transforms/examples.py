"""Training examples: events with their features as of the start of the event's day."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import narwhals as nw

from coldlift.config import Config
from coldlift.model.columns import (
    CATEGORY_COUNT_COLUMNS,
    COUNT_COLUMNS,
    ITEM_COUNT_COLUMNS,
    USER_COUNT_COLUMNS,
)
from coldlift.model.spec import ModelSpec
from coldlift.model.training.sampling import VALIDATION_SALT, split_at_median_hour
from coldlift.transforms import features, frames
from coldlift.transforms.counts import filter_counts
from coldlift.transforms.frames import Frame, add_hash_fraction, collect_rows, mark_broadcast

MAX_ROWS_PER_ID = 100_000  # limits the skew that a viral item or a bot causes in its shard


class FeatureSources(NamedTuple):
    """The events and counts of a range of days, with the item and user features at the end of it."""

    events: Frame
    counts: Frame
    items: Frame
    users: Frame


class SizedDataFrame(NamedTuple):
    """A frame with an estimate of its row count."""

    rows: Frame
    row_count: int


def label_events(events: Frame, items: Frame, config: Config) -> Frame:
    """Return `events` with their item's columns, `age_days`, `cold`, and `weight` (AliBoost Eq. 12)."""
    matched_weights = [
        nw.when(nw.col(column) == name).then(nw.lit(weight, nw.Float64))
        for column in ("source", "channel")
        for name, weight in config.model.source_weights.items()
    ]
    weight = nw.coalesce(*matched_weights, nw.lit(1.0)) if matched_weights else nw.lit(1.0)
    rows = events.select("day", *frames.EVENT_KEY, "exposure", "click", weight=weight)
    rows = rows.join(items.drop("date", strict=False), "item_id", "inner")
    return features.add_item_age(rows, config.stages.max_age_days)


def select_cold_events(events: Frame, items: Frame, start_date: date, config: Config) -> Frame:
    """Return the `cold` rows of `label_events`. `events` must have no `day` before `start_date`."""
    cold_items = items.filter(features.is_cold(start_date, config.stages.max_age_days))  # a far smaller join
    return label_events(events, cold_items, config).filter(nw.col("cold"))


def add_validation_hash(rows: Frame) -> Frame:
    """Add `validation_hash`, the fraction from 0 to 1 by which events are held out for the model gate."""
    return add_hash_fraction(rows, "validation_hash", VALIDATION_SALT)


def count_warm_cold_exposures(feature_sources: FeatureSources, config: Config) -> list[tuple[date, int, int]]:
    """Return each day with its number of warm exposures and of cold ones, from `counts` alone."""
    launch_dates = feature_sources.items.select("item_id", "launched_on")
    rows = filter_counts(feature_sources.counts, "item").join(launch_dates, "item_id", "inner")
    rows = features.add_item_age(rows, config.stages.max_age_days)
    rows = rows.with_columns(cold_exposures=nw.col("exposures") * nw.col("cold").cast(nw.Int64))
    totals = collect_rows(rows.group_by("day").agg(total=nw.sum("exposures"), cold=nw.sum("cold_exposures")))
    return [(row["day"], row["total"] - row["cold"], row["cold"]) for row in totals]


def split_foundation_and_head(
    feature_sources: FeatureSources, is_usable: nw.Expr, config: Config
) -> tuple[SizedDataFrame, SizedDataFrame]:
    """Split the rows of `label_events` into disjoint training sets for the foundation and for the head.

    The foundation gets all warm rows, and the oldest cold rows until it has half of the total. A cold row is
    in neither set unless it meets `is_usable`, which may read `validation_hash`.
    """
    daily_counts = count_warm_cold_exposures(feature_sources, config)
    start_date = min(day for day, _, _ in daily_counts)
    events = feature_sources.events.filter(nw.col("day") >= start_date)  # earlier ones are click history

    def add_split_columns(rows: Frame) -> Frame:
        rows = frames.add_epoch(add_validation_hash(rows), "hour", "event_time", "s")
        return rows.with_columns(nw.col("hour") // 3600)

    cold_rows = select_cold_events(events, feature_sources.items, start_date, config)
    cold_rows = add_split_columns(cold_rows).filter(is_usable)
    hourly_counts = [
        (row["hour"], row["rows"]) for row in collect_rows(cold_rows.group_by("hour").agg(rows=nw.len()))
    ]
    warm_count = sum(count for _, count, _ in daily_counts)
    # Warm rows are counted at hour 0, so that all of them go to the foundation.
    last_hour, foundation_count, head_count = split_at_median_hour([(0, warm_count), *hourly_counts])
    is_early = nw.col("hour") <= last_hour
    all_rows = add_split_columns(label_events(events, feature_sources.items, config))
    return (
        SizedDataFrame(all_rows.filter(~nw.col("cold") | (is_early & is_usable)), foundation_count),
        SizedDataFrame(cold_rows.filter(~is_early), head_count),
    )


def sample_rows(rows: Frame, fraction: float, seed: int, *key_columns: str) -> Frame:
    """Return a repeatable sample of `fraction` of `rows`, by a hash of `key_columns` or of the event."""
    if fraction >= 1:
        return rows
    rows = add_hash_fraction(rows, "sample_hash", seed, *key_columns)
    return rows.filter(nw.col("sample_hash") < fraction).drop("sample_hash")


def downsample_rows(examples: SizedDataFrame, config: Config) -> SizedDataFrame:
    """Return a sample of about `model.max_rows`, if there are more `examples`."""
    fraction = config.model.max_rows / max(examples.row_count, 1)
    # The order of the key columns makes this hash independent of the samples that are drawn from the result.
    rows = sample_rows(examples.rows, fraction, config.seed, "item_id", "user_id", "event_time")
    return SizedDataFrame(rows, min(examples.row_count, config.model.max_rows))


def cap_rows_per_key(
    examples: SizedDataFrame, key_column: str, seed: int, candidate_keys: Frame | None = None
) -> SizedDataFrame:
    """Downsample each value of `key_column` to about `MAX_ROWS_PER_ID`, or only those in `candidate_keys`."""
    rows, row_count = examples
    counted_rows = (
        rows if candidate_keys is None else rows.join(mark_broadcast(candidate_keys), key_column, "semi")
    )
    key_counts = counted_rows.group_by(key_column).agg(key_count=nw.len().cast(nw.Int64))
    key_count = nw.col("key_count")
    heavy_keys = frames.to_arrow(key_counts.filter(key_count > MAX_ROWS_PER_ID))
    if not len(heavy_keys):
        return examples
    rows = rows.join(mark_broadcast(frames.from_arrow(heavy_keys, rows)), key_column, "left")
    rows = add_hash_fraction(rows, "cap_hash", seed, "user_id", "event_time", "item_id")
    rows = rows.filter(key_count.is_null() | (nw.col("cap_hash") < MAX_ROWS_PER_ID / key_count))
    excess_count = sum(count - MAX_ROWS_PER_ID for count in heavy_keys["key_count"].to_pylist())
    return SizedDataFrame(rows.drop("key_count", "cap_hash"), row_count - excess_count)


def build_foundation_examples(rows: Frame, feature_sources: FeatureSources, spec: ModelSpec) -> Frame:
    """Return the columns of labelled `rows` that the foundation learns from.

    `item_id` is null in a cold row, so that the foundation treats a cold item like an unseen one.
    """
    return _join_click_history(rows, feature_sources, [spec]).select(
        *("event_time", "user_id", "exposure", "click", "weight", "item_tokens", "item_numbers"),
        *(["user_clicked"] if spec.uses_click_history else []),
        item_id=nw.when(~nw.col("cold")).then(nw.col("item_id")),
    )


def build_adapter_examples(rows: Frame, feature_sources: FeatureSources, spec: ModelSpec) -> Frame:
    """Add the user's columns to labelled `rows`. Counts are included only if a ranker reads them."""
    rows = _join_user_features(rows, feature_sources, [spec])
    if not spec.ranker:
        return rows.drop(COUNT_COLUMNS, strict=False)
    return compute_point_in_time_counts(rows, feature_sources.counts, feature_sources.items)


def build_head_examples(rows: Frame, feature_sources: FeatureSources, specs: Sequence[ModelSpec]) -> Frame:
    """Add every input column of `specs` to labelled `rows`, except the user's and the cold embedding."""
    rows = _join_user_features(rows, feature_sources, specs)
    return mask_item_embeddings(
        compute_point_in_time_counts(rows, feature_sources.counts, feature_sources.items)
    )


def mask_item_embeddings(rows: Frame) -> Frame:
    """Set `item_embedding` to null, as it is for an item that the foundation has not seen."""
    return rows.with_columns(item_embedding=nw.lit(None, nw.List(nw.Float32)))


def compute_point_in_time_counts(rows: Frame, counts: Frame, items: Frame) -> Frame:
    """Replace the lifetime counts in `rows` with their values at the start of each row's `day`.

    `counts` must cover that day and all later ones.
    """
    category_key = features.build_category_key()
    item_counts = filter_counts(counts, "item").select("item_id", "day", *ITEM_COUNT_COLUMNS)
    user_counts = filter_counts(counts, "user").select("user_id", "day", "exposures", "clicks")
    category_counts = item_counts.join(items.select("item_id", group=category_key), "item_id", "inner")
    category_counts = category_counts.select("group", "day", "natural_exposures", "natural_clicks")
    rows = _subtract_later_counts(rows, item_counts, ITEM_COUNT_COLUMNS)
    rows = _subtract_later_counts(rows, user_counts, USER_COUNT_COLUMNS).with_columns(group=category_key)
    return _subtract_later_counts(rows, category_counts, CATEGORY_COUNT_COLUMNS).drop("group")


def _join_user_features(rows: Frame, feature_sources: FeatureSources, specs: Sequence[ModelSpec]) -> Frame:
    users = feature_sources.users.drop("date", strict=False)
    return _join_click_history(rows, feature_sources, specs).join(users, "user_id", "inner")


def _join_click_history(rows: Frame, feature_sources: FeatureSources, specs: Sequence[ModelSpec]) -> Frame:
    if any(spec.uses_click_history for spec in specs):
        return frames.add_click_history(rows, feature_sources.events, feature_sources.items)
    return rows


def _subtract_later_counts(rows: Frame, daily_counts: Frame, total_columns: Sequence[str]) -> Frame:
    """Subtract from `total_columns` the `daily_counts` of each row's `day` and of all later days.

    The columns of `daily_counts` are a key, `day`, and then one for each of `total_columns`.
    """
    key_column, _, *count_columns = daily_counts.collect_schema().names()
    sums = {f"later_{total}": nw.sum(name) for total, name in zip(total_columns, count_columns, strict=True)}
    later_counts = daily_counts.group_by(key_column, "day").agg(**sums)
    later_counts = later_counts.with_columns(
        nw.col(*sums).cum_sum(reverse=True).over(key_column, order_by="day")
    )
    rows = rows.join(later_counts, [key_column, "day"], "inner")
    return rows.with_columns(nw.col(total) - nw.col(f"later_{total}") for total in total_columns).drop(*sums)
