"""The report's charts, as Matplotlib figures that a notebook can also display. Each fits a phone's screen."""

from collections.abc import Sequence
from datetime import date, timedelta
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import DateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, MaxNLocator

from coldlift.config.base import replace_unprintable
from coldlift.model.metrics import CalibrationBin
from coldlift.policy.blending.drift import format_series_name
from coldlift.report.data import DatedDistributionRow, DatedEcosystemRow, ReportData
from coldlift.schemas.blending import AnchorRow, PlanRoiRow
from coldlift.schemas.metrics import AmplificationCurve

BLUE, GREY, GREEN, ORANGE, PURPLE = "#2563a8", "#8a94a0", "#2b8a5c", "#d9822b", "#8e6bb8"
FUNNEL_SERIES = {
    "passed": (("promote", "graduate"), GREEN),
    "on trial": (("active",), BLUE),
    "exited": (("exit",), ORANGE),
    "starved": (("starve",), PURPLE),
    "withdrawn": (("withdraw",), GREY),
}
_TEXT_COLOR, _GRID_COLOR = "#39424e", "#e3e7ec"
_DRIFT_COLORS = (BLUE, GREEN, PURPLE, GREY)  # their number limits the series that are plotted
_MAX_PLANS = 10


def plot_funnel(data: ReportData) -> Figure:
    """Plot the number of items in each stage by outcome, as stacked bars."""
    stages = range(1, max([len(data.config.stages.budgets), *(row.stage for row in data.funnel)]) + 1)
    figure, axes = create_figure("items", "", grid_axis="x")
    offsets = np.zeros(len(stages))
    for label, (outcomes, color) in FUNNEL_SERIES.items():
        item_counts = [data.count_items(*outcomes, stage=stage) for stage in stages]
        axes.barh([f"stage {stage}" for stage in stages], item_counts, 0.6, offsets, color=color, label=label)
        offsets += item_counts
    axes.invert_yaxis()
    axes.set_xlim(0, 1.04 * max(offsets.max(), 1))
    _format_count_axis(axes.xaxis)
    return add_legend(figure)


def plot_hourly_pacing(data: ReportData) -> Figure:
    """Plot cumulative boosted views, and the day's target distributed like the baseline traffic."""
    figure, axes = create_figure("hour", "boosted views so far")
    hours = np.linspace(0, 24, len(data.quarter_hour_boosts) + 1)
    if baseline_traffic := data.records[-2].usual_traffic:
        targets = data.sum_pacing_column("target") * np.cumsum([0, *baseline_traffic]) / sum(baseline_traffic)
        axes.plot(hours, targets, "--", color=GREY, label="plan")
    axes.plot(hours, np.cumsum([0, *data.quarter_hour_boosts]), color=BLUE, label="delivered")
    axes.set_xticks(range(0, 25, 6))
    _format_count_axis(axes.yaxis)
    return add_legend(figure)


def plot_daily_pacing(data: ReportData) -> Figure:
    """Plot each day's boosted views, and the target that the previous day's run set."""
    live_records = [record for record in data.records[:-1] if not record.is_shadow]
    targets = {record.date + timedelta(1): record.metrics["stages"]["target"] for record in live_records}
    rows = [row for row in data.ecosystem if row["date"] in targets]
    figure, axes = create_figure("", "boosted views")
    dates = _format_date_axis(axes, [row["date"] for row in rows])
    axes.bar(dates, [row["boosted_views"] for row in rows], 0.7, color=BLUE, label="delivered")
    axes.hlines([targets[row["date"]] for row in rows], dates - 0.45, dates + 0.45, _TEXT_COLOR, label="plan")
    _format_count_axis(axes.yaxis)
    return add_legend(figure)


def plot_calibration(rows: Sequence[CalibrationBin]) -> Figure:
    """Plot actual against predicted CTR for each decile of score, with 95% binomial margins."""
    views, clicks, predicted = np.transpose([(row["views"], row["clicks"], row["predicted"]) for row in rows])
    actual_ctr, predicted_ctr = clicks / views, predicted / views
    margins = 1.96 * np.sqrt(predicted_ctr * (1 - predicted_ctr) / views)
    figure, axes = create_figure("predicted CTR", "actual CTR")
    axes.axline((0, 0), slope=1, linestyle="--", color=GREY, label="exact")
    label = "a tenth of the views"
    axes.errorbar(predicted_ctr, actual_ctr, margins, fmt="o", color=BLUE, markersize=4, lw=1, label=label)
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)
    format_percent_axes(axes, "x", "y")
    return add_legend(figure)


def plot_traffic_share(rows: Sequence[DatedEcosystemRow]) -> Figure:
    """Plot cold items' share of each day's views, split into natural and boosted."""
    figure, axes = create_figure("", "share of all views")
    dates = _format_date_axis(axes, [row["date"] for row in rows])
    cold_shares = np.array([row["cold_views"] / (row["views"] or 1) for row in rows])
    boosted_shares = np.minimum([row["boosted_views"] / (row["views"] or 1) for row in rows], cold_shares)
    axes.bar(dates, cold_shares - boosted_shares, 0.7, color=GREEN, label="cold items, natural")
    axes.bar(dates, boosted_shares, 0.7, cold_shares - boosted_shares, color=BLUE, label="boosted")
    format_percent_axes(axes, "y")
    return add_legend(figure)


