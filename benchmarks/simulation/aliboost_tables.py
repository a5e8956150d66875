"""The runs of `aliboost.py`, as the paper's tables. A † marks a sign that differs from the paper's."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.simulation.harness import print_table
from coldlift.simulator.measures import (
    AGE_LIMITS_DAYS,
    OUTCOME_NAMES,
    DailyItemTotals,
    compute_relative_change,
)

type Runs = dict[str, list[dict[str, DailyItemTotals]]]  # by marketplace, seed and variant
type Metric = Callable[[DailyItemTotals], float]

# The changes that the paper reports, in percent. A pair of variants is a treatment and its baseline.
PAPER_TABLE_2 = {
    "platform": (2.01, 4.51, 3.96, 4.69),
    "under_3": (16.5, 8.3, 6.5, 17.9),
    "under_7": (29.2, 19.6, 18.2, 25.3),
    "under_30": (44.93, 44.59, 40.16, 40.59),
}
PAPER_TABLE_3 = {
    ("no exit", "Coldlift"): (-6.32, -4.33, -6.39, -10.23, -8.96, -11.89),
    ("no promotion", "Coldlift"): (-4.21, -5.12, -4.46, -11.22, -13.12, -8.53),
    ("2 stages", "1 stage"): (6.23, 5.56, 3.56, 4.56, 6.64, 3.63),
    ("Coldlift", "1 stage"): (9.22, 10.26, 6.53, 7.25, 13.21, 8.96),
    ("4 stages", "1 stage"): (9.28, 10.36, 6.98, 7.84, 13.46, 8.78),
}
PAPER_TABLE_5 = {
    ("no bidding", "Coldlift"): (-45.31, -38.21, -42.11, -8.96, -21.39, -9.36),
    ("no speed factor", "Coldlift"): (-18.11, -14.98, -21.93, -4.09, -8.09, -4.67),
    ("no user factor", "Coldlift"): (-28.38, -20.81, -26.03, -5.69, -11.31, -3.56),
}
PAPER_TABLE_6 = {100: (-71.6, -65.1, -53.8, -42.7), 1000: (-56.3, -43.2, -36.9, -29.2)}
RETENTION_GAPS_DAYS = (7, 14, 21, 30)

# Column titles, by key of `DailyItemTotals.compute_metrics`.
SUMMARY_COLUMNS = {
    "few_views": "Under 10 views at 30 days",
    "few_views_while_new": "Under 10 views while cold",
    "under_30_clicks": "Cold clicks",
    "platform_clicks": "Platform clicks",
}
ABLATION_COLUMNS = {
    "cold_ctr": "CTR",
    "under_30_pay": "Payments",
    "under_30_gmv": "GMV",
    "traffic_share": "Traffic share",
    "natural_per_boosted": "ROI",
    "hot_items": "Hot items",
    "platform_clicks": "Platform clicks",
    "platform_boosted": "Boosted views",
}


def select_metrics(*metric_names: str) -> list[Metric]:
    return [lambda totals, name=name: totals.compute_metrics()[name] for name in metric_names]


def format_rows(
    runs: Runs,
    label: str,
    variants: tuple[str, str],
    metrics: Sequence[Metric],
    paper_values: Sequence[float] = (),
) -> Iterator[list[str]]:
    """Yield a row of any `paper_values`, then each market's change from `variants[1]` to `variants[0]`."""
    if paper_values:
        yield [f"**{label}**", "paper", *(f"{value:+.1f}" for value in paper_values)]
    for market_index, (market_name, seed_runs) in enumerate(runs.items()):
        changes = [
            compute_relative_change(*([metric(run[variant]) for run in seed_runs] for variant in variants))
            for metric in metrics
        ]
        cells = [f"{100 * value:+.1f} ±{100 * margin:.1f}" for value, margin in changes]
        for index, paper_value in enumerate(paper_values):
            if paper_value * changes[index].value < 0:
                cells[index] += " †"
        yield ["" if paper_values or market_index else f"**{label}**", market_name, *cells]


