"""Coldlift's pacing of one published day, and the four baselines that `pacing.py` compares it with.

Each baseline replaces `compute_slot_prices`. The first slot, 15 minutes from midnight, is priced before a
pacer takes over, so it has Coldlift's prices in every run. Per-item arrays are in the order of `item_id`.
"""

from copy import deepcopy
from typing import NamedTuple

import numpy as np
import pandas as pd

from coldlift.policy.delivery.bid_landscape import compute_speed_factor
from coldlift.policy.delivery.pacing import PacingInputs, SlotPrices, compute_slot_prices
from coldlift.policy.delivery.traffic_forecast import SlotForecast
from coldlift.simulator import Engine
from coldlift.simulator.interfaces import Boosts, LoggedEvents, Policy, Requests, to_simulated_time
from coldlift.simulator.logs import to_event_frame
from coldlift.simulator.market import Market

LOG_DELAY_SLOTS = 2


class PublishedDay(NamedTuple):
    """A market at the end of its history, and an engine that has run on that history."""

    market: Market
    engine: Engine
    curves: pd.DataFrame  # the table `curves`, indexed and sorted by `item_id`
    planned_spend: np.ndarray  # the share of a budget that is due at the start of each slot, and at the end

    @property
    def target_audience_shares(self) -> np.ndarray:
        """The share of each item's audience that meets its daily target if no other item competes."""
        return np.minimum(self.curves["target"] / np.maximum(self.curves["reach"], 1e-9), 1).to_numpy()

    def compute_speed_factors(self, audience_shares: np.ndarray) -> np.ndarray:
        return compute_speed_factor(np.stack(self.curves["curve"]), audience_shares)


class Pacer(Policy):
    """Serves a copy of the engine of `published_day`, with Coldlift's own prices."""

    def __init__(self, published_day: PublishedDay) -> None:
        self.published_day, self._engine = published_day, deepcopy(published_day.engine)
        self._user_ids = published_day.market.users["user_id"].to_numpy()
        self._item_ids = pd.Index(published_day.market.items["item_id"])

    def compute_prices(
        self, items: PacingInputs, forecast: SlotForecast, baseline_yield: float
    ) -> SlotPrices:
        return compute_slot_prices(items, forecast, baseline_yield)

    def observe_events(self, events: LoggedEvents) -> None:
        self._engine.observe(to_event_frame(self.published_day.market, events))

    def select_boosts(self, minute: int, requests: Requests) -> Boosts:
        # The market applies `top_k` itself, after it drops the items that the user has seen today.
        user_ids = self._user_ids[requests.user]
        boosts = self._engine.boosts(to_simulated_time(minute), user_ids, top_k=len(self._item_ids))
        boosts = self.adjust_boosts(minute, boosts.assign(user_id=user_ids[boosts["request"]]))
        return Boosts(boosts["request"].to_numpy(), self._item_ids.get_indexer(boosts["item_id"]))

    def adjust_boosts(self, minute: int, boosts: pd.DataFrame) -> pd.DataFrame:
        """Filter or reorder `boosts`, which has `request`, `user_id` and `item_id`, in order of priority."""
        return boosts


class BaselinePacer(Pacer):
    """Takes its speed factors from `compute_speed_factors`, and stops an item once its budget is logged."""

    def __init__(self, published_day: PublishedDay) -> None:
        super().__init__(published_day)
        # For each slot so far, the share of each budget that had been logged by its start.
        self.logged_spend = [np.zeros(len(published_day.curves))]

    def compute_prices(
        self, items: PacingInputs, forecast: SlotForecast, baseline_yield: float
    ) -> SlotPrices:
        curve_indices = self.published_day.curves.index.get_indexer(items["item_id"])
        self.logged_spend.append((items["spent"] / items["left"])[np.argsort(curve_indices)])
        return super().compute_prices(items, forecast, baseline_yield) | {
            "speed_factor": self.compute_speed_factors()[curve_indices],
            "remaining": np.maximum(items["left"] - items["spent"], 0),
        }

    def get_planned_spend(self) -> np.ndarray:
        """Return a column with the planned value of each row of `logged_spend`, allowing for the delay."""
        slot_indices = np.maximum(np.arange(len(self.logged_spend)) - LOG_DELAY_SLOTS, 0)
        return self.published_day.planned_spend[slot_indices, None]

    def compute_speed_factors(self) -> np.ndarray:
        raise NotImplementedError


class PaperPacer(BaselinePacer):
    """Eq. 19 to 21 as printed: a weighted sum of the last three slots' speeds, relative to the targets."""

    def compute_speed_factors(self) -> np.ndarray:
        speeds = np.diff(self.logged_spend, axis=0)[LOG_DELAY_SLOTS:]
        targets = np.diff(self.get_planned_spend(), axis=0)[LOG_DELAY_SLOTS:]
        return np.array([0.1, 0.3, 0.6]) @ np.vstack([np.ones((3, speeds.shape[1])), speeds / targets])[-3:]


class PidPacer(BaselinePacer):
    """A PID controller of the log price, on the deviation from the plan. It starts from Coldlift's curve."""

    def __init__(self, published_day: PublishedDay, gains: np.ndarray) -> None:
        """`gains` has proportional, integral and derivative rows, with one column or one for each item."""
        super().__init__(published_day)
        self._gains = gains
        self._initial_factors = published_day.compute_speed_factors(published_day.target_audience_shares)

    def compute_speed_factors(self) -> np.ndarray:
        errors = self.logged_spend - self.get_planned_spend()
        terms = np.array([errors[-1], errors.sum(axis=0), errors[-1] - errors[-2]])
        return self._initial_factors * np.exp(np.clip((self._gains * terms).sum(axis=0), -5, 5))


class RandomThrottlingPacer(Pacer):
    """Coldlift's controller, but it delivers to a random `share` of each audience, not to the top bids."""

    _audience_shares: pd.Series | None = None  # of the current slot, by `item_id`

    def compute_prices(
        self, items: PacingInputs, forecast: SlotForecast, baseline_yield: float
    ) -> SlotPrices:
        prices = super().compute_prices(items, forecast, baseline_yield)
        self._audience_shares = pd.Series(prices["share"], items["item_id"])
        return prices | {"speed_factor": np.zeros(len(prices["share"]))}

    def adjust_boosts(self, minute: int, boosts: pd.DataFrame) -> pd.DataFrame:
        if self._audience_shares is None:
            return boosts
        shares = self._audience_shares[boosts["item_id"]].to_numpy()
        return boosts[np.random.default_rng(minute).random(len(boosts)) < shares]


class FixedPricePacer(BaselinePacer):
    """One price for each item, with no limit on its spend. The highest bid wins a contested position."""

    def __init__(self, published_day: PublishedDay, audience_shares: np.ndarray) -> None:
        super().__init__(published_day)
        self._speed_factors = published_day.compute_speed_factors(audience_shares)
        self._bids = published_day.engine.read_table("bids").set_index(["user_id", "item_id"])["bid"]

    def compute_prices(
        self, items: PacingInputs, forecast: SlotForecast, baseline_yield: float
    ) -> SlotPrices:
        return super().compute_prices(items, forecast, baseline_yield) | {"remaining": items["left"]}

    def compute_speed_factors(self) -> np.ndarray:
        return self._speed_factors

    def adjust_boosts(self, minute: int, boosts: pd.DataFrame) -> pd.DataFrame:
        bids = self._bids.reindex(pd.MultiIndex.from_frame(boosts[["user_id", "item_id"]])).to_numpy()
        return boosts.iloc[np.lexsort((-bids, boosts["request"]))]
