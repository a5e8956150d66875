"""The arrays that pass between a marketplace and a policy.

Times count from the start of day 0, in UTC. `user` and `item` are row indices into the market's catalogs.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

import numpy as np

from coldlift.config.settings import BiddingConfig
from coldlift.policy.blending.parameter_history import NO_SLOT
from coldlift.schemas.fields import Column

START_DATE = date(2026, 3, 1)
START_TIME = datetime.combine(START_DATE, time(), UTC)
MINUTES_PER_DAY = 24 * 60
MICROSECONDS_PER_MINUTE = 60_000_000


class Requests(NamedTuple):
    user: np.ndarray
    microsecond: np.ndarray


class Boosts(NamedTuple):
    """The items that a policy boosts, sorted by `request` (an index into `Requests`) and then by priority."""

    request: np.ndarray = np.zeros(0, int)
    item: np.ndarray = np.zeros(0, int)


class ScoredPairs(TypedDict):
    user: Column[int]
    item: Column[int]
    microsecond: Column[int]
    boost: Column[bool]
    score: Column[float]


class Candidates(ScoredPairs):
    """The candidates of blended requests. Once they are served, they are the rows of the blend log."""

    request: Column[int]
    shown: NotRequired[Column[bool]]
    plan_slot: NotRequired[Column[int]]  # in microseconds


class Outcomes(TypedDict):
    click: Column[bool]
    pay: Column[bool]
    gmv: Column[float]
    completion: Column[bool]


class Responses(Outcomes):
    click_probability: Column[float]  # ground truth, which no policy receives


class WatchOutcomes(TypedDict, total=False):
    """Uniboost's measures of an exposure, which only a market that blends has."""

    seconds: Column[float]
    valued: Column[bool]
    valued_score: Column[float]


class LoggedEvents(ScoredPairs, Outcomes):
    """What a policy receives of each exposure."""

    candidates: NotRequired[Candidates]


class Events(LoggedEvents, Responses, WatchOutcomes):
    """What the market knows of each exposure."""

    final: NotRequired[Column[float]]  # the blended score


class Policy:
    """The hooks that `loop.simulate_days` calls. This base class boosts nothing."""

    top_k = (
        BiddingConfig().top_k
    )  # the market shows the first `top_k` boosts that the user has not seen today

    def observe_events(self, events: LoggedEvents) -> None:
        """Receive the events of one step, `MarketSpec.log_delay_minutes` after its end."""

    def close_day(self, day: int, events: LoggedEvents) -> None:
        """Receive all `events` of `day`, once the last of them has been observed."""

    def select_boosts(self, minute: int, requests: Requests) -> Boosts:
        """Return the boosts for `requests`, which are those of the step that starts at `minute`."""
        return Boosts()

    def blend_candidates(self, candidates: Candidates) -> tuple[np.ndarray, datetime]:
        """Return the final score of each of the step's `candidates`, and the slot of the plan parameters."""
        return candidates["score"], NO_SLOT


def to_simulated_date(day_index: int) -> date:
    return START_DATE + timedelta(day_index)


def to_simulated_time(minute: int) -> datetime:
    return START_TIME + timedelta(minutes=int(minute))


def concat_columns[Rows: Mapping[str, object]](batches: Sequence[Rows]) -> Rows:
    """Concatenate each array of `batches`, including those of a nested table such as `candidates`."""
    columns = dict[str, object]()
    for name, first in batches[0].items():
        parts: list[Any] = [batch[name] for batch in batches]
        columns[name] = concat_columns(parts) if isinstance(first, dict) else np.concatenate(parts)
    return cast(Rows, columns)


def take_rows[Rows: Mapping[str, object]](rows: Rows, selector: np.ndarray) -> Rows:
    return cast(Rows, {name: np.asarray(column)[selector] for name, column in rows.items()})
