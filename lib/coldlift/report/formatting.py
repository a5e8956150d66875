"""The notes, and the formatting and grouping of `lift` rows, that the HTML page and the console share."""

from collections.abc import Sequence

from coldlift.policy.metrics.lift import LIFT_MEASURES, MIN_NONZERO_UNITS
from coldlift.schemas.metrics import LiftRow

type LiftTable = dict[str, dict[str, LiftRow]]  # by the label of a segment, and then by measure

MEASURE_LABELS = {"views": "Views", "clicks": "Clicks", "payments": "Payments", "gmv": "GMV"}
NO_INTERVAL_NOTE = (
    f"A relative lift needs {MIN_NONZERO_UNITS} units with a nonzero value in each arm; with fewer, the "
    "absolute difference is shown."
)
ASSUMED_PARAMETERS_NOTE = (
    "Nothing was served that day from published parameters, so it is replayed as if its own had been."
)
NO_SCORE_NOTE = "No event has a score, so the foundation's stands in. It predicts clicks, and favours them."
_ITEM_HOLDOUT_CAVEAT = (
    "Those that still wait for a trial count too. Held-out items compete with boosted ones for the same "
    "traffic, so an item holdout overstates the platform's gain. Only a user holdout measures that."
)


def format_estimate(row: LiftRow) -> str:
    """Format the relative lift, or the absolute difference if only that has a confidence interval."""
    return (
        f"{row['difference']:+,.3g} per {row['unit']}" if _is_absolute(row) else _format_change(row["lift"])
    )


def format_interval(row: LiftRow) -> str:
    if _is_absolute(row):
        return f"{row['difference_low']:+,.3g} to {row['difference_high']:+,.3g}"
    return "" if row["low"] is None else f"{_format_change(row['low'])} to {_format_change(row['high'])}"


def get_effect_sign(row: LiftRow) -> int:
    """Return 1 or -1 if the confidence interval excludes zero, and otherwise 0."""
    low, high = (
        (row["difference_low"], row["difference_high"]) if _is_absolute(row) else (row["low"], row["high"])
    )
    return 0 if low is None or high is None else (low > 0) - (high < 0)


def _is_absolute(row: LiftRow) -> bool:
    return row["low"] is None and row["difference_low"] is not None


def _format_change(value: float | None) -> str:
    return "" if value is None else format(value, "+.1%" if abs(value) < 0.1 else "+,.0%")


def format_arm_sizes(row: LiftRow) -> str:
    return (
        f"{row['boosted_units']:,} {row['unit']}s against {row['held_out_units']:,} held out, "
        f"from {row['first_day']}. Sample ratio check: p = {row['sample_ratio_p']:.2g}."
    )


def get_lift_caveat(row: LiftRow) -> str:
    if row["leak"] is None:
        return "Nothing was boosted, so this is an A/A test: about 19 in 20 intervals should cover zero."
    return _ITEM_HOLDOUT_CAVEAT if row["unit"] == "item" else ""


def format_arm_means(overall_rows: dict[str, LiftRow]) -> dict[str, list[str]]:
    """Return a label for each arm, with its mean of each measure in `overall_rows`."""
    means = {
        "Mean, boosted": [row["boosted_mean"] for row in overall_rows.values()],
        "Mean, held out": [row["held_out_mean"] for row in overall_rows.values()],
    }
    return {label: ["" if mean is None else f"{mean:,.2f}" for mean in means[label]] for label in means}


def group_lift_by_age(rows: Sequence[LiftRow], unit: str) -> LiftTable:
    """Arrange the `rows` of `unit` as AliBoost's Table 2, by ascending age limit."""
    table: LiftTable = {}
    for row in sorted(rows, key=lambda row: (row["max_age_days"] or 0, LIFT_MEASURES.index(row["measure"]))):
        if row["unit"] == unit and row["category"] is None:
            label = f"Under {row['max_age_days']} days" if row["max_age_days"] else "All ages"
            table.setdefault(label, {})[row["measure"]] = row
    return table


def group_lift_by_category(rows: Sequence[LiftRow], unit: str, max_age_days: int) -> LiftTable:
    """Arrange the `rows` of `unit` and `max_age_days` as AliBoost's Table 8, by descending views."""
    table: LiftTable = {}
    for row in rows:
        if row["unit"] == unit and row["category"] is not None and row["max_age_days"] == max_age_days:
            table.setdefault(row["category"], {})[row["measure"]] = row

    def get_sort_key(category: str) -> tuple[float, str]:
        row = table[category]["views"]
        return -(row["boosted_mean"] or 0) * row["boosted_units"], category

    return {category: table[category] for category in sorted(table, key=get_sort_key)}
