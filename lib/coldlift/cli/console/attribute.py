"""The console output of `attribute`, with and without a what-if, and of `anchors`."""

from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING

from coldlift.cli.console.terminal import format_cell, print_line, print_table, print_warnings
from coldlift.report.formatting import ASSUMED_PARAMETERS_NOTE, NO_SCORE_NOTE
from coldlift.schemas.blending import AnchorRow, PlanRoiRow

if TYPE_CHECKING:
    from coldlift.pipeline import WhatIfResult


def print_plan_roi(title: str, rows: Sequence[PlanRoiRow], anchor: str) -> None:
    """Print `rows` of `plan_roi`. The last one has no `plan`, and covers all plans together."""
    cells = [
        (
            row["plan"] or "together",
            format_cell(row["traffic_share"] if row["plan"] else None, ".2%"),
            format_cell(row["boost_spent"], ",.1f"),
            format_cell(row["lift_vv"], ",.0f"),
            *(format_cell(value, ",.1f") for value in (row["cost"], row["shapley_cost"], row["roi"])),
        )
        for row in rows
    ]
    print_table(title, ("share", "boost", "lift", "cost", "Shapley cost", "ROI"), cells)
    print_line(f"Lift is in exposures, and boost and cost are in {anchor}. ROI is lift over cost.")
    if (replay_match := rows[-1].get("replay_match")) is not None:
        print_line(f"The replay shows {replay_match:.1%} of what was really shown.")
    if rows[0].get("assumed"):
        print_line(ASSUMED_PARAMETERS_NOTE)


def print_what_if(result: "WhatIfResult", anchor: str) -> None:
    """Print two replays side by side. The baseline is a replay too, so that replay error is not a change."""
    logged_rows = {row["plan"]: row for row in result.logged_rows}
    exposure_count = result.logged_rows[-1]["replayed"] or 1

    def format_cells(row: PlanRoiRow | None) -> tuple[str, str, str]:
        if row is None:
            return "", "", ""
        share = row["replayed"] / exposure_count
        return format_cell(share, ".2%"), format_cell(row["cost"], ",.1f"), format_cell(row["roi"], ",.1f")

    rows = []
    for row in result.changed_rows[:-1]:
        cell_pairs = zip(format_cells(logged_rows.get(row["plan"])), format_cells(row), strict=True)
        rows.append((row["plan"] or "", *chain(*cell_pairs)))
    print_table(str(result.date), ("share", "what if", "cost", "what if", "ROI", "what if"), rows)
    old_value, new_value = result.logged_rows[-1]["value"], result.changed_rows[-1]["value"]
    change = f" ({new_value / old_value - 1:+.2%})" if old_value > 0 else ""
    print_line(f"The slates' value, in {anchor}, would go from {old_value:,.1f} to {new_value:,.1f}{change}.")
    for plan, bias in result.biases.items():
        print_line(f"{plan} would need a bias of {bias:.4g}.")
    note = "Other plans keep the parameters that they had. Nothing was written."
    print_line(ASSUMED_PARAMETERS_NOTE if result.is_assumed else note)
    print_warnings(result.warnings)


def print_anchors(rows: Sequence[AnchorRow], anchor: str) -> None:
    """Print `rows` of `anchors`, and compare the first, which is recommended, with the current `anchor`."""
    cells = [
        (
            row["outcome"],
            format_cell(row["density"], ".2%"),
            format_cell(row["volatility"], ".1%"),
            format_cell(row["calibration_error"], ".1%"),
            format_cell(row["top_bin_error"], "+.1%"),
        )
        for row in rows
    ]
    print_table("", ("density", "volatility", "calibration error", "top bin's"), cells)
    if rows[0]["score_from"] == "foundation":
        print_line(NO_SCORE_NOTE)
    comparison = "That is blend.anchor." if rows[0]["outcome"] == anchor else f"blend.anchor is {anchor}."
    print_line(f"Recommended: {rows[0]['outcome']}. {comparison}")
