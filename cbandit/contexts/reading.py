"""A user's file as a table: the cells as written, and their values."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from cbandit.arrays import Floats, Ints
from cbandit.contexts.columns import find_column, fold, listing
from cbandit.contexts.formats import Grid, read_grid
from cbandit.contexts.formats import ReadOptions as ReadOptions
from cbandit.contexts.numerals import MISSING, absent, parse

UNAIDED = ReadOptions()
MAX_SPELLINGS = 1000  # a column with more is ids or prose, where case may matter


@dataclass(frozen=True)
class Sheet:
    """Two views of one table, `frame` and `cells`, both indexed by the row's number in the file."""

    frame: pd.DataFrame  # float64 or text, with NaN where missing; the `categories` columns are categorical
    respelt: dict[str, list[tuple[str, str]]]  # by column, each spelling that was merged into another
    grid: Grid
    options: ReadOptions

    @classmethod
    def interpret(cls, grid: Grid, options: ReadOptions) -> Self:
        """Numbers for the columns that hold nothing else. A doubtful one stays text, refused if used."""
        cells = grid.cells.mask(grid.cells.isin(options.missing)) if options.missing else grid.cells
        declared = {find_column(cells, name, "environment.read.categories") for name in options.categories}
        # Each distinct text is read once. Blanks have the code -1.
        coded = {name: cells[name].factorize() for name in cells.columns if name not in declared}
        readings = {name: _readings(pd.Series(distinct)) for name, (_, distinct) in coded.items()}
        proven = {mark for marks in readings.values() if len(marks) == 1 for mark in marks}
        decimal = options.decimal or (proven.pop() if len(proven) == 1 else None)
        columns: dict[str, object] = {name: cells[name].astype("category") for name in declared}
        respelt = {}
        for name, (codes, distinct) in coded.items():
            words = pd.Series(distinct)
            numbers = _choose(readings[name], words, decimal, grid.separator, name in grid.typed)
            if numbers is None:
                usual = _usual_spellings(words, np.bincount(codes[codes >= 0]))
                respelt[name] = list(zip(words[words != usual], usual[words != usual], strict=True))
                columns[name] = usual.mask(words.isin(MISSING)).array.take(codes, allow_fill=True)
            else:
                columns[name] = np.append(numbers, np.nan)[codes]
        return cls(pd.DataFrame(columns, cells.index, cells.columns), respelt, grid, options)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed about the file. They quote no cell."""
        return self.grid.notes

    def notes_on(self, columns: Iterable[str]) -> tuple[str, ...]:
        """`notes`, and then those that quote cells, for the columns in use alone."""
        merged = [
            f"{name} ({old!r} as {new!r})" for name in columns for old, new in self.respelt.get(name, ())
        ]
        return (*self.notes, f"Merged spellings: {listing(merged, 3)}.") if merged else self.notes

    @property
    def written(self) -> pd.DataFrame:
        """The rows of `frame` exactly as the file has them. Its columns' names may be blank or repeated.

        Cells are text, except where the format stores types.
        """
        return self.grid.written.loc[self.frame.index]

    @property
    def cells(self) -> pd.DataFrame:
        """The text as written, but stripped, with NaN for blanks."""
        return self.grid.cells

    def only(self, rows: pd.Index) -> Self:
        """The table as if the file had no other rows, so that a word in one of those spoils no column."""
        if len(rows) == len(self.frame):
            return self
        return self.interpret(replace(self.grid, cells=self.cells.loc[rows]), self.options)

    def labels(self, name: str) -> "pd.Series[str]":
        """A column of classes or actions, under the names that the user wrote, with NaN where there is none.

        `None` is a name. `NA` is a name among names, and missing among numbers. 1 and 1.0 are one label,
        and 01 is another.
        """
        cells, values = self.cells[name], self.frame[name]
        cells = cells.mask(cells.isin(self.options.missing))
        if values.dtype != np.float64:
            return values.astype("str").mask(cells == "NA", cells)
        padding = cells.str.len().where(cells.str.match(r"0\d"), 0)
        labels = cells.groupby([values, padding]).transform("first").astype("str")
        none = cells.str.lower() == "none"
        return labels.mask(none | (cells == "NA"), cells) if none.any() else labels


def read_sheet(path: Path, options: ReadOptions = UNAIDED, keep_rows: bool = False) -> Sheet:
    """A file in the format that the end of its name gives.

    With `keep_rows`, as for a list in which each row needs an answer, none below the header is passed over.
    """
    return Sheet.interpret(read_grid(path, options, keep_rows), options)


def _readings(words: "pd.Series[str]") -> dict[str, Floats]:
    """The words' values under each decimal mark that reads them all."""
    gaps = absent(words)
    if not (gaps | words.str.contains(r"(?i)\d|inf")).all() or (gaps.all() and not words.isin(MISSING).all()):
        return {}
    # A point that cannot mark thousands saves the second reading.
    marks = "." if words.str.contains(r"\.(?:\d\d?|\d{4,})$").any() else ".,"
    readings = {mark: parse(words, mark) for mark in marks}
    return {mark: values for mark, values in readings.items() if (np.isnan(values) == gaps).all()}


def _choose(
    readings: dict[str, Floats],
    words: "pd.Series[str]",
    decimal: str | None,
    separator: str | None,
    typed: bool,
) -> Floats | None:
    """One column's numbers, if it has any. 1,234 and 1.234 can be read both ways, and follow `decimal`."""
    if len(readings) < 2 or np.array_equal(readings["."], readings[","], equal_nan=True):
        return next(iter(readings.values()), None)
    points = not words.str.contains(",").any()
    if points and typed:
        return readings["."]
    if decimal:
        return readings[decimal]
    # Where the comma is the decimal mark, semicolons separate. Elsewhere 987 beside 1.234 is the warning.
    fixed = (absent(words) | words.str.contains(".", regex=False)).all()
    return readings["."] if points and (separator == "," or (fixed and separator != ";")) else None


def _usual_spellings(words: "pd.Series[str]", counts: Ints) -> "pd.Series[str]":
    """For each word, the commonest one that differs only in case, spacing, Unicode form or a final period."""
    if len(words) > MAX_SPELLINGS:
        return words
    usual: dict[str, str] = {}
    keys = [fold(word).removesuffix(".") for word in words]
    # In short codes, such as the genotypes Aa and aa, the case is the meaning.
    codes = words.str.normalize("NFKC")
    keys = [key if len(key) > 2 or key == "no" else code for key, code in zip(keys, codes, strict=True)]
    for place in np.argsort(-counts, kind="stable"):
        usual.setdefault(keys[place], words[place])
    return pd.Series([usual[key] for key in keys], dtype="str").mask(words.isin(MISSING), words)
