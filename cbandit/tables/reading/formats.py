"""From a file to its grid of cells, by the end of its name."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePath

from cbandit.core.errors import InputError, suggest
from cbandit.core.folders import PARQUET
from cbandit.core.wording import listing
from cbandit.tables.reading import frames
from cbandit.tables.reading.delimited import read_delimited
from cbandit.tables.reading.grid import Grid as Grid
from cbandit.tables.reading.grid import ReadOptions as ReadOptions
from cbandit.tables.reading.layout import tabulate
from cbandit.tables.reading.numerals import spell

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
COMPRESSIONS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}
TYPED_BINARY = dict.fromkeys(PARQUET, frames.read_parquet) | {".dta": frames.read_stata}
TYPED_TEXT = dict.fromkeys((".json", ".jsonl", ".ndjson"), frames.read_json) | {".arff": frames.read_arff}
UNREAD = {
    "a libsvm file": (".libsvm", ".svm", ".svmlight"),
    "a Vowpal Wabbit file": (".vw",),
    "a SAS file": (".sas7bdat", ".xpt"),
    "an SPSS file": (".sav", ".zsav", ".por"),
    "an R data file": (".rds", ".rda", ".rdata"),
    "a tar archive": (".tar", ".tgz"),
}
# These often come under any name, such as train.txt, so their first line tells.
UNREAD_LINES = {
    "a libsvm file": re.compile(r"[-+\d.,eE]+( qid:\d+)?([ \t]+\d+:[-+.\deE]+)+\s*(#.*)?$"),
    "a Vowpal Wabbit file": re.compile(r"(shared|[-+]?\d[-+\d.:,]*)( [-+\d.:]+)* ('?\w+)?\|[\w:.]* +[^\s|]"),
}
# With every encoding allowed, one accent in a short file is often taken for a DOS or Baltic letter.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp932", "gb18030"),
)


def read_grid(path: Path, options: ReadOptions, keep_rows: bool = False) -> Grid:
    try:
        if path.is_dir():
            return frames.frame_grid(frames.read_parquet_folder(path), path, keep_rows)
        suffix, data = _unpack(path)
        for kind, suffixes in UNREAD.items():
            if suffix in suffixes:
                raise _unread(path, kind)
        if suffix in WORKBOOKS:
            return _read_workbook(path, data, options, keep_rows, merges=suffix != ".ods")
        if suffix in TYPED_BINARY:
            return frames.frame_grid(TYPED_BINARY[suffix](path, data), path, keep_rows)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    text, notes = _decode(path, data, options.encoding)
    del data  # as large as the text
    if suffix in TYPED_TEXT:
        grid = frames.frame_grid(TYPED_TEXT[suffix](path, text), path, keep_rows)
    else:
        for kind, line in UNREAD_LINES.items():
            if options.separator is None and line.match(text.partition("\n")[0]):
                raise _unread(path, kind)
        grid = read_delimited(path, text, options, keep_rows)
    return replace(grid, notes=grid.notes + notes)


def _unread(path: Path, kind: str) -> InputError:
    return InputError(f"{path} is {kind}, which cbandit does not read. Save the table as CSV or Parquet.")


def _unpack(path: Path) -> tuple[str, bytes]:
    """The suffix and the content of the file, or of the one compressed in it."""
    suffix, data = path.suffix.lower(), path.read_bytes()
    try:
        if suffix in COMPRESSIONS:
            return PurePath(path.stem).suffix.lower(), COMPRESSIONS[suffix](data)
        if suffix != ".zip":
            return suffix, data
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # macOS adds hidden files to every archive.
            names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)\.[^/]*$", name)]
            if len(names) == 1:
                return PurePath(names[0]).suffix.lower(), archive.read(names[0])
    except (ValueError, RuntimeError) as error:  # cut short, locked, or packed by an unknown method
        raise InputError(f"{path} cannot be read: {error}.") from None
    held = listing(map(repr, names)) or "none"
    raise InputError(f"{path} must hold one file, and holds {held}. Unpack it, and name the table.")


def _decode(path: Path, data: bytes, given: str | None) -> tuple[str, tuple[str, ...]]:
    """The text, and a note if its encoding is a guess."""
    import chardet

    encoding = given or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError(f"{path} is not text. Name it by its format, such as .xlsx, .parquet or .csv.gz.")
    try:
        text = data.decode(encoding).removeprefix("\ufeff").replace("\0", "")
    except UnicodeError:
        raise InputError(f"{path} is not {encoding} text. Set environment.read.encoding.") from None
    if given or encoding.lower().startswith(("utf", "ascii")):
        return text, ()
    return text, (f"Read the text as {encoding}. If its letters look wrong, set environment.read.encoding.",)


def _read_workbook(path: Path, data: bytes, options: ReadOptions, keep_rows: bool, merges: bool) -> Grid:
    """The named sheet, or else the largest visible one."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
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
    grid = tabulate(path, rows, options.header, keep_rows)
    notes = grid.notes
    if len(sheets) > 1:
        notes = (f"Read the largest sheet, {sheet.name!r}. Set environment.read.sheet for another.", *notes)
    texts = list(
        {value.strip() for row in values for value in row if isinstance(value, str) and "." in value}
    )
    typed = frozenset(name for name in grid.cells.columns if not grid.cells[name].isin(texts).any())
    return replace(grid, notes=notes, typed=typed)
