"""`ecosystem`: aggregate item counts into the metrics of `policy.metrics.ecosystem`. It reads no events."""

from collections.abc import Sequence
from datetime import date, timedelta
from functools import reduce
from typing import cast

import narwhals as nw
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from coldlift.engine.context import JobResult, RunContext
from coldlift.engine.traffic import get_recent_traffic
from coldlift.policy.metrics import ecosystem
from coldlift.policy.rates import compute_natural_ctr
from coldlift.schemas.fields import to_columns
from coldlift.schemas.metrics import EcosystemRow
from coldlift.store import tables
from coldlift.transforms.counts import filter_counts
from coldlift.transforms.features import is_launched_cold_item
from coldlift.transforms.frames import Frame, sum_as_fixed_point, to_arrow
from coldlift.transforms.trials import add_category_ctr


def run_ecosystem(context: RunContext) -> JobResult:
    """Write the date's row of `ecosystem`: how traffic was shared between cold and warm items."""
    config, run_date, platform_ctr = context.config, context.date, get_recent_traffic(context).natural_ctr
    lagged_dates = {lag: run_date - timedelta(lag) for lag in ecosystem.RETENTION_LAG_DAYS}
    min_admission_date = run_date - timedelta(config.stages.max_age_days)
    start_date = min(min_admission_date, *lagged_dates.values())
    counts = filter_counts(context.read_since(tables.COUNTS, start_date), "item")
    trials = context.read_partition(tables.ITEM_STATE).to_native()
    trials = trials.where(F.col("admitted_on") >= min_admission_date)
    item_groups, top_ids, ctr_bins = context.run_tasks(
        lambda: _aggregate_item_groups(context, counts, platform_ctr),
        lambda: _find_most_viewed_items(counts.to_native(), [run_date, *lagged_dates.values()]),
        lambda: _aggregate_ctr_bins(trials, counts.to_native(), platform_ctr, config.stages.min_exposures),
    )
    traffic = ecosystem.compute_traffic_metrics(item_groups, config.bidding.gamma, config.ecosystem.hot_views)
    retention = {
        f"top_{size}_after_{lag}": ecosystem.compute_top_item_retention(top_ids[day], top_ids[run_date], size)
        for size in ecosystem.RETENTION_TOP_COUNTS
        for lag, day in lagged_dates.items()
    }
    row = cast(EcosystemRow, {**traffic, **retention, **ecosystem.compute_amplification(ctr_bins)})
    rows = context.backend.create_frame(tables.ECOSYSTEM, [row])
    context.backend.replace_partition(tables.ECOSYSTEM, run_date, rows)
    return JobResult(ecosystem.to_ecosystem_metrics(row))


def _aggregate_item_groups(context: RunContext, counts: Frame, platform_ctr: float) -> ecosystem.ItemGroups:
    """Group items by their views on `context.date`. There are few distinct values, so the result is small."""
    is_cold = is_launched_cold_item(context.date, context.config.stages.max_age_days)
    items = context.read_partition(tables.ITEM_FEATURES).with_columns(cold=is_cold)
    items = add_category_ctr(items, items.filter(nw.col("cold")), platform_ctr, "cold_category_ctr")
    natural_ctr = compute_natural_ctr({name: nw.col(name) for name in items.collect_schema()})
    items = items.select("item_id", "cold", "available", natural_ctr=natural_ctr)
    sources = {"views": "exposures", "boosted_views": "boost_exposures", "boosted_clicks": "boost_clicks"}
    counts = counts.filter(nw.col("day") == context.date)
    totals = counts.group_by("item_id").agg(**{name: nw.sum(source) for name, source in sources.items()})
    items = items.join(totals, on="item_id", how="left").with_columns(nw.col(*sources).fill_null(0))
    groups = items.group_by("cold", "available", "views").agg(
        item_count=nw.len(),
        boosted_views=nw.sum("boosted_views"),
        boosted_clicks=nw.sum("boosted_clicks"),
        unboosted_clicks=sum_as_fixed_point(nw.col("boosted_views") * nw.col("natural_ctr")),
    )
    return to_columns(to_arrow(groups), ecosystem.ItemGroups)


def _find_most_viewed_items(counts: DataFrame, days: Sequence[date]) -> dict[date, list[str]]:
    """Return the top item ids on each of `days`, by descending views."""
    item_days = counts.where(F.col("day").isin(days)).groupBy("day", "item_id")
    views = item_days.agg(F.sum("exposures").alias("views")).where("views > 0")
    limit = max(ecosystem.RETENTION_TOP_COUNTS)
    top_items = (
        views.where(F.col("day") == day).orderBy(F.desc("views"), "item_id").limit(limit) for day in days
    )
    rows = sorted(reduce(DataFrame.union, top_items).collect(), key=lambda row: (-row.views, row.item_id))
    return {day: [row.item_id for row in rows if row.day == day] for day in days}


def _aggregate_ctr_bins(
    trials: DataFrame, counts: DataFrame, platform_ctr: float, min_boost_exposures: int
) -> list[ecosystem.CtrBin]:
    """Bin the `trials` that have had `min_boost_exposures` since admission, by ascending boosted CTR."""
    totals = [F.sum(name).alias(name) for name in ("natural_exposures", "boost_exposures", "boost_clicks")]
    counts = counts.join(trials.select("item_id", "admitted_on"), "item_id", "inner")
    items = counts.where(F.col("day") > F.col("admitted_on")).groupBy("item_id").agg(*totals)
    items = items.where(F.col("boost_exposures") >= min_boost_exposures)
    reached_edges = (
        (F.col("boost_clicks") >= edge * platform_ctr * F.col("boost_exposures")).cast("int")
        for edge in ecosystem.CTR_RATIO_BIN_EDGES
    )
    bins = items.groupBy(sum(reached_edges, F.lit(0)).alias("bin")).agg(F.count("*"), *totals)
    return [ecosystem.CtrBin(*row[1:]) for row in sorted(bins.collect())]
