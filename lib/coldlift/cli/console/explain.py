"""The console output of `explain`. The text avoids jargon, so that it can be forwarded to a seller."""

import json
from collections.abc import Iterator
from operator import itemgetter
from typing import TYPE_CHECKING

from coldlift.cli.console.terminal import print_line, print_table
from coldlift.config import Config
from coldlift.config.base import replace_unprintable
from coldlift.policy.delivery.pacing import HALT_DESCRIPTIONS
from coldlift.policy.trials.grading import TOP_USER_PERCENTILE
from coldlift.policy.trials.lifecycle import NO_LONGER_COLD_REASON

if TYPE_CHECKING:
    from coldlift.pipeline.analysis.explain import Explanation, Trial

_ACTION_TEMPLATES = {
    "admit": "Entered stage {to_stage}",
    "promote": "Passed stage {from_stage}, and moved up to stage {to_stage}",
    "graduate": "Passed stage {from_stage}, the last",
    "exit": "Left its trial in stage {from_stage}",
    "extend": "Got more time in stage {from_stage}",
    "starve": "Ended its trial without a verdict",
    "withdraw": "Was withdrawn",
}
_STATUS_TEMPLATES = {
    "queued": "is waiting for a trial, since {queued_on}.",
    "active": "is on trial in stage {stage}, until {deadline} or until its budget is spent.",
    "graduated": "passed every stage, on {ended_on}. It now has natural traffic only.",
    "exited": (
        "left its trial on {ended_on}: too few of those who saw it clicked. It keeps its natural traffic."
    ),
    "starved": "ended its trial on {ended_on} with too few views to be judged. That is no fault of the item.",
    "withdrawn": "was withdrawn on {ended_on}.",
    "holdout": "was drawn at random to get no boost, so that what boosting does can be measured.",
}
_get_delivery_counts = itemgetter(
    "target", "boost_exposures", "boost_clicks", "natural_exposures", "natural_clicks"
)


def print_json(explanation: "Explanation") -> None:
    print(json.dumps(explanation, indent=2, default=str))


def print_explanation(config: Config, explanation: "Explanation") -> None:
    """Print the result of `pipeline.explain` as paragraphs, followed by a table of daily deliveries."""
    for paragraph in (
        _describe_status(config, explanation),
        _describe_potential(config, explanation),
        _describe_transitions(explanation),
    ):
        if lines := list(paragraph):
            print_line("\n".join(map(replace_unprintable, lines)) + "\n")
    rows = [
        (str(row["day"]), *map("{:,}".format, _get_delivery_counts(row))) for row in explanation["delivery"]
    ]
    if rows:
        print_table("Day", ("planned", "boosted views", "clicks", "natural views", "clicks"), rows)


def _describe_status(config: Config, explanation: "Explanation") -> Iterator[str]:
    if trial := explanation["trial"]:
        summary = _STATUS_TEMPLATES[str(explanation["status"])].format(**trial)
    else:
        summary = f"has had no trial: {_get_ineligibility_reason(config, explanation)}."
    yield f"As of {explanation['date']}, {explanation['item_id']} {summary}"
    attributes = {
        "Category": explanation["category"],
        "Seller": explanation["seller_id"],
        "Launched": explanation["launched_on"],
    }
    if line := " ".join(f"{label}: {value}." for label, value in attributes.items() if value):
        yield line
    if trial:
        yield from _describe_trial(explanation, trial)


def _describe_trial(explanation: "Explanation", trial: "Trial") -> Iterator[str]:
    if explanation["status"] == "withdrawn":
        progress = "Its trial had begun" if trial["stage"] else "It was still waiting for its turn"
        reason = explanation["verdicts"][-1]["reason"]
        yield f"{progress}, but it was {reason}."
        if reason != NO_LONGER_COLD_REASON:
            yield "If that changes while it is new, it carries on where it left off."
    if trial["budget"]:
        yield (
            f"It has had {trial['spent']:,} of the {trial['budget']:,} views that it was granted, with "
            f"{trial['clicks']:,} clicks."
        )
    if trial["shadow"]:
        yield "This is shadow mode: nothing is boosted, and natural views stand in."
    elif explanation["status"] == "active":
        if (price := explanation["price"]) and price["halt"]:
            yield f"It is not being boosted now: {HALT_DESCRIPTIONS[price['halt']]}."
        else:
            yield f"Its plan for the next day is {trial['target']:,} views."
    if queue := explanation["queue"]:
        yield f"Of the {queue['waiting']:,} items that wait, {queue['better_ranked']:,} rank higher."
        if explanation["paused"]:
            yield "It is paused, and cannot start until that is lifted."


def _get_ineligibility_reason(config: Config, explanation: "Explanation") -> str:
    launch_date = explanation["launched_on"]
    reasons = {
        "it is not in the catalogue": not explanation["listed"],
        "it is not available": not explanation["available"],
        "it does not meet stages.eligible": explanation["eligible"] is False,
        "it has no launch date, and no view to take one from": not launch_date,
        "it has not launched yet": launch_date and launch_date > explanation["date"],
    }
    default_reason = f"only items under {config.stages.max_age_days} days old are tried"
    return next((reason for reason, applies in reasons.items() if applies), default_reason)


def _describe_potential(config: Config, explanation: "Explanation") -> Iterator[str]:
    if potential := explanation["potential"]:
        yield (
            f"Potential, on {potential['date']}: {100 - config.potentials.percentile:g}% of users were "
            f"predicted to click it at least {potential['p40']:.2%} of the time, and the keenest "
            f"{100 - TOP_USER_PERCENTILE}% at least {potential['p95']:.2%}."
        )
        yield (
            f"That ranks {potential['rank']:.1f} out of 100 among new items, which earns entry at stage "
            f"{potential['stage']}."
        )


def _describe_transitions(explanation: "Explanation") -> Iterator[str]:
    for row in explanation["verdicts"]:
        action = _ACTION_TEMPLATES[row["action"]].format(**row) + (" (shadow mode)" if row["shadow"] else "")
        yield f"{row['date']}  {action}: {row['reason']}."
        threshold, benchmark_ctr = row["threshold"], row["benchmark_ctr"]
        if row["action"] in ("promote", "graduate", "exit") and threshold is not None and benchmark_ctr:
            yield (
                f"{'':12}{row['clicks']:,} clicks in {row['exposures']:,} views. The bar is "
                f"{threshold / benchmark_ctr:.3g} times its category's CTR of {benchmark_ctr:.2%}."
            )
        if row["to_stage"] and row["budget"]:
            yield f"{'':12}Budget: {row['budget']:,} views in all, by {row['deadline']}."
