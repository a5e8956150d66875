"""AliBoost's Tables 2, 3, 5 and 6 and Figure 1, on three simulated marketplaces.

python -m benchmarks.simulation.aliboost DIRECTORY

Each run is cached in DIRECTORY. The tables are printed, and the figure is saved in DIRECTORY.
"""

from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.simulation import aliboost_tables
from benchmarks.simulation.aliboost_variants import ABLATIONS, BASELINE_POLICIES, VolumeMatchedPolicy
from benchmarks.simulation.harness import (
    FAST_OVERRIDES,
    StudySize,
    load_or_compute,
    map_in_processes,
    parse_arguments,
)
from coldlift.simulator.comparison import measure_policy
from coldlift.simulator.interfaces import Policy
from coldlift.simulator.loop import HISTORY_DAYS, ColdliftPolicy
from coldlift.simulator.market import Market
from coldlift.simulator.marketplaces import MARKET_SPECS, UNBLENDED_MARKET_NAMES, MarketSpec
from coldlift.simulator.measures import DailyItemTotals
from coldlift.simulator.settings import build_simulation_config

DEFAULT_SIZE = StudySize(user_count=3000, day_count=45, seed_count=5)
# "Coldlift" is first, because the other variants match its boosted exposures.
VARIANTS = ["Coldlift", "none", *BASELINE_POLICIES, *ABLATIONS, "1 stage", "2 stages", "4 stages"]


def build_stage_overrides(variant: str, spec: MarketSpec) -> list[str]:
    """Two or four stages split the default total budget. One divides the capacity evenly among new items."""
    daily_capacity = 0.05 * spec.user_count * spec.daily_requests_per_user * spec.slate_size
    stage_settings = {
        "1 stage": ([round(daily_capacity / spec.new_items_per_day)], [1.05], []),
        "2 stages": ([100, 3000], [1.05, 1.35], [90]),
        "4 stages": ([100, 250, 750, 2000], [1.05, 1.15, 1.25, 1.35], [60, 80, 90]),
    }
    if variant not in stage_settings:
        return []
    budgets, gammas, cutoffs = stage_settings[variant]
    return [f"stages.budgets={budgets}", f"stages.gammas={gammas}", f"stages.cutoffs={cutoffs}"]


def simulate_variant(
    size: StudySize, market_name: str, seed: int, variant: str, reference_boosts: np.ndarray
) -> DailyItemTotals:
    """Run `variant`. `reference_boosts` has the boosted exposures of "Coldlift" on each day."""
    spec = MARKET_SPECS[market_name].replace_user_count(size.user_count)
    config = build_simulation_config(None, [*FAST_OVERRIDES, *build_stage_overrides(variant, spec)])
    total_days = HISTORY_DAYS + size.day_count
    market = Market(spec, total_days, seed)
    if variant == "none":
        policy = Policy()
    elif variant == "Coldlift":
        policy = ColdliftPolicy(config, market)
    else:
        policy = BASELINE_POLICIES.get(variant, VolumeMatchedPolicy)(config, market, reference_boosts)
    with ABLATIONS.get(variant, nullcontext)():
        return measure_policy(market, policy, config, total_days)


def simulate_all_variants(
    cache_directory: Path, size: StudySize, market_name: str, seed: int
) -> dict[str, DailyItemTotals]:
    totals: dict[str, DailyItemTotals] = {}
    for variant in VARIANTS:
        reference_boosts = totals["Coldlift"].boosted.sum(axis=1) if totals else np.zeros(0)
        simulate = partial(simulate_variant, size, market_name, seed, variant, reference_boosts)
        totals[variant] = load_or_compute(cache_directory, size, f"{market_name} {seed} {variant}", simulate)
    return totals


def main() -> None:
    size, arguments = parse_arguments(__doc__, DEFAULT_SIZE, has_directory=True)
    names, seeds = UNBLENDED_MARKET_NAMES, range(size.seed_count)
    tasks = [(arguments.directory, size, name, seed) for seed in seeds for name in names]
    results = map_in_processes(simulate_all_variants, tasks)
    runs = {name: results[index :: len(names)] for index, name in enumerate(names)}
    aliboost_tables.print_tables(runs)
    aliboost_tables.save_figure_1(runs, arguments.directory / "figure1.png")


if __name__ == "__main__":
    main()
