"""The commands `simulate`, `anchors`, `score` and `evaluate`, none of which affects serving."""

from pathlib import Path
from typing import Annotated

import typer

from coldlift.cli import console
from coldlift.cli.options import (
    ConfigOption,
    OverridesOption,
    app,
    create_date_option,
    create_source_option,
    start_session,
)
from coldlift.simulator.marketplaces import MARKET_SPECS

_register_command = app.command(rich_help_panel="Studies")


@_register_command
def simulate(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="The YAML config, if any.")] = None,
    market: Annotated[str, typer.Option(metavar="NAME", help=", ".join(MARKET_SPECS))] = "shop",
    days: Annotated[int, typer.Option(min=3, max=365, help="Days of boosting, after a week without.")] = 30,
    users: Annotated[int, typer.Option(min=200, max=20_000)] = 5000,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="Two or more runs give intervals.")] = 1,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the first run's log here, with a config for run."),
    ] = None,
    overrides: OverridesOption = None,
) -> None:
    """Compare a policy with no boosting, on a simulated marketplace."""
    from coldlift.simulator.comparison import run_simulation

    with console.show_progress(None, "simulate"):
        result = run_simulation(config, overrides or (), market, days, users, seeds, out)
    console.print_simulation(market, result, out)


@_register_command
def anchors(
    config_path: ConfigOption,
    date: Annotated[str, create_date_option("The last day of the week to analyze.")],
    overrides: OverridesOption = None,
) -> None:
    """Evaluate each outcome as the anchor, recommend one, and write the table anchors."""
    config = start_session(config_path, overrides, date)
    from coldlift import pipeline

    console.print_run_summary(config, [pipeline.study_anchors(config, date, progress=console.show_progress)])


@_register_command
def score(
    config_path: ConfigOption,
    date: Annotated[str, create_date_option("The day whose model is used.")],
    pairs: Annotated[str, create_source_option("Rows of user_id and item_id.")],
    overrides: OverridesOption = None,
) -> None:
    """Score pairs of user and item, and write the table scores."""
    config = start_session(config_path, overrides, date, allow_large_inputs=True)
    from coldlift import pipeline

    result = pipeline.score_pairs(config, date, pairs, progress=console.show_progress)
    console.print_run_summary(config, [result])


@_register_command
def evaluate(
    config_path: ConfigOption,
    date: Annotated[str, create_date_option("The first day to test on.")],
    until: Annotated[str | None, create_date_option("The last day. By default the end of the log.")] = None,
    overrides: OverridesOption = None,
) -> None:
    """Test the predictor on items that are hidden from its foundation, and write the table predictions."""
    config = start_session(config_path, overrides, date, until, allow_large_inputs=True)
    from coldlift import pipeline

    console.print_evaluation(config, pipeline.evaluate(config, date, until, progress=console.show_progress))
