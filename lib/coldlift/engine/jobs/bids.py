"""`bids`: each recent user's factor, and each active trial's audience, bids and curve."""

import narwhals as nw

from coldlift.engine import predictor
from coldlift.engine.context import JobResult, RunContext
from coldlift.engine.traffic import get_recent_traffic
from coldlift.store import tables
from coldlift.transforms import audiences
from coldlift.transforms.examples import select_cold_events
from coldlift.transforms.frames import Frame, collect_rows, count_rows, is_empty
from coldlift.transforms.trials import add_category_ctr
from coldlift.transforms.user_factors import compute_user_factors, summarize_user_activity


def run_bids(context: RunContext) -> JobResult:
    config, start_date = context.config, context.recent_start_date
    counts, events = (context.read_since(table, start_date) for table in (tables.COUNTS, tables.EVENTS))
    traffic, activity = context.run_tasks(
        lambda: get_recent_traffic(context), lambda: summarize_user_activity(counts)
    )
    cold_events = select_cold_events(events, context.read_partition(tables.ITEM_FEATURES), start_date, config)
    user_factors = compute_user_factors(counts, cold_events, activity, traffic.day_count)
    trials = _read_active_trials(context, traffic.natural_ctr)
    _, result = context.run_tasks(
        lambda: context.write_partition(tables.USER_FACTORS, user_factors),
        lambda: _write_bids(
            context, trials, activity.user_count, activity.compute_visit_rate(traffic.day_count)
        ),
    )
    bids, user_factors = context.read_partition(tables.BIDS), context.read_partition(tables.USER_FACTORS)
    curves = audiences.build_bid_landscapes(trials, bids, user_factors, config.bidding.gamma, context.date)
    context.write_partition(tables.CURVES, curves)
    return result


def _read_active_trials(context: RunContext, platform_ctr: float) -> Frame:
    """Return the state of each active trial, with its `FloorInputs`."""
    features = context.read_partition(tables.ITEM_FEATURES)
    counts = features.select("item_id", "category", "natural_exposures", "natural_clicks")
    items = (
        context.read_partition(tables.POTENTIALS).select("item_id", "p40", "p95").join(counts, on="item_id")
    )
    states = context.read_partition(tables.ITEM_STATE).filter(nw.col("status") == "active")
    return add_category_ctr(items, items, platform_ctr, "cold_category_ctr").join(states, on="item_id")


def _write_bids(context: RunContext, trials: Frame, user_count: int, visit_rate: float) -> JobResult:
    config, model = context.config, predictor.get_current_model(context)
    users = audiences.exclude_holdout_users(predictor.read_recent_user_inputs(context), config.experiment)
    user_count = max(count_rows(users), 1) if config.experiment.user_holdout else user_count
    sizes = audiences.compute_audience_sizes(trials, user_count, visit_rate, config)
    (planned,) = collect_rows(
        sizes.select(items=nw.len(), bids=nw.col("audience_size").clip(0, user_count).sum())
    )
    items = predictor.read_item_inputs(context).join(sizes, on="item_id")
    if (candidates := context.backend.inputs.read_candidates()) is not None:
        candidates = audiences.exclude_holdout_users(candidates, config.experiment)
        bids = audiences.build_bids_from_candidates(
            candidates, predictor.read_user_inputs(context), items, model
        )
    else:
        salt = f"{config.seed} {context.date}"
        bids = audiences.build_bids_from_blocks(
            users, items, model, user_count=user_count, bid_count=planned["bids"], salt=salt
        )
    if max_views := config.bidding.max_views_per_user:
        capped_pairs = context.read_partition(tables.BOOST_VIEWS).filter(nw.col("views") >= max_views)
        if not is_empty(capped_pairs):
            bids = bids.join(capped_pairs, on=["user_id", "item_id"], how="anti")
    context.write_partition(tables.BIDS, bids)

    bid_counts = context.read_partition(tables.BIDS).group_by("item_id").agg(bids=nw.len())
    (written,) = collect_rows(bid_counts.select(nw.col("bids").sum(), items=nw.len()))
    warnings = []
    if candidates is not None and (missing_count := planned["items"] - written["items"]) > 0:
        warnings.append(f"{missing_count:,} items on trial have no row in inputs.candidates.")
    return JobResult(written | {"users": user_count}, warnings)
