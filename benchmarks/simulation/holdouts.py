"""How often the intervals of `lift` cover the true lift, and the bias of a holdout's estimate. Simulated.

python -m benchmarks.simulation.holdouts
"""

from itertools import product

import numpy as np
import pandas as pd

from benchmarks.simulation.harness import StudySize, parse_arguments
from coldlift.config.settings import ExperimentConfig
from coldlift.policy.holdouts import HOLDOUT_UNITS, compute_holdout_mask
from coldlift.policy.metrics.lift import ArmStatistics, LiftEstimate, estimate_lift
from coldlift.simulator.interfaces import Policy, concat_columns
from coldlift.simulator.loop import HISTORY_DAYS, ColdliftPolicy, simulate_days
from coldlift.simulator.market import Market
from coldlift.simulator.marketplaces import MARKET_SPECS, UNBLENDED_MARKET_NAMES
from coldlift.simulator.response_model import NEW_ITEM_DAYS
from coldlift.simulator.settings import build_simulation_config

DEFAULT_SIZE = StudySize(user_count=3000, day_count=21, seed_count=3)
SPLIT_COUNT = 1000
HOLDOUT_SHARE = 0.3  # in the runs that are compared with the true lift
# The column of the events that each measure sums. None counts the events.
EVENT_COLUMNS = {"views": None, "clicks": "click", "payments": "pay", "gmv": "gmv"}


def simulate_totals(
    size: StudySize, market_name: str, seed: int, *overrides: str, is_boosted: bool
) -> dict[str, pd.DataFrame]:
    """Return the totals of each new "item" and of each "user", over the days that follow the history."""
    total_days = HISTORY_DAYS + size.day_count
    config = build_simulation_config(None, ["potentials.sample_users=1000", *overrides])
    market = Market(MARKET_SPECS[market_name].replace_user_count(size.user_count), total_days, seed)
    policy = ColdliftPolicy(config, market) if is_boosted else Policy()
    events = concat_columns([*simulate_days(market, policy, config, total_days)][HISTORY_DAYS:])

    def sum_by_unit(unit: str, catalog: pd.DataFrame) -> pd.DataFrame:
        sums = {
            measure: np.bincount(events[unit], events[column] if column else None, len(catalog))
            for measure, column in EVENT_COLUMNS.items()
        }
        return pd.DataFrame(sums, index=catalog[f"{unit}_id"])

    is_new = market.launch_days >= HISTORY_DAYS - NEW_ITEM_DAYS
    return {"item": sum_by_unit("item", market.items)[is_new], "user": sum_by_unit("user", market.users)}


def compare_arms(values: np.ndarray, is_held_out: np.ndarray) -> LiftEstimate:
    boosted, held_out = values[~is_held_out], values[is_held_out]
    return estimate_lift(ArmStatistics.from_values(boosted), ArmStatistics.from_values(held_out))


def measure_coverage(size: StudySize) -> pd.DataFrame:
    """Return the share of intervals that cover the true lift, over `SPLIT_COUNT` splits of unboosted runs.

    The true lift is 0, except in the case "injected", whose holdout loses a third of its clicks at random.
    """
    rows, rng = [], np.random.default_rng(0)
    for market_name in UNBLENDED_MARKET_NAMES:
        unit_totals = simulate_totals(size, market_name, 0, is_boosted=False).items()
        for (unit, totals), share, split_index in product(unit_totals, (0.1, 0.5), range(SPLIT_COUNT)):
            experiment = ExperimentConfig(name=f"aa{split_index}", item_holdout=share, user_holdout=share)
            is_held_out = compute_holdout_mask(unit, totals.index, experiment)
            cases = {measure: (totals[measure].to_numpy(float), 0) for measure in EVENT_COLUMNS}
            cases["injected"] = (
                rng.binomial(totals["clicks"].astype(int), np.where(is_held_out, 2 / 3, 1)),
                0.5,
            )
            for case, (values, true_lift) in cases.items():
                if (estimate := compare_arms(values, is_held_out))["low"] is not None:
                    rows.append(
                        (unit, share, market_name, case, estimate["low"] <= true_lift <= estimate["high"])
                    )
    results = pd.DataFrame(rows, columns=["unit", "share", "market", "case", "is_covered"])
    return results.pivot_table("is_covered", ["unit", "share", "market"], "case")


def compare_with_true_lift(size: StudySize) -> pd.DataFrame:
    """Return each holdout's lift in clicks. The true lift compares full boosting with none."""
    rows, experiment = [], ExperimentConfig(item_holdout=HOLDOUT_SHARE, user_holdout=HOLDOUT_SHARE)
    for seed in range(size.seed_count):
        unboosted = simulate_totals(size, "video", seed, is_boosted=False)
        boosted = simulate_totals(size, "video", seed, is_boosted=True)
        for unit in HOLDOUT_UNITS:
            override = f"experiment.{unit}_holdout={HOLDOUT_SHARE}"
            totals = simulate_totals(size, "video", seed, override, is_boosted=True)[unit]
            is_held_out = compute_holdout_mask(unit, totals.index, experiment)
            unboosted_clicks = unboosted[unit]["clicks"].to_numpy(float)
            row = {
                "unit": unit,
                "seed": seed,
                "true lift": boosted[unit]["clicks"].sum() / unboosted_clicks.sum() - 1,
                "same split, no boosting": compare_arms(unboosted_clicks, is_held_out)["lift"],
            }
            rows.append(row | compare_arms(totals["clicks"].to_numpy(float), is_held_out))
    return pd.DataFrame(rows).set_index(["unit", "seed"]).sort_index()


def main() -> None:
    size, _ = parse_arguments(__doc__, DEFAULT_SIZE)
    print("Simulated. The share of intervals that cover the true lift:")
    print(measure_coverage(size).round(3).to_string(), flush=True)
    print("Simulated. The lift in clicks:")
    print(compare_with_true_lift(size).round(3).to_string())


if __name__ == "__main__":
    main()
