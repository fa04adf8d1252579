"""Delimited text, workbooks and Parquet, each as a grid of text."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow as pa

from cbandit.contexts.layout import SAMPLE_ROWS, Row, tabulate, tidy
from cbandit.contexts.numerals import spell
from cbandit.errors import InputError, suggest

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SEPARATORS = (",", ";", "\t", "|")
SAMPLE_CHARACTERS = 50_000
# With every encoding allowed, one accent in a short file is often taken for a DOS or Baltic letter.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp932", "gb18030"),
)


@dataclass(frozen=True)
class ReadOptions:
    """The settings of `environment.read`. Each is worked out from the file unless it is given."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None  # the row of the names, or 0 if there is none
    sheet: str | None = None
    missing: tuple[str, ...] = ()  # more words for a missing value
    categories: tuple[str, ...] = ()  # columns to keep as written, whatever they look like


@dataclass(frozen=True)
class Grid:
    """A file's cells, and what its format tells about the numbers among them."""

    cells: pd.DataFrame
    written: pd.DataFrame
    notes: tuple[str, ...] = ()
    separator: str | None = None
    typed: frozenset[str] = frozenset()  # columns that were stored as numbers, and so have a decimal point


def read_grid(path: Path, options: ReadOptions, keep_rows: bool) -> Grid:
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _read_parquet(path, keep_rows)
        read = _read_workbook if path.suffix.lower() in WORKBOOKS else _read_delimited
        return read(path, options, keep_rows)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _read_delimited(path: Path, options: ReadOptions, keep_rows: bool) -> Grid:
    data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    encoding = options.encoding or _find_encoding(data)
    if encoding is None:
        raise InputError(f"{path} is not text. Name it by its format, such as .xlsx, .parquet or .csv.gz.")
    try:
        text = data.decode(encoding).removeprefix("\ufeff").replace("\0", "")
    except UnicodeError:
        raise InputError(f"{path} is not {encoding} text. Set environment.read.encoding.") from None
    separator = options.separator or _find_separator(text)
    written, notes = tabulate(path, _split(path, text, separator), options.header, keep_rows)
    if not (options.encoding or encoding.lower().startswith(("utf", "ascii"))):
        notes.append(
            f"Read the text as {encoding}. If its letters look wrong, set environment.read.encoding."
        )
    return Grid(tidy(path, written, keep_rows), written, tuple(notes), separator)


def _find_encoding(data: bytes) -> str | None:
    import chardet

    return chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)["encoding"]


def _find_separator(text: str) -> str:
    import clevercsv

    sample = "".join(islice(io.StringIO(text[:SAMPLE_CHARACTERS], newline=None), SAMPLE_ROWS))
    dialect = clevercsv.Detector().detect(sample, delimiters=list(SEPARATORS))
    return str(dialect.delimiter) if dialect and dialect.delimiter else ","


def _split(path: Path, text: str, separator: str) -> Iterator[Row]:
    def open_quote(line: int) -> InputError:
        return InputError(
            f"{path}, row {line}: a quote opens a cell and is not closed. Close it or remove it."
        )

    # Spaces are part of a cell, unless they pad quoted ones.
    padded = separator == " " or bool(re.search(f'{re.escape(separator)} +"(?!")', text))
    reading = partial(csv.reader, delimiter=separator, skipinitialspace=padded)
    csv.field_size_limit(2**31 - 1)
    lines = io.StringIO(text + "\n\n", newline="")
    reader = reading(lines)
    last = end = 0
    for cells in reader:
        first, last, start, end = last + 1, reader.line_num, end, lines.tell()
        # A stray quote swallows the rows below it, so a row of several lines must be valid CSV.
        if last > first:
            try:
                next(reading([text[start:end]], strict=True))
            except csv.Error:
                raise open_quote(first) from None
        yield first, cells


def _read_workbook(path: Path, options: ReadOptions, keep_rows: bool) -> Grid:
    """The named sheet, or else the largest visible one."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    merges = path.suffix.lower() != ".ods"
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes())) as book:
            names = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
            if options.sheet is not None:
                if options.sheet not in book.sheet_names:
                    hint = suggest(options.sheet, book.sheet_names)
                    raise InputError(f"environment.read.sheet: {path} has no sheet {options.sheet!r}. {hint}")
                names = [options.sheet]
            sheets = [book.get_sheet_by_name(name, load_merged_cells=merges) for name in names]
    except CalamineError as error:
        raise InputError(
            f"{path} is not a readable workbook ({error}). If it is text, name it .csv."
        ) from None
    if not (sheets := [sheet for sheet in sheets if sheet.height]):
        raise InputError(f"{path} is empty.")
    sheet = max(sheets, key=lambda each: each.height * each.width)
    values = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
        for row in values[top + 1 : bottom + 1] if left < len(values[0]) else ():
            row[left] = values[top][left]  # a cell merged down a column speaks for each of its rows
    rows = enumerate((list(map(spell, row)) for row in values), start=1)
    written, notes = tabulate(path, rows, options.header, keep_rows)
    cells = tidy(path, written, keep_rows)
    if len(sheets) > 1:
        notes.insert(0, f"Read the largest sheet, {sheet.name!r}. Set environment.read.sheet for another.")
    texts = list(
        {value.strip() for row in values for value in row if isinstance(value, str) and "." in value}
    )
    typed = frozenset(name for name in cells.columns if not cells[name].isin(texts).any())
    return Grid(cells, written, tuple(notes), typed=typed)


def _read_parquet(path: Path, keep_rows: bool) -> Grid:
    from pyarrow.parquet import ParquetFile

    try:
        table = ParquetFile(path).read()
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None
    columns = {}
    for position, column in enumerate(table.columns):
        try:
            columns[position] = pd.array(column.cast(pa.large_string()), dtype="str")
        except pa.ArrowException:  # lists, records and raw bytes
            columns[position] = pd.array([each and str(each) for each in column.to_pylist()], dtype="str")
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    written = pd.DataFrame(columns, index=range(1, len(table) + 1)).set_axis(names, axis=1)
    cells = tidy(path, written, keep_rows)
    return Grid(cells, written, typed=frozenset(cells.columns))
