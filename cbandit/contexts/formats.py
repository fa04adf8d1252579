"""Delimited text and workbooks, as numbered rows of text."""

import csv
import gzip
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from cbandit.errors import InputError, suggest

Row = tuple[int, list[str]]
"""A row's number as an editor or a spreadsheet shows it, and its cells."""

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SEPARATORS = ",;\t|"
SAMPLE_LINES = 60
SAMPLE_CHARACTERS = 100_000
# With every encoding allowed, one accent in a short file is often taken for a DOS or Baltic letter.
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp932", "gb18030"),
)


def read_text(path: Path, encoding: str | None) -> str:
    import chardet

    data = path.read_bytes()
    if path.suffix.lower() == ".gz":
        data = gzip.decompress(data)
    encoding = (
        encoding or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)["encoding"]
    )
    if encoding is None:
        raise InputError(f"{path} is not text. Name it by its format, such as .xlsx, .parquet or .csv.gz.")
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeError:
        raise InputError(f"{path} is not {encoding} text. Set environment.read.encoding.") from None


def find_separator(text: str) -> str:
    import clevercsv

    sample = "".join(islice(io.StringIO(text[:SAMPLE_CHARACTERS], newline=None), SAMPLE_LINES))
    dialect = clevercsv.Detector().detect(sample, delimiters=list(SEPARATORS))
    return str((dialect and dialect.delimiter) or ",")


def text_rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    # A quote left open swallows the lines after it, and so this empty last one.
    reader = csv.reader(io.StringIO(text + "\n\n", newline=None), delimiter=separator, skipinitialspace=True)
    number, start, cells = 1, 1, []
    try:
        for cells in reader:
            start, number = number, reader.line_num + 1
            yield start, cells
    except csv.Error:
        raise InputError(f"{path}, row {number}: a quote is never closed. Close it or remove it.") from None
    if cells:
        raise InputError(f"{path}, row {start}: a quote is never closed. Close it or remove it.")


def workbook_rows(path: Path, sheet: str | None) -> tuple[list[Row], list[str]]:
    """The rows of the named sheet, or else of the largest visible one, and a note on that choice."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise InputError(
                    f"environment.read.sheet: {path} has no sheet {sheet!r}. {suggest(sheet, book.sheet_names)}"
                )
            visible = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
            sheets = [book.get_sheet_by_name(name) for name in (visible if sheet is None else [sheet])]
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}.") from None
    filled = [each for each in sheets if each.height]
    if not filled:
        return [], []
    chosen = max(filled, key=lambda each: each.height * each.width)
    note = f"Read the largest sheet, {chosen.name!r}. Set environment.read.sheet for another."
    rows = enumerate(chosen.to_python(skip_empty_area=False), start=1)
    return [(number, list(map(cell_text, row))) for number, row in rows], [note] if len(filled) > 1 else []


def cell_text(value: object) -> str:
    """A typed value as a spreadsheet shows it: 3, not 3.0."""
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    return str(value)
