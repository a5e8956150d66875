"""The console output of `pause`, `resume`, `forget` and `maintain`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from coldlift.cli.console.terminal import format_warehouse_location, print_line, print_warnings
from coldlift.config import Config

if TYPE_CHECKING:
    from coldlift.pipeline.admin.forget import ForgetResult
    from coldlift.pipeline.admin.maintain import MaintenanceResult
    from coldlift.pipeline.admin.pause import PauseResult


def print_pauses(result: "PauseResult") -> None:
    if result.matched_item_count:
        print_line(f"Items of the catalogue that meet the condition: {result.matched_item_count:,}.")
    elif result.matched_item_count == 0:
        print_warnings(["No item of the catalogue meets the condition now."])
    for command in result.active_commands:
        state = "Paused" if command.action == "pause" else "Exempt"
        scope = f"the items where {command.condition}" if command.condition else "all boosting"
        reason = f" ({command.reason})" if command.reason else ""
        print_line(f"{state} since {command.at:%F %R} UTC: {scope}{reason}")
    if not result.active_commands:
        print_line("Nothing is paused.")
    print_line(
        "Serving applies this at its next refresh. An item priced under a pause waits for the next slot."
    )


def print_forget_result(config: Config, result: "ForgetResult") -> None:
    for table, row_count in result.deleted_row_counts.items():
        print_line(f"{table:<20} {row_count:>12,} rows removed")
    if not any(result.deleted_row_counts.values()):
        print_warnings(["No table had a row of these users. Give ids as they are in the table events."])
    if result.has_incomplete_run:
        print_warnings(
            ["A day is unfinished. If its run is still going, run forget again after it, for any stray file."]
        )
    location = format_warehouse_location(config)
    print_line(f"Users forgotten: {result.user_count:,}. They are kept out of {location} from now on.")


def print_maintenance_results(config: Config, results: Sequence["MaintenanceResult"]) -> None:
    for table, expired_dates, file_count in results:
        changes = [f"{len(expired_dates):,} days expired, up to {expired_dates[-1]}"] if expired_dates else []
        changes += [f"{file_count:,} small files joined"] if file_count else []
        if changes:
            print_line(f"{table}: {'; '.join(changes)}")
    print_line(f"Tables maintained in {format_warehouse_location(config)}: {len(results)}.")
