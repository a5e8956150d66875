"""The Typer application, and the options and start-up that its commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from coldlift.cli import console
from coldlift.config import Config, load
from coldlift.config.dates import parse_date
from coldlift.store.sizes import is_small_dataset

app = typer.Typer(
    help="A paced, measured trial for every new item.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def create_date_option(help_text: str) -> Any:
    return typer.Option(metavar="YYYY-MM-DD", help=help_text)


def create_source_option(help_text: str) -> Any:
    return typer.Option(metavar="PATH|TABLE", help=help_text)


# Plain aliases, because the oldest supported Typer does not resolve a `type` statement.
ConfigOption = Annotated[Path, typer.Option("--config", metavar="FILE", help="The YAML config.")]
OverridesOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting, as in stages.days=2."),
]


def start_session(
    config_path: Path, overrides: list[str] | None, *dates: str | None, allow_large_inputs: bool = False
) -> Config:
    """Load the config and start a Spark session for it. The config and `dates` are validated first.

    The process runs one command, so its session may be tuned for small inputs unless `allow_large_inputs`.
    """
    config = load(config_path, overrides or ())
    for date_text in filter(None, dates):
        parse_date(date_text, config.timezone)
    from coldlift.store import session

    with console.show_progress(None, "start"):
        session.get(catalog=config.uses_catalog, brief=not allow_large_inputs and is_small_dataset(config))
    return config
