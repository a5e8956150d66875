"""The command line. Each command imports Spark and MLflow only after it has read its config."""

import logging
from typing import NoReturn

# Importing a module registers its commands, and `--help` lists their panels in that order.
from coldlift.cli import admin, console, daily, reporting, onboarding, analysis  # noqa: F401  # isort: skip
from coldlift.cli.options import app
from coldlift.errors import ColdliftError

__all__ = ["app", "main"]


def main(args: list[str] | None = None) -> None:
    """Run the command in `args`, or else in `sys.argv`. A `ColdliftError` is printed without a traceback.

    On success it returns instead of exiting, because Databricks treats any `SystemExit` as a failure.
    """
    logging.getLogger("coldlift").addHandler(console.LOG_HANDLER)
    try:
        app(args, prog_name="coldlift")
    except ColdliftError as error:
        _exit_with_error(str(error))
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] not in ("pyspark", "py4j"):
            raise
        _exit_with_error("The jobs need Spark and Delta. Install them with: pip install 'coldlift[spark]'")
    except SystemExit as exit_request:
        if exit_request.code:
            raise


def _exit_with_error(message: str) -> NoReturn:
    console.stderr_console.print(f"Error: {message}", style="red")
    raise SystemExit(1) from None
