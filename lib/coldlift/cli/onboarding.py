"""The commands `demo`, `init` and `check`, which a new user starts with."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from coldlift.cli import console
from coldlift.cli.console.terminal import print_line
from coldlift.cli.options import (
    ConfigOption,
    OverridesOption,
    app,
    create_date_option,
    create_source_option,
    start_session,
)
from coldlift.cli.reporting import save_report

_register_command = app.command(rich_help_panel="First steps")


@_register_command
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The output directory.")] = Path("demo"),
) -> None:
    """Run three days on a simulated marketplace, and report on them."""
    from coldlift import demo
    from coldlift.store import session

    print_line("Running three days of a simulated marketplace. All its figures are simulated.")
    config = demo.prepare_demo(out)
    with TemporaryDirectory(ignore_cleanup_errors=True) as cache_directory, ThreadPoolExecutor(1) as pool:
        demo.enable_compilation_cache(cache_directory)
        simulation = pool.submit(demo.generate_demo_inputs, config)
        with console.show_progress(None, "start"):
            spark = session.get(brief=True)
            from coldlift import pipeline
        with console.show_progress(None, "simulate"):
            demo.warm_up_spark(spark)
            simulation.result()
        start_date, *_, end_date = demo.RUN_DATES
        results = pipeline.run(config, start_date, end_date, spark=spark, progress=console.show_progress)
        with console.show_progress(None, "report"):
            report = pipeline.make_report(config, spark=spark)
    console.print_run_summary(config, results)
    print_line(f"Config: {out.resolve() / 'coldlift.yaml'}\n\nFrom the last day's transitions:")
    for transition in demo.format_sample_transitions(config, end_date):
        print_line(f"  {transition}")
    print_line("\nThe demo runs no `pace` between days, so nothing steers the plans' shares.")
    console.print_report_summary(report, save_report(report.html, out / demo.REPORT_FILENAME))


@_register_command
def init(
    events: Annotated[str, create_source_option("Your log, with a row for each exposure.")],
    items: Annotated[str, create_source_option("Your item catalog.")],
    users: Annotated[str | None, create_source_option("Your users' features, if any.")] = None,
    config: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")] = Path("coldlift.yaml"),
    timezone: Annotated[str, typer.Option(metavar="ZONE", help="The time zone that defines a day.")] = "UTC",
    catalog: Annotated[
        str | None,
        typer.Option(metavar="SCHEMA", help="Store the warehouse there instead of in a directory."),
    ] = None,
) -> None:
    """Draft a commented config from your own files."""
    from coldlift import pipeline

    with console.show_progress(None, "init"):
        mappings = pipeline.init(config, events, items, users, catalog=catalog, timezone=timezone)
    console.print_draft(config, mappings)


@_register_command
def check(
    config_path: ConfigOption,
    date: Annotated[str | None, create_date_option("By default the log's last complete day.")] = None,
    overrides: OverridesOption = None,
) -> None:
    """Validate the config, and size its policy against your traffic. It writes nothing."""
    config = start_session(config_path, overrides, date)
    from coldlift import pipeline

    with console.show_progress(None, "check"):
        result = pipeline.check(config, date)
    console.print_check_result(config_path, config, result, is_overridden=bool(overrides))
