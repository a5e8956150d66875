"""Each plan's weight and bias: for a day, as rows of `plan_params`, and for a slot, as in `plan_slots`."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime, timedelta
from operator import itemgetter
from typing import TypedDict, cast

import numpy as np

from coldlift.config.blend import COLD_START_PLAN, PlanConfig
from coldlift.policy.blending.allocation import BiasSolution, solve_biases
from coldlift.policy.blending.boosting import compute_boosts, compute_final_scores
from coldlift.policy.blending.pid_controller import compute_pid_bias
from coldlift.policy.blending.slates import BlendedCandidates, Slates
from coldlift.policy.delivery.traffic_forecast import get_day_end
from coldlift.schemas.blending import PlanParameterRow

_MIN_SOLUTION_EXPOSURES, _MIN_EXPOSURE_RATIO = 200, 0.3
_TARGET_TOLERANCE = 0.05  # relative; tied scores may make the exact target unreachable


class PlanSolution(TypedDict):
    """The fields of `PlanParameterRow` that the solver sets, in the order of `BiasSolution`."""

    bias: float
    goal: float | None
    expected_share: float | None
    expected_exposures: int | None
    curve: list[float] | None


class ShareTarget(TypedDict):
    target_share: float | None
    at_least: bool


class SlotParameters(TypedDict):
    """The fields of `PlanSlotRow` that differ between the plans of one slot."""

    plan: str
    weight: float
    bias: float
    valid_until: datetime
    daily_bias: float | None
    daily_until: datetime | None


def is_plan_active(plan: PlanParameterRow, day: date) -> bool:
    return (plan["start"] or day) <= day <= (plan["end"] or day)


def build_plan_params(plans: Sequence[PlanConfig], mu_anchor: float) -> list[PlanParameterRow]:
    """Return the configured `plans` as rows of `plan_params`, with no bias solved for yet.

    The default bias of `cold_start` is `mu_anchor`, the value of an average exposure. A delivered item then
    outranks the weaker part of most slates, and pacing decides how often that happens.
    """
    return [
        PlanParameterRow(
            plan=plan.name,
            weight=plan.weight or 0.0,
            bias=mu_anchor if plan == PlanConfig(name=COLD_START_PLAN) else plan.bias or 0.0,
            target_share=plan.target_share,
            goal=None,
            expected_share=None,
            expected_exposures=None,
            at_least=plan.at_least,
            start=plan.start,
            end=plan.end,
            curve=None,
        )
        for plan in plans
    ]


def solve_plan_biases(
    plan_params: list[PlanParameterRow], tomorrow: date, slates: Slates, candidates: BlendedCandidates
) -> list[PlanParameterRow]:
    """Return `plan_params` with the biases that meet each `target_share` on the logged `candidates`.

    They are served until the next run ends, so a plan that starts a day after `tomorrow` is solved too.
    """
    solved_params, aligned, members = [*plan_params], candidates["aligned"], candidates["members"]
    weights, biases = np.array([(plan["weight"], plan["bias"]) for plan in plan_params]).T[:, :, None]
    target_shares = np.array([plan["target_share"] or 0.0 for plan in plan_params])
    at_least = np.array([plan["at_least"] for plan in plan_params])
    for day in (tomorrow, tomorrow + timedelta(1)):
        is_active = np.array([is_plan_active(plan, day) for plan in plan_params])
        indices = np.flatnonzero(is_active & (target_shares > 0))
        if all(solved_params[index]["curve"] for index in indices):
            continue
        boosts = compute_boosts(aligned, members & is_active[:, None], weights, biases)
        scores = compute_final_scores(aligned, boosts)
        solution = solve_biases(slates, scores, members[indices], target_shares[indices], at_least[indices])
        for index, plan_solution in zip(indices, to_plan_solutions(solution), strict=True):
            if not solved_params[index]["curve"]:
                solved_params[index] = {**plan_params[index], **plan_solution}
    return solved_params


def to_plan_solutions(solution: BiasSolution) -> list[PlanSolution]:
    rows = zip(*(values.tolist() for values in solution), strict=True)
    return [cast(PlanSolution, dict(zip(PlanSolution.__annotations__, row, strict=True))) for row in rows]


def reuse_previous_biases(
    plan_params: list[PlanParameterRow], previous_params: list[PlanParameterRow]
) -> tuple[list[PlanParameterRow], list[str]]:
    """Return `plan_params`, and the names of the plans that were given their solution in `previous_params`.

    That applies to a plan with unchanged settings whose new solution rests on too few exposures.
    """
    get_settings = itemgetter("plan", "target_share", "at_least", "weight")
    previous_by_settings = {get_settings(plan): plan for plan in previous_params if plan["curve"]}
    rows, reused_names = [], []
    for plan in plan_params:
        if previous := previous_by_settings.get(get_settings(plan)):
            relative_minimum = _MIN_EXPOSURE_RATIO * (previous["expected_exposures"] or 0)
            if (plan["expected_exposures"] or 0) < min(_MIN_SOLUTION_EXPOSURES, relative_minimum):
                plan = previous | {"start": plan["start"], "end": plan["end"]}
                reused_names.append(plan["plan"])
        rows.append(plan)
    return rows, reused_names


def list_unmet_target_warnings(plan_params: list[PlanParameterRow]) -> list[str]:
    """Return one warning that names every solved plan that misses its `target_share`, or no warning."""
    details = "; ".join(
        f"{plan['plan']} can have {share:.2%} of exposures, not {plan['target_share']:.2%}"
        for plan in plan_params
        if (share := plan["expected_share"]) is not None
        and (plan["goal"] != plan["target_share"] or is_off_target(plan, share, _TARGET_TOLERANCE))
    )
    advice = "Change a target_share, or retrieve other candidates."
    return [f"Not every target can be met: {details}. {advice}"] if details else []


def is_off_target(plan: ShareTarget, share: float, tolerance: float) -> bool:
    """Whether `share` misses the plan's `target_share`, if it has one, by over the relative `tolerance`."""
    excess = share / plan["target_share"] - 1 if plan["target_share"] else 0.0
    return excess < -tolerance or (excess > tolerance and not plan["at_least"])


