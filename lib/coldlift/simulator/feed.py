"""A marketplace that blends its slates: promotions compete with other items, and users leave mid-slate."""

from datetime import timedelta

import numpy as np

from coldlift.policy.blending.boosting import sort_by_score
from coldlift.policy.blending.slates import Slates, compute_request_positions
from coldlift.simulator.interfaces import (
    START_TIME,
    Boosts,
    Candidates,
    Events,
    Outcomes,
    Policy,
    Requests,
    WatchOutcomes,
    take_rows,
)
from coldlift.simulator.market import Market
from coldlift.simulator.marketplaces import MarketSpec

_SCORE_SCALE = 1000  # arbitrary, as the unit of a real blending model's scores is
_SCORE_NOISE_SIGMA = 0.1
_EXIT_PROBABILITY, _POST_CLICK_EXIT_PROBABILITY = 0.1, 0.02
_VIDEO_SECONDS, _MEAN_SKIP_SECONDS, _MIN_VALUED_SECONDS = 30, 1.5, 3


class FeedMarket(Market):
    """Orders each slate by `Policy.blend_candidates`. Its events include `candidates`, the blend log."""

    _served_request_count = 0

    def serve_requests(self, requests: Requests, boosts: Boosts, policy: Policy) -> Events:
        candidates = self._retrieve_candidates(requests, boosts, policy.top_k)
        request_indices, users, items = candidates["request"], candidates["user"], candidates["item"]
        final_scores, plan_slot = policy.blend_candidates(candidates)
        slates = Slates(request_indices, np.full(len(requests.user), self.spec.slate_size))
        is_in_slate = compute_request_positions(request_indices) < self.spec.slate_size
        shown = slates.sort_candidates(final_scores)[is_in_slate]

        responses = self._response_model.sample_responses(
            users[shown], items[shown], self._day_index, self._rng
        )
        exit_probabilities = np.where(responses["click"], _POST_CLICK_EXIT_PROBABILITY, _EXIT_PROBABILITY)
        is_exit = self._rng.random(len(shown)) < exit_probabilities
        earlier_exit_counts = np.cumsum(is_exit) - is_exit
        positions = compute_request_positions(request_indices[shown])
        is_viewed = earlier_exit_counts == earlier_exit_counts[np.arange(len(shown)) - positions]
        shown, responses = shown[is_viewed], take_rows(responses, is_viewed)

        candidates["shown"] = np.isin(np.arange(len(items)), shown)
        candidates["plan_slot"] = np.full(len(items), (plan_slot - START_TIME) // timedelta.resolution)
        candidates["request"] = request_indices + self._served_request_count
        self._served_request_count += len(requests.user)
        events: Events = {
            **responses,
            **self._sample_watch_outcomes(responses),
            "user": users[shown],
            "item": items[shown],
            "microsecond": candidates["microsecond"][shown] + positions[is_viewed],
            "boost": candidates["boost"][shown],
            "score": candidates["score"][shown],
            "final": final_scores[shown],
            "candidates": candidates,
        }
        self._record_events(events)
        return events

    def _retrieve_candidates(self, requests: Requests, boosts: Boosts, top_k: int) -> Candidates:
        """Return `boosts`, recommended items and promoted items, by request and then by descending score."""
        rng, request_count = self._rng, len(requests.user)
        samples = [self._recommender.sample_items(requests.user, 2 * self.spec.slate_size, rng)]
        for is_member, promotion in zip(
            self._response_model.promotion_masks, self.spec.promotions, strict=True
        ):
            if len(members := np.flatnonzero(is_member & self._get_available_mask())):
                samples.append(rng.choice(members, (request_count, promotion.candidates_per_request)))
        request_indices, items, is_boost = self._merge_candidates(requests, boosts, np.hstack(samples), top_k)
        users, times = requests.user[request_indices], requests.microsecond[request_indices]
        noise = rng.lognormal(0, _SCORE_NOISE_SIGMA, len(items))
        scores = _SCORE_SCALE * self._recommender.estimate_ctr(users, items) * noise
        candidates = Candidates(
            request=request_indices, user=users, item=items, microsecond=times, boost=is_boost, score=scores
        )
        order = sort_by_score(items, scores)
        return take_rows(candidates, order[np.argsort(request_indices[order], kind="stable")])

    def _sample_watch_outcomes(self, outcomes: Outcomes) -> WatchOutcomes:
        clicks, completions = outcomes["click"], outcomes["completion"]
        watched_seconds = _VIDEO_SECONDS * np.where(completions, 1, self._rng.uniform(0.1, 0.9, len(clicks)))
        seconds = np.where(clicks, watched_seconds, self._rng.exponential(_MEAN_SKIP_SECONDS, len(clicks)))
        valued_scores = clicks + 2.0 * completions + 5.0 * outcomes["pay"]
        return WatchOutcomes(
            seconds=seconds, valued=seconds > _MIN_VALUED_SECONDS, valued_score=valued_scores
        )


def create_market(spec: MarketSpec, day_count: int, seed: int) -> Market:
    """Return a `FeedMarket` if `spec` has promotions, and a `Market` otherwise."""
    return (FeedMarket if spec.promotions else Market)(spec, day_count, seed)
