"""Running one slot, on any backend: its prices and its plans' parameters."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import partial

import narwhals as nw

from coldlift.config import Config
from coldlift.engine.context import Metrics, RunContext
from coldlift.engine.pauses import mark_paused_items, read_active_pauses
from coldlift.engine.slot.plan_parameters import write_plan_slot
from coldlift.engine.slot.prices import PricingSlot, write_slot_prices
from coldlift.errors import StateError
from coldlift.policy.delivery.pacing import PRICE_TTL_SLOTS
from coldlift.policy.delivery.traffic_forecast import get_day_end, get_day_start, to_local_date
from coldlift.policy.pauses import is_every_item_paused
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY, RunHistory
from coldlift.transforms.frames import Frame
from coldlift.transforms.prices import deduct_deliveries


@dataclass(frozen=True)
class SlotResult:
    slot_start: datetime  # in UTC, like `valid_until`
    valid_until: datetime
    metrics: Metrics | None  # None if a later slot had begun, so that nothing was written
    warnings: list[str]


def find_pricing_date(config: Config, history: RunHistory, at: datetime) -> date:
    """Return the newest complete date before the local date of `at`.

    Raises:
        StateError: There is none, or it is so old that all of its stages have ended.
    """
    today = to_local_date(at, config.timezone)
    command = f"coldlift run --date {today - ONE_DAY}"
    pricing_date = max((run_date for run_date in history.complete_dates if run_date < today), default=None)
    if pricing_date is None:
        raise StateError(f"No day before {today} is complete, so nothing is priced. Publish one: {command}")
    if (today - pricing_date).days > config.stages.days + 1:
        raise StateError(
            f"The newest complete day is {pricing_date}. By {today} all its stages have ended, "
            f"so nothing is priced. Catch up with: {command}"
        )
    return pricing_date


def compute_slot_bounds(at: datetime, config: Config) -> tuple[datetime, datetime]:
    """Return the start and end, in UTC, of the slot that contains `at`. Slots restart at local midnight."""
    today, duration = to_local_date(at, config.timezone), timedelta(minutes=config.bidding.slot_minutes)
    midnight = get_day_start(today, config.timezone)
    start = midnight + (at - midnight) // duration * duration
    return start, min(start + duration, get_day_end(today, config.timezone))


def run_slot(context: RunContext, at: datetime, *checks: Callable[[], object]) -> SlotResult:
    """Price the slot that contains `at`, from the events before its start.

    Args:
        context: Of the date that `find_pricing_date` returns.
        at: A time with a time zone.
        checks: Are called before anything is written, unless every item is paused. They may raise.
    """
    config, inputs = context.config, context.backend.inputs
    start, end = compute_slot_bounds(at, config)
    valid_until = start + PRICE_TTL_SLOTS * timedelta(minutes=config.bidding.slot_minutes)
    active_pauses = read_active_pauses(context.backend)
    if is_every_item_paused(active_pauses):  # a broken input may be the reason, so none is read
        exposures, available_items = read_stored_exposures(context), None
    else:
        read_log = partial(inputs.read_exposures, context.date, to_local_date(start, config.timezone))
        exposures, available_items, *_ = context.run_tasks(read_log, inputs.read_available_items, *checks)
    delay_minutes = config.bidding.log_delay_minutes
    slot = PricingSlot(start, end, valid_until, delay_minutes, active_pauses, exposures, available_items)
    # If every item is paused the log was not read, so warnings about it would be unfounded.
    return write_slot(context, slot, warn_about_log=not is_every_item_paused(active_pauses))


def read_stored_exposures(context: RunContext) -> Frame:
    """Return the exposures of the published date, as `ingest` stored them."""
    return context.read_since(tables.EVENTS, context.date).filter(nw.col("exposure") == 1)


def write_slot(
    context: RunContext, slot: PricingSlot, deducted_events: Frame | None = None, warn_about_log: bool = True
) -> SlotResult:
    """Write the prices and plan parameters of `slot`. The boosts in `deducted_events` reduce the budgets."""
    is_shadow = nw.col("shadow") | context.config.stages.shadow
    items = context.read_partition(tables.CURVES).drop("date").with_columns(shadow=is_shadow)
    if slot.available_items is None:
        items = items.with_columns(available=nw.lit(True))
    else:
        flags = slot.available_items.select("item_id", available=nw.lit(True))
        items = items.join(flags, on="item_id", how="left")
    items = mark_paused_items(items, slot.active_pauses, context.backend)
    if deducted_events is not None:
        items = deduct_deliveries(items, deducted_events)
    result, _ = context.run_tasks(
        lambda: context.backend.retry_on_conflict(lambda: write_slot_prices(context, slot, items)),
        lambda: context.backend.retry_on_conflict(lambda: write_plan_slot(context, slot)),
    )
    warnings = list(result.warnings) if result and warn_about_log else []
    for condition in (command.condition for command in slot.active_pauses if command.action == "pause"):
        warnings.append(f"Boosting is paused where {condition}." if condition else "Boosting is paused.")
    return SlotResult(slot.start, slot.valid_until, result.metrics if result else None, warnings)
