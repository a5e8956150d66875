"""Uniboost's Tables 1 and 2, and the error in each plan's share, on the simulated marketplace `feed`.

python -m benchmarks.simulation.uniboost DIRECTORY

Each run is cached in DIRECTORY.
"""

from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.simulation.harness import (
    FAST_OVERRIDES,
    StudySize,
    load_or_compute,
    map_in_processes,
    parse_arguments,
    print_table,
)
from coldlift.config.blend import COLD_START_PLAN, PlanConfig
from coldlift.policy.blending.plans import build_plan_params
from coldlift.schemas.blending import PlanParameterRow
from coldlift.simulator.comparison import compute_mean_plan_roi, read_daily_plan_effects
from coldlift.simulator.feed import FeedMarket
from coldlift.simulator.interfaces import Boosts, Candidates, Events, LoggedEvents, Requests
from coldlift.simulator.loop import HISTORY_DAYS, ColdliftPolicy, simulate_days
from coldlift.simulator.marketplaces import MARKET_SPECS
from coldlift.simulator.measures import compute_relative_change
from coldlift.simulator.settings import build_simulation_config

DEFAULT_SIZE = StudySize(user_count=3000, day_count=14, seed_count=8)
TARGET_SHARES = {promotion.name: promotion.target_share for promotion in MARKET_SPECS["feed"].promotions}
PLAN_NAMES = [*TARGET_SHARES, COLD_START_PLAN]
VARIANTS = ["Coldlift", "coupled", "no PID", *(f"without {plan}" for plan in PLAN_NAMES)]

# Column titles, by key of `summarize_day`.
OUTCOME_COLUMNS = {
    "views": "VV",
    "valued": "Valued VV",
    "seconds": "Duration",
    "valued_score": "Valued score",
}
BOOST_COLUMNS = {"ad_boost": "Boost on ads", "other_boost": "Boost on the rest"}
# The changes that the paper reports in those columns, in percent.
PAPER_TABLE_1 = (1.69, 3.07, 0.65, 2.54, -92.21, -95.81)
PAPER_TABLE_2 = (0.95, 2.83, 3.49, 4.13)


class VariantRun(NamedTuple):
    daily_totals: pd.DataFrame  # a row of `summarize_day` for each day of boosting
    plan_roi: pd.DataFrame  # of the mean day, by plan


type Runs = list[dict[str, VariantRun]]  # by seed and variant


class AdditivePolicy(ColdliftPolicy):
    """Coldlift, with final scores in the unit of the raw ones, so that its boosts compare with others."""

    scale: float | None = None  # the alignment scale that is being served

    def close_day(self, day: int, events: LoggedEvents) -> None:
        super().close_day(day, events)
        self.scale = self.read_latest_scale()

    def blend_candidates(self, candidates: Candidates) -> tuple[np.ndarray, datetime]:
        final_scores, plan_slot = super().blend_candidates(candidates)
        return final_scores / (self.scale or 1), plan_slot

    def read_latest_scale(self) -> float | None:
        alignment = self.engine.read_table("alignment").sort_values("date")
        return alignment["scale"].iloc[-1] if len(alignment) else None


class CoupledPolicy(AdditivePolicy):
    """Ranks by `score * (1 + w1) * (1 + w2) ...`, with a weight for each of the item's plans.

    On log scores these weights are biases, so Coldlift's solver and PID controller set them. The weight of
    `cold_start` adds as much to the previous day's mean delivered score as Coldlift's bias does.
    """

    def observe_events(self, events: LoggedEvents) -> None:
        super().observe_events(events | {"candidates": to_log_scores(events["candidates"])})

    def close_day(self, day: int, events: LoggedEvents) -> None:
        delivered_scores = events["candidates"]["score"][events["candidates"]["boost"]]
        cold_weight = events["score"].mean() / delivered_scores.mean() if len(delivered_scores) else 1.0

        def build_coupled_params(plans: list[PlanConfig], mu_anchor: float) -> list[PlanParameterRow]:
            return build_plan_params(plans, self.read_latest_scale() * np.log1p(cold_weight))

        with patch("coldlift.policy.blending.plans.build_plan_params", build_coupled_params):
            super().close_day(day, events | {"candidates": to_log_scores(events["candidates"])})

    def blend_candidates(self, candidates: Candidates) -> tuple[np.ndarray, datetime]:
        if not self.scale:
            return super().blend_candidates(candidates)
        log_scores, plan_slot = super().blend_candidates(to_log_scores(candidates))
        return np.exp(log_scores), plan_slot


class NoDeliveryPolicy(AdditivePolicy):
    """Blends the promotions, and delivers no cold item."""

    def select_boosts(self, minute: int, requests: Requests) -> Boosts:
        super().select_boosts(minute, requests)  # advances the engine's clock
        return Boosts()


def to_log_scores(candidates: Candidates) -> Candidates:
    return candidates | {"score": np.log(candidates["score"])}


