"""What AliBoost is compared with: two simpler policies, and Coldlift with one component removed.

Each takes `reference_boosts`: the boosted exposures of unmodified Coldlift on each day in the same market.
An ablation is a context manager that replaces a function where the engine looks it up.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from unittest.mock import patch

import numpy as np
import pyarrow as pa

from coldlift.config import Config
from coldlift.policy.delivery.pacing import PacingInputs, SlotPrices, compute_slot_prices
from coldlift.policy.rates import ITEM_PRIOR_CLICKS
from coldlift.policy.trials.admission import compute_capacity
from coldlift.policy.trials.stage_evaluation import BenchmarkedTrials, StageEvaluation, evaluate_stages
from coldlift.simulator.interfaces import MINUTES_PER_DAY, Boosts, LoggedEvents, Policy, Requests
from coldlift.simulator.loop import HISTORY_DAYS, ColdliftPolicy
from coldlift.simulator.market import Market
from coldlift.transforms.audiences import build_bids_from_blocks
from coldlift.transforms.frames import Frame, from_arrow, to_arrow


class UniformPolicy(Policy):
    """Boosts a random cold item in a random share of the requests."""

    def __init__(self, config: Config, market: Market, reference_boosts: np.ndarray) -> None:
        self._max_age_days, self._launch_days = config.stages.max_age_days, market.launch_days
        self._reference_boosts, self._rng = reference_boosts, np.random.default_rng(0)
        self._request_count, self._boost_count, self._boost_probability = 0, 0, 0.0
        self._views, self._clicks = np.zeros((2, len(market.launch_days)))

    def observe_events(self, events: LoggedEvents) -> None:
        np.add.at(self._views, events["item"], 1.0)
        np.add.at(self._clicks, events["item"], events["click"].astype(float))
        self._boost_count += events["boost"].sum()

    def select_boosts(self, minute: int, requests: Requests) -> Boosts:
        day = minute // MINUTES_PER_DAY
        if minute % MINUTES_PER_DAY == 0 and day >= HISTORY_DAYS:
            deficit = self._reference_boosts[: day - HISTORY_DAYS + 1].sum() - self._boost_count
            self._boost_probability = deficit / (self._request_count / day)
        self._request_count += len(requests.user)
        if day < HISTORY_DAYS:
            return Boosts()
        request_indices = np.flatnonzero(self._rng.random(len(requests.user)) < self._boost_probability)
        age_days = day - self._launch_days
        cold_items = np.flatnonzero((age_days >= 0) & (age_days < self._max_age_days))
        return Boosts(request_indices, self.sample_items(cold_items, len(request_indices)))

    def sample_items(self, cold_items: np.ndarray, sample_count: int) -> np.ndarray:
        return self._rng.choice(cold_items, sample_count)


class ThompsonPolicy(UniformPolicy):
    """Boosts the cold item with the highest draw from its posterior CTR, regardless of the user."""

    def sample_items(self, cold_items: np.ndarray, sample_count: int) -> np.ndarray:
        prior_views = ITEM_PRIOR_CLICKS * self._views.sum() / self._clicks.sum()
        clicks, views = self._clicks[cold_items] + ITEM_PRIOR_CLICKS, self._views[cold_items] + prior_views
        draws = self._rng.beta(clicks, views - clicks, (sample_count, len(cold_items)))
        return cold_items[draws.argmax(axis=1)]


class VolumeMatchedPolicy(ColdliftPolicy):
    """Coldlift, with its capacity rescaled daily so that its boosted exposures track `reference_boosts`."""

    def __init__(self, config: Config, market: Market, reference_boosts: np.ndarray) -> None:
        super().__init__(config, market)
        self._reference_boosts, self._capacity_scale = reference_boosts, 1.0

    def close_day(self, day: int, events: LoggedEvents) -> None:
        if day >= HISTORY_DAYS:
            ratio = self._reference_boosts[day - HISTORY_DAYS] / max(events["boost"].sum(), 1)
            self._capacity_scale = np.clip(self._capacity_scale * np.clip(ratio, 0.5, 2) ** 0.4, 0.1, 3)

        def compute_scaled_capacity(*arguments: object) -> float:
            return self._capacity_scale * compute_capacity(*arguments)

        with patch("coldlift.policy.trials.admission.compute_capacity", compute_scaled_capacity):
            super().close_day(day, events)  # runs the daily jobs


def disable_exit() -> AbstractContextManager[object]:
    """Evaluate each trial as if every exposure had been clicked, so that it passes every stage."""

    def evaluate_as_clicked(trials: BenchmarkedTrials, *arguments: object) -> StageEvaluation:
        return evaluate_stages(trials | {"clicks": trials["spent"]}, *arguments)

    return patch("coldlift.policy.trials.lifecycle.evaluate_stages", evaluate_as_clicked)


def disable_promotion() -> AbstractContextManager[object]:
    """Graduate each trial that would be promoted, so that it ends with the stage at which it started."""

    def evaluate_without_promotion(*arguments: object) -> StageEvaluation:
        evaluation = evaluate_stages(*arguments)
        evaluation["action"][evaluation["action"] == "promote"] = "graduate"
        return evaluation

    return patch("coldlift.policy.trials.lifecycle.evaluate_stages", evaluate_without_promotion)


def disable_user_factor() -> AbstractContextManager[object]:
    """Give every user a factor of 1."""
    return patch(
        "coldlift.transforms.user_factors.compute_user_factor", lambda fatigue, _: np.ones(len(fatigue))
    )


def disable_speed_factor() -> AbstractContextManager[object]:
    """Price each item at its potential until its budget is spent."""

    def compute_constant_prices(items: PacingInputs, *arguments: object, **options: object) -> SlotPrices:
        prices = compute_slot_prices(items, *arguments, **options)
        flow = items["reach"] * (prices["flow"] > 0)
        return prices | {"speed_factor": np.ones(len(flow)), "flow": flow}

    return patch("coldlift.transforms.prices.compute_slot_prices", compute_constant_prices)


@contextmanager
def disable_bidding() -> Iterator[None]:
    """Replace each audience by as many random users with random bids, so that a price selects at random."""
    rng = np.random.default_rng(0)

    def build_random_bids(users: Frame, *arguments: object, **options: object) -> Frame:
        bids = to_arrow(build_bids_from_blocks(users, *arguments, **options)).sort_by("item_id")
        user_ids = to_arrow(users.select("user_id").sort("user_id"))["user_id"]
        audience_sizes = np.unique(bids["item_id"], return_counts=True)[1]
        indices = [
            index for size in audience_sizes for index in rng.choice(len(user_ids), size, replace=False)
        ]
        columns = {"user_id": user_ids.take(pa.array(indices, pa.int64())), "item_id": bids["item_id"]}
        return from_arrow(pa.table(columns | {"bid": rng.uniform(0.6, 1, len(bids))}), users)

    with (
        disable_user_factor(),
        patch("coldlift.transforms.audiences.build_bids_from_blocks", build_random_bids),
    ):
        yield


BASELINE_POLICIES = {"uniform": UniformPolicy, "Thompson": ThompsonPolicy}
ABLATIONS: dict[str, Callable[[], AbstractContextManager[object]]] = {
    "no exit": disable_exit,
    "no promotion": disable_promotion,
    "no bidding": disable_bidding,
    "no user factor": disable_user_factor,
    "no speed factor": disable_speed_factor,
}
