"""`Engine`: the daily jobs, pacing and serving on the in-memory backend, driven by a simulated clock."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Literal

import numpy as np
import pandas as pd

from coldlift.config.dates import parse_date
from coldlift.engine.context import RunContext
from coldlift.engine.day import prepare_run, run_day
from coldlift.engine.memory.arguments import build_config, prepare_features, validate_frame
from coldlift.engine.memory.backend import MemoryBackend
from coldlift.engine.memory.inputs import MemoryInputs
from coldlift.engine.memory.serving_state import ServingState
from coldlift.engine.pauses import read_active_pauses, read_pause_commands
from coldlift.engine.slot.run import compute_slot_bounds, find_pricing_date, run_slot
from coldlift.errors import ConfigError, DataError, StateError
from coldlift.policy.delivery.traffic_forecast import to_local_date
from coldlift.policy.ids import normalize_id, normalize_ids
from coldlift.policy.pauses import PauseCommand
from coldlift.serving.pauses import ActivePauses
from coldlift.store import tables
from coldlift.store.run_history import ONE_DAY
from coldlift.store.tables import Table
from coldlift.transforms.frames import Frame, to_arrow

_logger = logging.getLogger("coldlift")
_UNIX_EPOCH = datetime.fromtimestamp(0, UTC)


class Engine:
    """The whole product in memory, for your own simulator. It learns of what was shown only from `observe`.

    Args:
        users: Has `user_id`. Other columns are features: numeric or categorical, according to their dtype.
        items: Has `item_id`, `category` and `launched_at` (with a time zone), and optionally `seller_id` and
            `available`. Other columns are features. An item is unknown until its `launched_at`.
        settings: Overrides of the default config, such as "stages.days=2". Incomplete days are accepted,
            unless they set `quality.min_volume_ratio`.
        steer_plans: If false, slots set only prices, and each plan keeps the parameters of the daily run.

    Raises:
        ConfigError: A setting is invalid.
        DataError: A column of `users` or `items` is missing or invalid.
    """

    def __init__(
        self,
        users: pd.DataFrame,
        items: pd.DataFrame,
        settings: Iterable[str] | None = None,
        *,
        steer_plans: bool = True,
    ) -> None:
        validate_frame("users", users, "user_id")
        validate_frame("items", items, "item_id", "category", time_column="launched_at")
        users, items = prepare_features(users), prepare_features(items)
        self._config = build_config(users, items, settings or ())
        self._inputs = MemoryInputs(self._config, users, items)
        self._backend, self._steers_plans = MemoryBackend(self._inputs), steer_plans
        self._backend.now = _UNIX_EPOCH
        self._original_item_ids = items["item_id"].set_axis(normalize_ids(items["item_id"]))
        self._due_date: date | None = None  # the latest date that was run or refused
        self._slot_start: datetime | None = None
        self._pauses, self._serving = ActivePauses({}), ServingState()

    def observe(self, events: pd.DataFrame) -> None:
        """Append `events` to the log. Those observed before the first call of `boosts` are history.

        Args:
            events: A row for each exposure, with `user_id`, `item_id`, `event_time` (with a time zone),
                `click`, and `channel` ("natural" or "boost"). It may have `score`, `pay`, `gmv` and the
                outcomes that the settings name. Other columns, such as `position`, have no effect.

        Raises:
            DataError: A column is missing or invalid. No row of `events` is then recorded.
        """
        validate_frame("events", events, time_column="event_time")
        self._inputs.add_events(events)
        if "channel" in events:
            is_boost = events["channel"].astype("string").str.strip().str.lower().isin(["boost"])
            self._serving.count_boosts(events.loc[is_boost.to_numpy(), ["user_id", "item_id", "event_time"]])

    def observe_blend_log(self, candidates: pd.DataFrame) -> None:
        """Append `candidates` to the blend log, on which plans are solved and attributed.

        Args:
            candidates: Has `request_id`, `event_time`, `item_id`, `score` and `shown`, and the `channel` and
                `plan_slot` that `blend` returned.

        Raises:
            DataError: A column is missing or invalid.
        """
        validate_frame("candidates", candidates, time_column="event_time")
        self._inputs.add_requests(candidates)

    def boosts(self, now: datetime, user_ids: Iterable[object], *, top_k: int | None = None) -> pd.DataFrame:
        """Call `advance_clock(now)`, and decide a request for each of `user_ids`, as `Booster.decide` does.

        Args:
            now: The simulated time, with a time zone.
            user_ids: The user of each request. It may repeat a user, or name one that `users` lacks.
            top_k: Replaces `bidding.top_k`. Raise it if you filter the result, as for items already seen,
                and apply the limit afterwards.

        Returns:
            At most `top_k` rows for each request, by priority: `request`, an index into `user_ids`, and
            `item_id`, as it is in `items`.

        Raises:
            ColdliftError: An id is invalid, or as for `advance_clock`.
        """
        ids = normalize_ids(user_ids)
        self.advance_clock(now)
        prices, view_counts = self._serving.prices, self._serving.view_counts
        request_indices, item_ids = prices.decide_batch(ids, self._backend.now, view_counts, top_k)
        return pd.DataFrame(
            {"request": request_indices, "item_id": self._original_item_ids.loc[item_ids].array}
        )

    def blend(self, now: datetime, candidates: pd.DataFrame, score_model: object = None) -> pd.DataFrame:
        """Call `advance_clock(now)`, and score the candidates of many requests, as `Booster.blend` does.

        Args:
            now: The simulated time, with a time zone.
            candidates: Has `request`, `item_id`, the raw `score`, and `delivered`, which is true for the
                rows that `boosts` returned.
            score_model: The name of the model that gave the scores, as in the events.

        Returns:
            For each row of `candidates`: `final`, by which to sort a request in descending order, and
            `channel` and `plan_slot`, for the logs. Without an alignment scale, `final` is `score`.

        Raises:
            ColdliftError: A column is missing or an id is invalid, or as for `advance_clock`.
        """
        validate_frame("candidates", candidates, "request", "item_id", "score", "delivered")
        self.advance_clock(now)
        plans, scores = self._serving.load_plans(self._backend), candidates["score"].to_numpy(float)
        blended = plans.blend_batch(
            pd.factorize(candidates["request"], use_na_sentinel=False)[0],
            normalize_ids(candidates["item_id"].tolist()),
            np.where(np.isfinite(scores), scores, np.nan),
            candidates["delivered"].to_numpy(bool),
            normalize_id(score_model),
            self._backend.now,
            self._pauses,
        )
        final = np.where(np.isnan(blended.final), scores, blended.final)
        channels = np.where(blended.is_boosted, "boost", "natural")
        return pd.DataFrame(
            {"final": final, "channel": channels, "plan_slot": plans.slot_start}, candidates.index
        )

    def advance_clock(self, now: datetime) -> None:
        """Run each day that is due by `now`, and price the slot that contains `now`.

        A day is due `bidding.log_delay_minutes` after its end. The first call runs the last day that has
        ended, on all history. A day whose data is refused is logged as a warning, and retried a day later.

        Args:
            now: The simulated time, with a time zone.

        Raises:
            ConfigError: `now` has no time zone or precedes an earlier call's, or a job refuses a setting.
        """
        if not (isinstance(now, datetime) and now.tzinfo):
            raise ConfigError(f"now must be a datetime with a time zone, not {now!r}.")
        if now < self._backend.now:
            raise ConfigError(f"now is {now}, before the {self._backend.now} of an earlier call.")
        now = self._backend.now = self._inputs.now = (
            pd.Timestamp(now).tz_convert(UTC).floor("us").to_pydatetime()
        )
        delay = timedelta(minutes=self._config.bidding.log_delay_minutes if self._due_date else 0)
        due_date = to_local_date(now - delay, self._config.timezone) - ONE_DAY
        slot_start = compute_slot_bounds(now, self._config)[0]
        is_day_due, is_slot_due = due_date > (self._due_date or date.min), slot_start != self._slot_start
        if is_day_due:
            self._run_days(due_date)
            self._due_date = due_date
        if is_slot_due:
            self._price_slot(now)
            self._slot_start = slot_start
        if is_day_due or is_slot_due:
            self._serving.load_prices(self._backend, self._config, self._pauses)

    def pause(self, where: str | None = None) -> None:
        """Stop boosting at once, as `coldlift pause` does.

        Args:
            where: A SQL condition on the columns of `items`. By default, everything is paused.

        Raises:
            ConfigError: `where` is not a valid condition.
        """
        self._append_pause_command("pause", where)

    def resume(self, where: str | None = None) -> None:
        """End a pause. Items that a slot was priced without return in the next slot.

        Args:
            where: The condition that was given to `pause`.

        Raises:
            StateError: No active pause has the condition `where`.
        """
        if where not in (command.condition for command in read_active_pauses(self._backend)):
            raise StateError(f"No active pause has the condition {where!r}.")
        self._append_pause_command("resume_total" if where is None else "resume", where)

    def read_table(self, name: str, day: date | str | None = None) -> pd.DataFrame:
        """Read a table that the jobs wrote. Each keeps its dates for as long as `coldlift maintain` would.

        Args:
            name: A table's name, such as "item_state". There is no table `runs`.
            day: The date of the partition to read. By default, all are read.

        Returns:
            The rows, with the column `date`.

        Raises:
            ConfigError: `name` is not a table, or `day` is not a date.
        """
        if not (table := tables.TABLES_BY_NAME.get(name)) or table is tables.RUNS:
            raise ConfigError(f"The engine has no table {name!r}. Give one such as item_state or prices.")
        date_range = [parse_date(day, self._config.timezone)] * 2 if day else []
        return to_arrow(self._backend.read_table(table, *date_range)).to_pandas()

    def __getstate__(self) -> Mapping[str, object]:
        return vars(self) | {"_serving": None}  # it is indexed by string hashes, which differ by process

    def __setstate__(self, state: Mapping[str, object]) -> None:
        """A copy resumes as a restarted `Booster` does: without the views that are not yet published."""
        vars(self).update(state, _serving=ServingState())
        self._serving.load_prices(self._backend, self._config, self._pauses)

    def _run_days(self, end_date: date) -> None:
        backend = self._backend
        for run_date in backend.history.list_dates_to_run(end_date, None):
            try:
                context, results = run_day(prepare_run(self._config, backend, backend.history, run_date))
            except DataError as error:
                _logger.warning("%s was not run, and is retried in a day. %s", run_date, error)
                return
            for job, result in results.items():
                for warning in result.warnings:
                    _logger.info("%s %s: %s", run_date, job, warning)
            self._expire_partitions(context)

    def _expire_partitions(self, context: RunContext) -> None:
        foundation_date = context.record.foundation_date or context.date
        foundation_weights = context.read_partition(tables.WEIGHTS, foundation_date)
        for table in tables.TABLES_BY_NAME.values():
            if table.retention_days:
                self._backend.expire_partitions(table, context.date - timedelta(table.retention_days + 1))
        self._backend.replace_partition(tables.WEIGHTS, foundation_date, foundation_weights)  # still in use

    def _price_slot(self, now: datetime) -> None:
        backend = self._backend if self._steers_plans else _PricesOnlyBackend(self._backend)
        history = backend.history
        with suppress(StateError):  # no recent day is published, which `_run_days` has reported
            record = history.records[find_pricing_date(self._config, history, now)]
            run_slot(RunContext(self._config, backend, history, record), now)

    def _append_pause_command(
        self, action: Literal["pause", "resume", "resume_total"], where: str | None
    ) -> None:
        self._match_items(where)  # raises before an invalid condition is stored
        commands = read_pause_commands(self._backend)
        at = max([self._backend.now, *(command.at + timedelta.resolution for command in commands)])
        rows = [command._asdict() for command in (*commands, PauseCommand(at, action, where))]
        self._backend.replace_partition(
            tables.PAUSES, _UNIX_EPOCH.date(), self._backend.create_frame(tables.PAUSES, rows)
        )
        active_pauses = read_active_pauses(self._backend)
        self._pauses = ActivePauses(
            {command: self._match_items(command.condition) for command in active_pauses}
        )
        self._serving.prices.apply_pauses(self._pauses)

    def _match_items(self, condition: str | None) -> list[str]:
        conditions = {} if condition is None else {"where": condition}
        return to_arrow(self._inputs.match_conditions(conditions, "{}"))["item_id"].to_pylist()


class _PricesOnlyBackend(MemoryBackend):
    """A view of the tables of `backend` that discards writes to `plan_slots`."""

    def __init__(self, backend: MemoryBackend) -> None:
        vars(self).update(vars(backend))

    def replace_slot(self, table: Table, partition_date: date, rows: Frame, slot_start: datetime) -> None:
        if table is not tables.PLAN_SLOTS:
            super().replace_slot(table, partition_date, rows, slot_start)
