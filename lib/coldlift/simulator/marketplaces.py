"""The parameters of each marketplace. All but `feed` were set on runs without boosting, before any policy."""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class Promotion:
    """A set of promoted items. The catalog has a column `name`, which is 1 for its members."""

    name: str
    item_share: float  # of all items
    quality_offset: float  # added to its members' logit
    candidates_per_request: int  # the members that retrieval adds to each request
    target_share: float


@dataclass(frozen=True)
class MarketSpec:
    """A marketplace's ground truth. Each effect and standard deviation is on the logit of a click."""

    user_count: int = 5000
    daily_requests_per_user: float = 2.0  # for the average user
    slate_size: int = 10  # the items shown for a request
    log_delay_minutes: int = 30

    new_items_per_1000_users: float = 4.0  # each day
    lifetime_days: int = 120  # then an item is no longer recommended
    category_count: int = 6

    base_logit: float = -3.6
    quality_stddev: float = 0.5
    observed_quality_share: float = 0.4  # the share of its variance that `photo_score` explains
    propensity_stddev: float = 0.5  # some users click more than others
    category_affinity: float = 1.0  # for the user's favorite category
    latent_affinity: float = 0.3  # a user-item interaction that no feature reveals
    fatigue_weight: float = 0.15  # on a new item, times ln(1 + the unclicked new items seen in a row)
    novelty_weight: float = 0.15  # on a new item, for each standard deviation of the user's activity

    # The recommender's weight: estimated CTR ** ctr_exponent * recent clicks ** popularity_exponent.
    ctr_exponent: float = 2.0
    popularity_exponent: float = 0.3
    prior_ctr_ratio: float = 0.4  # its prior for an item's CTR, as a share of the platform's CTR
    prior_clicks: float = 10.0  # the strength of that prior, in clicks at the platform's CTR

    promotions: tuple[Promotion, ...] = ()  # with any, slates are blended

    @property
    def new_items_per_day(self) -> int:
        return max(round(self.new_items_per_1000_users * self.user_count / 1000), 1)

    def replace_user_count(self, user_count: int | None) -> Self:
        return replace(self, user_count=user_count or self.user_count)


MARKET_SPECS = {
    # A low CTR, and features that explain part of an item's quality.
    "shop": MarketSpec(),
    # A high CTR, many new items and weak features, with more popularity bias and more user fatigue.
    "video": MarketSpec(
        new_items_per_1000_users=6.0,
        lifetime_days=80,
        base_logit=-2.2,
        quality_stddev=0.6,
        observed_quality_share=0.15,
        category_affinity=0.6,
        popularity_exponent=0.45,
        fatigue_weight=0.25,
    ),
    # Strong category preferences, items of similar quality, and no fatigue or novelty effect.
    "niche": MarketSpec(
        new_items_per_1000_users=3.0,
        lifetime_days=180,
        category_count=12,
        base_logit=-3.3,
        quality_stddev=0.3,
        observed_quality_share=0.6,
        category_affinity=1.6,
        fatigue_weight=0.0,
        novelty_weight=0.0,
    ),
}
UNBLENDED_MARKET_NAMES = tuple(MARKET_SPECS)
# `video` with three overlapping promotions: ads, average items, and partners' items of lower quality.
MARKET_SPECS["feed"] = replace(
    MARKET_SPECS["video"],
    promotions=(
        Promotion("ads", 0.06, quality_offset=-0.7, candidates_per_request=4, target_share=0.08),
        Promotion("festival", 0.1, quality_offset=0.0, candidates_per_request=3, target_share=0.25),
        Promotion("alliance", 0.1, quality_offset=-0.4, candidates_per_request=3, target_share=0.08),
    ),
)
