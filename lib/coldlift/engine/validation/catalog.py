"""Checking the catalogs against the event log, the previous run, and the config's conditions."""

from collections.abc import Mapping
from datetime import date

import narwhals as nw

from coldlift.config import Config
from coldlift.engine.inputs import Inputs
from coldlift.engine.validation.volume import EventProfile
from coldlift.errors import DataError
from coldlift.transforms.features import is_cold
from coldlift.transforms.frames import Frame, collect_rows, count_rows, join_outer

_MAX_UNLISTED_EVENT_SHARE = 0.1
_MIN_LOST_ITEMS, _MAX_LOST_ITEM_SHARE = 20, 0.25


def check_id_match_rates(profile: EventProfile, catalogs: Mapping[str, Frame]) -> list[str]:
    """Raise `DataError` if one of `catalogs` has no id of the events. Warn if many items are not listed."""
    for entity_type, match_rate in profile.id_match_rates.items():
        if not match_rate:
            column, frames = f"{entity_type}_id", (profile.events, catalogs[entity_type])
            event_id, catalog_id = (collect_rows(rows.select(nw.min(column)))[0][column] for rows in frames)
            raise DataError(
                f"No {column} of inputs.events, such as {event_id!r}, is in inputs.{entity_type}s, "
                f"{f'which has ids such as {catalog_id!r}' if catalog_id else 'which is empty'}. "
                f"Check that both map {column} to the same ids, spelled the same way."
            )
    if (unlisted_share := 1 - profile.id_match_rates.get("item", 1)) > _MAX_UNLISTED_EVENT_SHARE:
        return [f"{unlisted_share:.0%} of events are of items that are not in inputs.items."]
    return []


def check_catalog_size(previous_items: Frame, catalog_rows: Frame, run_date: date, config: Config) -> None:
    """Raise `DataError` if `catalog_rows` has far fewer items, or cold items, than `previous_items` had."""
    if not config.quality.min_volume_ratio:
        return
    previous = previous_items.filter("listed").select(
        "item_id", was_cold=is_cold(run_date, config.stages.max_age_days)
    )
    rows = join_outer(previous, catalog_rows.select("item_id", is_listed=nw.lit(True)), "item_id")
    was_cold, is_listed = nw.col("was_cold"), nw.col("is_listed")
    totals = rows.select(
        was_cold.count().alias("previous items"),
        is_listed.count().alias("items"),
        was_cold.cast(nw.Int64).sum().alias("previous cold items"),
        (is_listed & was_cold.fill_null(True)).cast(nw.Int64).sum().alias("cold items"),
    )
    (counts,) = collect_rows(totals)
    for name in ("items", "cold items"):
        previous_count, count = counts[f"previous {name}"], counts[name]
        if previous_count - count >= max(_MIN_LOST_ITEMS, _MAX_LOST_ITEM_SHARE * previous_count):
            raise DataError(
                f"inputs.items has {count:,} {name}, against {previous_count:,} at the previous run. If it "
                "is still loading, run again later. If they were removed, accept it: "
                f"coldlift run --date {run_date} --set quality.min_volume_ratio=0"
            )


def mark_eligible_items(items: Frame, config: Config, inputs: Inputs) -> Frame:
    """Add `eligible` to `items`. Every condition is evaluated now, so that none fails after a write."""
    with inputs.translate_condition_errors():
        if config.blend.conditions:
            count_rows(inputs.match_conditions(config.blend.conditions, "blend.plans.{}.where"))
        if not config.stages.eligible:
            return items.with_columns(eligible=nw.lit(True))
        count_rows(matches := inputs.match_conditions({"eligible": config.stages.eligible}, "stages.{}"))
    rows = items.join(matches, on="item_id", how="left")
    return rows.with_columns(eligible=~nw.col("plan").is_null()).drop("plan")
