"""Running a policy in a marketplace, step by step, with a delayed log; and `Engine` as such a policy."""

import math
from collections import deque
from collections.abc import Iterator
from datetime import datetime
from typing import cast

import numpy as np
import pandas as pd

from coldlift.config import Config
from coldlift.engine.memory.engine import Engine
from coldlift.policy import RECENT_DAYS
from coldlift.simulator.interfaces import (
    MINUTES_PER_DAY,
    Boosts,
    Candidates,
    Events,
    LoggedEvents,
    Policy,
    Requests,
    concat_columns,
    to_simulated_time,
)
from coldlift.simulator.logs import to_blend_log_frame, to_event_frame
from coldlift.simulator.market import Market
from coldlift.simulator.settings import to_engine_settings

HISTORY_DAYS = RECENT_DAYS  # the days of log before any boosting

_MAX_STEP_MINUTES = 15


class ColdliftPolicy(Policy):
    """Boosts and blends with `engine`, from the time at which all of `first_run_day` has been logged."""

    def __init__(
        self, config: Config, market: Market, first_run_day: int = HISTORY_DAYS - 1, steer_plans: bool = True
    ) -> None:
        items = market.items.assign(launched_at=pd.to_datetime(market.items["launched_at"], utc=True))
        self.engine = Engine(market.users, items, to_engine_settings(config), steer_plans=steer_plans)
        self.top_k, self._market, self._first_run_day = config.bidding.top_k, market, first_run_day
        self._user_ids, self._item_ids = market.users["user_id"].to_numpy(), pd.Index(items["item_id"])
        self._now: datetime | None = None  # None during the history

    def observe_events(self, events: LoggedEvents) -> None:
        if self._now:
            self._append_logs(events)

    def close_day(self, day: int, events: LoggedEvents) -> None:
        if not self._now:  # history is appended a day at a time, which is faster than a step at a time
            self._append_logs(events)
        if day >= self._first_run_day:
            self._now = to_simulated_time((day + 1) * MINUTES_PER_DAY + self._market.spec.log_delay_minutes)
            self.engine.advance_clock(self._now)

    def select_boosts(self, minute: int, requests: Requests) -> Boosts:
        if not self._now:
            return Boosts()
        self._now = to_simulated_time(minute)
        # The market applies `top_k` itself, after it drops the items that the user has seen today.
        boosts = self.engine.boosts(self._now, self._user_ids[requests.user], top_k=len(self._item_ids))
        return Boosts(boosts["request"].to_numpy(), self._item_ids.get_indexer(boosts["item_id"]))

    def blend_candidates(self, candidates: Candidates) -> tuple[np.ndarray, datetime]:
        if not (self._now and len(candidates["item"])):
            return super().blend_candidates(candidates)
        columns = {
            "request": candidates["request"],
            "score": candidates["score"],
            "delivered": candidates["boost"],
        }
        blended = self.engine.blend(
            self._now, pd.DataFrame(columns | {"item_id": self._item_ids[candidates["item"]]})
        )
        return blended["final"].to_numpy(), blended["plan_slot"].iloc[0]

    def _append_logs(self, events: LoggedEvents) -> None:
        self.engine.observe(to_event_frame(self._market, events))
        if "candidates" in events:
            self.engine.observe_blend_log(to_blend_log_frame(self._market, events["candidates"]))


def simulate_days(
    market: Market, policy: Policy, config: Config, day_count: int, start_day: int = 0
) -> Iterator[Events]:
    """Yield the exposures of each of `day_count` days from `start_day`, once `policy` has closed that day."""
    delay = market.spec.log_delay_minutes
    step = math.gcd(_MAX_STEP_MINUTES, config.bidding.slot_minutes, delay)
    start, end = start_day * MINUTES_PER_DAY, (start_day + day_count) * MINUTES_PER_DAY
    pending, observed = deque[Events](), []
    for minute in range(start, end + delay + step, step):
        if minute - delay > start:
            observed.append(pending.popleft())
            policy.observe_events(_select_logged_columns(observed[-1]))
            if (minute - delay) % MINUTES_PER_DAY == 0:
                events, observed = concat_columns(observed), []
                policy.close_day((minute - delay) // MINUTES_PER_DAY - 1, _select_logged_columns(events))
                yield events
        if minute < end:
            requests = market.generate_requests(minute, minute + step)
            pending.append(market.serve_requests(requests, policy.select_boosts(minute, requests), policy))


def _select_logged_columns(events: Events) -> LoggedEvents:
    logged = {name: column for name, column in events.items() if name in LoggedEvents.__annotations__}
    return cast(LoggedEvents, logged)
