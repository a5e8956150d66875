"""The record of runs, and the commands of operators."""

from datetime import date, datetime
from typing import TypedDict

from coldlift.schemas.fields import Column, Int32


class RunRow(TypedDict):
    """A `RunRecord`, with its dictionaries as JSON text."""

    status: str
    mlflow_run_id: str | None
    model_version: str | None
    config_hash: str | None
    format_version: Int32
    attempt: int
    was_published: bool
    foundation_date: date | None
    model_spec: str | None
    metrics: str
    inputs: str
    input_spec: str | None
    config: str
    edition: int | None
    is_incomplete: bool | None
    is_blind: bool | None
    usual_traffic: list[float] | None
    row_counts: str | None
    log_volumes: str | None


class PauseRow(TypedDict):
    at: datetime
    action: str
    condition: str | None
    reason: str | None


class PausedItems(TypedDict):
    at: Column[datetime]
    item_id: Column[str]


class ForgottenUsers(TypedDict):
    digest: Column[int]


class ControlCountRow(TypedDict):
    table_name: str
    row_count: int
