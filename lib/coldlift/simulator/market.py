"""A simulated marketplace: it generates requests, fills their slates, and samples the users' responses."""

from dataclasses import dataclass

import numpy as np

from coldlift.policy.blending.slates import compute_request_positions
from coldlift.simulator.interfaces import (
    MICROSECONDS_PER_MINUTE,
    MINUTES_PER_DAY,
    START_DATE,
    Boosts,
    Events,
    Policy,
    Requests,
)
from coldlift.simulator.marketplaces import MarketSpec
from coldlift.simulator.recommender import Recommender
from coldlift.simulator.response_model import ResponseModel

_BURN_IN_DAYS = 60  # for which the recommender runs before day 0
_RETRAIN_INTERVAL_MINUTES = 60
_MINUTE_PHASES = 2 * np.pi * np.arange(MINUTES_PER_DAY) / MINUTES_PER_DAY
# Lowest at night, and highest in the evening.
_DIURNAL_TRAFFIC_FACTORS = 1 + 0.6 * np.sin(_MINUTE_PHASES - 2.6) + 0.25 * np.sin(2 * _MINUTE_PHASES - 2.9)
_WEEKDAY_TRAFFIC_FACTORS = (0.95, 0.95, 0.95, 0.95, 1.0, 1.1, 1.1)


@dataclass(frozen=True)
class TrafficSurge:
    """Multiplies the request rate by `multiplier`, from `start_minute` up to `end_minute`."""

    start_minute: int
    end_minute: int
    multiplier: float


class Market:
    """Call `generate_requests` and then `serve_requests` for each step. A `seed` fixes the requests."""

    def __init__(
        self, spec: MarketSpec, day_count: int, seed: int, surge: TrafficSurge | None = None
    ) -> None:
        self.spec, self._seed, self._surge = spec, seed, surge
        model = ResponseModel(spec, -_BURN_IN_DAYS - spec.lifetime_days, day_count - 1, seed)
        self.users, self.items, self.launch_days = model.users, model.items, model.launch_days
        self._response_model = model
        self._recommender = Recommender(spec, model.item_categories, model.declared_categories)
        for minute in range(-_BURN_IN_DAYS * MINUTES_PER_DAY, 0, MINUTES_PER_DAY):
            self.serve_requests(self.generate_requests(minute, minute + MINUTES_PER_DAY), Boosts(), Policy())

    def generate_requests(self, start_minute: int, end_minute: int) -> Requests:
        """Return the requests from `start_minute` up to `end_minute`, which are within one day."""
        if start_minute % MINUTES_PER_DAY == 0:
            self._start_day(start_minute // MINUTES_PER_DAY)
        if start_minute % _RETRAIN_INTERVAL_MINUTES == 0:
            self._recommender.update_weights(self._get_available_mask())
        users, times = self._daily_requests
        start, end = np.searchsorted(times, np.multiply([start_minute, end_minute], MICROSECONDS_PER_MINUTE))
        return Requests(users[start:end], times[start:end])

    def serve_requests(self, requests: Requests, boosts: Boosts, policy: Policy) -> Events:
        """Return the exposures. Boosted items displace natural ones, and no user sees an item twice a day."""
        slate_size = self.spec.slate_size
        natural_items = self._recommender.sample_items(requests.user, 2 * slate_size, self._rng)
        request_indices, items, is_boost = self._merge_candidates(
            requests, boosts, natural_items, policy.top_k
        )
        order = np.argsort(request_indices, kind="stable")
        positions = compute_request_positions(request_indices[order])
        shown, positions = order[positions < slate_size], positions[positions < slate_size]
        users, items = requests.user[request_indices[shown]], items[shown]
        events: Events = {
            **self._response_model.sample_responses(users, items, self._day_index, self._rng),
            "user": users,
            "item": items,
            "microsecond": requests.microsecond[request_indices[shown]] + positions,
            "boost": is_boost[shown],
            "score": self._recommender.scores[items],
        }
        self._record_events(events)
        return events

    def _merge_candidates(
        self, requests: Requests, boosts: Boosts, natural_items: np.ndarray, top_k: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the request index, item and boost flag of each unseen candidate, with the boosts first.

        `natural_items` has a row for each of `requests`. A request keeps `top_k` of its unseen `boosts`.
        """
        boost_indices = self._find_unseen_pairs(requests, *boosts)
        boost_indices = boost_indices[compute_request_positions(boosts.request[boost_indices]) < top_k]
        natural_requests = np.repeat(np.arange(len(natural_items)), natural_items.shape[1])
        request_indices = np.r_[boosts.request[boost_indices], natural_requests]
        items = np.r_[boosts.item[boost_indices], natural_items.ravel()]
        unseen = self._find_unseen_pairs(requests, request_indices, items)
        return request_indices[unseen], items[unseen], unseen < len(boost_indices)

    def _record_events(self, events: Events) -> None:
        users, items, clicks = events["user"], events["item"], events["click"]
        self._shown_pair_mask[users * len(self.items) + items] = True
        self._response_model.update_fatigue(users, items, clicks, self._day_index)
        self._recommender.update_counts(users, items, clicks.astype(float))

    def _get_available_mask(self) -> np.ndarray:
        age_days = self._day_index - self.launch_days
        return (age_days >= 0) & (age_days < self.spec.lifetime_days)

    def _find_unseen_pairs(
        self, requests: Requests, request_indices: np.ndarray, items: np.ndarray
    ) -> np.ndarray:
        """Return the ascending indices of the user-item pairs that occur for the first time today."""
        pair_keys = requests.user[request_indices] * len(self.items) + items
        unseen = np.flatnonzero(~self._shown_pair_mask[pair_keys])
        # One sort of keys packed with their indices is faster than `np.unique` with `return_index`.
        packed = np.sort(pair_keys[unseen] * len(pair_keys) + unseen)
        sorted_keys, indices = np.divmod(packed, max(len(pair_keys), 1))
        return np.sort(indices[np.diff(sorted_keys, prepend=-1) > 0])

    def _start_day(self, day_index: int) -> None:
        self._day_index, self._shown_pair_mask = day_index, np.zeros(len(self.users) * len(self.items), bool)
        # Requests have their own random stream, so that they do not depend on the policy.
        request_rng = np.random.default_rng([self._seed, 1, day_index + _BURN_IN_DAYS])
        self._rng = np.random.default_rng([self._seed, 2, day_index + _BURN_IN_DAYS])
        self._response_model.decay_fatigue()
        self._recommender.start_day()
        minutes = day_index * MINUTES_PER_DAY + np.arange(MINUTES_PER_DAY)
        traffic = _DIURNAL_TRAFFIC_FACTORS * _WEEKDAY_TRAFFIC_FACTORS[(START_DATE.weekday() + day_index) % 7]
        if surge := self._surge:
            traffic[(minutes >= surge.start_minute) & (minutes < surge.end_minute)] *= surge.multiplier
        rates = self._response_model.daily_request_rates * traffic.mean() * request_rng.lognormal(0, 0.05)
        users = request_rng.permutation(np.repeat(np.arange(len(rates)), request_rng.poisson(rates)))
        seconds = 60 * request_rng.choice(minutes, len(users), p=traffic / traffic.sum())
        seconds += request_rng.integers(60, size=len(users))
        self._daily_requests = Requests(users, 1_000_000 * np.sort(seconds))
