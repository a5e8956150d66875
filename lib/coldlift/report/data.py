"""The data that the report shows: rows of small tables, and aggregates of large ones."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal, NamedTuple

import numpy as np

from coldlift.config import Config
from coldlift.model.metrics import CalibrationBin
from coldlift.policy.delivery.traffic_forecast import BINS_PER_DAY
from coldlift.policy.pauses import PauseCommand
from coldlift.schemas.blending import AnchorRow, PlanParameterRow, PlanRoiRow, ScoreDistributionRow
from coldlift.schemas.metrics import EcosystemRow, LiftRow
from coldlift.store.run_history import RunRecord

TREND_DAYS = 30


class DatedEcosystemRow(EcosystemRow):
    date: datetime.date


class DatedLiftRow(LiftRow):
    date: datetime.date


class DatedDistributionRow(ScoreDistributionRow):
    date: datetime.date


class PlanSummary(PlanRoiRow):
    target_share: float | None
    at_least: bool


class FunnelRow(NamedTuple):
    stage: int
    outcome: str  # the action by which the items left `stage`, or their status if they are still in it
    item_count: int


class PacingRow(NamedTuple):
    """The target and delivered views of the trials in one stage, and how many trials were off target."""

    stage: int
    trial_count: int
    target: int
    delivered: int
    behind_count: int
    ahead_count: int
    low_reach_count: int  # trials that are behind, and whose audience is small for their target


@dataclass(frozen=True)
class ReportData:
    """`records`, `ecosystem` and `score_distributions` are sorted by date, and end on the report's date."""

    config: Config
    records: Sequence[RunRecord]
    ecosystem: Sequence[DatedEcosystemRow]
    unfinished_dates: Sequence[datetime.date] = ()  # after the report's date
    pauses: list[PauseCommand] = field(
        default_factory=list
    )  # active now; empty unless the date is the newest
    funnel: Sequence[FunnelRow] = ()
    pacing: Sequence[PacingRow] = ()
    quarter_hour_boosts: np.ndarray = field(default_factory=lambda: np.zeros(BINS_PER_DAY))
    calibration: Sequence[CalibrationBin] = ()
    lift: Sequence[DatedLiftRow] = ()
    plan_roi: Sequence[PlanRoiRow] = ()
    plan_params: Sequence[PlanParameterRow] = ()  # the previous date's, with which this date was served
    anchors: Sequence[AnchorRow] = ()
    score_distributions: Sequence[DatedDistributionRow] = ()

    @property
    def record(self) -> RunRecord:
        return self.records[-1]

    @property
    def date(self) -> datetime.date:
        return self.record.date

    @property
    def current_mode_records(self) -> list[RunRecord]:
        return filter_current_mode(self.records)

    @property
    def latest_distributions(self) -> list[DatedDistributionRow]:
        return [row for row in self.score_distributions if row["date"] == self.date]

    @property
    def plans(self) -> list[PlanSummary]:
        """The rows of `plan_roi` by name, each with the target that its plan had."""
        targets = {row["plan"]: row["target_share"] for row in self.plan_params}
        at_least_plans = {row["plan"] for row in self.plan_params if row["at_least"]}
        return [
            {**row, "target_share": targets.get(row["plan"] or ""), "at_least": row["plan"] in at_least_plans}
            for row in sorted(self.plan_roi, key=lambda row: row["plan"] or "")
        ]

    def count_items(self, *outcomes: str, stage: int | None = None) -> int:
        """Return the number of items in `funnel` with one of `outcomes`, in `stage` or else in any stage."""
        rows = (row for row in self.funnel if row.outcome in outcomes and stage in (None, row.stage))
        return sum(row.item_count for row in rows)

    def sum_pacing_column(
        self, column: Literal["trial_count", "target", "delivered", "low_reach_count"]
    ) -> int:
        return sum(getattr(row, column) for row in self.pacing)


def filter_current_mode(records: Sequence[RunRecord]) -> list[RunRecord]:
    """Return the `records` since `stages.shadow` last changed. Earlier trials are not comparable."""
    return [*takewhile(lambda record: record.is_shadow == records[-1].is_shadow, reversed(records))][::-1]
