"""The console output of `lift` and `report`."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from coldlift.cli.console.terminal import (
    format_warehouse_location,
    print_line,
    print_table,
    print_warnings,
)
from coldlift.config import Config
from coldlift.policy.holdouts import HOLDOUT_UNITS
from coldlift.policy.metrics.lift import CATEGORY_AGE_LIMITS_DAYS, list_lift_warnings, select_overall_lift
from coldlift.report import formatting
from coldlift.schemas.metrics import LiftRow

if TYPE_CHECKING:
    from coldlift.pipeline import LiftResult, ReportResult

_MAX_CATEGORIES = 10


def print_lift(config: Config, result: "LiftResult") -> None:
    """Print each holdout's lift by item age and by category, then the warnings of its validity checks."""
    warnings, max_age_days = [], max(CATEGORY_AGE_LIMITS_DAYS)
    for unit in HOLDOUT_UNITS:
        if not (overall_rows := select_overall_lift(result.rows, unit)):
            continue
        print_line(f"The {unit} holdout, to {result.date}", style="bold")
        print_line(formatting.format_arm_sizes(overall_rows["views"]))
        labels = [formatting.MEASURE_LABELS[measure] for measure in overall_rows]
        mean_rows = [(label, *means) for label, means in formatting.format_arm_means(overall_rows).items()]
        age_rows = _format_lift_rows(formatting.group_lift_by_age(result.rows, unit), overall_rows)
        print_table("Items", labels, age_rows + mean_rows)
        if categories := formatting.group_lift_by_category(result.rows, unit, max_age_days):
            category_rows = _format_lift_rows(categories, overall_rows)[:_MAX_CATEGORIES]
            print_table(f"Under {max_age_days} days, in", labels, category_rows)
        if caveat := formatting.get_lift_caveat(overall_rows["views"]):
            print_line(f"{caveat}\n")
        warnings += list_lift_warnings(overall_rows["views"])
    print_line(f"Under each lift is its 95% interval. {formatting.NO_INTERVAL_NOTE}")
    print_warnings(warnings + result.warnings)
    print_line(f"The table lift in {format_warehouse_location(config)} has more categories and ages.")


def print_report_summary(result: "ReportResult", report_path: Path) -> None:
    """Print the report's assessment and findings. The last line ends with `report_path`."""
    print_warnings(result.warnings)
    print_line(f"{result.assessment.headline}.", style="bold")
    for line in result.assessment.evidence:
        print_line(f"  {line}")
    for finding in result.findings:
        print_line(f"  Attention: {finding.text}")
    print_line(f"Report{', also in MLflow' * result.is_logged}: {report_path}")


def _format_lift_rows(table: formatting.LiftTable, measures: Collection[str]) -> list[tuple[str, ...]]:
    def format_lift(row: LiftRow) -> str:
        return f"{formatting.format_estimate(row)}\n{formatting.format_interval(row) or 'too few'}"

    return [(label, *(format_lift(rows[measure]) for measure in measures)) for label, rows in table.items()]
