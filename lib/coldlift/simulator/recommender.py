"""The platform's natural recommender. It learns from clicks alone, so it favors the items it has shown."""

import numpy as np

from coldlift.policy.rates import compute_smoothed_ctr
from coldlift.simulator.marketplaces import MarketSpec

_DAILY_POPULARITY_DECAY = 0.9
_INTEREST_PRIOR_CLICKS = 3.0  # credited to a user's declared category
_AFFINITY_PRIOR_CLICKS = 2.0


class Recommender:
    """Samples a category by the user's CTR in it, and then an item by its CTR and popularity."""

    def __init__(
        self, spec: MarketSpec, item_categories: np.ndarray, declared_categories: np.ndarray
    ) -> None:
        self._spec, self._item_categories = spec, item_categories
        self._items_by_category = np.argsort(item_categories, kind="stable")
        self._views, self._clicks, self._popularity = np.zeros((3, len(item_categories)))
        self._user_views = np.zeros((len(declared_categories), spec.category_count))
        self._user_clicks = _INTEREST_PRIOR_CLICKS * np.eye(spec.category_count)[declared_categories]

    def update_counts(self, users: np.ndarray, items: np.ndarray, clicks: np.ndarray) -> None:
        """Count exposures, whether they were natural or boosted."""
        for totals, increments in ((self._views, 1.0), (self._clicks, clicks), (self._popularity, clicks)):
            np.add.at(totals, items, increments)
        np.add.at(self._user_views, (users, self._item_categories[items]), 1.0)
        np.add.at(self._user_clicks, (users, self._item_categories[items]), clicks)

    def start_day(self) -> None:
        self._popularity *= _DAILY_POPULARITY_DECAY
        platform_ctr = self._compute_platform_ctr()
        ctrs = compute_smoothed_ctr(self._user_clicks, self._user_views, platform_ctr, _AFFINITY_PRIOR_CLICKS)
        self._category_weights, self._category_ctr_ratios = ctrs**self._spec.ctr_exponent, ctrs / platform_ctr

    def update_weights(self, is_available: np.ndarray) -> None:
        """Recompute `scores` and the sampling weight of each item, which is 0 unless it `is_available`."""
        spec = self._spec
        prior_ctr = spec.prior_ctr_ratio * self._compute_platform_ctr()
        prior_clicks = spec.prior_ctr_ratio * spec.prior_clicks
        self.scores = compute_smoothed_ctr(self._clicks, self._views, prior_ctr, prior_clicks)
        popularity_weights = (1 + self._popularity) ** spec.popularity_exponent
        weights = is_available * self.scores**spec.ctr_exponent * popularity_weights
        self._cumulative_weights = np.cumsum(weights[self._items_by_category])
        self._category_weight_sums = np.bincount(self._item_categories, weights, spec.category_count)

    def sample_items(self, users: np.ndarray, item_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return a row of `item_count` items for each of `users`, sampled with replacement."""
        weight_sums = self._category_weight_sums
        cumulative = np.cumsum(self._category_weights[users] * weight_sums, axis=1)
        draws = rng.random((len(users), item_count)) * cumulative[:, -1:]
        categories = sum(draws >= cumulative[:, [index]] for index in range(self._spec.category_count - 1))
        item_draws = np.cumsum(weight_sums)[categories] - rng.random(draws.shape) * weight_sums[categories]
        return self._items_by_category.take(
            np.searchsorted(self._cumulative_weights, item_draws), mode="clip"
        )

    def estimate_ctr(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return each item's CTR, multiplied by its user's relative CTR in the item's category."""
        return self.scores[items] * self._category_ctr_ratios[users, self._item_categories[items]]

    def _compute_platform_ctr(self) -> float:
        return (self._clicks.sum() + 1) / (self._views.sum() + 10)
