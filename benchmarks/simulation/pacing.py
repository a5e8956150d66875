"""Coldlift's pacing and four baselines, under competition, two slots of log delay and a threefold surge.

python -m benchmarks.simulation.pacing

One published day is served for three simulated days, with no daily run in between.
"""

import argparse
import itertools
from copy import deepcopy
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.simulation import pacers
from benchmarks.simulation.harness import map_in_processes, print_table
from benchmarks.simulation.pacers import Pacer, PublishedDay
from coldlift.policy.delivery.traffic_forecast import BINS_PER_DAY, MINUTES_PER_BIN, compute_baseline_traffic
from coldlift.policy.trials.lifecycle import Admissions, UpdatedTrials, start_trials
from coldlift.simulator.interfaces import (
    MICROSECONDS_PER_MINUTE,
    MINUTES_PER_DAY,
    Events,
    concat_columns,
    take_rows,
    to_simulated_time,
)
from coldlift.simulator.loop import HISTORY_DAYS, ColdliftPolicy, simulate_days
from coldlift.simulator.market import Market, TrafficSurge
from coldlift.simulator.marketplaces import MARKET_SPECS, UNBLENDED_MARKET_NAMES
from coldlift.simulator.settings import build_simulation_config

type PidGains = dict[int, tuple[float, float, float]]  # by budget

CONFIG = build_simulation_config(
    None,
    [
        "potentials.sample_users=1000",
        "stages.budgets=[100, 400, 2000]",  # admission at stage 1, 2 or 3 grants 100, 500 or 2,500
        "bidding.gamma=0.8",  # under the default floor, few items have the audience for the largest budget
    ],
)
DAY_COUNT, START_MINUTE = CONFIG.stages.days, HISTORY_DAYS * MINUTES_PER_DAY
ADMITTED_STAGES = np.repeat([1, 2, 3], [60, 20, 6])  # their budgets are 5% of the exposures of 10,000 users
# By seed, in minutes from `START_MINUTE`: the first morning, the second evening, and the last two hours.
SURGE_OFFSETS = (9 * 60, MINUTES_PER_DAY + 19 * 60, 2 * MINUTES_PER_DAY + 22 * 60)
SURGE_MINUTES, SURGE_MULTIPLIER = 120, 3.0
TUNING_SEED = 100
PID_GAIN_GRID = list(itertools.product((3, 8, 20, 50), (0, 0.1, 0.4, 1.5), (0, 15)))
HINDSIGHT_STEP_SIZES = np.linspace(0.8, 0.3, 14)
MAX_PLAN_DEVIATION = 0.1  # of its budget, for an item to be on plan
MIN_REACH_PER_TARGET = 2  # an item with a smaller audience is excluded from the results


def start_random_trials(admissions: Admissions, **options: object) -> UpdatedTrials:
    """Replace `start_trials`: admit random cold items at `ADMITTED_STAGES`, ignoring rank and capacity."""
    order = np.argsort(admissions["item_id"])
    selected = np.random.default_rng(0).permutation(order[admissions["rank"][order] > 0])
    stages = np.zeros_like(admissions["admitted_stage"])
    stages[selected[: len(ADMITTED_STAGES)]] = ADMITTED_STAGES
    return start_trials(admissions | {"admitted_stage": stages}, **options)


def compute_bin_indices(events: Events) -> np.ndarray:
    """Return each event's quarter hour from the start of day 0. A slot is one quarter hour."""
    return events["microsecond"] // (MICROSECONDS_PER_MINUTE * MINUTES_PER_BIN)


def publish_day(user_count: int, market_name: str, seed: int) -> PublishedDay:
    """Simulate the history, and run the daily jobs on it at the following midnight."""
    surge_start = START_MINUTE + SURGE_OFFSETS[seed % len(SURGE_OFFSETS)]
    surge = TrafficSurge(surge_start, surge_start + SURGE_MINUTES, SURGE_MULTIPLIER)
    spec = MARKET_SPECS[market_name].replace_user_count(user_count)
    market = Market(spec, HISTORY_DAYS + DAY_COUNT, seed, surge)
    policy = ColdliftPolicy(CONFIG, market, first_run_day=HISTORY_DAYS)  # so it only logs the history
    history = concat_columns([*simulate_days(market, policy, CONFIG, HISTORY_DAYS)])
    with patch("coldlift.transforms.trials.start_trials", start_random_trials):
        policy.engine.advance_clock(to_simulated_time(START_MINUTE))
    exposures = np.bincount(compute_bin_indices(history), minlength=HISTORY_DAYS * BINS_PER_DAY)
    traffic = np.tile(compute_baseline_traffic(exposures.reshape(HISTORY_DAYS, BINS_PER_DAY)), DAY_COUNT)
    curves = policy.engine.read_table("curves").set_index("item_id").sort_index()
    return PublishedDay(market, policy.engine, curves, np.r_[0, np.cumsum(traffic)] / traffic.sum())


