"""The stdout and stderr consoles, the progress display, and the formatting of tables and numbers."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import date
from threading import Lock
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from coldlift.config import Config
from coldlift.config.base import escape_control_characters, replace_unprintable
from coldlift.config.secrets import redact_uri
from coldlift.config.settings import CatalogConfig


class _PlainConsole(Console):
    """Prints every string as text, table cells included: no markup, and no control characters."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(escape_control_characters(text), **options)


stdout_console, stderr_console = _PlainConsole(), _PlainConsole(stderr=True)
print_line = stdout_console.print


class _ConsoleLogHandler(logging.Handler):
    """Prints log records through Rich, so that they appear above the progress display."""

    def emit(self, record: logging.LogRecord) -> None:
        stderr_console.print(record.getMessage())


LOG_HANDLER = _ConsoleLogHandler()

_progress_display = Progress(
    SpinnerColumn(),
    TextColumn("{task.description}"),
    TimeElapsedColumn(),
    console=stderr_console,
    transient=True,
    refresh_per_second=3,
)
_progress_lock = Lock()  # jobs may run on separate threads


@contextmanager
def show_progress(run_date: date | None, job: str) -> Iterator[None]:
    """Show a spinner while `job` runs if stderr is a terminal, or else print its duration afterwards."""
    start_time, label = time.monotonic(), f"{run_date or ''} {job}".strip()
    with _show_spinner(label) if stderr_console.is_terminal else nullcontext():
        yield
    if not stderr_console.is_terminal:
        stderr_console.print(f"{label:<21} {time.monotonic() - start_time:5.1f} s")
    elif job == "publish":
        stderr_console.print(f"{run_date} published", style="dim")


@contextmanager
def _show_spinner(label: str) -> Iterator[None]:
    with _progress_lock:
        task = _progress_display.add_task(label)
        _progress_display.start()
    try:
        yield
    finally:
        with _progress_lock:
            _progress_display.remove_task(task)
            if not _progress_display.tasks:
                _progress_display.stop()


def print_table(
    title: str, column_names: Iterable[str], rows: Iterable[Sequence[str]], caption: str | None = None
) -> None:
    """Print `rows`, each with a label for the column `title` and then a cell for each of `column_names`."""
    table = Table(title, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, caption=caption)
    for name in column_names:
        table.add_column(name, justify="right")
    for row in rows:
        table.add_row(replace_unprintable(row[0]), *row[1:])
    stdout_console.print(table, soft_wrap=False)


def format_warehouse_location(config: Config) -> str:
    warehouse = config.warehouse
    return warehouse.catalog if isinstance(warehouse, CatalogConfig) else redact_uri(warehouse)


def format_metric(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


def format_cell(value: float | None, format_spec: str) -> str:
    return "" if value is None or math.isnan(value) else format(value, format_spec)


def print_warnings(warnings: Sequence[str], run_date: date | None = None) -> None:
    for warning in warnings:
        stderr_console.print(f"Warning{f', {run_date}' if run_date else ''}: {warning}", style="yellow")
