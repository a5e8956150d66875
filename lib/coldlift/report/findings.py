"""The report's conclusions: whether boosting is working, and which problems need an operator's attention."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from coldlift.model.training.gate import has_significant_click_gap
from coldlift.policy import RECENT_DAYS
from coldlift.policy.blending.attribution import list_replay_warnings
from coldlift.policy.blending.drift import list_drift_warnings
from coldlift.policy.blending.plans import is_off_target
from coldlift.policy.holdouts import HOLDOUT_UNITS, get_holdout_share
from coldlift.policy.metrics.lift import list_lift_warnings, select_overall_lift
from coldlift.policy.pauses import has_global_pause
from coldlift.report.data import ReportData
from coldlift.report.formatting import format_estimate, format_interval, get_effect_sign
from coldlift.schemas.metrics import LiftRow

_MAX_PACING_DEVIATION, _MAX_SHARE_DEVIATION = 0.25, 0.1
_MAX_STARVED_SHARE = 0.2  # of the trials that ended
_MIN_SAMPLE_SIZE = 10  # trials or clicks, below which a ratio is mostly noise
_DELIVERED_HEADLINE = "Boosts are being delivered"
# The `unit` and `max_age_days` of the rows of `lift` that decide the assessment.
_ITEM_LIFT_KEY, _USER_NEW_ITEM_LIFT_KEY, _PLATFORM_LIFT_KEY = ("item", None), ("user", 30), ("user", None)
_LIFT_LABELS = {
    _ITEM_LIFT_KEY: "Clicks of new items, against held-out items",
    _USER_NEW_ITEM_LIFT_KEY: "Clicks on items under 30 days old, against held-out users",
    _PLATFORM_LIFT_KEY: "All clicks on the platform, against held-out users",
}


class Assessment(NamedTuple):
    status: Literal["good", "open", "bad"]  # a CSS class of the page; "open" means inconclusive
    headline: str
    evidence: list[str]


class Finding(NamedTuple):
    section: str  # the id of a section of the page
    text: str


def assess_boosting(data: ReportData) -> Assessment:
    """Return the report's headline. Only a valid holdout can make its status "good"."""
    if data.record.is_shadow:
        evidence = ["Trials run on natural traffic, to show what the policy would do."]
        return Assessment("open", "Shadow mode: nothing is being boosted", evidence)
    if has_global_pause(data.pauses):
        return Assessment("bad", "Boosting is paused", ["Run coldlift resume to start it again."])
    if data.ecosystem[-1]["boosted_views"]:
        return _assess_lift(data)
    if target := data.sum_pacing_column("target"):
        evidence = [f"Trials were to get {target:,} views, and the log shows none."]
        return Assessment("bad", "Boosting is not reaching users", evidence)
    evidence = [f"{data.count_items('active'):,} trials run on the next day."]
    return Assessment("open", "Nothing was due to be boosted yet", evidence)


def _assess_lift(data: ReportData) -> Assessment:
    """Judge by clicks, because a boost increases views whether or not users want the item."""
    lifts = _select_valid_click_lifts(data)
    evidence = [_format_evidence(label, lifts[key]) for key, label in _LIFT_LABELS.items() if key in lifts]
    signs = {key: get_effect_sign(lifts[key]) if key in lifts else 0 for key in _LIFT_LABELS}
    # The item holdout takes precedence, because only it measures the natural traffic that a trial earns.
    item_sign, platform_sign = (
        signs[_ITEM_LIFT_KEY] or signs[_USER_NEW_ITEM_LIFT_KEY],
        signs[_PLATFORM_LIFT_KEY],
    )
    if _PLATFORM_LIFT_KEY not in lifts:
        evidence.append("What the platform gains or pays is not known. That takes a sound user holdout.")
    if platform_sign > 0:
        return Assessment("good", "Boosting is working", evidence)
    if item_sign > 0 and platform_sign < 0:
        return Assessment("open", "Boosting helps new items, and costs the platform clicks", evidence)
    if item_sign > 0:
        return Assessment("good", "Boosting is working for new items", evidence)
    if item_sign < 0 or platform_sign < 0:
        return Assessment("bad", "Boosting is losing clicks", evidence)
    if not lifts and any(_check_holdouts(data)):
        return Assessment("bad", f"{_DELIVERED_HEADLINE}; their holdout cannot be trusted", evidence)
    if data.lift:
        return Assessment("open", f"{_DELIVERED_HEADLINE}; their effect is not clear yet", evidence)
    advice = "Set experiment.item_holdout and experiment.user_holdout to measure it."
    if any(get_holdout_share(unit, data.record.experiment) for unit in HOLDOUT_UNITS):
        advice = "No lift has been measured for the holdouts yet."
    return Assessment("open", f"{_DELIVERED_HEADLINE}; their effect is not measured", [advice])


def _select_valid_click_lifts(data: ReportData) -> dict[tuple[str, int | None], LiftRow]:
    """Return the click lifts in `_LIFT_LABELS` that have an estimate, and whose holdout has no warning."""
    rows = (row for row in data.lift if row["measure"] == "clicks" and row["category"] is None)
    return {
        key: row
        for row in rows
        if (key := (row["unit"], row["max_age_days"])) in _LIFT_LABELS
        and format_estimate(row)
        and not list_lift_warnings(select_overall_lift(data.lift, row["unit"])["views"])
    }


def _format_evidence(label: str, row: LiftRow) -> str:
    interval = f"95% interval {format_interval(row)}" if format_interval(row) else "too few for an interval"
    if get_effect_sign(row):
        return f"{label}: {format_estimate(row)} ({interval})."
    return f"{label}: not clear yet ({format_estimate(row)}; {interval})."


