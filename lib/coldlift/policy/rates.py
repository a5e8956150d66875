"""Estimating rates from few exposures, or from none."""

from typing import Any

BENCHMARK_PRIOR_CLICKS = 10.0
ITEM_PRIOR_CLICKS = 4.0


def compute_smoothed_ctr(clicks: Any, exposures: Any, prior_ctr: Any, prior_clicks: float) -> Any:
    """Return the observed CTR, shrunk toward `prior_ctr` by a prior of `prior_clicks` clicks.

    A prior counted in clicks weighs as much on a platform with a CTR of 1% as on one with 50%.
    The arguments may be numbers, arrays or column expressions.
    """
    return (clicks + prior_clicks) / (exposures + prior_clicks / prior_ctr)


def compute_natural_ctr(items: Any) -> Any:
    """Return Eq. 3's natural CTR, shrunk toward `cold_category_ctr`. `items` is arrays or a DataFrame."""
    clicks, exposures = items["natural_clicks"], items["natural_exposures"]
    return compute_smoothed_ctr(clicks, exposures, items["cold_category_ctr"], ITEM_PRIOR_CLICKS)


def divide_or_none(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator > 0 else None
