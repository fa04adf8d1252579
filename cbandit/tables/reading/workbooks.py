"""Reads a sheet of an Excel or OpenDocument workbook."""

import io
import re
import zipfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from cbandit.core.errors import InputError, suggest
from cbandit.core.wording import listing
from cbandit.tables.reading.grid import Grid, ReadOptions
from cbandit.tables.reading.layout import tabulate
from cbandit.tables.reading.numerals import spell

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

UNCALCULATED = "#UNCALCULATED"
"""The text of a formula's cell if the file does not hold its result."""

# A cell with a formula, in a sheet's XML. The groups are its column's letters, its row and its other attributes.
_FORMULA_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"([^>]*)><f[ >/]')

Values = list[list[Any]]


def read_workbook(path: Path, data: bytes, suffix: str, options: ReadOptions, keep_rows: bool) -> Grid:
    """Read the sheet that `options` names, or else the largest visible one."""
    reads_merges = suffix != ".ods"  # calamine cannot read merged cells from OpenDocument
    sheets = _load_sheets(path, data, options.sheet, reads_merges)
    sheet = max(sheets, key=lambda each: each.height * each.width)
    values: Values = sheet.to_python(skip_empty_area=False)
    if suffix in (".xlsx", ".xlsm"):
        _mark_uncalculated(values, data, sheet.name)
    if reads_merges:
        _fill_merged_cells(values, sheet)
    rows = enumerate((list(map(spell, row)) for row in values), start=1)
    grid = tabulate(path, rows, options.header, keep_rows)

    if len(sheets) > 1:
        choice = f"Read the largest sheet, {sheet.name!r}. Set environment.read.sheet for another."
        grid = replace(grid, notes=(choice, *grid.notes))
    if uncalculated := [str(name) for name, cells in grid.cells.items() if (cells == UNCALCULATED).any()]:
        grid = grid.with_notes(
            f"Formulas were never calculated in: {listing(uncalculated)}. To give them values, open the workbook "
            "in a spreadsheet program, recalculate it and save it."
        )
    # A point in a stored number is a decimal point. In a cell of text it may mark thousands.
    texts = list({cell.strip() for row in values for cell in row if isinstance(cell, str) and "." in cell})
    typed = frozenset(name for name in grid.cells.columns if not grid.cells[name].isin(texts).any())
    return replace(grid, typed=typed)


def _load_sheets(path: Path, data: bytes, wanted: str | None, reads_merges: bool) -> list[CalamineSheet]:
    """Load the wanted sheet, or all the visible ones, leaving out those that are empty."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as book:
            names = [each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
            if wanted is not None:
                if wanted not in book.sheet_names:
                    hint = suggest(wanted, book.sheet_names)
                    raise InputError(f"environment.read.sheet: {path} has no sheet {wanted!r}. {hint}")
                names = [wanted]
            sheets = [book.get_sheet_by_name(name, load_merged_cells=reads_merges) for name in names]
    except CalamineError as error:
        raise InputError(
            f"{path} is not a readable workbook ({error}). If it is text, name it .csv."
        ) from None
    sheets = [sheet for sheet in sheets if sheet.height]
    if not sheets:
        raise InputError(f"{path} is empty.")
    return sheets


def _fill_merged_cells(values: Values, sheet: CalamineSheet) -> None:
    """Copy the value of a cell that is merged down a column into each of its rows."""
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        if left < len(values[0]):
            for row in values[top + 1 : bottom + 1]:
                row[left] = values[top][left]


def _mark_uncalculated(values: Values, data: bytes, sheet_name: str) -> None:
    """Write UNCALCULATED in the cells of formulas that have no result, which calamine reads as 0 or a blank.

    Libraries write formulas without calculating them. openpyxl stores no result. XlsxWriter stores 0, and asks
    for a calculation on opening, a request that a spreadsheet program removes when it saves.
    """
    sheet_xml, awaits_calculation = _sheet_xml(data, sheet_name)
    formula_rows = defaultdict(list)
    for letters, digits, attributes in _FORMULA_CELL.findall(sheet_xml):
        row = int(digits) - 1
        column = _column_index(letters)
        gave_text_or_error = b't="str"' in attributes or b't="e"' in attributes  # either may be read as blank
        if row < len(values) and column < len(values[row]) and not gave_text_or_error:
            formula_rows[column].append(row)
    for column, rows in formula_rows.items():
        holds_placeholders = awaits_calculation and not any(values[row][column] for row in rows)
        for row in rows:
            if holds_placeholders or values[row][column] == "":
                values[row][column] = UNCALCULATED


def _sheet_xml(data: bytes, sheet_name: str) -> tuple[bytes, bool]:
    """Return a sheet's XML, and whether its workbook asks to be calculated on opening.

    The XML is empty if the sheet cannot be found in the file.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            sheet = next(each for each in book.iterfind(".//{*}sheet") if each.get("name") == sheet_name)
            link_id = next(value for key, value in sheet.items() if key.endswith("}id"))
            target = next(link.attrib["Target"] for link in links if link.get("Id") == link_id)
            xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    except zipfile.BadZipFile, ElementTree.ParseError, KeyError, StopIteration:  # such as an .xls, renamed
        return b"", False
    return xml, any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))


def _column_index(letters: bytes) -> int:
    """Convert a column's letters to its index: 0 for A, and 26 for AA."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number - 1
