"""Each active item's audience, its bid for each of those users (the predicted CTR, Eq. 17), and its curve."""

import math
from collections.abc import Iterable, Iterator
from datetime import date
from functools import partial

import narwhals as nw
import numpy as np
import pyarrow as pa

from coldlift.config import Config
from coldlift.config.settings import ExperimentConfig
from coldlift.model.columns import list_item_columns, list_user_columns
from coldlift.model.weights import Model
from coldlift.policy.delivery import audiences
from coldlift.policy.delivery.bid_landscape import AudienceBids, build_bid_landscape
from coldlift.policy.delivery.bidding import UNKNOWN_USER_FACTOR
from coldlift.policy.holdouts import compute_holdout_mask
from coldlift.policy.trials.lifecycle import TrialBudgets, compute_trial_remainders
from coldlift.schemas.delivery import Bids, Curves
from coldlift.schemas.fields import Column, NullAsFalse, to_arrow_schema
from coldlift.transforms import frames
from coldlift.transforms.frames import Frame
from coldlift.transforms.scoring import add_pair_scores, create_task_scorer, join_pair_features

_MAX_BIDS_PER_TASK = 1_000_000


class _CurveInputs(AudienceBids, TrialBudgets):
    target: Column[int]
    shadow: Column[NullAsFalse]


def compute_audience_sizes(active_trials: Frame, user_count: int, visit_rate: float, config: Config) -> Frame:
    """Return the `item_id` and `AudienceSizes` of each of `active_trials` that has a positive `target`."""
    rule = partial(
        audiences.compute_audience_sizes, user_count=user_count, visit_rate=visit_rate, config=config
    )
    trials = active_trials.filter(nw.col("target") > 0)
    return frames.apply_rule(trials, rule, audiences.AudienceInputs, audiences.AudienceSizes, "item_id")


def build_bids_from_candidates(candidates: Frame, users: Frame, items: Frame, model: Model) -> Frame:
    """Return the `bids` of each of `items` for its `audience_size` highest scoring `candidates`."""
    pairs = frames.select_distinct(candidates.join(items, on="item_id", how="semi"), "user_id", "item_id")
    scores = add_pair_scores(join_pair_features(pairs, users, items, model.spec), model)
    scores = scores.filter(~nw.col("cold_score").is_nan()).with_columns(sort_key=nw.col("cold_score") * -1)
    rank = nw.col("sort_key").cum_count().over("item_id", order_by=["sort_key", "user_id"])
    ranked = scores.with_columns(rank=rank).join(items.select("item_id", "audience_size"), on="item_id")
    selected = ranked.filter(nw.col("rank") <= nw.col("audience_size"))
    return selected.select("user_id", "item_id", bid=nw.col("cold_score"))


def build_bids_from_blocks(
    users: Frame, items: Frame, model: Model, *, user_count: int, bid_count: int, salt: str
) -> Frame:
    """Return the `bids` of `items`, which have `AudienceSizes`, for the `users` that each selects.

    Users are hashed into blocks, and an item scores `block_count` consecutive blocks from a hashed start.
    If `bid_count` gives a block too many bids for one task, it is replicated in shards that split its items.
    """
    total_blocks = audiences.count_user_blocks(user_count)
    shard_count = max(1, math.ceil(bid_count / total_blocks / _MAX_BIDS_PER_TASK))

    def add_bucket(rows: Frame, name: str, hash_prefix: str, column: str, bucket_count: int) -> Frame:
        hashed = frames.add_hash(rows, name, f"{hash_prefix} {salt}", column)
        return hashed.with_columns(nw.col(name) % bucket_count)

    def select_bids(block_users: pa.Table, block_items: pa.Table) -> pa.Table:
        return _select_top_bids(block_users.sort_by("user_id"), block_items, model)

    items = items.select("item_id", "block_count", "users_per_block", "floor", *list_item_columns(model.spec))
    items = add_bucket(items, "start", "start", "item_id", total_blocks)
    items = frames.repeat_rows(
        add_bucket(items, "shard", "lane", "item_id", shard_count), "block_count", "step"
    )
    items = items.with_columns(block=(nw.col("start") + nw.col("step") + 1) % total_blocks)
    users = users.select("user_id", *list_user_columns(model.spec), shard_count=nw.lit(shard_count))
    users = frames.repeat_rows(
        add_bucket(users, "block", "block", "user_id", total_blocks), "shard_count", "shard"
    )
    return frames.map_groups([users, items], ["block", "shard"], select_bids, to_arrow_schema(Bids))


def build_bid_landscapes(
    trials: Frame, bids: Frame, user_factors: Frame, gamma: float, run_date: date
) -> Frame:
    """Return the rows of `curves` for `trials`, which have their state and `FloorInputs`."""

    def build_curves(inputs: _CurveInputs) -> dict[str, object]:
        return {
            **build_bid_landscape(inputs, gamma),
            **compute_trial_remainders(inputs, np.datetime64(run_date)),
        }

    audience = bids.join(
        user_factors.select("user_id", "factor", "visit_rate"), on="user_id", how="left"
    ).select(
        "item_id",
        bids=nw.col("bid"),
        factors=nw.col("factor").fill_null(UNKNOWN_USER_FACTOR),
        visit_rates=nw.col("visit_rate").fill_null(audiences.UNKNOWN_USER_VISIT_RATE),
    )
    lists = frames.collect_lists(audience, "item_id", "bids", "factors", "visit_rates")
    return frames.apply_rule(trials.join(lists, on="item_id", how="left"), build_curves, _CurveInputs, Curves)


def exclude_holdout_users(users: Frame, experiment: ExperimentConfig) -> Frame:
    """Return the rows of `users` whose `user_id` is not held out."""
    if not experiment.user_holdout:
        return users
    flags = add_user_holdout_flag(frames.select_distinct(users, "user_id"), experiment)
    return users.join(flags.filter(nw.col("held_out")), on="user_id", how="anti")


def add_user_holdout_flag(users: Frame, experiment: ExperimentConfig) -> Frame:
    """Add `held_out`: whether `experiment` holds out the row's `user_id`."""
    schema = users.collect_schema().to_arrow().append(pa.field("held_out", pa.bool_()))

    def add_flags(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            mask = compute_holdout_mask("user", batch["user_id"].to_pylist(), experiment)
            yield pa.record_batch([*batch.columns, pa.array(mask)], schema=schema)

    return frames.map_batches(users, add_flags, schema)


def _select_top_bids(users: pa.Table, items: pa.Table, model: Model) -> pa.Table:
    """Return the bids of `items` for the users that each selects from one block, `users`."""
    if not (len(users) and len(items)):
        return to_arrow_schema(Bids).empty_table()
    clicks, exposures = (users[name].fill_null(0).to_numpy() for name in ("user_clicks", "user_exposures"))
    baseline_ctr, user_indices, bids = audiences.compute_baseline_ctr(clicks, exposures), [], []
    item_scores = (
        row for matrix in create_task_scorer(model).build_block_scorer(users)(items) for row in matrix
    )
    limits, floors = items["users_per_block"].to_numpy(), items["floor"].to_numpy()
    for scores, limit, floor in zip(item_scores, limits, floors, strict=True):
        user_indices.append(audiences.select_top_users(scores, baseline_ctr, limit, floor))
        bids.append(scores[user_indices[-1]])
    user_ids = users["user_id"].take(np.concatenate(user_indices))
    item_ids = items["item_id"].take(np.repeat(np.arange(len(items)), [*map(len, user_indices)]))
    return pa.table({"user_id": user_ids, "item_id": item_ids, "bid": np.concatenate(bids, dtype=float)})
