"""The console output of the daily jobs and of `pace`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.table import Table

from coldlift.cli.console.attribute import print_anchors, print_plan_roi
from coldlift.cli.console.terminal import (
    format_metric,
    format_warehouse_location,
    print_line,
    print_warnings,
    stdout_console,
)
from coldlift.config import Config

if TYPE_CHECKING:
    from coldlift.pipeline import PacingResult, RunResult

_LABEL_WIDTH = 14
_WIDEST_METRICS = (("ingest", "events"), ("potentials", "items"), ("bids", "bids"))
_ACTION_LABELS = {
    "admit": "admitted",
    "promote": "promoted",
    "graduate": "graduated",
    "exit": "exited",
    "extend": "extended",
    "starve": "starved",
    "withdraw": "withdrawn",
}


def print_run_summary(config: Config, run_results: Sequence["RunResult"]) -> None:
    """Print a column for each day, or the metrics of a single job, then warnings and output locations."""
    latest = run_results[-1]
    if len(latest.metrics) > 1:
        values = (result.metrics[job][name] for result in run_results for job, name in _WIDEST_METRICS)
        column_width = max(len(text) for text in ("MM-DD", *map(format_metric, values))) + 2
        days_per_table = max((stdout_console.width - _LABEL_WIDTH) // column_width, 1)
        for start in range(0, len(run_results), days_per_table):
            stdout_console.print(
                _build_daily_table(run_results[start : start + days_per_table]), soft_wrap=False
            )
    else:
        ((job, metrics),) = latest.metrics.items()
        entries_by_label = defaultdict[str, list[str]](list)
        for key, value in metrics.items():
            prefix, _, name = key.rpartition(".")
            label = f"  {prefix}" if prefix else f"{latest.date} {job}"
            entries_by_label[label].append(f"{name.replace('_', ' ')} {format_metric(value)}")
        for label, entries in entries_by_label.items():
            print_line(f"{label}: {', '.join(entries)}")
    if rows := latest.table_rows.get("plan_roi"):
        print_plan_roi(f"Plans, {latest.date:%m-%d}", rows, config.blend.anchor)
    if rows := latest.table_rows.get("anchors"):
        print_anchors(rows, config.blend.anchor)
    for result in run_results:
        print_warnings(result.warnings, result.date)

    if latest.status != "complete":
        print_line(f"{latest.date} is not published until the remaining jobs have run.")
    elif "publish" in latest.metrics:
        print_line(
            f"Published {latest.date}{' in shadow mode: nothing may be served' * config.stages.shadow}."
        )
    print_line(f"Tables: {format_warehouse_location(config)}")
    if "publish" in latest.metrics and latest.model_version:
        print_line(
            f"MLflow: {latest.tracking_uri}, models:/{config.tracking.model_name}/{latest.model_version}"
        )


def print_slot_result(result: "PacingResult") -> None:
    """Print one line for the slot, so that the log of `pace --follow` stays readable."""
    label = f"{result.slot_start:%F %R %Z}"
    if result.metrics is None:
        print_line(f"{label}: a later slot has begun, so the prices of this one stay as they were served.")
        return
    metrics = ", ".join(f"{name} {format_metric(value)}" for name, value in result.metrics.items())
    validity = f"From {result.date}, valid until {result.valid_until:%R}"
    print_line(f"{label}: {metrics}. {validity}; {result.elapsed_seconds:.0f} s.")
    print_warnings(result.warnings)


def _build_daily_table(run_results: Sequence["RunResult"]) -> Table:
    table = Table(str(run_results[0].date.year), box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for result in run_results:
        table.add_column(f"{result.date:%m-%d}", justify="right")

    def add_row(label: str, job: str, metric: str, hide_if_zero: bool = False) -> None:
        values = [result.metrics[job].get(metric, 0) for result in run_results]
        if any(values) or not hide_if_zero:
            table.add_row(label, *map(format_metric, values))

    add_row("events", "ingest", "events")
    add_row("rejected", "ingest", "rejected", hide_if_zero=True)
    add_row("cold items", "potentials", "items")
    table.add_section()
    for action, label in _ACTION_LABELS.items():
        add_row(label, "stages", action, hide_if_zero=action not in ("admit", "promote", "exit"))
    table.add_section()
    for name in sorted({name for result in run_results for name in result.metrics["stages"]}):
        if "stage_" in name:
            add_row(f"in {name.replace('_', ' ')}", "stages", name)
    add_row("clock stopped", "stages", "stopped", hide_if_zero=True)
    add_row("queued", "stages", "queued", hide_if_zero=True)
    add_row("held out", "stages", "holdout", hide_if_zero=True)
    add_row("bids", "bids", "bids")
    table.add_row("seconds", *(f"{result.elapsed_seconds:.0f}" for result in run_results))
    return table