def plot_amplification(row: AmplificationCurve) -> Figure:
    """Plot the alpha of Eq. 1 against boosted CTR. Each point is labeled with its number of items."""
    figure, axes = create_figure("CTR of an item's boosted views", "natural views per boosted view")
    ctrs, alphas = row["amplification_ctrs"], row["amplification"]
    axes.plot(ctrs, alphas, "o-", color=BLUE, markersize=4)
    annotate = partial(axes.annotate, textcoords="offset points", ha="center", color=_TEXT_COLOR, size=9)
    for ctr, alpha, item_count in zip(ctrs, alphas, row["amplification_items"], strict=True):
        annotate(f"{item_count:,}", (ctr, alpha), (0, 6))
    axes.margins(0.12)
    axes.set_ylim(bottom=0)
    format_percent_axes(axes, "x")
    return figure


def plot_plan_costs(rows: Sequence[PlanRoiRow], anchor: str) -> Figure:
    """Plot the highest Shapley costs among one day's `rows` of `plan_roi`, in units of `anchor`."""
    rows = sorted(rows, key=lambda row: row["shapley_cost"])[-_MAX_PLANS:]
    figure, axes = create_figure(f"Shapley cost, in {anchor}", "", "x", height_inches=1.2 + 0.3 * len(rows))
    axes.barh(range(len(rows)), [row["shapley_cost"] for row in rows], 0.6, color=BLUE)
    axes.set_yticks(range(len(rows)), [_truncate_label(row["plan"] or "") for row in rows], parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def plot_anchor_curve(row: AnchorRow) -> Figure:
    """Plot an outcome's mean and the mean aligned score, for each bin of raw score."""
    figure, axes = create_figure("bin of raw score, rising", "mean for a view", height_inches=2.4)
    bins = np.arange(len(row["bin_scores"])) + 1
    axes.plot(bins, row["bin_aligned"], "--", color=GREY, label="aligned score")
    axes.plot(bins, row["bin_outcomes"], "o-", color=BLUE, markersize=4, label="outcome")
    axes.set_xticks(bins)
    axes.set_ylim(bottom=0)
    return add_legend(figure)


def plot_drift(rows: Sequence[DatedDistributionRow], max_drift: float) -> Figure:
    """Plot the series of `score_distributions` with the highest drift, and the limit `max_drift`."""
    series: dict[str, dict[date, float]] = {}
    for row in rows:
        if row["drift"] is not None:
            series.setdefault(format_series_name(row), {})[row["date"]] = row["drift"]
    figure, axes = create_figure("", "drift from the week before")
    _format_date_axis(axes, sorted({day for drifts in series.values() for day in drifts}))
    names = sorted(series, key=lambda name: (-max(series[name].values()), name))
    for name, color in zip(names, _DRIFT_COLORS, strict=False):
        dates, drifts = np.array([*series[name]]), [*series[name].values()]
        axes.plot(dates, drifts, "o-", color=color, markersize=3, label=_truncate_label(name, 28))
    axes.axhline(max_drift, linestyle="--", color=ORANGE, label="limit")
    axes.set_ylim(bottom=0)
    format_percent_axes(axes, "y")
    return add_legend(figure, column_count=2)


def create_figure(
    x_label: str, y_label: str, grid_axis: str = "y", height_inches: float = 2.9
) -> tuple[Figure, Axes]:
    """Return an empty figure in the report's style, with grid lines for `grid_axis`, "x" or "y"."""
    figure = Figure((4.8, height_inches), layout="constrained")
    axes = figure.subplots()
    axes.set_xlabel(x_label, color=_TEXT_COLOR, parse_math=False)
    axes.set_ylabel(y_label, color=_TEXT_COLOR, parse_math=False)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(GREY)
    axes.tick_params(colors=_TEXT_COLOR, length=0, pad=5)
    getattr(axes, f"{grid_axis}axis").grid(color=_GRID_COLOR)
    axes.set_axisbelow(True)
    return figure, axes


def add_legend(figure: Figure, column_count: int = 5) -> Figure:
    legend = figure.legend(
        loc="outside upper left",
        ncols=column_count,
        frameon=False,
        fontsize=9,
        handlelength=1.3,
        handletextpad=0.4,
        columnspacing=1,
    )
    for text in legend.get_texts():
        text.set(color=_TEXT_COLOR, parse_math=False)
    return figure


def format_percent_axes(axes: Axes, *axis_names: str) -> None:
    """Label the ticks of each of `axis_names`, "x" or "y", as percentages."""
    for axis in (getattr(axes, f"{name}axis") for name in axis_names):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:g}%"))


def _format_count_axis(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    axis.set_major_formatter(EngFormatter(sep=""))


def _format_date_axis(axes: Axes, dates: Sequence[date]) -> np.ndarray:
    """Make the x axis span `dates`, or at least a week, and return their coordinates."""
    coordinates = date2num(dates)
    first, last = coordinates[0], coordinates[-1]
    axes.set_xlim(min(first, last - 6) - 0.6, last + 0.6)
    axes.set_xticks(np.arange(last, axes.get_xlim()[0], -max(np.ceil((last - first + 1) / 5), 2)))
    axes.xaxis.set_major_formatter(DateFormatter("%m-%d"))
    return coordinates


def _truncate_label(name: str, max_length: int = 18) -> str:
    name = replace_unprintable(name)
    return name if len(name) <= max_length else f"{name[: max_length - 6]}…{name[-5:]}"