def measure_pacer(pacer: Pacer) -> pd.DataFrame:
    """Return a row for each trial. `clicks` is the sum of true click probabilities, within the budget."""
    market, _, curves, planned_spend = pacer.published_day
    with (
        patch("coldlift.transforms.prices.compute_slot_prices", pacer.compute_prices),
        patch("coldlift.store.run_history.RunHistory.list_dates_to_run", return_value=[]),  # no daily run
    ):
        events = concat_columns([*simulate_days(deepcopy(market), pacer, CONFIG, DAY_COUNT, HISTORY_DAYS)])
    boosts, budgets = take_rows(events, events["boost"]), curves["left"].to_numpy()
    trial_indices = curves.index.get_indexer(market.items["item_id"].to_numpy()[boosts["item"]])
    slot_indices = compute_bin_indices(boosts) - HISTORY_DAYS * BINS_PER_DAY
    deliveries = np.zeros((len(budgets), len(planned_spend)))
    np.add.at(deliveries, (trial_indices, slot_indices + 1), 1)
    spend = deliveries.cumsum(axis=1) / budgets[:, None]
    clicks = np.bincount(trial_indices, boosts["click_probability"], len(budgets))
    columns = {
        "budget": budgets,
        "has_audience": (curves["reach"] >= MIN_REACH_PER_TARGET * curves["target"]).to_numpy(),
        "max_deviation": np.abs(spend - planned_spend).max(axis=1),
        "spend": spend[:, -1],
        "clicks": clicks / np.maximum(spend[:, -1], 1),
    }
    return pd.DataFrame(columns)


def measure_hindsight_prices(published_day: PublishedDay) -> pd.DataFrame:
    """Return `measure_pacer` of the fixed prices that spend each budget, found by replaying the requests."""
    audience_shares = published_day.target_audience_shares
    for step_size in HINDSIGHT_STEP_SIZES:
        results = measure_pacer(pacers.FixedPricePacer(published_day, audience_shares))
        corrections = results["spend"].clip(0.25, 4).to_numpy() ** step_size
        audience_shares = np.minimum(audience_shares / corrections, 1)
    return results


def tune_pid_gains(user_count: int, market_name: str) -> PidGains:
    """Return, for each budget, the gains that keep the most items on plan, and then deviate the least."""
    published_day = publish_day(user_count, market_name, TUNING_SEED)
    results = pd.concat(
        measure_pacer(pacers.PidPacer(published_day, np.array(gains)[:, None])).assign(grid_index=index)
        for index, gains in enumerate(PID_GAIN_GRID)
    )
    results["loss"] = (results["max_deviation"] > MAX_PLAN_DEVIATION) + results["max_deviation"]
    best_indices = results.groupby(["budget", "grid_index"])["loss"].mean().unstack().idxmin(axis=1)
    return {budget: PID_GAIN_GRID[index] for budget, index in best_indices.items()}


def compare_pacers(user_count: int, market_name: str, seed: int, pid_gains: PidGains) -> pd.DataFrame:
    """Return the rows of `measure_pacer` for each `method`, with the trial's `hindsight_clicks`."""
    published_day = publish_day(user_count, market_name, seed)
    item_gains = np.transpose([pid_gains[budget] for budget in published_day.curves["left"]])
    results = {
        "Coldlift": measure_pacer(Pacer(published_day)),
        "Eq. 21 as printed": measure_pacer(pacers.PaperPacer(published_day)),
        "Tuned PID": measure_pacer(pacers.PidPacer(published_day, item_gains)),
        "Random throttling": measure_pacer(pacers.RandomThrottlingPacer(published_day)),
        "Fixed price in hindsight": measure_hindsight_prices(published_day),
    }
    clicks = results["Fixed price in hindsight"]["clicks"]
    return pd.concat(rows.assign(method=method, hindsight_clicks=clicks) for method, rows in results.items())


def summarize_trials(trials: pd.DataFrame) -> tuple[float, float, float]:
    """Return the share on plan, the 95th-percentile overspend, and the clicks relative to hindsight."""
    return (
        (trials["max_deviation"] <= MAX_PLAN_DEVIATION).mean(),
        max(trials["spend"].quantile(0.95) - 1, 0),
        trials["clicks"].sum() / trials["hindsight_clicks"].sum(),
    )


def print_results(results: pd.DataFrame) -> None:
    print(f"\nWith enough audience: {results.groupby('budget')['has_audience'].mean().round(3).to_dict()}")
    rows = []
    for method, trials in results[results["has_audience"]].groupby("method", sort=False):
        summaries = map(summarize_trials, (trials, *(group for _, group in trials.groupby("budget"))))
        cells = (
            f"{overall:.1%} ({', '.join(f'{value:.0%}' for value in by_budget)})"
            for overall, *by_budget in zip(*summaries, strict=True)
        )
        rows.append([method, *cells])
    column_names = ["On plan", "95th-percentile overspend", "Clicks, against hindsight"]
    print_table("Pacing, overall and for each budget", column_names, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--users", type=int, default=10_000, help="at least 1000; default: %(default)s")
    user_count, market_names = parser.parse_args().users, UNBLENDED_MARKET_NAMES
    tuned_gains = map_in_processes(tune_pid_gains, [(user_count, name) for name in market_names])
    tasks = []
    for market_name, gains in zip(market_names, tuned_gains, strict=True):
        print(f"PID gains for {market_name}: {gains}", flush=True)
        tasks += [(user_count, market_name, seed, gains) for seed in range(len(SURGE_OFFSETS))]
    print_results(pd.concat(map_in_processes(compare_pacers, tasks)))


if __name__ == "__main__":
    main()
