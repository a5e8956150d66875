"""The console output of `evaluate`."""

import math
from typing import TYPE_CHECKING

from rich import box
from rich.table import Table

from coldlift.cli.console.terminal import (
    format_warehouse_location,
    print_line,
    print_warnings,
    stdout_console,
)
from coldlift.config import Config

if TYPE_CHECKING:
    from coldlift.model.metrics import Estimate
    from coldlift.pipeline import EvaluationResult

_PHASE_LABELS = {"all": "All events", "phase_1": "Phase I: 1st to 3rd", "phase_2": "Phase II: later"}
_METRIC_LABELS = {
    "auc": "AUC",
    "user_auc": "per-user AUC",
    "log_loss": "log loss",
    "calibration": "predicted/actual",
}


def print_evaluation(config: Config, result: "EvaluationResult") -> None:
    """Print each model's metrics and confidence intervals by phase, then warnings and output locations."""
    print_line(f"Foundation: {result.foundation}. Tested from {result.start_date} to {result.end_date}.")
    event_counts = result.event_counts_by_phase
    is_sample = event_counts["all"] != result.event_count
    sample_note = f", from a sample of the users in {result.event_count:,}" if is_sample else ""
    print_line(f"{event_counts['all']:,} events of {result.item_count:,} hidden items{sample_note}.")
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False, caption="± gives the 95% interval.")
    for model_name in result.report["all"]:
        table.add_column(model_name, justify="right")
    for phase, models in result.report.items():
        table.add_row(f"{_PHASE_LABELS[phase]} ({event_counts[phase]:,})", style="bold")
        for metric, label in _METRIC_LABELS.items():
            cells = (_format_estimate(name, estimates.get(metric)) for name, estimates in models.items())
            table.add_row(f"  {label}", *cells, end_section=metric == "calibration")
    stdout_console.print(table, soft_wrap=False)
    print_warnings(result.warnings)
    location = format_warehouse_location(config)
    print_line(f"Predictions: the table predictions in {location}, dated {result.start_date}")
    if result.mlflow_run_id:
        print_line(f"MLflow: {result.tracking_uri}, run {result.mlflow_run_id}")


def _format_estimate(model_name: str, estimate: "Estimate | None") -> str:
    if estimate is None or math.isnan(estimate.value):
        return ""
    margin = "" if math.isnan(estimate.high) else f" ±{estimate.high - estimate.value:.3f}"
    return format(estimate.value, "+.3f" if model_name == "gain" else ".3f") + margin
