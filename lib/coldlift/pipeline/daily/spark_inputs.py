"""The inputs of the Spark backend: the configured files and tables, parsed, with invalid rows rejected."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from datetime import date, timedelta
from functools import partial, reduce

import narwhals as nw
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from coldlift.concurrency import run_in_parallel
from coldlift.config import Config
from coldlift.config.dates import MIN_DATE
from coldlift.config.inputs import REJECTED_DIGEST_SQL, LogSource
from coldlift.config.secrets import redact_uri
from coldlift.engine.context import RecordChanges, RunContext
from coldlift.engine.inputs import DailyInputs, RowCounts
from coldlift.errors import DataError
from coldlift.inputs.deduplication import select_new_events, select_new_events_in_bulk
from coldlift.inputs.parsing import select_accepted_rows, select_rejected_rows
from coldlift.inputs.profiling import profile_parsed_events
from coldlift.inputs.reader import InputReader, count_input_rows, translate_input_errors
from coldlift.inputs.validation import check_rejected_share, count_rows, select_unreported_rejections
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY
from coldlift.store.spark_errors import translate_spark_errors
from coldlift.store.warehouse import Warehouse
from coldlift.transforms.frames import Frame

MIN_BULK_EVENT_COUNT = 200_000  # on fewer events, the extra queries cost more than a full sort
_LATE_EVENT_LOOKBACK_DAYS = 7  # before the days that a run reads


class SparkInputs:
    """Implements `Inputs`. Each call lists the inputs' files again, except that a blend log is cached."""

    def __init__(self, config: Config, warehouse: Warehouse) -> None:
        self._config, self._warehouse = config, warehouse
        self._blend_logs: dict[date, tuple[Frame, int]] = {}

    def read_day(self, context: RunContext) -> DailyInputs:
        config, versions = self._config, dict[str, str]()
        reader = InputReader(self._warehouse.spark, config, versions)
        names = [name for name, source in config.inputs if source and name != "events"]
        start_date = (
            MIN_DATE if context.date == context.first_date else context.date - timedelta(config.late_days)
        )
        events, (late_count, log_volumes, warnings), *results = run_in_parallel(
            partial(reader.read_events, start_date, context.date),
            partial(self.count_late_events, context),
            *(partial(self._read_and_count_input, context, reader, name, start_date) for name in names),
        )
        rows, rejections, row_counts = (
            dict(zip(names, part, strict=True)) for part in zip(*results, strict=True)
        )
        catalogs = {
            entity_type: nw.from_native(select_accepted_rows(rows[f"{entity_type}s"]))
            for entity_type in ("item", "user")
            if f"{entity_type}s" in rows
        }
        if duplicate_count := sum(reader.duplicate_files.values()):
            warnings.append(
                f"Files of inputs.events that repeat another are left out: {len(reader.duplicate_files):,}, "
                f"with {duplicate_count:,} rows, such as {redact_uri(min(reader.duplicate_files))}."
            )
        rejections["events"] = self._select_new_rejections(context, "events", events)
        with translate_input_errors("events"):
            profile = profile_parsed_events(events, catalogs, config.timezone)
            total_counts = RowCounts(profile.count_events(), profile.rejected_count, repeated=duplicate_count)
            row_counts["events"] = _reclassify_reported_rejections(total_counts, rejections["events"])

        parts = (
            rejections[name].withColumn("input", F.lit(name))
            for name in rejections
            if row_counts[name].rejected
        )
        no_rows = self._warehouse.create_empty_dataframe(tables.REJECTED).drop("date")
        rejected_rows = reduce(lambda left, right: left.unionByName(right), parts, no_rows)
        run_counts = row_counts["events"]._replace(accepted=profile.count_run_events(context))
        warnings += self._check_rejected_rows(context, row_counts | {"events": run_counts}, rejected_rows)
        return DailyInputs(
            new_events=nw.from_native(
                _deduplicate_events(context, select_accepted_rows(events), run_counts.accepted)
            ),
            event_profile=profile,
            catalogs=catalogs,
            rejected_rows=nw.from_native(rejected_rows),
            row_counts=row_counts,
            late_event_count=late_count,
            warnings=warnings,
            record_changes=RecordChanges(inputs=versions, log_volumes=log_volumes),
        )

    def read_exposures(self, start_date: date, end_date: date) -> Frame:
        return nw.from_native(
            self._create_reader().read_log("events", start_date, end_date).drop("reason", "row")
        )

    def read_available_items(self) -> Frame:
        items = select_accepted_rows(self._create_reader().read_input("items"))
        return nw.from_native(items.where(F.coalesce("available", F.lit(True))).select("item_id"))

    def match_conditions(self, conditions: Mapping[str, str], label_template: str) -> Frame:
        return nw.from_native(self._create_reader().select_matching_items(conditions, label_template))

    def translate_condition_errors(self) -> AbstractContextManager[None]:
        return translate_spark_errors("Cannot evaluate a condition on inputs.items", DataError)

    def read_candidates(self) -> Frame | None:
        if not self._config.inputs.candidates:
            return None
        return nw.from_native(select_accepted_rows(self._create_reader().read_input("candidates")))

    def read_blend_log(self, run_date: date) -> tuple[Frame, int]:
        """A row without a valid `event_time` belongs to no date, so only `ingest` reports it."""
        if run_date not in self._blend_logs:
            rows = self._create_reader().read_log("blend_log", run_date, run_date)
            with translate_input_errors("blend_log"):
                row_counts = count_rows(rows.where(F.col("event_time").isNotNull()))
            check_rejected_share("inputs.blend_log", row_counts, self._config.quality)
            self._blend_logs[run_date] = nw.from_native(select_accepted_rows(rows)), row_counts.accepted
        return self._blend_logs[run_date]

    def count_late_events(self, context: RunContext) -> tuple[int, dict[str, int], list[str]]:
        """Count the rows that the log has gained since the previous run, on days before `late_days`.

        Returns:
            That count, this run's `log_volumes`, and a warning unless the count is 0.
        """
        late_days = self._config.late_days
        start_date = context.date - timedelta(late_days)
        lookback_date = start_date - timedelta(_LATE_EVENT_LOOKBACK_DAYS)
        rows = self._create_reader().open_log("events", lookback_date, context.date)
        with translate_input_errors("events"):
            daily_counts = rows.groupBy(F.to_date("event_time")).count().collect()
        volumes = {str(day): row_count for day, row_count in daily_counts if day}
        is_first_run = context.date == context.first_date
        previous = {} if is_first_run else context.history.records[context.date - ONE_DAY].log_volumes
        gains = {day: row_count - previous.get(day, 0) for day, row_count in volumes.items()}
        late_counts = {day: gain for day, gain in gains.items() if gain > 0 and day < str(start_date)}
        if not (previous and late_counts):
            return 0, volumes, []
        warning = (
            f"{sum(late_counts.values()):,} events arrived more than late_days ({late_days}) after their "
            "day, and are not counted. To count them, raise late_days and replay: "
            f"coldlift run --date {max(min(late_counts), str(context.first_date))} --until {context.date}"
        )
        return sum(late_counts.values()), volumes, [warning]

    def _create_reader(self) -> InputReader:
        return InputReader(self._warehouse.spark, self._config)

    def _read_and_count_input(
        self, context: RunContext, reader: InputReader, input_name: str, start_date: date
    ) -> tuple[DataFrame, DataFrame, RowCounts]:
        """Return the rows, the rejections to report, and the row counts of any input but `events`."""
        if not isinstance(getattr(self._config.inputs, input_name), LogSource):
            rows, row_counts = reader.read_input_with_counts(input_name)
            return rows, select_rejected_rows(rows), row_counts
        rows = reader.read_log(
            input_name, start_date if input_name == "clicks" else context.date, context.date
        )
        rejections = self._select_new_rejections(context, input_name, rows)
        with translate_input_errors(input_name):
            return (
                rows,
                rejections,
                _reclassify_reported_rejections(count_input_rows(input_name, rows), rejections),
            )

    def _select_new_rejections(self, context: RunContext, input_name: str, log_rows: DataFrame) -> DataFrame:
        digests = read_reported_digests(
            self._warehouse, input_name, context.first_date, context.date - ONE_DAY
        )
        rows = select_unreported_rejections(select_rejected_rows(log_rows), digests)
        return self._warehouse.exclude_forgotten_users(
            tables.REJECTED, rows.withColumn("input", F.lit(input_name))
        )

    def _check_rejected_rows(
        self, context: RunContext, row_counts: Mapping[str, RowCounts], rejected_rows: DataFrame
    ) -> list[str]:
        """If the check fails, `rejected_rows` are still written, unless the date was published."""
        warnings = []
        try:
            for name, counts in row_counts.items():
                warnings += check_rejected_share(f"inputs.{name}", counts, self._config.quality)
        except DataError as error:
            if context.record.was_published:
                raise
            self._warehouse.replace_partition(tables.REJECTED, context.date, rejected_rows)
            raise DataError(f"{error}\nThe table `rejected` has them all.") from None
        return warnings