def summarize_day(market: FeedMarket, day: int, events: Events) -> dict[str, float]:
    """Return the sums of the outcomes and boosts in `events`, and each plan's share of them."""
    is_listed = market.launch_days[events["item"]] < day  # an item joins its plans the day after its launch
    is_member = {
        plan: (market.items[plan].to_numpy()[events["item"]] == 1) & is_listed for plan in TARGET_SHARES
    }
    boosts = events["final"] - events["score"]
    return {
        "views": len(boosts),
        **{name: events[name].sum() for name in ("valued", "seconds", "valued_score")},
        "ad_boost": boosts[is_member["ads"]].sum(),
        "other_boost": boosts[~is_member["ads"]].sum(),
        **{plan: mask.mean() for plan, mask in is_member.items()},
        COLD_START_PLAN: events["boost"].mean(),
    }


def simulate_variant(size: StudySize, seed: int, variant: str) -> VariantRun:
    spec, total_days = MARKET_SPECS["feed"].replace_user_count(size.user_count), HISTORY_DAYS + size.day_count
    promotions = [promotion for promotion in spec.promotions if variant != f"without {promotion.name}"]
    config, market = (
        build_simulation_config(None, FAST_OVERRIDES, promotions),
        FeedMarket(spec, total_days, seed),
    )
    policy_types = {"coupled": CoupledPolicy, f"without {COLD_START_PLAN}": NoDeliveryPolicy}
    policy = policy_types.get(variant, AdditivePolicy)(config, market, steer_plans=variant != "no PID")
    daily_events = enumerate(simulate_days(market, policy, config, total_days))
    daily_totals = [summarize_day(market, day, events) for day, events in daily_events if day >= HISTORY_DAYS]
    plan_roi = compute_mean_plan_roi(read_daily_plan_effects(policy.engine))
    return VariantRun(pd.DataFrame(daily_totals), pd.DataFrame(plan_roi).set_index("plan"))


def load_or_simulate(cache_directory: Path, size: StudySize, seed: int, variant: str) -> VariantRun:
    simulate = partial(simulate_variant, size, seed, variant)
    return load_or_compute(cache_directory, size, f"feed {seed} {variant}", simulate)


def format_changes(runs: Runs, variant: str, baseline: str, columns: dict[str, str]) -> list[str]:
    """Return the change from `baseline` to `variant` in the sum of each of `columns`, in percent."""
    cells = []
    for column in columns:
        sums = ([run[name].daily_totals[column].sum() for run in runs] for name in (variant, baseline))
        change = compute_relative_change(*sums)
        cells.append(f"{100 * change.value:+.2f} ±{100 * change.margin:.2f}")
    return cells


def print_tables(runs: Runs) -> None:
    columns = OUTCOME_COLUMNS | BOOST_COLUMNS
    rows = [["Paper", *(f"{value:+.2f}" for value in PAPER_TABLE_1)]]
    rows.append(["Coldlift", *format_changes(runs, "Coldlift", "coupled", columns)])
    print_table("Table 1: against coupled weights", [*columns.values()], rows)

    shares = {
        variant: pd.concat(run[variant].daily_totals for run in runs)[PLAN_NAMES]
        for variant in ("Coldlift", "coupled", "no PID")
    }
    rows = [[variant, *(f"{share:.2%}" for share in daily.mean())] for variant, daily in shares.items()]
    print_table("Shares", PLAN_NAMES, rows)

    means = pd.concat(run["Coldlift"].plan_roi for run in runs).groupby("plan")[["lift_vv", "cost"]].mean()
    rows = [["Paper", "", "", "lowest", *(f"{value:+.2f}" for value in PAPER_TABLE_2)]]
    for plan, row in means.assign(roi=means["lift_vv"] / means["cost"]).sort_values("roi").iterrows():
        changes = format_changes(runs, f"without {plan}", "Coldlift", OUTCOME_COLUMNS)
        rows.append([f"without {plan}", f"{row.lift_vv:,.0f}", f"{row.cost:.1f}", f"{row.roi:.0f}", *changes])
    print_table("Table 2: removing a plan", ["Lift", "Cost", "ROI", *OUTCOME_COLUMNS.values()], rows)
    print("\nLowest ROI by seed:", [run["Coldlift"].plan_roi["roi"][PLAN_NAMES].idxmin() for run in runs])

    rows = []
    for variant in ("Coldlift", "no PID"):
        errors = (shares[variant][[*TARGET_SHARES]] / pd.Series(TARGET_SHARES) - 1).abs().to_numpy()
        statistics = np.mean(errors <= 0.05), errors.mean(), errors.max()
        rows.append([variant, *(f"{value:.1%}" for value in statistics)])
    title = f"The next day's share, on {errors.size} plan-days"
    print_table(title, ["Within 5%", "Mean error", "Maximum error"], rows)


def main() -> None:
    size, arguments = parse_arguments(__doc__, DEFAULT_SIZE, has_directory=True)
    seeds = range(size.seed_count)
    tasks = [(arguments.directory, size, seed, variant) for seed in seeds for variant in VARIANTS]
    results = iter(map_in_processes(load_or_simulate, tasks))
    print_tables([{variant: next(results) for variant in VARIANTS} for _ in seeds])


if __name__ == "__main__":
    main()
