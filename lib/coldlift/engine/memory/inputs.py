"""The inputs of the in-memory backend: pandas frames whose columns already have Coldlift's names."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, date, datetime, timedelta

import narwhals as nw
import pandas as pd
import polars as pl

from coldlift.config import Config
from coldlift.config.inputs import BlendLogSource, EventSource
from coldlift.engine.context import RunContext
from coldlift.engine.inputs import DailyInputs, RowCounts
from coldlift.engine.memory.parsing import parse_catalog, parse_events, parse_requests
from coldlift.engine.validation.volume import profile_events
from coldlift.errors import ConfigError
from coldlift.policy.delivery.traffic_forecast import get_day_end
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY
from coldlift.transforms.frames import Frame

_OUTCOME_ENTRIES = pl.List(pl.Struct({"key": pl.String, "value": pl.Float64}))


class _DailyLog:
    """An append-only log, partitioned by the local date of `event_time`."""

    def __init__(self, empty_rows: pl.DataFrame) -> None:
        self.empty_rows, self.partitions = empty_rows, dict[date, pl.DataFrame]()

    def append_rows(self, rows: pl.DataFrame) -> None:
        for (day,), new_rows in rows.partition_by("day", as_dict=True).items():
            self.partitions[day] = self.partitions.get(day, self.empty_rows).vstack(new_rows)

    def read_rows(
        self, start_date: date, end_date: date, offsets: Mapping[date, int] | None = None
    ) -> pl.DataFrame:
        """Return those days' rows, without the first `offsets[day]` of each."""
        days = (day for day in self.partitions if start_date <= day <= end_date)
        parts = (self.partitions[day].slice(offsets.get(day, 0) if offsets else 0) for day in days)
        return pl.concat([self.empty_rows, *parts], rechunk=False)

    def expire_rows(self, oldest_date: date) -> None:
        self.partitions = {day: rows.rechunk() for day, rows in self.partitions.items() if day >= oldest_date}


class MemoryInputs:
    """Implements `Inputs` for dates that run in order. `now` is the simulated time, which its owner advances.

    An item is not in the catalog until its `launched_at`. An invalid row raises `DataError`.
    """

    def __init__(self, config: Config, users: pd.DataFrame, items: pd.DataFrame) -> None:
        self.config, self.now, self._source_items = config, datetime.min.replace(tzinfo=UTC), items.copy()
        self._items = parse_catalog("item", items, config)
        self._users = parse_catalog("user", users, config) if config.inputs.users else None
        self._events = _DailyLog(parse_events(pd.DataFrame(columns=EventSource.REQUIRED), config))
        self._requests = _DailyLog(parse_requests(pd.DataFrame(columns=BlendLogSource.REQUIRED), config))
        self._seen_counts: dict[date, dict[date, int]] = {}  # by run date, the events that it saw of each day

    def add_events(self, events: pd.DataFrame) -> None:
        """Append rows of `inputs.events`. Each is an exposure, whatever its `event_id`."""
        self._events.append_rows(parse_events(events, self.config))

    def add_requests(self, requests: pd.DataFrame) -> None:
        """Append rows of `inputs.blend_log`."""
        self._requests.append_rows(parse_requests(requests, self.config))

    def read_day(self, context: RunContext) -> DailyInputs:
        run_date, previous_date, log = context.date, context.date - ONE_DAY, self._events
        start_date, offsets, late_count = date.min, dict[date, int](), 0
        if run_date > context.first_date:
            start_date, offsets = (
                run_date - timedelta(self.config.late_days),
                self._seen_counts[previous_date],
            )
            late_count = len(log.read_rows(date.min, start_date - ONE_DAY, offsets))
            log.expire_rows(start_date - ONE_DAY)  # if this run fails, slots still read the previous date
        self._requests.expire_rows(run_date)
        seen_counts = {day: len(rows) for day, rows in log.partitions.items() if day <= run_date}
        self._seen_counts = {previous_date: offsets, run_date: seen_counts}

        profile = profile_events(self.read_exposures(start_date, run_date), {}, self.config.timezone)
        day_end = get_day_end(run_date, self.config.timezone).astimezone(UTC)
        catalogs = {"item": self._items.filter(pl.col("launched_at").lt(day_end).fill_null(True))}
        if self._users is not None:
            catalogs["user"] = self._users
        row_counts = {f"{name}s": RowCounts(len(rows)) for name, rows in catalogs.items()}
        return DailyInputs(
            new_events=nw.from_native(self._to_stored_events(log.read_rows(start_date, run_date, offsets))),
            event_profile=profile,
            catalogs={name: nw.from_native(rows.lazy()) for name, rows in catalogs.items()},
            rejected_rows=context.backend.create_frame(tables.REJECTED, []),
            row_counts=row_counts | {"events": RowCounts(profile.count_events())},
            late_event_count=late_count,
        )

    def read_exposures(self, start_date: date, end_date: date) -> Frame:
        return nw.from_native(self._events.read_rows(start_date, end_date).lazy())

    def read_available_items(self) -> Frame:
        is_available = self._is_launched() & pl.col("available").fill_null(True)
        return nw.from_native(self._items.lazy().filter(is_available).select("item_id"))

    def match_conditions(self, conditions: Mapping[str, str], label_template: str) -> Frame:
        matches = [pl.DataFrame(schema={"plan": pl.String, "item_id": pl.String})]
        for name, condition in conditions.items():
            is_match = self._evaluate_condition(condition, label_template.format(name))
            matches.append(
                self._items.filter(is_match, self._is_launched()).select(plan=pl.lit(name), item_id="item_id")
            )
        return nw.from_native(pl.concat(matches).lazy())

    def translate_condition_errors(self) -> AbstractContextManager[None]:
        return nullcontext()  # `match_conditions` is eager

    def read_candidates(self) -> Frame | None:
        return None

    def read_blend_log(self, run_date: date) -> tuple[Frame, int]:
        rows = self._requests.read_rows(run_date, run_date).drop("day")
        return nw.from_native(rows.lazy()), len(rows)

    def _is_launched(self) -> pl.Expr:
        return pl.col("launched_at").le(self.now.astimezone(UTC)).fill_null(True)

    def _evaluate_condition(self, condition: str, config_key: str) -> pl.Series:
        try:
            expression = pl.sql_expr(condition).alias("is_match")
            # Only the columns that it reads are converted, as another may hold any Python object.
            columns = self._source_items.filter(set(expression.meta.root_names()))
            items = self._items.select("item_id").with_columns(*pl.from_pandas(columns))
            is_match = items.with_columns(expression)["is_match"]
        except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
            problem = str(error).splitlines()[0].partition("; valid columns")[0]
            raise ConfigError(
                f"{config_key}: cannot evaluate {condition!r} as Polars SQL: {problem}. "
                f"The columns of items are: {', '.join(map(str, self._source_items.columns))}."
            ) from error
        if is_match.dtype != pl.Boolean:
            raise ConfigError(
                f"{config_key} is of type {is_match.dtype}. It must be a condition, as in kind = 'ad'."
            )
        return is_match

    def _to_stored_events(self, rows: pl.DataFrame) -> pl.LazyFrame:
        names = self.config.inputs.events.outcomes
        entries = [pl.struct(key=pl.lit(name), value=pl.col(f"outcome_{name}")) for name in names]
        outcomes = pl.concat_list(entries) if entries else pl.lit([], _OUTCOME_ENTRIES)
        return rows.lazy().with_columns(exposure=1, outcomes=outcomes.cast(pl.Map(pl.String, pl.Float64)))
