"""The record of each date in the table `runs`, and the dates that must run or be retained as a result."""

import datetime
from dataclasses import dataclass, field
from datetime import date, timedelta

from coldlift.config.dates import require_date_order
from coldlift.config.settings import ExperimentConfig
from coldlift.errors import StateError
from coldlift.policy import RECENT_DAYS
from coldlift.schemas.fields import JsonObject
from coldlift.store.tables import FORMAT_VERSION

ONE_DAY = timedelta(days=1)
_STATUS_PREFIXES = ("stage_", "queued", "graduated", "exited", "starved", "withdrawn", "holdout")


@dataclass(frozen=True)
class RunRecord:
    """A row of `runs`."""

    date: date
    status: str = "running"
    attempt: int = 0  # increases with each writer that starts a date
    was_published: bool = False
    mlflow_run_id: str | None = None
    model_version: str | None = None
    config_hash: str | None = None
    format_version: int = FORMAT_VERSION
    foundation_date: datetime.date | None = None
    input_spec: str | None = None  # the features that `ingest` found, as JSON
    model_spec: str | None = None
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)  # by completed job
    inputs: dict[str, str] = field(default_factory=dict)  # the version that was read, by input name
    config: JsonObject = field(default_factory=dict)  # the redacted settings at publication
    usual_traffic: list[float] | None = None  # the baseline exposures of each quarter hour
    edition: int | None = (
        None  # a digest of the published tables, which is copied to the slots priced from them
    )
    is_incomplete: bool | None = None  # accepted although its event log was empty or partly loaded
    is_blind: bool | None = None  # trials were active, but the log has no boosted exposure
    row_counts: dict[str, int] = field(default_factory=dict)  # by table, of the rows with this date
    log_volumes: dict[str, int] = field(default_factory=dict)  # by ISO date, the rows seen in `inputs.events`

    @property
    def committed_row_counts(self) -> dict[str, int]:
        """`row_counts`, or for a complete day of format 3 the lower bounds that its metrics imply."""
        if self.row_counts or self.status != "complete" or "stages" not in self.metrics:
            return self.row_counts
        stage_metrics = self.metrics["stages"]
        item_counts = (count for name, count in stage_metrics.items() if name.startswith(_STATUS_PREFIXES))
        event_count = min(int(self.metrics["ingest"]["events.accepted"]), 1)
        return (
            dict.fromkeys(("item_features", "user_features", "weights", "alignment", "plan_params"), 1)
            | dict.fromkeys(("events", "counts"), event_count)
            | {"item_state": int(sum(item_counts)), "curves": int(self.metrics["bids"]["items"])}
        )

    @property
    def experiment(self) -> ExperimentConfig:
        """The `experiment` section that the date was published with."""
        return ExperimentConfig(**self.config.get("experiment", {}))

    @property
    def is_shadow(self) -> bool:
        return self.config.get("stages", {}).get("shadow", False)


@dataclass(frozen=True)
class RunHistory:
    """All rows of `runs`, which has one for each date."""

    records: dict[date, RunRecord]

    @property
    def published_dates(self) -> list[date]:
        """The dates that are complete, or were complete before a rerun started."""
        return sorted(day for day, record in self.records.items() if record.was_published)

    @property
    def complete_dates(self) -> list[date]:
        return sorted(day for day, record in self.records.items() if record.status == "complete")

    @property
    def latest_attempt(self) -> int:
        return max((record.attempt for record in self.records.values()), default=0)

    def get_start_date(self, run_date: date) -> date:
        """Return the first date of the history that `run_date` depends on."""
        return min([run_date, *self.published_dates])

    def get_current_record(self, run_date: date) -> RunRecord | None:
        """Return the record of `run_date`, or None if it is missing or an earlier date was rerun after it."""
        record, start_date = self.records.get(run_date), self.get_start_date(run_date)
        attempts = (other.attempt for other in self.records.values() if start_date <= other.date < run_date)
        return record if record and record.attempt > max(attempts, default=0) else None

    def find_first_unfinished_date(self, start_date: date) -> date:
        """Return the first missing, unfinished or stale date before `start_date`, or else `start_date`."""
        day = self.get_start_date(start_date)
        while day < start_date and (record := self.get_current_record(day)) and record.status == "complete":
            day += ONE_DAY
        return day

    def find_oldest_required_date(self) -> date | None:
        """Return the second newest complete date or, if earlier, the date that a failed replay builds on."""
        if not self.complete_dates:
            return None
        unfinished_date = self.find_first_unfinished_date(self.published_dates[-1] + ONE_DAY)
        return min(self.complete_dates[-2:][0], unfinished_date - ONE_DAY)

    def list_required_weight_dates(self, cutoff_date: date) -> list[date]:
        """Return the dates in `weights` of the models after `cutoff_date`, and of any not yet in MLflow."""
        records = (
            record
            for record in self.records.values()
            if record.date > cutoff_date or (record.status == "complete" and not record.mlflow_run_id)
        )
        return sorted({day for record in records for day in (record.date, record.foundation_date) if day})

    def find_recent_window_start(self, record: RunRecord) -> date:
        """Return the start of the window that ends at `record` and has `RECENT_DAYS` complete event logs."""
        day, remaining_days, records = (
            record.date + ONE_DAY,
            RECENT_DAYS,
            self.records | {record.date: record},
        )
        while remaining_days:
            day -= ONE_DAY
            remaining_days -= not (day in records and records[day].is_incomplete)
        return day

    def list_dates_to_run(self, start_date: date, end_date: date | None) -> list[date]:
        """Return the dates from `start_date` through `end_date`, preceded by any unfinished earlier ones.

        Raises `StateError` if they end before the latest published date, which would become stale.
        """
        end_date = end_date or start_date
        require_date_order(start_date, end_date)
        if self.published_dates and end_date < (latest := self.published_dates[-1]):
            raise StateError(
                f"{latest} is already published, and was built on {start_date}. To run {start_date} again, "
                f"replay through the latest day: coldlift run --date {start_date} --until {latest}"
            )
        first_date = self.find_first_unfinished_date(start_date)
        return [first_date + timedelta(offset) for offset in range((end_date - first_date).days + 1)]
