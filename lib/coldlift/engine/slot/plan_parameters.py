"""The plans' parameters for one slot: the published ones, adjusted by the day's exposures so far."""

from collections import defaultdict
from datetime import datetime
from functools import partial

import narwhals as nw
import numpy as np

from coldlift.engine.context import RunContext
from coldlift.engine.pauses import mark_paused_items
from coldlift.engine.slot.prices import PricingSlot
from coldlift.policy.blending.plans import add_daily_parameters, build_plan_slot_rows, zero_plan_boosts
from coldlift.policy.delivery.traffic_forecast import get_day_end, get_day_start, to_local_date
from coldlift.policy.pauses import has_global_pause, is_every_item_paused
from coldlift.store import tables
from coldlift.transforms.counts import deduplicate_exposures
from coldlift.transforms.frames import (
    add_hash_fraction,
    collect_rows,
    is_empty,
    select_distinct,
    union_frames,
)
from coldlift.transforms.prices import add_minute

_MAX_SAMPLED_EVENTS_PER_DAY = 10_000_000  # enough to estimate a share
_ALL_TRAFFIC = ""  # in place of a plan's name


def write_plan_slot(context: RunContext, slot: PricingSlot) -> None:
    """Write `plan_slots` and `plan_exclusions`, unless a later slot has begun and this one is history."""
    config, backend = context.config, context.backend
    is_later = (nw.col("slot") > slot.start) & (nw.col("slot") <= backend.get_time())
    parameters, is_latest = context.run_tasks(
        lambda: context.collect_rows(tables.PLAN_PARAMS),
        lambda: is_empty(backend.read_table(tables.PLAN_SLOTS).filter(is_later)),
    )
    if not (parameters and is_latest):
        return
    today = to_local_date(slot.start, config.timezone)
    controlled_plans = [plan["plan"] for plan in parameters if plan["curve"]]
    counts = _count_plan_exposures(context, slot, controlled_plans, get_day_start(today, config.timezone))
    valid_until = slot.start if config.stages.shadow else slot.valid_until
    rows = build_plan_slot_rows(parameters, today, config.timezone, valid_until, counts, counts[_ALL_TRAFFIC])
    if has_global_pause(slot.active_pauses):
        rows = zero_plan_boosts(rows)
    elif not config.stages.shadow:
        rows = add_daily_parameters(rows, parameters, get_day_end(today, config.timezone))
    has_members = len(parameters) > 1  # `cold_start` has no rows in `plan_items`
    if has_members and not is_every_item_paused(slot.active_pauses):
        _write_exclusions(context, slot)
    constants = {"slot": slot.start, "pauses_applied_at": slot.pauses_applied_at}
    slot_rows = [{**row, **constants, "edition": context.record.edition} for row in rows]
    backend.replace_slot(
        tables.PLAN_SLOTS, context.date, backend.create_frame(tables.PLAN_SLOTS, slot_rows), slot.start
    )


def _write_exclusions(context: RunContext, slot: PricingSlot) -> None:
    """Write the members of plans that are paused or unavailable, and so must get no boost."""
    if (available_items := slot.available_items) is None:
        available_items = context.read_partition(tables.ITEM_FEATURES).filter(nw.col("available"))
    members = select_distinct(context.read_partition(tables.PLAN_ITEMS), "item_id")
    members = members.join(
        available_items.select("item_id", available=nw.lit(True)), on="item_id", how="left"
    )
    members = mark_paused_items(members, slot.active_pauses, context.backend)
    excluded = members.filter(nw.col("paused") | nw.col("available").is_null()).select("item_id")
    if not is_empty(union_frames(excluded, context.read_partition(tables.PLAN_EXCLUSIONS).select("item_id"))):
        context.backend.replace_partition(tables.PLAN_EXCLUSIONS, context.date, excluded)


def _count_plan_exposures(
    context: RunContext, slot: PricingSlot, plan_names: list[str], midnight: datetime
) -> dict[str, np.ndarray]:
    """Return the sampled exposures per minute since `midnight`, of `plan_names` and of `_ALL_TRAFFIC`."""
    minute_count = int((slot.start - midnight).total_seconds()) // 60
    counts = defaultdict[str, np.ndarray](partial(np.zeros, minute_count))
    if not (plan_names and minute_count):
        return counts
    exposures = slot.exposures.filter(nw.col("event_time").is_between(midnight, slot.start, closed="left"))
    assert context.record.usual_traffic  # `stages` sets it before a date is published
    if (sample_share := _MAX_SAMPLED_EVENTS_PER_DAY / sum(context.record.usual_traffic)) < 1:
        exposures = add_hash_fraction(exposures, "hash_fraction", context.config.seed, "user_id", "item_id")
        exposures = exposures.filter(nw.col("hash_fraction") < sample_share)
    members = context.read_partition(tables.PLAN_ITEMS).filter(nw.col("plan").is_in(plan_names))
    # Each exposure joins one row for each of its plans, and exactly one whose `plan` is null.
    members = union_frames(members.select("item_id", "plan"), select_distinct(members, "item_id"))
    rows = deduplicate_exposures(exposures).join(members, on="item_id", how="left")
    groups = add_minute(rows, "minute", "event_time", midnight).group_by("plan", "minute")
    for row in collect_rows(groups.agg(count=nw.len())):
        counts[row["plan"] or _ALL_TRAFFIC][row["minute"]] = row["count"]
    return counts
