"""Writes recommendations as CSV, TSV, Parquet or an Excel workbook. A file is written whole or not at all."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa

from cbandit.core.errors import InputError
from cbandit.core.files import refuse_existing, whole_file
from cbandit.core.folders import PARQUET
from cbandit.tables.reading.formats import KNOWN_SUFFIXES
from cbandit.tables.reading.grid import as_text
from cbandit.tables.reading.numerals import spell
from cbandit.tables.spreadsheet import to_csv, unguard, unguard_column

CHUNK_CELLS = 1 << 19  # the number of cells that are turned into text at a time

# Excel's limits. The header takes one more row.
SHEET_ROWS = 1_048_575
SHEET_COLUMNS = 16_384
CELL_CHARACTERS = 32_767


@contextmanager
def recommendations_writer(path: Path | None) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Yield a function that writes recommendations to a new file, or to standard output if `path` is None.

    In the second case, anything else that is printed meanwhile goes to standard error.
    """
    if path is None:
        with _reserved_output() as stream:
            yield partial(_write_csv, stream=stream)
        return
    write = _writer_for(path)
    refuse_existing(path)
    yield partial(_write_file, path=path, write=write)


def _writer_for(path: Path) -> Callable[[pd.DataFrame, BinaryIO], None]:
    """Return the writer for the format that a file's suffix names. An unknown suffix gets CSV."""
    suffix = path.suffix.lower()
    if suffix in PARQUET:
        return _write_parquet
    if suffix == ".xlsx":
        return _write_workbook
    if suffix in KNOWN_SUFFIXES:  # a CSV file under this name would be taken for another format
        raise InputError(f"--output {path}: a list can be written as .csv, .tsv, .xlsx or .parquet.")
    return partial(_write_csv, separator="\t" if suffix == ".tsv" else ",")


@contextmanager
def _reserved_output() -> Iterator[BinaryIO]:
    """Yield standard output as a binary stream, and redirect all other printing to standard error."""
    stream = sys.stdout
    stream.flush()
    with redirect_stdout(sys.stderr):
        if stream is not sys.__stdout__:
            yield stream.buffer
            return
        # Compiled code prints to descriptor 1, as late as at exit, so that is left pointing at standard error.
        # The recommendations get a buffered file of their own, which never makes a partial write.
        with os.fdopen(os.dup(1), "wb") as file:
            os.dup2(2, 1)
            yield file


def _write_file(frame: pd.DataFrame, path: Path, write: Callable[[pd.DataFrame, BinaryIO], None]) -> None:
    with whole_file(path) as stream:
        write(frame, stream)
        refuse_existing(path)  # in case one has appeared since the first check


def _text_chunks(frame: pd.DataFrame) -> Iterator[list[pd.Series[str]]]:
    """Yield the frame some rows at a time, as columns of text."""
    size = max(1, CHUNK_CELLS // frame.shape[1])
    for start in range(0, len(frame), size):
        yield [as_text(column) for _, column in frame.iloc[start : start + size].items()]


def _write_csv(frame: pd.DataFrame, stream: BinaryIO, separator: str = ",") -> None:
    stream.write(to_csv(frame.iloc[:0], separator=separator))
    for columns in _text_chunks(frame):
        stream.write(to_csv(pd.concat(columns, axis=1), header=False, separator=separator))
    stream.flush()


def _write_parquet(frame: pd.DataFrame, stream: BinaryIO) -> None:
    from pyarrow.parquet import write_table

    names = pd.Index([unguard(name) or f"Unnamed: {place}" for place, name in enumerate(frame.columns)])
    if (is_repeated := names.duplicated()).any():
        raise InputError(
            f"--output: Parquet cannot hold two columns named {names[is_repeated][0]!r}. Rename one, or write CSV."
        )
    write_table(pa.table([_arrow_column(column) for _, column in frame.items()], list(names)), stream)


def _arrow_column(column: pd.Series) -> pa.Array:
    """Convert a column for Parquet, keeping its type if it has only one, and otherwise as text.

    Text loses the apostrophe that guarded a formula in an earlier CSV file, since nothing in Parquet is run.
    """
    if not isinstance(column.dtype, pd.StringDtype):
        with suppress(pa.ArrowException, OverflowError):  # JSON may mix types in one column
            return pa.array(column)
    return pa.array(unguard_column(as_text(column)))


def _write_workbook(frame: pd.DataFrame, stream: BinaryIO) -> None:
    from xlsxwriter import Workbook  # type: ignore[import-untyped]
    from xlsxwriter.exceptions import FileCreateError  # type: ignore[import-untyped]

    if len(frame) > SHEET_ROWS or frame.shape[1] > SHEET_COLUMNS:
        raise InputError(
            f"--output: a sheet holds {SHEET_ROWS:,} rows and {SHEET_COLUMNS:,} columns, and the list has "
            f"{len(frame):,} and {frame.shape[1]:,}. Write .csv or .parquet."
        )
    content = io.BytesIO()
    try:
        with (
            TemporaryDirectory() as scratch,
            Workbook(content, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}) as book,
        ):
            _fill_sheet(book.add_worksheet(), frame)
    except FileCreateError as error:
        raise error.args[0] from None  # the OSError that xlsxwriter wrapped
    stream.write(content.getbuffer())


def _fill_sheet(sheet: Any, frame: pd.DataFrame) -> None:
    for place, name in enumerate(frame.columns):
        sheet.write_string(0, place, unguard(name))
    is_float = [pd.api.types.is_float_dtype(dtype) for dtype in frame.dtypes]
    chunks = ([column.fillna("").tolist() for column in columns] for columns in _text_chunks(frame))
    for row_number, row in enumerate(
        (row for columns in chunks for row in zip(*columns, strict=True)), start=1
    ):
        for place, text in enumerate(row):
            if (value := _as_number(text, is_float[place])) is not None:
                sheet.write_number(row_number, place, value)
            elif text and sheet.write_string(row_number, place, unguard(text)):  # non-zero if it cut the text
                raise InputError(
                    f"--output: column {frame.columns[place]!r}, row {frame.index[row_number - 1]} has more than "
                    f"the {CELL_CHARACTERS:,} characters that a sheet's cell holds. Write .csv or .parquet."
                )


def _as_number(text: str, is_float_column: bool) -> float | None:
    """Return the number to write in a sheet's cell, or None to write the cell as text.

    A finite value in a column of floats is a number. Other text is one only if a sheet would show the same digits,
    which rules out 007, +44, 1.50 and long ids.
    """
    try:
        number = float(text)
    except ValueError:
        return None
    keeps_its_digits = (
        spell(number) == text
        and len(text) <= (16 if "." in text else 11)
        and "e" not in text
        and text != "-0"
    )
    return number if (is_float_column or keeps_its_digits) and np.isfinite(number) else None
