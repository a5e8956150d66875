"""Reading a day's logged requests, and the plan parameters that they were blended with."""

from dataclasses import dataclass
from datetime import date
from functools import partial

import narwhals as nw

from coldlift.engine.context import RunContext
from coldlift.errors import ConfigError
from coldlift.policy.blending.alignment import AlignmentScales, build_alignment_scales
from coldlift.policy.blending.parameter_history import ParameterHistory
from coldlift.policy.blending.plans import is_plan_active
from coldlift.policy.blending.slates import BlendedCandidates, Slates
from coldlift.policy.delivery.traffic_forecast import get_day_end, get_day_start
from coldlift.schemas.blending import PlanParameterRow
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY
from coldlift.transforms.frames import Frame, add_hash_fraction, collect_rows, to_arrow
from coldlift.transforms.replay import compute_plan_effects, sort_request_candidates, to_candidate_arrays

_REQUEST_SAMPLE_ROWS = 2_000_000


@dataclass(frozen=True)
class ReplayParameters:
    history: ParameterHistory
    plan_items: Frame  # the partitions of `history.dates`
    is_assumed: bool = False  # no request was served with these parameters


@dataclass(frozen=True)
class RequestLog:
    """The accepted rows of `inputs.blend_log` on one date."""

    rows: Frame
    row_count: int
    seed: int

    def replay_requests(self, parameters: ReplayParameters) -> Frame:
        """Return the `plan_effects` of all requests under `parameters`."""
        candidates = sort_request_candidates(self.rows, parameters.plan_items, parameters.history)
        return compute_plan_effects(candidates, parameters.history)

    def sample_requests(self, parameters: ReplayParameters) -> tuple[Slates, BlendedCandidates] | None:
        """Blend a bounded hash sample of the requests on the driver. Return None if it is empty."""
        if not self.row_count:
            return None
        rows, fraction = self.rows, _REQUEST_SAMPLE_ROWS / self.row_count
        if fraction < 1:
            rows = add_hash_fraction(rows, "hash_fraction", self.seed, "request_id")
            rows = rows.filter(nw.col("hash_fraction") < fraction)
        candidates = sort_request_candidates(rows, parameters.plan_items, parameters.history)
        sample = to_arrow(candidates.head(2 * _REQUEST_SAMPLE_ROWS))
        sample = sample.sort_by(
            [("request_id", "ascending"), ("score", "descending"), ("item_id", "ascending")]
        )
        return parameters.history.blend_candidates(to_candidate_arrays(sample)) if len(sample) else None


def read_request_log(context: RunContext) -> RequestLog:
    return RequestLog(*context.backend.inputs.read_blend_log(context.date), context.config.seed)


def load_replay_inputs(context: RunContext) -> tuple[RequestLog, ReplayParameters]:
    """Return the day's requests and their parameters. Raises `ConfigError` without `inputs.blend_log`."""
    if not context.config.inputs.blend_log:
        raise ConfigError("attribute replays logged requests. Give inputs.blend_log.")
    request_log, parameters = context.run_tasks(
        partial(read_request_log, context), partial(_read_served_parameters, context)
    )
    return request_log, parameters


def build_full_day_parameters(context: RunContext, plan_params: list[PlanParameterRow]) -> ReplayParameters:
    """Assume that `plan_params`, and this date's plan members and scales, were active all day."""
    scales = build_alignment_scales(context.collect_rows(tables.ALIGNMENT))
    history = ParameterHistory.from_plan_params(plan_params, context.date, scales)
    return ReplayParameters(history, context.read_partition(tables.PLAN_ITEMS), is_assumed=True)


def _read_served_parameters(context: RunContext) -> ReplayParameters:
    """Read the slots that overlap the day. If none was ever valid, assume the day's own `plan_params`."""
    day_start = get_day_start(context.date, context.config.timezone)
    day_end, slot_start = get_day_end(context.date, context.config.timezone), nw.col("slot")
    slots = context.read_date_range(tables.PLAN_SLOTS, context.first_date, context.date - ONE_DAY)
    overlaps_day = (slot_start < day_end) & ((nw.col("valid_until") > day_start) | (slot_start >= day_start))
    rows = collect_rows(slots.filter(overlaps_day))
    if not any(row["valid_until"] > row["slot"] for row in rows):
        plans = [row for row in context.collect_rows(tables.PLAN_PARAMS) if is_plan_active(row, context.date)]
        return build_full_day_parameters(context, plans)
    start_date, end_date = min(row["date"] for row in rows), max(row["date"] for row in rows)
    history = ParameterHistory(rows, _read_alignment_scales(context, start_date, end_date))
    return ReplayParameters(history, context.read_date_range(tables.PLAN_ITEMS, start_date, end_date))


def _read_alignment_scales(
    context: RunContext, start_date: date, end_date: date
) -> dict[date, AlignmentScales]:
    rows = collect_rows(context.read_date_range(tables.ALIGNMENT, start_date, end_date))
    days = (start_date + ONE_DAY * offset for offset in range((end_date - start_date).days + 1))
    return {day: build_alignment_scales([row for row in rows if row["date"] == day]) for day in days}
