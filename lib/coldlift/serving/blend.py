"""The result of `Booster.blend`: the order of a request's candidates, and the terms of each score."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from itertools import compress

import numpy as np

from coldlift.policy.ids import normalize_id
from coldlift.schemas.fields import JsonObject


class UnboostedReason(StrEnum):
    """Why a request is in the order of its raw scores."""

    NO_SNAPSHOT = "no plans have been loaded"
    SHADOW = "shadow mode is on"
    EXPIRED = "the plans' parameters have expired"
    PAUSED = "all boosting is paused"
    NO_SCALE = "no scale has been fitted on this model's scores"


@dataclass(frozen=True)
class Blend:
    """Each array has a value for each candidate, in the order in which they are shown."""

    item_ids: list[str]
    scores: np.ndarray
    aligned: np.ndarray  # NaN where there is no scale, or no score
    boosts: dict[str, np.ndarray]  # by plan
    final: np.ndarray
    delivered: np.ndarray  # whether it got the boost of `cold_start`
    slots: int
    unboosted: UnboostedReason | None
    time: datetime
    plan_slot: datetime
    score_model: str
    _tagged_ids: Mapping[str, str] = field(repr=False)  # each delivered id, as `decide` returned it

    @property
    def shown(self) -> list[str]:
        """The ids of the slate: the first `slots` of `item_ids`."""
        return self.item_ids[: self.slots]

    @property
    def boosted(self) -> list[str]:
        """The ids in `shown` that spend a trial's budget. Their events have `channel = 'boost'`."""
        return [self._tagged_ids[item_id] for item_id in compress(self.shown, self.delivered)]

    def log(self, request_id: object, user_id: object = None) -> list[JsonObject]:
        """Build the rows for `inputs.blend_log`, with the terms of each final score.

        Args:
            request_id: Identifies this request in the log.
            user_id: The request's user, if there is one.

        Returns:
            A JSON-serializable row for each candidate that has a score, with times in ISO 8601. No value is
            null, so that schema inference gives the same types for every file.

        Raises:
            DataError: `user_id` is not a valid id.
        """
        request_fields = {
            "request_id": str(request_id),
            "event_time": self.time.isoformat(),
            "user_id": normalize_id(user_id),
            "score_model": self.score_model,
            "plan_slot": self.plan_slot.isoformat(),
        }
        aligned, final = np.nan_to_num(self.aligned).tolist(), np.nan_to_num(self.final).tolist()
        return [
            {
                **request_fields,
                "item_id": self.item_ids[index],
                "score": float(self.scores[index]),
                "shown": index < self.slots,
                "channel": "boost" if self.delivered[index] else "natural",
                "aligned": aligned[index],
                "final": final[index],
                "boosts": {plan: float(values[index]) for plan, values in self.boosts.items()},
            }
            for index in np.flatnonzero(~np.isnan(self.scores)).tolist()
        ]

    def explain(self) -> list[str]:
        """Return a sentence for each candidate, with the terms of its final score."""
        lines = []
        for index, (item_id, score) in enumerate(zip(self.item_ids, self.scores, strict=True)):
            if self.unboosted or math.isnan(score):
                detail = f"raw score {score:.4g}, and no boost, as {self.unboosted or 'it has no score'}"
            else:
                boosts = ((plan, values[index]) for plan, values in self.boosts.items())
                terms = "".join(f" + {boost:.4g} from {plan}" for plan, boost in boosts if boost)
                detail = f"{self.final[index]:.4g} = {self.aligned[index]:.4g} aligned{terms}"
            lines.append(f"{item_id} is {'' if index < self.slots else 'not '}shown: {detail}")
        return lines
