"""Writes to the terminal: findings to standard output, and everything else to standard error."""

import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import typer
from rich.console import Console
from rich.text import Text

from cbandit.core.errors import DataWarning, InputError, RunError, UnfamiliarWarning

if TYPE_CHECKING:
    from cbandit.report.findings import Findings

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")  # all but the newline
_stderr = Console(stderr=True, soft_wrap=True)


def _safe_text(content: object, style: str = "") -> Text:
    """Wrap content for printing, so that markup and escape sequences in users' names have no effect."""
    return Text(_CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", str(content)), style)


def tell(message: str, style: str = "") -> None:
    """Print a message to standard error."""
    _stderr.print(_safe_text(message, style))


def show_text(text: str) -> None:
    """Print text to standard output, without wrapping it."""
    Console(soft_wrap=True).print(_safe_text(text))


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


@contextmanager
def notes_on_screen() -> Iterator[None]:
    """Print the notes and warnings of the Python API, and turn its `UnfamiliarWarning` into an error."""
    logger = logging.getLogger("cbandit")
    handler = _NoteHandler()
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(action="always", category=DataWarning):
            warnings.simplefilter("error", UnfamiliarWarning)
            warnings.showwarning = lambda message, *where, **more: tell(f"Warning: {message}", "yellow")
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


@contextmanager
def messages_for_errors() -> Iterator[None]:
    """Turn any error that is not a bug in cbandit into one message and an exit status.

    The status is 2 for bad input, 130 for an interrupt, and otherwise 1.
    """
    try:
        yield
    except (InputError, RunError, OSError, MemoryError, KeyboardInterrupt) as error:
        if isinstance(error, BrokenPipeError):
            raise
        interrupted = isinstance(error, KeyboardInterrupt)
        message = "Interrupted." if interrupted else f"Error: {str(error) or 'out of memory.'}"
        tell(" ".join([message, *getattr(error, "__notes__", [])]), "red")
        raise typer.Exit(130 if interrupted else 2 if isinstance(error, InputError) else 1) from None


def spinner(message: str, quiet: bool) -> AbstractContextManager[object]:
    """Show a spinner on a terminal during slow preparation. Fitting a twin can take most of a minute."""
    return nullcontext() if quiet or not _stderr.is_terminal else _stderr.status(message)


@contextmanager
def progress_bar(quiet: bool) -> Iterator[Callable[[int, int], None]]:
    """Show a progress bar on a terminal. Yields a function to call with the jobs done and the jobs in all."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

    columns = ("jobs", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    hidden = quiet or not _stderr.is_terminal
    with Progress(*columns, console=_stderr, transient=True, disable=hidden, refresh_per_second=4) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def show(findings: Findings, folder: Path) -> None:
    """Print a run's main tables, its folder, and its notes, verdict and advice."""
    from rich import box
    from rich.table import Table

    console = Console()
    if not console.is_terminal:
        console.width = 1000  # tables need not be split to fit a pipe
    console.print(_safe_text(findings.title, "bold"))
    for table in findings.tables:
        if table.detail:
            continue
        console.print(_safe_text(f"\n{table.title}", "italic"))
        for number, columns in enumerate(table.parts(console.width)):
            grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
            for column in columns:
                side: Literal["left", "right"] = "left" if column < table.labels else "right"
                grid.add_column(_safe_text(table.frame.columns[column]), justify=side, overflow="fold")
            for row in table.cells(columns):
                grid.add_row(*(_safe_text(cell.text, "bold" if cell.is_bold else "") for cell in row))
            if number:
                console.print()
            console.print(grid)
    console.print(_safe_text(f"\nSaved in {folder}\n"), soft_wrap=True)
    for note in findings.notes:
        console.print(_safe_text(note))
    console.print(_safe_text(findings.verdict, "bold"))
    if advice := findings.conclusion.advice:
        console.print(_safe_text(f"\nWhat to do: {' '.join(advice)}", "bold"))