def read_reported_digests(
    warehouse: Warehouse, input_name: str, start_date: date, end_date: date
) -> DataFrame:
    """Return the `digest` of each row of `input_name` that runs from `start_date` to `end_date` rejected."""
    is_selected = (F.col("input") == input_name) & F.col("date").between(start_date, end_date)
    current = warehouse.read_table(tables.REJECTED).where(is_selected)
    expired = warehouse.read_table(tables.REJECTED_DIGESTS).where(is_selected)
    return current.selectExpr(f"{REJECTED_DIGEST_SQL} AS digest").union(expired.select("digest"))


def _reclassify_reported_rejections(total_counts: RowCounts, new_rejections: DataFrame) -> RowCounts:
    """Count a rejected row as repeated if an earlier run has reported it."""
    if not total_counts.rejected:
        return total_counts
    new_counts = count_rows(new_rejections)
    repeated_count = total_counts.repeated + total_counts.rejected - new_counts.rejected
    return new_counts._replace(accepted=total_counts.accepted, repeated=repeated_count)


def _deduplicate_events(context: RunContext, events: DataFrame, event_count: int) -> DataFrame:
    # A duplicate within `late_days` may belong to an event from before those days.
    late_period = timedelta(context.config.late_days)
    stored_events = context.read_since(tables.EVENTS, context.date - 2 * late_period, context.date - ONE_DAY)
    if event_count < MIN_BULK_EVENT_COUNT:
        return select_new_events(events, stored_events.to_native())
    return select_new_events_in_bulk(events, stored_events.to_native(), context.date - late_period)
