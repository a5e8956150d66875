"""The commands `pause`, `resume`, `forget` and `maintain`."""

from typing import Annotated

import typer

from coldlift.cli import console
from coldlift.cli.options import ConfigOption, OverridesOption, app, create_source_option, start_session
from coldlift.errors import ConfigError

_register_command = app.command(rich_help_panel="Controls")

WhereOption = Annotated[
    str | None,
    typer.Option(metavar="CONDITION", help="SQL on the items' columns, as in \"seller_id = 's1'\"."),
]


@_register_command
def pause(
    config_path: ConfigOption,
    where: WhereOption = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Stored in the table pauses.")] = None,
    overrides: OverridesOption = None,
) -> None:
    """Stop boosting all items, or those that match --where, from serving's next refresh."""
    config = start_session(config_path, overrides)
    from coldlift import pipeline

    console.print_pauses(pipeline.pause(config, where, reason))


@_register_command
def resume(
    config_path: ConfigOption,
    where: WhereOption = None,
    exempt: Annotated[bool, typer.Option("--exempt", help="Exempt those items from earlier pauses.")] = False,
    cancel_all: Annotated[bool, typer.Option("--all", help="Also cancel every conditional pause.")] = False,
    overrides: OverridesOption = None,
) -> None:
    """Cancel the global pause, or the pause with the condition --where."""
    config = start_session(config_path, overrides)
    from coldlift import pipeline

    console.print_pauses(pipeline.resume(config, where, exempt=exempt, all=cancel_all))


@_register_command
def forget(
    config_path: ConfigOption,
    user: Annotated[list[str] | None, typer.Option(metavar="ID", help="Repeat it for each user.")] = None,
    users: Annotated[str | None, create_source_option("Rows with a user_id, instead of --user.")] = None,
    overrides: OverridesOption = None,
) -> None:
    """Permanently delete users from every table and stored file."""
    if bool(user) == bool(users):
        raise ConfigError("Give either --user ID or --users FILE.")
    config = start_session(config_path, overrides)
    from coldlift import pipeline

    with console.show_progress(None, "forget"):
        result = pipeline.forget(config, users or user or ())
    console.print_forget_result(config, result)


@_register_command
def maintain(config_path: ConfigOption, overrides: OverridesOption = None) -> None:
    """Apply each table's retention, and compact it."""
    config = start_session(config_path, overrides)
    from coldlift import pipeline

    with console.show_progress(None, "maintain"):
        results = pipeline.maintain(config)
    console.print_maintenance_results(config, results)
