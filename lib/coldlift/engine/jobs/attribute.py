"""`attribute`: replay the day's requests, to measure each plan's gain and cost, and the drift of scores."""

from functools import partial

from coldlift.engine.blend_log import ReplayParameters, RequestLog, load_replay_inputs
from coldlift.engine.context import JobResult, RunContext
from coldlift.policy.blending.attribution import list_replay_warnings
from coldlift.policy.blending.drift import compute_score_distributions, list_drift_warnings
from coldlift.schemas.blending import PlanRoiRow, ScoreDistributionRow
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY
from coldlift.transforms.frames import collect_rows
from coldlift.transforms.replay import compute_plan_roi


def run_attribute(context: RunContext) -> JobResult:
    """Write `plan_effects`, `plan_roi` and `score_distributions`, unfenced, as the date is already published.

    The result's `plan_roi` rows end with the total of all plans. There are none if the log has no rows.
    """
    request_log, parameters = load_replay_inputs(context)
    roi_rows, (distribution_rows, warnings) = context.run_tasks(
        partial(_write_plan_attribution, context, request_log, parameters),
        partial(_write_score_distributions, context, request_log, parameters),
    )
    total = roi_rows[-1]
    warnings += list_drift_warnings(distribution_rows)
    if not request_log.row_count:
        warnings.append(f"inputs.blend_log has no rows on {context.date}. Once it has, run attribute again.")
        roi_rows = []
    if not parameters.is_assumed:
        warnings += list_replay_warnings(total["replay_match"])
    totals = {name: total[name] for name in ("exposures", "replay_match", "value", "cost")}
    metrics = {name: value for name, value in totals.items() if value is not None}
    table_rows = {"plan_roi": roi_rows, "score_distributions": distribution_rows}
    return JobResult({"candidates": request_log.row_count} | metrics, warnings, table_rows=table_rows)


def _write_plan_attribution(
    context: RunContext, request_log: RequestLog, parameters: ReplayParameters
) -> list[PlanRoiRow]:
    """Return the rows of `plan_roi`, followed by their total, which is not stored."""
    backend, plan_names = context.backend, parameters.history.plan_names
    backend.replace_partition(tables.PLAN_EFFECTS, context.date, request_log.replay_requests(parameters))
    rows = compute_plan_roi(context.read_partition(tables.PLAN_EFFECTS), plan_names, parameters.is_assumed)
    stored_rows = backend.create_frame(tables.PLAN_ROI, rows[:-1] if request_log.row_count else [])
    backend.replace_partition(tables.PLAN_ROI, context.date, stored_rows)
    return rows


def _write_score_distributions(
    context: RunContext, request_log: RequestLog, parameters: ReplayParameters
) -> tuple[list[ScoreDistributionRow], list[str]]:
    """Return the rows that were written, and a warning if some candidates have no scale."""
    table, rows, warnings = tables.SCORE_DISTRIBUTIONS, [], []
    if sample := request_log.sample_requests(parameters):
        (_, candidates), plan_names = sample, parameters.history.plan_names
        start_date, end_date = context.recent_start_date - ONE_DAY, context.date - ONE_DAY
        previous_rows = collect_rows(context.read_date_range(table, start_date, end_date))
        rows = compute_score_distributions(candidates, plan_names, previous_rows, context.config.blend)
        if not (is_scaled := candidates["is_scaled"]).all():
            model = min(candidates["score_model"][~is_scaled])
            model_label = f"the score_model {model!r}" if model else "the same model, with no score_model,"
            warnings.append(
                f"{1 - is_scaled.mean():.1%} of the candidates have no scale, and are replayed unboosted. "
                f"A scale needs scores of {model_label} in inputs.events, and a request must have one model."
            )
    context.backend.replace_partition(table, context.date, context.backend.create_frame(table, rows))
    return rows, warnings
