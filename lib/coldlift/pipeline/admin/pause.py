"""`pause` and `resume`: validating an operator's command, and appending it to the table `pauses`."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from coldlift.config import Config
from coldlift.engine.pauses import read_active_pauses, read_pause_commands
from coldlift.errors import ConfigError, StateError
from coldlift.inputs.reader import InputReader, translate_input_errors
from coldlift.pipeline.context import open_warehouse
from coldlift.pipeline.spark_backend import SparkBackend
from coldlift.policy.pauses import MAX_ACTIVE_PAUSES, PauseCommand, get_active_pauses
from coldlift.store import tables
from coldlift.store.integrity import record_control_count
from coldlift.store.run_table import read_run_history
from coldlift.store.spark_errors import translate_spark_errors
from coldlift.store.warehouse import Warehouse, create_dataframe


@dataclass(frozen=True)
class PauseResult:
    """The state of pauses after a command."""

    active_commands: list[PauseCommand]
    matched_item_count: int | None  # the catalog items that meet the condition of a new pause or exemption


def pause(
    config: Config, where: str | None = None, reason: str | None = None, *, spark: SparkSession | None = None
) -> PauseResult:
    """Stop boosting, from serving's next refresh.

    Args:
        config: From `coldlift.config.load`.
        where: A SQL condition on `inputs.items` that selects the items to pause. By default all are paused.
        reason: A note to store with the command.
        spark: The session to use. By default the active one, or a new local one.

    Returns:
        The active commands, and the number of items that meet `where`.

    Raises:
        ColdliftError: `where` is blank or invalid, too many conditions are active, or no day has been run.
    """
    return _submit_pause_command(config, spark, PauseCommand(datetime.now(UTC), "pause", where, reason))


def resume(
    config: Config,
    where: str | None = None,
    *,
    exempt: bool = False,
    all: bool = False,
    spark: SparkSession | None = None,
) -> PauseResult:
    """Remove a pause. With no `where` and no `all`, it removes only the pause that has no condition.

    Args:
        config: From `coldlift.config.load`.
        where: The condition of the pause to remove, exactly as it was given to `pause`.
        exempt: Whether instead to exempt the items that meet `where` from every earlier pause.
        all: Whether to remove every pause.
        spark: The session to use. By default the active one, or a new local one.

    Returns:
        The commands that are still active and, with `exempt`, the number of items that meet `where`.

    Raises:
        ColdliftError: The arguments conflict, `where` is invalid or matches no pause, or no day has been run.
    """
    if exempt and where is None:
        raise ConfigError("--exempt needs a --where.")
    if all and where is not None:
        raise ConfigError("Give either --all or --where.")
    command = PauseCommand(datetime.now(UTC), "exempt" if exempt else "resume", where)
    if where is None and not all:
        command = command._replace(action="resume_total")
    return _submit_pause_command(config, spark, command)


def _submit_pause_command(config: Config, spark: SparkSession | None, command: PauseCommand) -> PauseResult:
    if command.condition is not None:
        if not command.condition.strip():  # as from an unset shell variable
            raise ConfigError("--where is empty. For everything, leave it out.")
        command = command._replace(condition=command.condition.strip())
    with open_warehouse(config, spark) as warehouse, translate_spark_errors(f"{command.action} failed"):
        return append_pause_command(config, warehouse, command)


def append_pause_command(config: Config, warehouse: Warehouse, command: PauseCommand) -> PauseResult:
    """Append `command` to `pauses`. With no condition it reads no input, so it works when they are broken."""
    history = read_run_history(warehouse)
    if not history.records:
        raise StateError("No day has been run in this warehouse, so there is nothing to pause.")
    backend = SparkBackend(config, warehouse, history)
    stored_commands = read_pause_commands(backend)
    active_commands = get_active_pauses(stored_commands)
    is_resume_all = (command.action, command.condition) == ("resume", None)
    if command.action != "pause" and not active_commands and not is_resume_all:
        return PauseResult([], None)
    if stored_commands:  # a logical clock keeps the order of commits despite clock skew between hosts
        latest_time = max(stored.at for stored in stored_commands)
        command = command._replace(at=max(command.at, latest_time + timedelta.resolution))
    paused_conditions = [active.condition for active in active_commands if active.action == "pause"]
    if command.action == "resume" and command.condition and command.condition not in paused_conditions:
        condition_list = "; ".join(condition or "everything" for condition in paused_conditions)
        raise StateError(
            f"No pause has that condition. These are paused: {condition_list}. "
            "To exempt the items that meet it from those pauses, add --exempt."
        )
    active_commands, item_count = get_active_pauses([*active_commands, command]), None
    if len(active_commands) > MAX_ACTIVE_PAUSES:
        raise ConfigError(f"At most {MAX_ACTIVE_PAUSES} conditions may be active. Combine some with OR.")
    if command.condition and command in active_commands:
        with translate_input_errors("items"):
            reader = InputReader(warehouse.spark, config)
            matches = reader.select_matching_items({"": command.condition}, "--where")
            item_count = matches.count()
        _record_matches(warehouse, command, matches)
    rows = create_dataframe(warehouse.spark, tables.PAUSES, [command._asdict()])
    warehouse.append_rows(tables.PAUSES, command.at.date(), rows)
    record_control_count(warehouse, tables.PAUSES, reset=is_resume_all)
    return PauseResult(read_active_pauses(backend), item_count)


def _record_matches(warehouse: Warehouse, command: PauseCommand, matches: DataFrame) -> None:
    """Store the boosted items among `matches` for serving, which cannot evaluate a condition."""
    trial_items = warehouse.read_table(tables.CURVES).select("item_id")
    boosted_items = trial_items.union(warehouse.read_table(tables.PLAN_ITEMS).select("item_id"))
    rows = matches.join(boosted_items, "item_id", "left_semi").withColumn("at", F.lit(command.at))
    warehouse.append_rows(tables.PAUSED_ITEMS, command.at.date(), rows)
