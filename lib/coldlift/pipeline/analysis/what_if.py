"""`what_if`: replay a day's requests with plans removed or changed. It writes nothing."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

import narwhals as nw
import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from coldlift.config import Config
from coldlift.config.blend import COLD_START_PLAN, PlanOverride
from coldlift.config.dates import parse_date
from coldlift.config.loading import parse_plan_overrides
from coldlift.engine.blend_log import ReplayParameters, RequestLog, load_replay_inputs
from coldlift.engine.context import RunContext
from coldlift.engine.day import ProgressCallback, ignore_progress
from coldlift.engine.jobs.plans import select_plan_members
from coldlift.errors import ConfigError, DataError
from coldlift.pipeline.context import load_job_context, open_warehouse
from coldlift.policy.blending.allocation import compute_plan_shares, solve_biases
from coldlift.policy.blending.attribution import list_replay_warnings
from coldlift.policy.blending.boosting import compute_final_scores
from coldlift.policy.blending.parameter_history import ParameterChange, select_solver_candidates
from coldlift.policy.blending.plans import list_unmet_target_warnings, to_plan_solutions
from coldlift.schemas.blending import PlanParameterRow, PlanRoiRow
from coldlift.store.run_table import read_run_history
from coldlift.store.spark_errors import translate_spark_errors
from coldlift.transforms.frames import from_arrow, mark_broadcast, union_frames
from coldlift.transforms.replay import compute_plan_roi


@dataclass(frozen=True)
class WhatIfResult:
    """Each list of rows has one for each plan, and a last one with no `plan` for all plans together."""

    date: date
    logged_rows: list[PlanRoiRow]
    changed_rows: list[PlanRoiRow]
    biases: dict[str, float]  # of the plans that were given a `target_share`
    is_assumed: bool  # no slot was served that day, so the day's own `plan_params` are the baseline
    warnings: list[str]


def what_if(
    config: Config,
    day: date | str,
    *,
    without: Collection[str] = (),
    changes: Iterable[str] = (),
    spark: SparkSession | None = None,
    progress: ProgressCallback = ignore_progress,
) -> WhatIfResult:
    """Replay the requests of a published day twice: as they were served, and with other plans.

    Args:
        config: From `coldlift.config.load`. It needs `inputs.blend_log`.
        day: A date, an ISO date, or "yesterday".
        without: The names of plans to remove.
        changes: Such as "ads.bias=0.05", for `weight`, `bias`, `target_share` or `where`. A new plan needs
            a `where`.
        spark: The session to use. By default the active one, or a new local one.
        progress: Takes the date and the job's name, and returns a context manager that is open while it runs.

    Returns:
        Each plan's exposures, cost and ROI in both replays.

    Raises:
        ColdliftError: `day` is not published or has no logged requests, or a plan or change is invalid.
    """
    run_date, overrides = parse_date(day, config.timezone), parse_plan_overrides(changes)
    with open_warehouse(config, spark) as warehouse:
        context = load_job_context(config, warehouse, read_run_history(warehouse), run_date, "attribute")
        with progress(run_date, "what if"), translate_spark_errors(f"The what-if failed for {run_date}"):
            return run_what_if(context, without, overrides)


def run_what_if(
    context: RunContext, without: Collection[str], changes: Mapping[str, PlanOverride]
) -> WhatIfResult:
    if conflicts := changes.keys() & without:
        raise ConfigError(f"{min(conflicts)} is both dropped and changed. Give one of the two.")
    request_log, served = load_replay_inputs(context)
    for name in (*without, *(name for name, change in changes.items() if not change.where)):
        if name not in served.history.plan_names:
            plan_names = ", ".join(served.history.plan_names)
            raise ConfigError(
                f"{name!r} is not a plan of {context.date}: {plan_names}. A new plan needs a where."
            )
    if not request_log.row_count:
        raise DataError(f"inputs.blend_log has no rows on {context.date}.")

    changed = _apply_overrides(context, served, without, changes)
    target_shares = {name: change.target_share for name, change in changes.items() if change.target_share}
    solved_plans = _solve_target_shares(context, request_log, changed, target_shares) if target_shares else []
    biases = {plan["plan"]: plan["bias"] for plan in solved_plans}
    history = changed.history.apply_changes({name: {"bias": bias} for name, bias in biases.items()})
    logged_rows, changed_rows = context.run_tasks(
        partial(_compute_roi_rows, request_log, served),
        partial(_compute_roi_rows, request_log, replace(changed, history=history)),
    )
    warnings = list_unmet_target_warnings(solved_plans)
    if not served.is_assumed:
        warnings += list_replay_warnings(logged_rows[-1]["replay_match"])
    return WhatIfResult(context.date, logged_rows, changed_rows, biases, served.is_assumed, warnings)


def _apply_overrides(
    context: RunContext,
    served: ReplayParameters,
    without: Collection[str],
    changes: Mapping[str, PlanOverride],
) -> ReplayParameters:
    """Return `served` with other parameters and members. A plan with a `target_share` starts at bias 0."""
    parameters = {name: ParameterChange(weight=0.0, bias=0.0) for name in without}
    for name, change in changes.items():
        parameters[name] = {} if change.weight is None else {"weight": change.weight}
        if change.bias is not None or change.target_share:
            parameters[name]["bias"] = change.bias or 0.0
    plan_items = served.plan_items
    if conditions := {name: change.where for name, change in changes.items() if change.where}:
        if COLD_START_PLAN in conditions:
            raise ConfigError(f"{COLD_START_PLAN} takes no where: its items are those that were delivered.")
        dates = mark_broadcast(from_arrow(pa.table({"date": served.history.dates}), plan_items))
        members = select_plan_members(context, conditions).join(dates, how="cross")
        plan_items = union_frames(plan_items.filter(~nw.col("plan").is_in([*conditions])), members)
    return replace(served, history=served.history.apply_changes(parameters), plan_items=plan_items)


def _solve_target_shares(
    context: RunContext,
    request_log: RequestLog,
    parameters: ReplayParameters,
    target_shares: Mapping[str, float],
) -> list[PlanParameterRow]:
    """Return a row for each plan in `target_shares`, with the bias that meets it on top of `parameters`."""
    sample = request_log.sample_requests(parameters)
    if not (sample and (solver_inputs := select_solver_candidates(*sample))):
        raise DataError(
            f"No request of {context.date} has scores with a scale, so no share can be solved for."
        )
    slates, candidates = solver_inputs
    indices = [parameters.history.plan_names.index(name) for name in target_shares]
    members, is_active = candidates["members"][indices], candidates["is_active"][indices]
    base_scores = compute_final_scores(candidates["aligned"], candidates["boosts"])
    # No bias changes the exposures that a plan got while it was inactive.
    inactive_shares = compute_plan_shares(slates, members & ~is_active, base_scores)
    targets = np.array([*target_shares.values()])
    remaining_shares = np.maximum(targets - inactive_shares, 0)
    at_least = np.isin([*target_shares], [plan.name for plan in context.config.blend.plans if plan.at_least])
    solution = solve_biases(slates, base_scores, members & is_active, remaining_shares, at_least)
    goals = np.where(solution.goals == remaining_shares, targets, solution.goals + inactive_shares)
    solutions = to_plan_solutions(solution._replace(goals=goals, shares=solution.shares + inactive_shares))
    return [
        PlanParameterRow(
            plan=name, weight=0, target_share=share, at_least=flag, start=None, end=None, **fields
        )
        for (name, share), flag, fields in zip(target_shares.items(), at_least, solutions, strict=True)
    ]


def _compute_roi_rows(request_log: RequestLog, parameters: ReplayParameters) -> list[PlanRoiRow]:
    plan_effects = request_log.replay_requests(parameters)
    return compute_plan_roi(plan_effects, parameters.history.plan_names, parameters.is_assumed)
