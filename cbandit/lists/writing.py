"""A list with its actions, written whole or not at all."""

import io
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import pandas as pd

from cbandit.contexts.columns import fold
from cbandit.contexts.numerals import spell
from cbandit.errors import InputError
from cbandit.formulas import unguard, unguard_column
from cbandit.results.spreadsheet import to_csv

CHUNK_CELLS = 1 << 19
SHEET_ROWS, SHEET_COLUMNS, CELL_CHARACTERS = 1_048_575, 16_384, 32_767  # Excel's limits, below a header
# Under these names a CSV file would be taken for something else.
OTHER_FORMATS = (".xls", ".xlsm", ".xlsb", ".ods", ".json", ".jsonl", ".dta", ".gz", ".zip", ".bz2", ".xz")


def with_columns(written: pd.DataFrame, added: Mapping[str, Any]) -> pd.DataFrame:
    """The rows with more columns. If one of their names is taken, all of them start with new_."""
    taken, prefix = {fold(str(name)) for name in written.columns}, ""
    while any(fold(prefix + name) in taken for name in added):
        prefix += "new_"
    return written.assign(**{prefix + name: values for name, values in added.items()})


@contextmanager
def list_writer(path: Path | None) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Writes a list to a new file, or to standard output. What else is printed meanwhile goes to standard error."""
    if path is None:
        with _reserved_output() as stream:
            yield partial(_write_csv, stream=stream)
        return
    if path.suffix.lower() in OTHER_FORMATS:
        raise InputError(f"--output {path}: a list can be written as .csv, .xlsx or .parquet.")
    _refuse_existing(path)
    yield partial(_write_file, path=path)


def _refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"--output {path}: it exists already. Remove it, or name another file.")


@contextmanager
def _reserved_output() -> Iterator[BinaryIO]:
    stream = sys.stdout
    stream.flush()
    with redirect_stdout(sys.stderr):
        if stream is not sys.__stdout__:
            yield stream.buffer
            return
        # Compiled code prints to the descriptor, as late as at exit, so that stays turned to standard error.
        # The list gets a buffered file of its own, which never writes short.
        with os.fdopen(os.dup(1), "wb") as file:
            os.dup2(2, 1)
            yield file


def _write_file(frame: pd.DataFrame, path: Path) -> None:
    write = {".xlsx": _write_workbook, ".parquet": _write_parquet, ".pq": _write_parquet}
    unfinished = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with unfinished.open("wb") as stream:
            write.get(path.suffix.lower(), _write_csv)(frame, stream)
            stream.flush()
            os.fsync(stream.fileno())  # some file systems report a full disk only now
        _refuse_existing(path)
        unfinished.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            unfinished.unlink()


def _chunks(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    size = max(1, CHUNK_CELLS // frame.shape[1])
    return (frame.iloc[start : start + size] for start in range(0, len(frame), size))


def _write_csv(frame: pd.DataFrame, stream: BinaryIO) -> None:
    for number, chunk in enumerate(_chunks(frame)):
        stream.write(to_csv(chunk, header=number == 0))
    stream.flush()


def _unguarded(frame: pd.DataFrame) -> pd.DataFrame:
    """For formats that store text as text, where the apostrophe of an earlier CSV list would be data."""
    plain = frame.rename(columns=lambda name: unguard(str(name)))
    for place, (_, column) in enumerate(frame.items()):
        if isinstance(column.dtype, pd.StringDtype):
            plain.isetitem(place, unguard_column(column).array)
    return plain


def _write_parquet(frame: pd.DataFrame, stream: BinaryIO) -> None:
    frame = _unguarded(frame)
    frame.columns = pd.Index([name or f"Unnamed: {place}" for place, name in enumerate(frame.columns)])
    if (twice := frame.columns.duplicated()).any():
        raise InputError(
            f"--output: Parquet cannot hold two columns named {frame.columns[twice][0]!r}. Rename one, or write CSV."
        )
    frame.to_parquet(stream, index=False)


def _write_workbook(frame: pd.DataFrame, stream: BinaryIO) -> None:
    from xlsxwriter import Workbook  # type: ignore[import-untyped]
    from xlsxwriter.exceptions import FileCreateError  # type: ignore[import-untyped]

    if len(frame) > SHEET_ROWS or frame.shape[1] > SHEET_COLUMNS:
        raise InputError(
            f"--output: a sheet holds {SHEET_ROWS:,} rows and {SHEET_COLUMNS:,} columns, and the list has "
            f"{len(frame):,} and {frame.shape[1]:,}. Write .csv or .parquet."
        )
    frame, content = _unguarded(frame), io.BytesIO()
    for name, column in frame.items():
        if (long := column.astype("str").str.len() > CELL_CHARACTERS).any():
            raise InputError(
                f"--output: column {name!r}, row {column.index[long][0]} has more than the {CELL_CHARACTERS:,} "
                "characters that a sheet's cell holds. Write .csv or .parquet."
            )
    try:
        with (
            TemporaryDirectory() as scratch,
            Workbook(content, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}) as book,
        ):
            sheet = book.add_worksheet()
            for place, name in enumerate(frame.columns):
                sheet.write_string(0, place, name)
            rows = (row for chunk in _chunks(frame) for row in chunk.to_numpy(object, na_value="").tolist())
            for number, row in enumerate(rows, start=1):
                for place, cell in enumerate(row):
                    _write_cell(sheet, number, place, cell)
    except FileCreateError as error:
        raise error.args[0] from None
    stream.write(content.getbuffer())


def _write_cell(sheet: Any, row: int, column: int, cell: object) -> None:
    """A number only where the sheet will show the same digits, so 007, +44 and 1.50 stay text."""
    text = spell(cell)
    with suppress(ValueError):
        number = float(text)
        exact = spell(number) == text and len(text) <= 11 and "e" not in text and text != "-0"
        if (exact or isinstance(cell, float)) and abs(number) < float("inf"):
            sheet.write_number(row, column, number)
            return
    if text:
        sheet.write_string(row, column, text)
