"""`plans`: select each plan's items, and solve for the biases that meet its target share."""

from collections.abc import Mapping

import narwhals as nw

from coldlift.engine.blend_log import build_full_day_parameters, read_request_log
from coldlift.engine.context import JobResult, RunContext
from coldlift.policy.blending import plans
from coldlift.policy.blending.parameter_history import select_solver_candidates
from coldlift.schemas.blending import PlanParameterRow
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY
from coldlift.transforms.frames import Frame, collect_rows


def run_plans(context: RunContext) -> JobResult:
    """Write `plan_items` and `plan_params`."""
    conditions, item_counts, warnings = context.config.blend.conditions, {}, []
    context.write_partition(tables.PLAN_ITEMS, select_plan_members(context, conditions))
    if conditions:
        counts = context.read_partition(tables.PLAN_ITEMS).group_by("plan").agg(item_count=nw.len())
        item_counts = {row["plan"]: row["item_count"] for row in collect_rows(counts)}
    mu_anchor = context.record.metrics["align"]["mu_anchor"]
    plan_params = plans.build_plan_params(context.config.blend.all_plans, mu_anchor)
    ongoing_plans = _select_ongoing_plans(context, plan_params)
    empty_plans = conditions.keys() - item_counts.keys()
    if names := [plan["plan"] for plan in ongoing_plans if plan["plan"] in empty_plans]:
        warnings.append(f"No item of inputs.items meets the where of {', '.join(names)}.")
    if any(plan["target_share"] for plan in ongoing_plans):
        plan_params, solver_warnings = _solve_plan_parameters(context, plan_params)
        warnings += solver_warnings
    context.write_rows(tables.PLAN_PARAMS, plan_params)
    return JobResult({"plans": len(plan_params), "items": sum(item_counts.values())}, warnings)


def select_plan_members(context: RunContext, conditions: Mapping[str, str]) -> Frame:
    """Return `plan` and `item_id` for each listed item that meets the SQL condition of that plan."""
    if not conditions:
        return context.backend.create_frame(tables.PLAN_ITEMS, [])
    listed_items = context.read_partition(tables.ITEM_FEATURES).filter(nw.col("listed")).select("item_id")
    matches = context.backend.inputs.match_conditions(conditions, "blend.plans.{}.where")
    return matches.join(listed_items, on="item_id", how="semi")


def _solve_plan_parameters(
    context: RunContext, plan_params: list[PlanParameterRow]
) -> tuple[list[PlanParameterRow], list[str]]:
    """Return `plan_params` with solved or reused biases, and warnings."""
    warnings = []
    sample = read_request_log(context).sample_requests(build_full_day_parameters(context, plan_params))
    if sample and (solver_inputs := select_solver_candidates(*sample)):
        plan_params = plans.solve_plan_biases(plan_params, context.date + ONE_DAY, *solver_inputs)
    else:
        warnings.append(
            f"inputs.blend_log has no request on {context.date} that showed an item and whose scores have a "
            "scale, so no target_share can be solved for."
        )
    previous_params = context.collect_rows(tables.PLAN_PARAMS, context.date - ONE_DAY)
    plan_params, reused_names = plans.reuse_previous_biases(plan_params, previous_params)
    ongoing_plans = _select_ongoing_plans(context, plan_params)
    if names := ", ".join(plan["plan"] for plan in ongoing_plans if plan["plan"] in reused_names):
        warnings.append(f"These plans have too few logged candidates, and keep their last bias: {names}.")
    return plan_params, warnings + plans.list_unmet_target_warnings(ongoing_plans)


def _select_ongoing_plans(context: RunContext, plan_params: list[PlanParameterRow]) -> list[PlanParameterRow]:
    """Return the plans that do not end by this date, including those that have not started."""
    return [plan for plan in plan_params if not plan["end"] or plan["end"] > context.date]
