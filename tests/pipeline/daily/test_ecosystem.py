"""The demo's last row of `ecosystem`, compared with pandas on its input log."""

import numpy as np
import pandas as pd
import pytest

from demo_reference import get_mlflow_run, read_events_with_items
from warehouse_reader import get_cold_item_ids, read_stored_table


@pytest.fixture(scope="module")
def events(config):
    return read_events_with_items(config)


@pytest.fixture(scope="module")
def ecosystem_row(config, demo_dates):
    (row,) = read_stored_table(config, "ecosystem", demo_dates[-1]).itertuples()
    return row


def test_traffic_shares_and_item_counts_match_the_log(config, demo_dates, events, ecosystem_row):
    day_events = events[events["day"] == demo_dates[-1]]
    cold_channels = day_events.query("age < 30")["channel"]
    assert ecosystem_row.traffic_share == len(cold_channels) / len(day_events)
    assert ecosystem_row.natural_per_boosted == sum(cold_channels == "natural") / sum(
        cold_channels == "boost"
    )
    item_views = day_events.groupby("item_id").size()
    cold_item_views = item_views.reindex(sorted(get_cold_item_ids(config, demo_dates[-1])), fill_value=0)
    assert ecosystem_row.few_views == sum(cold_item_views < 10)
    assert ecosystem_row.hot_items == sum(cold_item_views >= 5 * item_views.mean())


def test_retention_matches_the_log_and_is_null_without_an_earlier_day(demo_dates, events, ecosystem_row):
    def find_top_item_ids(day):
        item_views = events[events["day"] == day].groupby("item_id").size()
        return set(item_views.sort_values(ascending=False, kind="stable").index[:100])

    retained_ids = find_top_item_ids(demo_dates[-1]) & find_top_item_ids(demo_dates[-2])
    assert ecosystem_row.top_100_after_1 == len(retained_ids) / 100
    assert np.isnan(ecosystem_row.top_100_after_7)


def test_the_ctr_ratio_is_relative_to_the_smoothed_natural_ctr(config, demo_dates, events, ecosystem_row):
    natural_events = events.query("channel == 'natural'")
    platform_ctr = natural_events["click"].mean()
    cold_events = natural_events[natural_events["item_id"].isin(get_cold_item_ids(config, demo_dates[-1]))]
    categories = cold_events.groupby("category")["click"].agg(["sum", "size"])
    category_ctrs = (categories["sum"] + 10) / (categories["size"] + 10 / platform_ctr)
    item_clicks = natural_events.groupby("item_id")["click"].agg(["sum", "size"])
    boosts = events[events["day"] == demo_dates[-1]].query("channel == 'boost'")
    boosts = boosts.join(item_clicks, on="item_id").fillna({"sum": 0, "size": 0})
    natural_ctrs = (boosts["sum"] + 4) / (boosts["size"] + 4 / boosts["category"].map(category_ctrs))
    assert ecosystem_row.ctr_ratio == pytest.approx(boosts["click"].sum() / natural_ctrs.sum())
    assert ecosystem_row.undisturbed == (ecosystem_row.ctr_ratio >= 1.2)


def test_amplification_counts_the_views_since_admission(config, demo_dates, events, ecosystem_row):
    platform_ctr = events.query("channel == 'natural'")["click"].mean()
    trials = read_stored_table(config, "item_state", demo_dates[-1]).set_index("item_id")
    trial_events = events.join(trials["admitted_on"].dropna(), on="item_id", how="inner")
    trial_events = trial_events.query("day > admitted_on")
    items = pd.crosstab(trial_events["item_id"], trial_events["channel"]).query("boost >= 30")
    items["ctr"] = trial_events.query("channel == 'boost'").groupby("item_id")["click"].mean()
    bins = items.groupby(np.searchsorted([0.5, 1, 1.5, 2, 3], items["ctr"] / platform_ctr, "right")).sum()
    assert ecosystem_row.amplification == pytest.approx((bins["natural"] / bins["boost"]).tolist())


def test_the_metrics_are_logged_to_mlflow(config, demo_dates, ecosystem_row):
    metrics = get_mlflow_run(config, demo_dates[-1]).data.metrics
    assert metrics["ecosystem.traffic_share"] == ecosystem_row.traffic_share
    assert metrics["ecosystem.amplification.alpha_1"] == ecosystem_row.amplification[0]
