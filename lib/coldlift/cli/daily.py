"""The commands that a scheduler runs: `run`, and one for each daily job."""

from collections.abc import Callable
from typing import Annotated

import typer

from coldlift.cli import console
from coldlift.cli.options import ConfigOption, OverridesOption, app, create_date_option, start_session
from coldlift.engine.job_graph import JOB_NAMES
from coldlift.errors import ConfigError

DateOption = Annotated[str, create_date_option("The day whose events are read, or yesterday.")]

_JOB_HELP_TEXTS = {
    "align": "Fit the scale from raw scores to the anchor.",
    "bids": "Select each item's audience, and compute its bids.",
    "ecosystem": "Measure how the day's traffic was distributed between new and old items.",
    "ingest": "Validate the inputs, and record the day's events and counts.",
    "plans": "List each plan's items, and solve for its parameters.",
    "potentials": "Score, rank and grade the cold items.",
    "publish": "Log the day to MLflow, and mark it complete.",
    "stages": "Promote, exit and admit items.",
    "train": "Train the cold predictor on the day's events.",
}


@app.command()
def run(
    config_path: ConfigOption,
    date: DateOption,
    until: Annotated[str | None, create_date_option("Continue through this day.")] = None,
    overrides: OverridesOption = None,
) -> None:
    """Run all the daily jobs, after catching up on any missed days."""
    config = start_session(config_path, overrides, date, until)
    from coldlift import pipeline

    console.print_run_summary(config, pipeline.run(config, date, until, progress=console.show_progress))


@app.command()
def pace(
    config_path: ConfigOption,
    at: Annotated[
        str | None, typer.Option(metavar="YYYY-MM-DDTHH:MM", help="A time in the slot. By default now.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Keep running, and price every slot.")] = False,
    date: Annotated[
        str | None, create_date_option("Price the whole day after this one, as run does.")
    ] = None,
    overrides: OverridesOption = None,
) -> None:
    """Reprice the items on trial for one slot, from the latest events."""
    if (at is not None) + follow + (date is not None) > 1:
        raise ConfigError("Give at most one of --at, --follow and --date.")
    if date is not None:
        _create_job_command("pace")(config_path, date, overrides)
        return
    config = start_session(config_path, overrides, allow_large_inputs=follow)
    from coldlift import pipeline

    for result in pipeline.follow(config) if follow else [pipeline.pace_slot(config, at)]:
        console.print_slot_result(result)


@app.command()
def attribute(
    config_path: ConfigOption,
    date: Annotated[str, create_date_option("The day whose requests are replayed.")],
    without: Annotated[
        list[str] | None, typer.Option(metavar="PLAN", help="What-if: drop this plan.")
    ] = None,
    change: Annotated[
        list[str] | None,
        typer.Option(metavar="PLAN.KEY=VALUE", help="What-if: set weight, bias, target_share or where."),
    ] = None,
    overrides: OverridesOption = None,
) -> None:
    """Compute each plan's lift and cost, and write the table plan_roi. A what-if writes nothing."""
    if not (without or change):
        _create_job_command("attribute")(config_path, date, overrides)
        return
    config = start_session(config_path, overrides, date)
    from coldlift import pipeline

    result = pipeline.what_if(
        config, date, without=without or (), changes=change or (), progress=console.show_progress
    )
    console.print_what_if(result, config.blend.anchor)


def _create_job_command(job: str) -> Callable[..., None]:
    def run_job(config_path: ConfigOption, date: DateOption, overrides: OverridesOption = None) -> None:
        config = start_session(config_path, overrides, date)
        from coldlift import pipeline

        result = pipeline.run_job(job, config, date, progress=console.show_progress)
        console.print_run_summary(config, [result])

    return run_job


for _job in JOB_NAMES:
    if _job not in ("attribute", "pace"):  # these have more options, and are defined above
        _register = app.command(_job, help=_JOB_HELP_TEXTS[_job], rich_help_panel="The daily jobs, in order")
        _register(_create_job_command(_job))
