"""Writes to the terminal: findings to standard output, and everything else to standard error."""

import logging
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import typer
from rich.console import Console
from rich.text import Text

from cbandit.core.audience import Rewording
from cbandit.core.errors import DataWarning, InputError, RunError, UnfamiliarWarning

if TYPE_CHECKING:
    from cbandit.report.findings import Findings, TextTable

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


def show(findings: Findings, folder: Path, verbose: bool = False, reword: Rewording = str) -> None:
    """Print a run's conclusion, one table and its folder. With `verbose`, also its evidence, tables and notes."""
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # lines need not be split to fit a pipe

    def paragraphs(lines: Sequence[str], style: str = "", bullet: str = "") -> None:
        for line in lines:
            console.print(_safe_text(bullet + reword(line), style), soft_wrap=not console.is_terminal)
        if lines:
            console.print()

    conclusion = findings.conclusion
    if conclusion.advice:
        paragraphs(conclusion.advice[:1], "bold")
        paragraphs([str(gain) for gain in conclusion.gains])
        paragraphs(conclusion.advice[1:])
        if conclusion.doubts:
            console.print(_safe_text("Bear in mind:", "bold yellow"))
        paragraphs(conclusion.doubts, bullet="- ")
    else:
        paragraphs(findings.verdict.splitlines(), "bold")
    tables = [table for table in findings.tables if not table.detail]
    if verbose:
        paragraphs(conclusion.evidence)
    console.print(_safe_text(findings.title, "bold"))
    for table in tables if verbose else [findings.lead] if findings.lead else tables[:1]:
        _print_table(console, table)
    if verbose or not conclusion.limits:  # a log's notes are many, and its page has them among the evidence
        paragraphs([note for note in findings.notes if note not in conclusion.doubts])
    console.print(_safe_text(f"Saved in {folder}"), soft_wrap=True)
    if not verbose:
        console.print(
            _safe_text("Its report.html has the evidence and every table. --verbose prints more of them.")
        )


def _print_table(console: Console, table: TextTable) -> None:
    from rich import box
    from rich.table import Table

    console.print(_safe_text(table.title, "italic"))
    for columns in table.parts(console.width):
        grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for column in columns:
            side: Literal["left", "right"] = "left" if column < table.labels else "right"
            grid.add_column(_safe_text(table.frame.columns[column]), justify=side, overflow="fold")
        for row in table.cells(columns):
            grid.add_row(*(_safe_text(cell.text, "bold" if cell.is_bold else "") for cell in row))
        console.print(grid)
        console.print()
