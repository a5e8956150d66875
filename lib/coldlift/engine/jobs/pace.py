"""The daily `pace`: prices the whole next day as one slot, which is served until a shorter one begins."""

import narwhals as nw

from coldlift.engine.context import JobResult, RunContext
from coldlift.engine.pauses import read_active_pauses
from coldlift.engine.slot.prices import PricingSlot
from coldlift.engine.slot.run import read_stored_exposures, write_slot
from coldlift.policy.delivery.traffic_forecast import get_day_end, get_day_start
from coldlift.policy.pauses import is_every_item_paused
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY
from coldlift.transforms.frames import is_empty


def run_pace(context: RunContext) -> JobResult:
    next_date, timezone = context.date + ONE_DAY, context.config.timezone
    start, end = get_day_start(next_date, timezone), get_day_end(next_date, timezone)
    active_pauses, served_events = read_active_pauses(context.backend), None
    was_served = not is_empty(context.read_partition(tables.PRICES).filter(nw.col("slot") == start))
    if was_served and not is_every_item_paused(active_pauses):  # repricing must not restore spent budgets
        served_events = context.backend.inputs.read_exposures(next_date, next_date)
    slot = PricingSlot(start, end, end, 0, active_pauses, read_stored_exposures(context))
    return JobResult(warnings=write_slot(context, slot, served_events).warnings)
