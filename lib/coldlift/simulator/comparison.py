"""`simulate`: a policy against no boosting, on the same requests."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from coldlift.config import Config
from coldlift.engine.memory.engine import Engine
from coldlift.errors import ConfigError
from coldlift.policy.blending.attribution import build_roi_rows
from coldlift.schemas.blending import EffectSums, PlanRoiRow
from coldlift.simulator.feed import create_market
from coldlift.simulator.interfaces import Events, Policy, to_simulated_date
from coldlift.simulator.logs import prepare_output_directory, write_daily_inputs
from coldlift.simulator.loop import HISTORY_DAYS, ColdliftPolicy, simulate_days
from coldlift.simulator.market import Market
from coldlift.simulator.marketplaces import MARKET_SPECS
from coldlift.simulator.measures import DailyItemTotals, RelativeChange, compute_relative_change
from coldlift.simulator.settings import build_simulation_config


@dataclass(frozen=True)
class SimulationResult:
    day_count: int
    user_count: int
    unboosted_metrics: list[dict[str, float]]  # `DailyItemTotals.compute_metrics` for each seed
    boosted_metrics: list[dict[str, float]]
    status_counts: dict[str, int]  # of `item_state` on the last day, averaged over seeds
    plan_roi: list[PlanRoiRow]  # of the mean day
    anchor: str

    @property
    def date_range(self) -> tuple[date, date]:
        """The first and last date for `coldlift run` to replay."""
        return to_simulated_date(HISTORY_DAYS - 1), to_simulated_date(HISTORY_DAYS + self.day_count - 1)

    @property
    def warnings(self) -> list[str]:
        if self.compute_means("platform_boosted")[1]:
            return []
        return ["Nothing was boosted. Check that stages.capacity_share covers the first of stages.budgets."]

    def compute_means(self, metric_name: str) -> list[float]:
        """Return the mean of `metric_name` over seeds: without boosting, and with it."""
        return [float(np.mean(values)) for values in self._get_values(metric_name)]

    def compute_change(self, metric_name: str) -> RelativeChange:
        unboosted, boosted = self._get_values(metric_name)
        return compute_relative_change(boosted, unboosted)

    def _get_values(self, metric_name: str) -> list[list[float]]:
        return [[run[metric_name] for run in runs] for runs in (self.unboosted_metrics, self.boosted_metrics)]


def run_simulation(
    config_path: str | Path | None,
    overrides: Sequence[str],
    market_name: str,
    day_count: int,
    user_count: int,
    seed_count: int,
    output_directory: Path | None = None,
) -> SimulationResult:
    """Compare Coldlift with no boosting in a simulated marketplace.

    Args:
        config_path: The config whose policy settings are simulated, or None for the defaults.
        overrides: Changes to those settings, such as "stages.days=2".
        market_name: A key of `MARKET_SPECS`.
        day_count: The days of boosting, which follow `HISTORY_DAYS` without it.
        user_count: The number of users in the marketplace.
        seed_count: The number of paired runs. Their seeds count from the config's `seed`.
        output_directory: Where to write the first boosted run's log, for `coldlift run` to replay.

    Returns:
        The metrics of each run, the final statuses of the trials, and the plans' ROI.

    Raises:
        ConfigError: The config, an override or `market_name` is invalid, or `output_directory` is in use.
    """
    if market_name not in MARKET_SPECS:
        raise ConfigError(f"--market {market_name} is not one of {', '.join(MARKET_SPECS)}.")
    spec, total_days = MARKET_SPECS[market_name].replace_user_count(user_count), HISTORY_DAYS + day_count
    config = build_simulation_config(config_path, overrides, spec.promotions)
    output_config = prepare_output_directory(output_directory, config) if output_directory else None
    unboosted, boosted, status_totals, effects = [], [], Counter[str](), []
    for seed in range(config.seed, config.seed + seed_count):
        market = create_market(spec, total_days, seed)
        unboosted.append(measure_policy(market, Policy(), config, total_days).compute_metrics())
        market = create_market(spec, total_days, seed)
        policy = ColdliftPolicy(config, market)
        boosted.append(measure_policy(market, policy, config, total_days, output_config).compute_metrics())
        output_config, states = None, policy.engine.read_table("item_state")
        status_totals.update(states["status"][states["date"] == states["date"].max()])
        effects.append(read_daily_plan_effects(policy.engine))
    status_counts = {status: round(total / seed_count) for status, total in status_totals.most_common()}
    plan_roi = compute_mean_plan_roi(pd.concat(effects))
    return SimulationResult(
        day_count, spec.user_count, unboosted, boosted, status_counts, plan_roi, config.blend.anchor
    )


def measure_policy(
    market: Market, policy: Policy, config: Config, day_count: int, output_config: Config | None = None
) -> DailyItemTotals:
    """Run `policy` for `day_count` days, history included. Write the log to the inputs of `output_config`."""

    def generate_days() -> Iterator[Events]:
        for events in simulate_days(market, policy, config, day_count):
            if output_config:
                write_daily_inputs(output_config, market, events)
            yield events

    return DailyItemTotals.from_events(generate_days(), market.launch_days)


def read_daily_plan_effects(engine: Engine) -> pd.DataFrame:
    """Return the sums of `plan_effects` by `date` and `plan`, on the retained days that were blended."""
    effects, roi = engine.read_table("plan_effects"), engine.read_table("plan_roi")
    effects = effects[effects["date"].isin(roi["date"][~roi["assumed"]])]
    return effects.groupby(["date", "plan"], dropna=False)[[*EffectSums.__annotations__]].sum()


def compute_mean_plan_roi(daily_effects: pd.DataFrame) -> list[PlanRoiRow]:
    """Return the `plan_roi` of the mean day of `read_daily_plan_effects`. The last row is for all plans."""
    means = daily_effects.groupby("plan", dropna=False).mean().to_dict("index")
    sums = {None if pd.isna(plan) else plan: row for plan, row in means.items()}
    return build_roi_rows(sums, assumed=False) if sums else []
