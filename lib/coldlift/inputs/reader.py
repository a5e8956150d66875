"""Reading each configured input with Spark, mapped to Coldlift's columns."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import date

import narwhals as nw
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from coldlift.config import Config
from coldlift.config.inputs import ClickSource, EntitySource, EventSource, ExposureSource, InputSource
from coldlift.engine.inputs import RowCounts
from coldlift.errors import DataError
from coldlift.inputs import parsing
from coldlift.inputs.conditions import match_item_conditions
from coldlift.inputs.deduplication import find_duplicate_files
from coldlift.inputs.fields import parse_input
from coldlift.inputs.sources import compute_source_fingerprint, read_source
from coldlift.inputs.validation import count_rows
from coldlift.store.locations import infer_source_config
from coldlift.store.run_history import ONE_DAY
from coldlift.store.spark_errors import translate_spark_errors
from coldlift.transforms.replay import check_request_sizes


@dataclass(frozen=True)
class InputReader:
    """Returns parsed rows, whose `reason` is null unless the row is rejected."""

    spark: SparkSession
    config: Config
    input_versions: dict[str, str] | None = None  # if given, receives the version of each input that is read
    duplicate_files: dict[str, int] = field(default_factory=dict)  # receives each skipped file's row count

    def read_events(self, start_date: date, end_date: date, same_day_clicks_only: bool = False) -> DataFrame:
        """Return those days' exposures, joined with `inputs.clicks` up to `end_date` or their own day."""
        events = self.read_log("events", start_date, end_date)
        if not self.config.inputs.clicks:
            return events
        clicks = self.read_log("clicks", start_date - ONE_DAY, end_date)  # the two logs' clocks may differ
        return parsing.join_clicks(events, parsing.select_accepted_rows(clicks), same_day_clicks_only)

    def read_log(self, input_name: str, start_date: date, end_date: date) -> DataFrame:
        """Return those days of `events`, `clicks` or `blend_log`, without duplicate files of events."""
        rows = self.open_log(input_name, start_date, end_date)
        if "file" not in rows.columns:
            return rows
        with translate_input_errors(input_name):
            duplicates = find_duplicate_files(rows)
        self.duplicate_files.update(duplicates)
        return (rows.where(~F.col("file").isin(*duplicates)) if duplicates else rows).drop("file")

    def open_log(self, input_name: str, start_date: date, end_date: date) -> DataFrame:
        """As `read_log`, but including duplicate files."""
        source = getattr(self.config.inputs, input_name)
        with translate_input_errors(input_name):
            rows = self._read_source(input_name, source)
            if isinstance(source, EventSource):
                if self.config.inputs.clicks:
                    source = ExposureSource.model_construct(**dict(source))
                return parsing.parse_events(rows, source, start_date, end_date)
            if isinstance(source, ClickSource):
                return parsing.parse_clicks(rows, source, start_date, end_date)
            rows = parsing.parse_log(f"inputs.{input_name}", rows, source, start_date, end_date)
            return parsing.fill_default_channel(rows)

    def select_matching_items(
        self, conditions: Mapping[str, str], label_template: str = "blend.plans.{}.where"
    ) -> DataFrame:
        """Return `match_item_conditions` of the current catalog."""
        source = self.config.inputs.items
        with translate_input_errors("items"):
            rows = self._read_source("items", source)
            return match_item_conditions(rows, source, conditions, label_template)

    def read_input(self, input_name: str) -> DataFrame:
        """Return `items`, `users` or `candidates`."""
        source = getattr(self.config.inputs, input_name)
        with translate_input_errors(input_name):
            rows = self._read_source(input_name, source)
            if isinstance(source, EntitySource):
                return parsing.parse_catalog(input_name.removesuffix("s"), rows, source)
            return parse_input(f"inputs.{input_name}", rows, source)

    def read_input_with_counts(self, input_name: str) -> tuple[DataFrame, RowCounts]:
        rows = self.read_input(input_name)
        return rows, count_input_rows(input_name, rows)

    def _read_source(self, input_name: str, source: InputSource) -> DataFrame:
        rows, version = read_source(self.spark, source, include_file_path=isinstance(source, EventSource))
        if self.input_versions is not None:
            self.input_versions[input_name] = version or compute_source_fingerprint(self.spark, source)
        return rows


def read_command_input(
    spark: SparkSession, input_name: str, rows: DataFrame | str, source_type: type[InputSource]
) -> DataFrame:
    """Parse the argument `rows` of a command, which is a DataFrame, a path or a table name."""
    if not isinstance(rows, str):
        return parse_input(input_name, rows, source_type.model_construct())
    source = source_type.model_validate(infer_source_config(spark, rows))
    return parse_input(input_name, read_source(spark, source)[0], source)


def count_input_rows(input_name: str, rows: DataFrame) -> RowCounts:
    """Return `count_rows`. Raises `DataError` if a request of `blend_log` is too large to replay."""
    with translate_input_errors(input_name):
        if input_name == "blend_log":
            check_request_sizes(nw.from_native(parsing.select_accepted_rows(rows)))
        return count_rows(rows)


def translate_input_errors(input_name: str) -> AbstractContextManager[None]:
    """Return a context in which a Spark error becomes a `DataError` that names `input_name`."""
    return translate_spark_errors(f"Cannot read inputs.{input_name}", DataError)
