import narwhals as nw
import numpy as np
import polars as pl
import pytest

from coldlift.model.columns import list_item_columns, list_user_columns
from coldlift.transforms import audiences, scoring
from coldlift.transforms.frames import to_arrow
from model_fixtures import generate_examples, get_stacked_model


@pytest.fixture(scope="module")
def model():
    return get_stacked_model("deepfm")


@pytest.fixture(scope="module")
def users(model):
    """600 users, whose mean CTR is 4 clicks in 15 exposures."""
    rows = pl.DataFrame(generate_examples(2, 600)).select(list_user_columns(model.spec))
    clicks = np.random.default_rng(0).binomial(rows["user_exposures"].to_numpy(), 4 / 15)
    user_ids = pl.Series([f"u{index:03}" for index in range(600)])
    return nw.from_native(rows.with_columns(user_id=user_ids, user_clicks=clicks).lazy())


@pytest.fixture(scope="module")
def items(model):
    """Five items, each with an audience of 40 users from two blocks."""
    rows = pl.DataFrame(generate_examples(3, 5, is_cold=True)).select(list_item_columns(model.spec))
    sizes = {"audience_size": 40, "block_count": 2, "users_per_block": 20, "floor": 0.0}
    return nw.from_native(rows.with_columns(item_id=pl.Series([*"abcde"]), **sizes).lazy())


@pytest.fixture(scope="module")
def scores(users, items, model):
    """The score of every pair."""
    pairs = users.select("user_id").join(items.select("item_id"), how="cross")
    features = scoring.join_pair_features(pairs, users, items, model.spec)
    return to_arrow(scoring.add_pair_scores(features, model)).to_pandas()


def test_each_item_selects_the_top_quarter_of_its_blocks_of_users(users, items, model, scores, monkeypatch):
    monkeypatch.setattr("coldlift.policy.delivery.audiences.USERS_PER_BLOCK", 80)
    monkeypatch.setattr(audiences, "_MAX_BIDS_PER_TASK", 5)
    frame = audiences.build_bids_from_blocks(users, items, model, user_count=600, bid_count=200, salt="")
    bids = to_arrow(frame).to_pandas()
    assert bids.groupby("item_id")["user_id"].agg(["size", "nunique"]).values.tolist() == [[40, 40]] * 5
    assert bids["user_id"].nunique() > 80
    scores = scores.merge(to_arrow(users.select("user_id", "user_clicks", "user_exposures")).to_pandas())
    relative_scores = scores["cold_score"] * (scores["user_exposures"] + 15) / (scores["user_clicks"] + 4)
    scores = scores.assign(percentile=relative_scores.groupby(scores["item_id"]).rank(pct=True))
    selected = bids.merge(scores, on=["user_id", "item_id"])
    assert selected["bid"].tolist() == pytest.approx(selected["cold_score"].tolist(), rel=1e-5)
    assert selected["percentile"].mean() > 0.8


def test_item_with_candidates_bids_only_on_the_highest_scoring_ones(users, items, model, scores):
    candidates = scores[(scores["item_id"] == "b") & (scores["user_id"] < "u100")]
    duplicated = pl.concat([pl.from_pandas(candidates[["user_id", "item_id"]])] * 2)
    bids = audiences.build_bids_from_candidates(nw.from_native(duplicated.lazy()), users, items, model)
    assert sorted(to_arrow(bids)["user_id"].to_pylist()) == sorted(
        candidates.nlargest(40, "cold_score")["user_id"]
    )
