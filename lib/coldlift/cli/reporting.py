"""The commands `lift`, `report` and `explain`, which describe a published day."""

from pathlib import Path
from typing import Annotated

import typer

from coldlift.cli import console
from coldlift.cli.options import ConfigOption, OverridesOption, app, create_date_option, start_session
from coldlift.errors import ConfigError

_register_command = app.command(rich_help_panel="Results")

DateOption = Annotated[str | None, create_date_option("A published day. By default the newest.")]


@_register_command
def lift(config_path: ConfigOption, date: DateOption = None, overrides: OverridesOption = None) -> None:
    """Compare boosted items and users with their holdouts, and write the table lift."""
    config = start_session(config_path, overrides, date)
    from coldlift import pipeline

    with console.show_progress(None, "lift"):
        result = pipeline.measure_lift(config, date)
    console.print_lift(config, result)


@_register_command
def report(
    config_path: ConfigOption,
    date: DateOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="By default report-DATE.html, beside the config.")
    ] = None,
    stored_lift: Annotated[
        bool, typer.Option("--stored-lift", help="Show the stored lift instead of measuring it again.")
    ] = False,
    overrides: OverridesOption = None,
) -> None:
    """Render a day as one HTML file, and log it to MLflow."""
    config = start_session(config_path, overrides, date)
    from coldlift import pipeline

    with console.show_progress(None, "report"):
        result = pipeline.make_report(config, date, stored_lift=stored_lift)
    report_path = out or config_path.with_name(f"report-{result.data.date}.html")
    console.print_report_summary(result, save_report(result.html, report_path))


@_register_command
def explain(
    item: Annotated[str, typer.Argument(metavar="ITEM", help="The item_id.")],
    config_path: ConfigOption,
    date: DateOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
    overrides: OverridesOption = None,
) -> None:
    """Show one item's potential, budgets, deliveries and transitions."""
    config = start_session(config_path, overrides, date)
    from coldlift import pipeline

    explanation = pipeline.explain(config, item, date)
    if as_json:
        console.print_json(explanation)
    else:
        console.print_explanation(config, explanation)


def save_report(html: str, report_path: Path) -> Path:
    """Write `html` to `report_path`, creating its directory, and return the absolute path."""
    try:
        report_path.parent.mkdir(parents=True, exist_ok=True)
        report_path.write_text(html, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {report_path}: {error.strerror}. Give another --out.") from None
    return report_path.resolve()
