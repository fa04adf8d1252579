"""A user's file as a table: the cells as written, and their values."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.wording import fold, listing
from cbandit.tables.arms import Action, typed_actions
from cbandit.tables.columns import find_column, holds_codes
from cbandit.tables.reading.formats import read_grid
from cbandit.tables.reading.frames import frame_grid
from cbandit.tables.reading.grid import Grid, as_floats, as_text, holds_numbers
from cbandit.tables.reading.grid import ReadOptions as ReadOptions
from cbandit.tables.reading.numerals import MISSING, PADDED, WHOLE, absent, are_codes, parse, parse_either

UNAIDED = ReadOptions()
MAX_SPELLINGS = 1000  # a column with more is ids or prose, where case may matter


@dataclass(frozen=True)
class Sheet:
    """Views of one table, all indexed by the row's number in the file."""

    frame: pd.DataFrame  # float64 or text, with NaN where missing; the `categories` columns are categorical
    respelt: dict[str, list[tuple[str, str]]]  # by column, each spelling that was merged into another
    grid: Grid
    options: ReadOptions

    @classmethod
    def interpret(cls, grid: Grid, options: ReadOptions) -> Self:
        """Numbers for the columns that hold nothing else. A doubtful one stays text, refused if used."""
        cells, missing_codes = grid.cells, _missing_codes(options)
        declared = {find_column(cells, name, "environment.read.categories") for name in options.categories}
        stored = {name for name in cells.columns if holds_numbers(cells[name])} - declared
        # Each distinct text is read once. Blanks have the code -1.
        coded = {name: _factorize(cells[name], options) for name in cells.columns if name not in stored}
        readings = {name: _readings(words) for name, (_, words) in coded.items() if name not in declared}
        proven = {mark for marks in readings.values() if len(marks) == 1 for mark in marks}
        decimal = options.decimal or (proven.pop() if len(proven) == 1 else None)
        columns: dict[str, object] = {
            name: _without(as_floats(cells[name]), missing_codes) for name in stored
        }
        respelt = {}
        for name, (codes, words) in coded.items():
            numbers = _choose(readings.get(name, {}), words, decimal, grid.separator, name in grid.typed)
            if numbers is not None:
                numbers = _without(numbers, missing_codes)
                if not _are_names(words[~np.isnan(numbers)], cells[name].dtype == "category"):
                    columns[name] = np.append(numbers, np.nan)[codes]
                    continue
                levels = words.mask(absent(words))
            elif name in declared:
                levels = words
            else:
                usual = _usual_spellings(words, np.bincount(codes[codes >= 0]))
                respelt[name] = list(zip(words[words != usual], usual[words != usual], strict=True))
                levels = usual.mask(words.isin(MISSING))
            text = levels.mask(_spells(words, missing_codes)).array.take(codes, allow_fill=True)
            columns[name] = pd.Categorical(text) if name in declared else text
        return cls(pd.DataFrame(columns, cells.index, cells.columns), respelt, grid, options)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed about the file. They quote no cell."""
        return self.grid.notes

    def notes_on(self, columns: Iterable[str]) -> tuple[str, ...]:
        """`notes`, and then those that quote cells, for the columns in use alone."""
        merged = [
            f"{name} ({listing((f'{old!r} as {new!r}' for old, new in self.respelt[name]), 3)})"
            for name in columns
            if self.respelt.get(name)
        ]
        return (*self.notes, f"Merged spellings: {', '.join(merged)}.") if merged else self.notes

    @property
    def written(self) -> pd.DataFrame:
        """Of a sheet read with `keep_rows`, the table exactly as it came: text, or the types that it stored.

        Its columns' names may be blank or repeated.
        """
        return self.grid.written.loc[self.frame.index]

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Every column's `text`."""
        return pd.DataFrame({name: self.text(name) for name in self.frame.columns})

    def text(self, name: str) -> pd.Series[str]:
        """A column as written, but stripped, with NaN for blanks."""
        return as_text(self.grid.cells[name])

    def only(self, rows: pd.Index) -> Self:
        """The table as if the file had no other rows, so that a word in one of those spoils no column."""
        if len(rows) == len(self.frame):
            return self
        return self.interpret(replace(self.grid, cells=self.grid.cells.loc[rows]), self.options)

    def actions(self, column: str, names: Sequence[str]) -> tuple[Action, ...]:
        """The arms that a column names, with the type that they have in the data."""
        return tuple(names) if column in (self.grid.stored_as_text or ()) else typed_actions(names)

    def labels(self, name: str) -> pd.Series[str]:
        """A column of classes or actions, under the names that the user wrote, with NaN where there is none.

        `None` is a name. `NA` is a name among names, and missing among numbers. 1 and 1.0 are one label,
        and 01 is another.
        """
        cells, values = self.text(name), self.frame[name]
        cells = cells.mask(cells.isin(self.options.missing))
        if holds_codes(values):
            values = pd.Series(parse(values, "."), values.index)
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


def sheet_from_frame(frame: object, options: ReadOptions = UNAIDED, keep_rows: bool = False) -> Sheet:
    """A data frame, with the meaning that it would have as a CSV file. Its numbers are never parsed."""
    return Sheet.interpret(frame_grid(frame, keep_rows=keep_rows), options)


def _factorize(column: pd.Series, options: ReadOptions) -> tuple[Ints, pd.Series[str]]:
    text = as_text(column)
    codes, distinct = (text.mask(text.isin(options.missing)) if options.missing else text).factorize()
    return codes, pd.Series(distinct)


def _missing_codes(options: ReadOptions) -> Floats:
    """The numbers among the words for a missing value, so that -99 matches -99.0."""
    words = pd.Series(options.missing, dtype="str")
    values = parse_either(words[~words.str.fullmatch(PADDED)])
    return values[~np.isnan(values)]


def _without(values: Floats, missing_codes: Floats) -> Floats:
    return np.where(np.isin(values, missing_codes), np.nan, values)


def _spells(words: pd.Series[str], values: Floats) -> Bools:
    """Where a word is one of these numbers. A code such as 099 is not 99."""
    if not len(values):
        return np.zeros(len(words), dtype=bool)
    return np.isin(parse_either(words), values) & ~words.str.fullmatch(PADDED).to_numpy()


def _are_names(numerals: pd.Series[str], categorical: bool) -> bool:
    """Whether whole numbers stand for things, by their stored type or their leading zeros."""
    return (categorical or are_codes(numerals)) and bool(numerals.str.fullmatch(WHOLE).all())


def _readings(words: pd.Series[str]) -> dict[str, Floats]:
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
    words: pd.Series[str],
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


def _usual_spellings(words: pd.Series[str], counts: Ints) -> pd.Series[str]:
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
