"""The console output of `init` and `check`."""

import math
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from rich.filesize import decimal

from coldlift.cli.console.terminal import (
    format_warehouse_location,
    print_line,
    print_table,
    print_warnings,
)
from coldlift.config import Config
from coldlift.config.base import replace_unprintable
from coldlift.policy.trials.capacity_planning import HIGH_CTR_MULTIPLIER, LOW_CTR_MULTIPLIER
from coldlift.store import tables

if TYPE_CHECKING:
    from coldlift.inputs.draft.column_inference import InferredMapping
    from coldlift.inputs.draft.samples import ColumnSample
    from coldlift.pipeline import CheckResult


def print_draft(config_path: Path, mappings: Mapping[str, "InferredMapping"]) -> None:
    """Print the column mapping that `init` inferred for each input, and any columns that it could not."""
    for input_name, mapping in mappings.items():
        features = [name for names in mapping.features.values() for name in names]
        print_line(f"{input_name}:", style="bold")
        for target_column, expression in mapping.expressions.items():
            if target_column not in features:
                example = _format_sample_value(mapping.assigned_columns.get(target_column))
                print_line(f"  {target_column:<12} {replace_unprintable(expression)}{example}")
        if features:
            print_line(f"  {'features':<12} {', '.join(features)}")
        if unresolved := ", ".join(mapping.unresolved_columns):
            unassigned = (
                column.sql_reference + _format_sample_value(column) for column in mapping.unassigned_columns
            )
            candidates = replace_unprintable(", ".join(unassigned)) or "no other column"
            print_line(f"  Still to fill in: {unresolved}. There is: {candidates}.", style="yellow")
    is_incomplete = any(mapping.unresolved_columns for mapping in mappings.values())
    advice = "Fill it in" if is_incomplete else "These are guesses, so read it"
    print_line(
        f"Wrote {config_path}. {advice}, then: coldlift check --config {shlex.quote(str(config_path))}"
    )


def _format_sample_value(column: "ColumnSample | None") -> str:
    return f" (such as {column.values[0][:30]!r})" if column and column.values else ""


def print_check_result(
    config_path: Path, config: Config, result: "CheckResult", is_overridden: bool = False
) -> None:
    """Print the estimates of `check`, and the next command. `is_overridden` is whether `--set` was used."""
    platform, error_rates, published_date = result.platform, result.evidence, result.latest_published_date
    state = f"published to {published_date}" if published_date else "nothing published yet"
    sections = {
        "Inputs": [
            f"The log was read from {result.first_event_date}, and these figures are for the week to "
            f"{result.date}.",
            f"A day has {platform.daily_exposures:,.0f} exposures, with a natural CTR of "
            f"{platform.natural_ctr:.2%}.",
            f"{platform.user_count:,} users came. Of {platform.item_count:,} items, "
            f"{platform.cold_item_count:,} are cold, and {platform.daily_new_items:,.1f} launch in a day.",
        ],
        "Services": [
            f"Warehouse: {format_warehouse_location(config)}, {state}.",
            f"MLflow: {result.tracking_uri}",
        ],
        f"Capacity{', once shadow mode is off' * config.stages.shadow}": _describe_capacity(result),
        "First budget": [
            f"{config.stages.budgets[0]:,} exposures bring about {error_rates.expected_clicks:,.1f} clicks.",
            f"An item with {HIGH_CTR_MULTIPLIER:g} times the platform's CTR then exits "
            f"{error_rates.false_exit_rate:.0%} of the time.",
            f"One with {LOW_CTR_MULTIPLIER:g} times that CTR passes {error_rates.false_pass_rate:.0%} of the "
            "time.",
        ],
    }
    for title, lines in sections.items():
        print_line(title, style="bold")
        for line in lines:
            print_line(f"  {line}")
    _print_table_sizes(result)
    pair_count = platform.cold_item_count * min(platform.user_count, config.potentials.sample_users)
    print_line(f"Rows are estimates. Each day, potentials scores {pair_count:,} pairs.")
    print_warnings(result.warnings)
    if not published_date or result.date > published_date:
        command = f"coldlift run --config {shlex.quote(str(config_path))} --date {result.date}"
        print_line(f"The checks passed. Next{', with the same --set' * is_overridden}: {command}")


def _describe_capacity(result: "CheckResult") -> Iterator[str]:
    platform, estimate = result.platform, result.capacity_estimate
    demand, capacity, committed = estimate.daily_demand, estimate.daily_capacity, estimate.committed_exposures
    yield f"Running and waiting items are promised {committed:,.0f} exposures."
    demand_share = demand / platform.daily_exposures
    yield f"New items earn {demand:,.0f} a day on entry, which is {demand_share:.1%} of all."
    if math.isinf(capacity):
        yield "There is no cap, so nothing waits."
        return
    yield f"The cap is {capacity:,.0f} a day, so the promises take {committed / capacity:,.1f} days of it."
    if demand > capacity:
        yield "That is less than new items earn, so some will enter below the stage that they earn."
    yield (
        f"Of {platform.queued_item_count:,} items yet to start, {estimate.immediate_admissions:,} fit now, "
        f"and then at least {estimate.min_daily_admissions:,.1f} a day."
    )
    wait = f"up to {estimate.max_wait_days:,.1f} days" if estimate.max_wait_days else "none"
    yield f"Expected wait: {wait}."


def _print_table_sizes(result: "CheckResult") -> None:
    rows = []
    for name, daily_count in result.rows_per_day.items():
        retained_count = daily_count * (tables.TABLES_BY_NAME[name].retention_days or 0)
        rounded_counts = (f"{float(f'{count:.2g}'):,.0f}" for count in (daily_count, retained_count))
        byte_count = result.stored_bytes.get(name)
        rows.append((name, *rounded_counts, decimal(byte_count) if byte_count else ""))
    if result.stored_bytes:
        rows.append(("all tables", "", "", decimal(sum(result.stored_bytes.values()))))
    print_table("Table", ("rows a day", "rows at full retention", "stored now"), rows)
