"""The `inputs` section: the location of each input, and the mapping of its columns to Coldlift's."""

import re
from typing import ClassVar, Literal, Self

from pydantic import model_validator

from coldlift.config.base import CatalogName, ConfigSection, Location, SqlCondition

# The column in which Spark stores a CSV or JSON line that it cannot parse.
CORRUPT_RECORD_COLUMN = "_corrupt_record"
SOURCE_FILE_COLUMN = "_coldlift_file"  # the path of each row's file; hidden from user expressions
INTERNAL_COLUMNS = (CORRUPT_RECORD_COLUMN, SOURCE_FILE_COLUMN)
REJECTED_DIGEST_SQL = "xxhash64(reason, row)"  # identifies a rejected row, in SQL
CHANNELS = ("natural", "boost")


def normalize_column_name(name: str) -> str:
    """Return the form in which column names are compared: `User ID` becomes `user_id`."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


class InputSource(ConfigSection):
    """A file, directory, glob or catalog table. `REQUIRED` and `OPTIONAL` name its standard columns."""

    REQUIRED: ClassVar[tuple[str, ...]] = ()
    OPTIONAL: ClassVar[tuple[str, ...]] = ()

    path: Location | None = None
    table: CatalogName | None = None
    format: Literal["parquet", "delta", "csv", "json"] | None = None
    options: dict[str, str] = {}
    names: tuple[str, ...] | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    where: SqlCondition | None = None
    columns: dict[str, str] = {}

    @property
    def features(self) -> tuple[str, ...]:
        """The additional columns that the model reads."""
        return ()

    @property
    def is_text(self) -> bool:
        return self.format in ("csv", "json")

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.path is None) == (self.table is None):
            raise ValueError("give either path or table")
        if self.path and not self.format:
            raise ValueError("give the format of path: parquet, delta, csv or json")
        if self.names and self.format != "csv":
            raise ValueError("names is only for a csv file with no header")
        valid_names = (*self.REQUIRED, *self.OPTIONAL, *self.features)
        if unknown_names := [name for name in self.columns if name not in valid_names]:
            raise ValueError(f"columns.{unknown_names[0]} is not one of {', '.join(valid_names)}")
        return self


class LogSource(InputSource):
    """An input whose rows have an `event_time`, and which is read by date range."""

    partition_date: str | None = None


class EventSource(LogSource):
    REQUIRED = ("user_id", "item_id", "event_time", "click")
    OPTIONAL = ("channel", "source", "score", "score_model", "pay", "gmv", "event_id")

    outcomes: dict[str, str] = {}

    @property
    def anchors(self) -> list[str]:
        """The valid values of `blend.anchor`."""
        return [*dict.fromkeys(("click", *self.outcomes))]


class ExposureSource(EventSource):
    """`inputs.events` when clicks are a separate input, which is joined on `event_id`."""

    REQUIRED = ("user_id", "item_id", "event_time", "event_id")
    OPTIONAL = (*EventSource.OPTIONAL[:-1], "click")


class ClickSource(LogSource):
    REQUIRED = ("event_id", "event_time")


class BlendLogSource(LogSource):
    REQUIRED = ("request_id", "event_time", "item_id", "score", "shown")
    OPTIONAL = ("user_id", "channel", "score_model", "plan_slot")


class EntitySource(InputSource):
    """A catalog with one row for each item or user."""

    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()

    @property
    def features(self) -> tuple[str, ...]:
        return (*self.categorical, *self.numeric)

    @model_validator(mode="after")
    def _validate_distinct_features(self) -> Self:
        if duplicates := [name for name in self.features if self.features.count(name) > 1]:
            raise ValueError(f"{duplicates[0]} is listed twice under categorical and numeric")
        return self


class ItemSource(EntitySource):
    REQUIRED = ("item_id",)
    OPTIONAL = ("category", "launched_at", "available", "seller_id", "embedding")


class UserSource(EntitySource):
    REQUIRED = ("user_id",)
    OPTIONAL = ("embedding",)


class CandidateSource(InputSource):
    REQUIRED = ("user_id", "item_id")


class UserListSource(InputSource):
    """The `users` argument of `forget`."""

    REQUIRED = ("user_id",)


class InputsConfig(ConfigSection):
    events: EventSource
    items: ItemSource
    users: UserSource | None = None
    clicks: ClickSource | None = None
    candidates: CandidateSource | None = None
    blend_log: BlendLogSource | None = None


def list_categorical_features(entity_type: str, source: EntitySource | None) -> tuple[str, ...]:
    """Return the categorical features of "user" or "item", in token order. Items start with `category`."""
    names = source.categorical if source else ()
    return tuple(dict.fromkeys(("category", *names))) if entity_type == "item" else names
