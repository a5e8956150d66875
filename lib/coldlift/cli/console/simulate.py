"""The console output of `simulate`."""

import math
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from coldlift.cli.console.attribute import print_plan_roi
from coldlift.cli.console.terminal import format_cell, print_line, print_table, print_warnings
from coldlift.policy.metrics.ecosystem import LOW_VIEW_THRESHOLD

if TYPE_CHECKING:
    from coldlift.simulator.comparison import SimulationResult

_METRIC_FORMATS = {
    "few_views_while_new": (f"Cold items under {LOW_VIEW_THRESHOLD} views a day", ".1%"),
    "few_views": ("The same, once 30 days old", ".1%"),
    "under_30_views": ("Cold items' views", ",.0f"),
    "under_30_clicks": ("Cold items' clicks", ",.0f"),
    "under_30_gmv": ("Cold items' GMV", ",.0f"),
    "platform_views": ("Platform views", ",.0f"),
    "platform_clicks": ("Platform clicks", ",.0f"),
    "platform_gmv": ("Platform GMV", ",.0f"),
    "platform_boosted": ("Boosted views", ",.0f"),
    "boosted_ctr": ("Boosted CTR", ".2%"),
    "platform_ctr": ("Platform CTR", ".2%"),
}


def print_simulation(market_name: str, result: "SimulationResult", output_directory: Path | None) -> None:
    """Print each metric without and with boosting, the trials' statuses, and how to replay a written log."""
    print_line(
        f"Simulated: {result.day_count} days of the marketplace {market_name}, "
        f"with {result.user_count:,} users."
    )
    rows = []
    for metric, (label, format_spec) in _METRIC_FORMATS.items():
        change = result.compute_change(metric)
        means = (format_cell(mean, format_spec) for mean in result.compute_means(metric))
        margin = "" if math.isnan(change.margin) else f" ±{change.margin:.1%}"
        rows.append((label, *means, format_cell(change.value, "+.1%") + margin))
    run_count = len(result.boosted_metrics)
    note = (
        f"± is the 95% interval of {run_count} runs."
        if run_count > 1
        else "One run; --seeds 5 gives intervals."
    )
    print_table("", ("no boosting", "Coldlift", "change"), rows, f"Daily means. {note}")
    if result.plan_roi:
        print_plan_roi("Plans, a day", result.plan_roi, result.anchor)
    statuses = ", ".join(f"{count:,} {status}" for status, count in result.status_counts.items())
    print_line(f"Items on the last day: {statuses}.")
    print_warnings(result.warnings)
    if output_directory:
        config_path, (start, end) = shlex.quote(str(output_directory / "coldlift.yaml")), result.date_range
        print_line(f"Replay it in Spark: coldlift run --config {config_path} --date {start} --until {end}")
