"""A user's file as a table: the cells as written, and their values."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cbandit.arrays import Floats
from cbandit.contexts import formats, layout
from cbandit.contexts.columns import find_column
from cbandit.contexts.numerals import MISSING, NO_NUMBER, parse
from cbandit.errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    """The settings of `environment.read`. Each is worked out from the file unless it is given."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None  # the row of the names, or 0 if there is none
    sheet: str | None = None
    missing: tuple[str, ...] = ()  # more words for a missing value
    categories: tuple[str, ...] = ()  # columns to keep as text, whatever they look like


@dataclass(frozen=True)
class Sheet:
    """Two views of one table, both indexed by the row's number in the file."""

    frame: pd.DataFrame  # float64 or text, with NaN where missing; the `categories` columns are categorical
    cells: pd.DataFrame  # the text as written, but stripped, with NaN for blanks
    notes: tuple[str, ...]
    options: ReadOptions

    def labels(self, name: str) -> "pd.Series[str]":
        """A column of classes or actions, under the names that the user wrote, with NaN where there is none.

        `NA` is missing among numbers, and a name among names. Numbers that are equal share one spelling.
        """
        cells, values = self.cells[name], self.frame[name]
        if values.dtype == np.float64:
            labels = cells.groupby(values).transform("first").astype("str")
            named = cells.str.lower() == "none"
        else:
            labels, named = values.astype("str"), cells == "NA"
        return labels.mask(named & ~cells.isin(self.options.missing), cells)


def read_table(path: Path, options: ReadOptions = ReadOptions()) -> pd.DataFrame:
    """The values of a CSV, TSV, Excel or Parquet file. See `Sheet.frame`."""
    return read_sheet(path, options).frame


def read_sheet(path: Path, options: ReadOptions = ReadOptions()) -> Sheet:
    separator = None
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            cells, notes = _parquet_cells(path), list[str]()
        elif path.suffix.lower() in formats.WORKBOOKS:
            rows, choice = formats.workbook_rows(path, options.sheet)
            cells, notes = layout.tabulate(path, rows, options.header)
            notes = choice + notes
        else:
            text = formats.read_text(path, options.encoding)
            separator = options.separator or formats.find_separator(text)
            cells, notes = layout.tabulate(path, formats.text_rows(path, text, separator), options.header)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    return Sheet(_values(cells, options, separator), cells, tuple(notes), options)


def _parquet_cells(path: Path) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.read_table(path)
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None
    columns = []
    for column in table.columns:
        try:
            columns.append(pd.array(column.cast(pa.large_string()), dtype="str"))
        except pa.ArrowException:  # lists, records and raw bytes
            columns.append(
                pd.array([each if each is None else str(each) for each in column.to_pylist()], "str")
            )
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    return layout.tidy(path, names, pd.DataFrame(dict(enumerate(columns)), index=range(1, len(table) + 1)))


def _values(cells: pd.DataFrame, options: ReadOptions, separator: str | None) -> pd.DataFrame:
    """Numbers for the columns that hold nothing else. A doubtful one stays text, and is refused if used."""
    categories = {find_column(cells, name, "environment.read.categories") for name in options.categories}
    # Each distinct text is read once. Blanks have the code -1, and so the value appended last.
    coded = {name: cells[name].mask(cells[name].isin(options.missing)).factorize() for name in cells.columns}
    words = {name: pd.Series(distinct) for name, (_, distinct) in coded.items()}
    readings = {name: _readings(words[name]) for name in cells.columns if name not in categories}
    proven = {mark for marks in readings.values() if len(marks) == 1 for mark in marks}
    columns = {}
    for name, (codes, _) in coded.items():
        numbers = _choose(readings.get(name, {}), words[name], proven, options.decimal, separator)
        if numbers is not None:
            columns[name] = pd.Series(np.append(numbers, np.nan)[codes], cells.index)
        else:
            known = words[name].mask(words[name].str.lower().isin(MISSING))
            text = pd.Series(known.array.take(codes, allow_fill=True), cells.index)
            columns[name] = text.astype("category") if name in categories else text
    return pd.DataFrame(columns)


def _readings(words: "pd.Series[str]") -> dict[str, Floats]:
    """The words' values under each decimal mark that reads them all."""
    absent = words.str.lower().isin(NO_NUMBER).to_numpy()
    readings = {mark: parse(words, mark) for mark in ".,"}
    return {mark: values for mark, values in readings.items() if (np.isnan(values) == absent).all()}


def _choose(
    readings: dict[str, Floats],
    words: "pd.Series[str]",
    proven: set[str],
    decimal: str | None,
    separator: str | None,
) -> Floats | None:
    """One column's numbers. 1,234 and 1.234 can be read both ways, and follow the file's other columns."""
    if len(readings) < 2 or np.array_equal(readings["."], readings[","], equal_nan=True):
        return next(iter(readings.values()), None)
    points = not words.str.contains(",").any()
    if points and separator is None:  # a workbook's or Parquet's own numbers
        return readings["."]
    if decimal:
        return readings[decimal]
    if len(proven) == 1:
        return readings[min(proven)]
    return readings["."] if points and separator != ";" else None
