"""Delimited text, workbooks and Parquet, each as a grid of text."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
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
    notes: tuple[str, ...] = ()
    separator: str | None = None
    typed: frozenset[str] = frozenset()  # columns that were stored as numbers, and so have a decimal point


def read_grid(path: Path, options: ReadOptions) -> Grid:
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _read_parquet(path)
        return (_read_workbook if path.suffix.lower() in WORKBOOKS else _read_delimited)(path, options)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _read_delimited(path: Path, options: ReadOptions) -> Grid:
    data = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    encoding = options.encoding or _find_encoding(data)
    if encoding is None:
        raise InputError(f"{path} is not text. Name it by its format, such as .xlsx, .parquet or .csv.gz.")
    try:
        text = data.decode(encoding).removeprefix("\ufeff").replace("\0", "")
    except UnicodeError:
        raise InputError(f"{path} is not {encoding} text. Set environment.read.encoding.") from None
    separator = options.separator or _find_separator(text)
    cells, notes = tabulate(path, _split(path, text, separator), options.header)
    if not (options.encoding or encoding.lower().startswith(("utf", "ascii"))):
        notes.append(
            f"Read the text as {encoding}. If its letters look wrong, set environment.read.encoding."
        )
    return Grid(cells, tuple(notes), separator)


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

    reader = csv.reader(io.StringIO(text + "\n\n", newline=None), delimiter=separator, skipinitialspace=True)
    first = last = 0
    cells: list[str] = []
    try:
        for cells in reader:
            first, last = last + 1, reader.line_num
            # Two stray quotes in one column make a cell of all the separators in the rows between them.
            if last > first and len(cells) > 3:
                swallowed = (last - first) * (len(cells) - 1)
                if any("\n" in cell and cell.count(separator) == swallowed for cell in cells):
                    raise open_quote(first)
            yield first, cells
    except csv.Error:  # a cell of over 131,072 characters
        raise open_quote(last + 1) from None
    if cells:  # the empty line added above was swallowed too
        raise open_quote(first)


def _read_workbook(path: Path, options: ReadOptions) -> Grid:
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
    cells, notes = tabulate(
        path, enumerate((list(map(spell, row)) for row in values), start=1), options.header
    )
    if len(sheets) > 1:
        notes.insert(0, f"Read the largest sheet, {sheet.name!r}. Set environment.read.sheet for another.")
    texts = list(
        {value.strip() for row in values for value in row if isinstance(value, str) and "." in value}
    )
    typed = frozenset(name for name in cells.columns if not cells[name].isin(texts).any())
    return Grid(cells, tuple(notes), typed=typed)


def _read_parquet(path: Path) -> Grid:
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
    cells = tidy(path, names, pd.DataFrame(columns, index=range(1, len(table) + 1)))
    return Grid(cells, typed=frozenset(cells.columns))
