"""What the terminal shows. Findings go to standard output, and everything else to standard error."""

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

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_errors = Console(stderr=True, soft_wrap=True)


def _text(content: object, style: str = "") -> Text:
    """Users' names stay text: no markup, and no escape sequences."""
    return Text(_CONTROLS.sub("\N{REPLACEMENT CHARACTER}", str(content)), style)


def tell(message: str, style: str = "") -> None:
    _errors.print(_text(message, style))


def show_text(text: str) -> None:
    Console(soft_wrap=True).print(_text(text))


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


@contextmanager
def notes_on_screen() -> Iterator[None]:
    """Print the notes and warnings of the Python API. Unfamiliar data, which there only warns, here is an error."""
    logger, handler = logging.getLogger("cbandit"), _NoteHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings(action="always", category=DataWarning):
            warnings.simplefilter("error", UnfamiliarWarning)
            warnings.showwarning = lambda message, *where, **more: tell(f"Warning: {message}", "yellow")
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextmanager
def messages_for_errors() -> Iterator[None]:
    """One message and an exit status for every error that is not a fault in cbandit."""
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
    """Fitting a twin can take most of a minute."""
    return nullcontext() if quiet or not _errors.is_terminal else _errors.status(message)


@contextmanager
def progress_bar(quiet: bool) -> Iterator[Callable[[int, int], None]]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

    columns = ("jobs", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    hidden = quiet or not _errors.is_terminal
    with Progress(*columns, console=_errors, transient=True, disable=hidden, refresh_per_second=4) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def show(findings: Findings, folder: Path) -> None:
    from rich import box
    from rich.table import Table

    console = Console()
    if not console.is_terminal:
        console.width = 1000  # a pipe has no edge to fold at
    console.print(_text(findings.title, "bold"))
    for table in findings.tables:
        if table.detail:
            continue
        console.print(_text(f"\n{table.title}", "italic"))
        for number, columns in enumerate(table.parts(console.width)):
            grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
            for column in columns:
                side: Literal["left", "right"] = "left" if column < table.labels else "right"
                grid.add_column(_text(table.frame.columns[column]), justify=side, overflow="fold")
            for row in table.cells(columns):
                grid.add_row(*(_text(cell.text, "bold" * cell.is_bold) for cell in row))
            console.print(*[""] * bool(number), grid, sep="\n")
    console.print(_text(f"\nSaved in {folder}\n"), soft_wrap=True)
    for note in findings.notes:
        console.print(_text(note))
    console.print(_text(findings.verdict, "bold"))
    if advice := findings.conclusion.advice:
        console.print(_text(f"\nWhat to do: {' '.join(advice)}", "bold"))