def list_findings(data: ReportData) -> list[Finding]:
    """Return the problems that need attention, the most urgent first."""
    messages = {
        "day": _check_run(data),
        "lift": _check_holdouts(data),
        "pacing": _check_pacing(data),
        "funnel": _check_funnel(data),
        "calibration": _check_model(data),
        "ecosystem": _check_disturbance(data),
        "plans": _check_plans(data),
        "drift": list_drift_warnings(data.latest_distributions),
    }
    return [Finding(section, text) for section, texts in messages.items() for text in texts]


def _check_run(data: ReportData) -> Iterator[str]:
    if run_date := min(data.unfinished_dates, default=None):
        yield f"The run of {run_date} has not finished. If it is not still going, run it again."
    for pause in (command for command in data.pauses if command.action == "pause"):
        subject = f"Items where {pause.condition} are" if pause.condition else "All boosting is"
        yield f"{subject} paused since {pause.at:%F %R} UTC{f' ({pause.reason})' if pause.reason else ''}."
    if data.record.is_incomplete:
        yield "The day's log was not whole, so its figures are too low, and it gave no verdicts."
    if data.record.is_blind:
        yield "No event of the day has channel = 'boost'. Check that serving delivers, and logs the channel."
    if row_count := data.record.metrics["ingest"].get("rejected"):
        yield f"Rows of the inputs that were rejected: {row_count:,}. The table rejected has the reasons."
    if not data.record.mlflow_run_id:
        yield "The day is not in MLflow. Once that is reachable, the next run logs it."


def _check_holdouts(data: ReportData) -> Iterator[str]:
    for unit in HOLDOUT_UNITS:
        if row := select_overall_lift(data.lift, unit).get("views"):
            yield from list_lift_warnings(row)


def _check_pacing(data: ReportData) -> Iterator[str]:
    target, delivered = data.sum_pacing_column("target"), data.sum_pacing_column("delivered")
    if delivered and abs(delivered - target) > max(_MAX_PACING_DEVIATION * target, 3 * np.sqrt(target)):
        advice = "Check that pace runs every slot, and that serving refreshes its prices."
        if delivered < target and (low_reach_count := data.sum_pacing_column("low_reach_count")):
            advice = (
                f"{low_reach_count:,} of the {data.sum_pacing_column('trial_count'):,} have barely the "
                "audience for their target. Lengthen stages.days, or lower bidding.gamma. Check too that "
                "pace runs every slot."
            )
        yield f"Trials got {delivered / target:.0%} of their planned views. {advice}"
    if trial_count := data.record.metrics["stages"].get("stopped"):
        yield f"The day did not count for {trial_count:,} trials, as they were paused or could not be served."


def _check_funnel(data: ReportData) -> Iterator[str]:
    starved_count, ended_count = data.count_items("starve"), data.count_items("starve", "exit", "graduate")
    if ended_count >= _MIN_SAMPLE_SIZE and starved_count > _MAX_STARVED_SHARE * ended_count:
        yield f"{starved_count:,} of the {ended_count:,} trials that ended got too few views to be judged."
    recent_records = data.current_mode_records[-RECENT_DAYS:]
    daily_admissions = np.mean([record.metrics["stages"].get("admit", 0) for record in recent_records])
    if (queued_count := data.count_items("queued")) > daily_admissions * RECENT_DAYS:
        yield (
            f"{queued_count:,} items are waiting, and about {daily_admissions:,.0f} start in a day. "
            "Run coldlift check to size the cap."
        )


def _check_model(data: ReportData) -> Iterator[str]:
    if data.record.metrics["train"].get("refused"):
        yield "A new model failed its gate. If that lasts, check the day's clicks and features."
    predicted = sum(row["predicted"] for row in data.calibration)
    clicks = sum(row["clicks"] for row in data.calibration)
    if has_significant_click_gap(predicted, clicks, np.sqrt(max(predicted, clicks))):
        yield f"The model predicted {predicted:,.0f} clicks on cold items, and there were {clicks:,}."


def _check_disturbance(data: ReportData) -> Iterator[str]:
    """Report a violation of Eq. 3 over the last week, if it exceeds two Poisson standard deviations."""
    gamma, recent_rows = data.config.bidding.gamma, data.ecosystem[-RECENT_DAYS:]
    clicks = sum(row["boosted_clicks"] for row in recent_rows)
    unboosted_clicks = sum(row["unboosted_clicks"] for row in recent_rows)
    required_clicks = gamma * unboosted_clicks
    if required_clicks >= _MIN_SAMPLE_SIZE and clicks < required_clicks - 2 * np.sqrt(required_clicks):
        yield (
            f"Boosted views are clicked {clicks / unboosted_clicks:.2f} times as often as the same items' "
            f"natural ones, and bidding.gamma asks for {gamma:g}. A lower stages.capacity_share lets items "
            "be choosier."
        )


def _check_plans(data: ReportData) -> Iterator[str]:
    served_plans = [plan for plan in data.plans if not plan["assumed"]]
    for plan in served_plans:
        share, target = plan["traffic_share"], plan["target_share"]
        if target and share is not None and is_off_target(plan, share, _MAX_SHARE_DEVIATION):
            yield f"The plan {plan['plan']} had {share:.1%} of views, against a target of {target:.1%}."
    if served_plans:
        yield from list_replay_warnings(served_plans[0]["replay_match"])