def print_tables(runs: Runs) -> None:
    print("Simulated. Changes are in percent, with half of the 95% interval over seeds.")
    rows = []
    for variant in ("Coldlift", "uniform", "Thompson"):
        rows += format_rows(runs, variant, (variant, "none"), select_metrics(*SUMMARY_COLUMNS))
    print_table("Against no boosting", [*SUMMARY_COLUMNS.values()], rows, label_count=2)

    labels = {"platform": "Platform"} | {f"under_{age}": f"Under {age} days old" for age in AGE_LIMITS_DAYS}
    rows = []
    for group, paper_values in PAPER_TABLE_2.items():
        metrics = select_metrics(*(f"{group}_{name}" for name in OUTCOME_NAMES))
        rows += format_rows(runs, labels[group], ("Coldlift", "none"), metrics, paper_values)
    column_names = ["Views", "Clicks", "Payments", "GMV"]
    print_table("Table 2: Coldlift against no boosting", column_names, rows, label_count=2)

    metrics = select_metrics(*ABLATION_COLUMNS)
    for title, paper_table in {
        "Table 3: rules and stages": PAPER_TABLE_3,
        "Table 5: bidding": PAPER_TABLE_5,
    }.items():
        rows = []
        for (variant, baseline), paper_values in paper_table.items():
            label = (
                variant if baseline == "Coldlift" else f"{variant} against 1".replace("Coldlift", "3 stages")
            )
            rows += format_rows(runs, label, (variant, baseline), metrics, paper_values)
        print_table(title, [*ABLATION_COLUMNS.values()], rows, label_count=2)

    rows = []
    for top_count, paper_values in PAPER_TABLE_6.items():
        compute_retention = partial(DailyItemTotals.compute_retention, top_count=top_count)
        metrics = [partial(compute_retention, gap_days=gap_days) for gap_days in RETENTION_GAPS_DAYS]
        rows += format_rows(runs, f"Top {top_count:,}", ("Coldlift", "none"), metrics, paper_values)
    column_names = [f"After {gap_days} days" for gap_days in RETENTION_GAPS_DAYS]
    print_table("Table 6: retention of the top items", column_names, rows, label_count=2)

    for variant in ("uniform", "Thompson"):
        volume_rows = format_rows(runs, "", (variant, "Coldlift"), select_metrics("platform_boosted"))
        print(
            f"\nBoosted views of {variant}, against Coldlift's: {', '.join(row[-1] for row in volume_rows)}"
        )


def save_figure_1(runs: Runs, output_path: Path) -> None:
    """Plot histograms of the daily views and daily clicks of 30-day-old items, without and with boosting."""
    bin_edges = {"views": (0, 10, 30, 100, np.inf), "clicks": (0, 1, 3, 10, np.inf)}
    bar_styles = {"none": (-0.2, "No boosting", "0.65"), "Coldlift": (0.2, "Coldlift", "C0")}
    figure = Figure((10, 5.2), layout="constrained")
    figure.suptitle(
        "Items at 30 days old (simulated). In the paper, those under 10 views a day fall from 41.1% to 24.5%."
    )
    axes_grid = figure.subplots(2, len(runs), sharey=True)
    for (outcome, edges), axes_row in zip(bin_edges.items(), axes_grid, strict=True):
        inner_labels = (f"{low} to {high}" for low, high in pairwise(edges[1:4]))
        tick_labels = [f"under {edges[1]}", *inner_labels, f"{edges[3]}+"]
        for (market_name, seed_runs), axes in zip(runs.items(), axes_row, strict=True):
            for variant, (offset, label, color) in bar_styles.items():
                means = np.concatenate([run[variant].compute_mature_means(outcome) for run in seed_runs])
                counts = np.histogram(means, edges)[0]
                bars = axes.bar(
                    np.arange(4) + offset, 100 * counts / counts.sum(), 0.4, label=label, color=color
                )
                axes.bar_label(bars, fmt="%.0f", fontsize=8)
            title = market_name if outcome == "views" else ""
            axes.set(xticks=range(4), xticklabels=tick_labels, xlabel=f"{outcome} a day", title=title)
            axes.spines[["top", "right"]].set_visible(False)
        axes_row[0].set_ylabel("% of items")
    figure.axes[0].legend(frameon=False)
    figure.savefig(output_path, dpi=110)
