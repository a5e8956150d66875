"""A marketplace's users and items, and the ground truth of how a user responds to an item."""

import numpy as np
import pandas as pd
from scipy.special import expit

from coldlift.simulator.interfaces import Responses, to_simulated_date
from coldlift.simulator.marketplaces import MarketSpec

NEW_ITEM_DAYS = 30  # the age up to which fatigue and novelty apply to an item

_CATEGORY_NAMES = "art books crafts fashion food games garden kitchen music pets sport toys".split()  # noqa: SIM905
_LATENT_FACTOR_COUNT = 4
_TRUE_INTEREST_SHARE = 0.8  # of users, whose declared `interest` is their favorite category
_DAILY_FATIGUE_DECAY = 0.8


class ResponseModel:
    """Generates the catalogs `users` and `items`, with launches from `start_day` through `end_day`."""

    def __init__(self, spec: MarketSpec, start_day: int, end_day: int, seed: int) -> None:
        self._spec, rng = spec, np.random.default_rng([seed, 0])
        self.launch_days = np.repeat(np.arange(start_day, end_day + 1), spec.new_items_per_day)
        self.users = self._generate_users(rng)
        self.items = self._generate_items(rng)
        draws = np.random.default_rng([seed, 3]).random((len(self.items), len(spec.promotions)))
        self.promotion_masks = (draws < [promotion.item_share for promotion in spec.promotions]).T
        for is_member, promotion in zip(self.promotion_masks, spec.promotions, strict=True):
            self.items[promotion.name] = is_member.astype(int)
            self._quality += promotion.quality_offset * is_member

    def update_fatigue(
        self, users: np.ndarray, items: np.ndarray, clicks: np.ndarray, day_index: int
    ) -> None:
        """Add 1 to a user's fatigue for each exposure of a new item, and reset it on a click of one."""
        is_new = day_index - self.launch_days[items] < NEW_ITEM_DAYS
        np.add.at(self._fatigue, users[is_new], 1.0)
        self._fatigue[users[is_new & clicks]] = 0

    def decay_fatigue(self) -> None:
        self._fatigue *= _DAILY_FATIGUE_DECAY

    def sample_responses(
        self, users: np.ndarray, items: np.ndarray, day_index: int, rng: np.random.Generator
    ) -> Responses:
        """Return the outcomes of showing each of `items` to its user in `users`."""
        spec, is_new = self._spec, day_index - self.launch_days[items] < NEW_ITEM_DAYS
        utility = self._quality[items] + self._category_affinity[users, self.item_categories[items]]
        utility += np.einsum("ij,ij->i", self._user_latent_factors[users], self._item_latent_factors[items])
        novelty = spec.novelty_weight * self._activity[users]
        fatigue = spec.fatigue_weight * np.log1p(self._fatigue[users])
        probability = expit(
            spec.base_logit + self._propensity[users] + utility + is_new * (novelty - fatigue)
        )
        click_draws, pay_draws, completion_draws = rng.random((3, len(users)))
        click = click_draws < probability
        pay = click & (pay_draws < expit(-2.2 + 0.5 * utility))
        completion = click & (completion_draws < expit(-0.8 + 0.7 * utility + self._completion_offset[items]))
        gmv = pay * self._price[items]
        return Responses(click=click, pay=pay, gmv=gmv, completion=completion, click_probability=probability)

    def _generate_users(self, rng: np.random.Generator) -> pd.DataFrame:
        spec, user_count = self._spec, self._spec.user_count
        favorite, random_category = rng.integers(spec.category_count, size=(2, user_count))
        is_truthful = rng.random(user_count) < _TRUE_INTEREST_SHARE
        self.declared_categories = np.where(is_truthful, favorite, random_category)
        affinity_noise = rng.normal(0, 0.3, (user_count, spec.category_count))
        self._category_affinity = spec.category_affinity * (
            affinity_noise + np.eye(spec.category_count)[favorite]
        )
        self._propensity = rng.normal(0, spec.propensity_stddev, user_count)
        latent_stddev = spec.latent_affinity / np.sqrt(_LATENT_FACTOR_COUNT)
        self._user_latent_factors = rng.normal(0, latent_stddev, (user_count, _LATENT_FACTOR_COUNT))
        self._activity, self._fatigue = rng.normal(size=user_count), np.zeros(user_count)
        self.daily_request_rates = spec.daily_requests_per_user * np.exp(0.7 * self._activity - 0.7**2 / 2)
        user_ids = [f"u{index:06}" for index in range(user_count)]
        interests = np.take(_CATEGORY_NAMES, self.declared_categories)
        return pd.DataFrame(
            {"user_id": user_ids, "interest": interests, "age": rng.integers(18, 70, user_count)}
        )

    def _generate_items(self, rng: np.random.Generator) -> pd.DataFrame:
        spec, item_count = self._spec, len(self.launch_days)
        # One row of draws for each item, so that a longer run begins with the same items.
        draws = rng.normal(size=(item_count, 5 + _LATENT_FACTOR_COUNT))
        quality, photo_noise, category_draws, log_price, completion_offset = draws.T[:5]
        self.item_categories = (1e6 * np.abs(category_draws)).astype(int) % spec.category_count
        self._quality, self._item_latent_factors = spec.quality_stddev * quality, draws[:, 5:]
        self._price, self._completion_offset = (
            np.round(np.exp(3 + 0.6 * log_price), 2),
            0.5 * completion_offset,
        )
        share = spec.observed_quality_share
        columns = {
            "item_id": [f"i{index:06}" for index in range(item_count)],
            "category": np.take(_CATEGORY_NAMES, self.item_categories),
            "launched_at": [to_simulated_date(int(day)) for day in self.launch_days],
            "photo_score": (np.sqrt(share) * quality + np.sqrt(1 - share) * photo_noise).round(2),
            "price": self._price,
        }
        return pd.DataFrame(columns)