def build_plan_slot_rows(
    plan_params: list[PlanParameterRow],
    today: date,
    timezone: str,
    valid_until: datetime,
    exposures_by_plan: Mapping[str, np.ndarray],
    traffic_by_minute: np.ndarray,
) -> list[SlotParameters]:
    """Return the parameters of the plans that are active `today`. The counts are by minute since midnight."""
    rows = list[SlotParameters]()
    for plan in (plan for plan in plan_params if is_plan_active(plan, today)):
        name, bias = plan["plan"], plan["bias"]
        if plan["curve"]:
            assert plan["target_share"] is not None and plan["goal"] is not None
            bias = compute_pid_bias(
                plan["target_share"], plan["goal"], plan["curve"], exposures_by_plan[name], traffic_by_minute
            )
        expiry = min(valid_until, get_day_end(today, timezone)) if plan["end"] == today else valid_until
        row = SlotParameters(
            plan=name, weight=plan["weight"], bias=bias, valid_until=expiry, daily_bias=None, daily_until=None
        )
        rows.append(row)
    return rows


def add_daily_parameters(
    rows: list[SlotParameters], plan_params: list[PlanParameterRow], daily_until: datetime
) -> list[SlotParameters]:
    """Return `rows` with the `daily_bias` that serving falls back to if no later slot is published.

    `cold_start` has none, because delivery of its items stops when their prices expire.
    """
    biases = {plan["plan"]: plan["bias"] for plan in plan_params if plan["plan"] != COLD_START_PLAN}
    return [
        row | {"daily_bias": biases[row["plan"]], "daily_until": daily_until}
        if row["plan"] in biases
        else row
        for row in rows
    ]


def zero_plan_boosts(rows: list[SlotParameters]) -> list[SlotParameters]:
    """Return `rows` with no boost, except for `cold_start`, whose items are paused through their prices."""
    return [row if row["plan"] == COLD_START_PLAN else row | {"weight": 0.0, "bias": 0.0} for row in rows]
