"""Interprets a grid of cells as a table of numbers, levels and lists."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.wording import fold, listing
from cbandit.tables.arms import Action, typed_actions
from cbandit.tables.columns import find_column, holds_codes
from cbandit.tables.reading.formats import read_grid
from cbandit.tables.reading.frames import frame_grid
from cbandit.tables.reading.grid import Grid, as_floats, as_text, holds_lists, holds_numbers
from cbandit.tables.reading.grid import ReadOptions as ReadOptions
from cbandit.tables.reading.numerals import MISSING, PADDED, WHOLE, absent, are_codes, parse, parse_either

DEFAULT_OPTIONS = ReadOptions()
MAX_SPELLINGS = 1000  # a column with more distinct words is ids or prose, where case may matter


@dataclass(frozen=True)
class Sheet:
    """A table's values, and the cells that they were read from. Both are indexed by the row's number in the file."""

    # Each column holds float64, text or tuples, with NaN where missing. Those under `categories` are categorical.
    frame: pd.DataFrame
    respelt: dict[str, list[tuple[str, str]]]  # by column, each spelling that was merged into another
    grid: Grid
    options: ReadOptions

    @classmethod
    def interpret(cls, grid: Grid, options: ReadOptions) -> Self:
        """Parse the columns that hold only numbers, find the missing values, and merge the spellings of levels.

        Numbers whose decimal mark is ambiguous stay text, and are refused later if they are used. Lists stay
        tuples, unless their column is under `categories`.
        """
        cells = grid.cells
        missing_codes = _missing_codes(options)
        declared = {find_column(cells, name, "environment.read.categories") for name in options.categories}
        columns: dict[str, object] = {}
        for name in set(cells.columns) - declared:
            if holds_numbers(cells[name]):
                columns[name] = _mask_codes(as_floats(cells[name]), missing_codes)
            elif holds_lists(cells[name]):
                columns[name] = cells[name]

        # The rest is text, of which each distinct word is parsed once.
        factorized = {name: _factorize(cells[name], options) for name in cells.columns if name not in columns}
        readings = {name: _readings(words) for name, (_, words) in factorized.items() if name not in declared}
        proven_marks = {mark for marks in readings.values() if len(marks) == 1 for mark in marks}
        decimal = options.decimal or (proven_marks.pop() if len(proven_marks) == 1 else None)
        respelt = {}
        for name, (codes, words) in factorized.items():
            numbers = _choose_reading(
                readings.get(name, {}), words, decimal, grid.separator, name in grid.typed
            )
            if numbers is not None:
                numbers = _mask_codes(numbers, missing_codes)
                if not _are_identifiers(words[~np.isnan(numbers)], cells[name].dtype == "category"):
                    columns[name] = np.append(numbers, np.nan)[codes]
                    continue
                levels = words.mask(absent(words))
            elif name in declared:
                levels = words
            else:
                usual = _usual_spellings(words, np.bincount(codes[codes >= 0]))
                respelt[name] = list(zip(words[words != usual], usual[words != usual], strict=True))
                levels = usual.mask(words.isin(MISSING))
            text = levels.mask(_match_codes(words, missing_codes)).array.take(codes, allow_fill=True)
            columns[name] = pd.Categorical(text) if name in declared else text
        return cls(pd.DataFrame(columns, cells.index, cells.columns), respelt, grid, options)

    @property
    def notes(self) -> tuple[str, ...]:
        """Notes on what was assumed about the file. They quote no cell, so they cannot reveal a dropped column."""
        return self.grid.notes

    def notes_on(self, columns: Iterable[str]) -> tuple[str, ...]:
        """Return `notes`, followed by one that lists the spellings that were merged in these columns."""
        merged = [
            f"{name} ({listing((f'{old!r} as {new!r}' for old, new in self.respelt[name]), 3)})"
            for name in columns
            if self.respelt.get(name)
        ]
        return (*self.notes, f"Merged spellings: {', '.join(merged)}.") if merged else self.notes

    @property
    def written(self) -> pd.DataFrame:
        """The table exactly as it came, as text or with its stored types, if it was read with `keep_rows`.

        Its columns' names may be blank or repeated.
        """
        return self.grid.written.loc[self.frame.index]

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The whole table as text: see `text`."""
        return pd.DataFrame({name: self.text(name) for name in self.frame.columns})

    def text(self, name: str) -> pd.Series[str]:
        """Return a column as written, but stripped, with NaN for blanks. Lists are joined by |."""
        return as_text(self.grid.cells[name])

    def only(self, rows: pd.Index) -> Self:
        """Interpret these rows alone, so that a word in another row cannot turn a column of numbers into text."""
        if len(rows) == len(self.frame):
            return self
        return self.interpret(replace(self.grid, cells=self.grid.cells.loc[rows]), self.options)

    def actions(self, column: str, names: Sequence[str]) -> tuple[Action, ...]:
        """Return the arms that a column names, with the type that they have in the data."""
        return tuple(names) if column in (self.grid.stored_as_text or ()) else typed_actions(names)

    def labels(self, name: str) -> pd.Series[str]:
        """Read a column of classes or actions, under the names that the user wrote, with NaN where there is none.

        `None` is a name. `NA` is a name among names, and missing among numbers. 1 and 1.0 are one label,
        and 01 is another.
        """
        values = self.frame[name]
        if holds_lists(values):
            raise InputError(f"Column {name!r} holds lists, where one value is needed in each row.")
        cells = self.text(name)
        cells = cells.mask(cells.isin(self.options.missing))
        if holds_codes(values):
            values = pd.Series(parse(values, "."), values.index)
        if values.dtype != np.float64:
            return values.astype("str").mask(cells == "NA", cells)
        padded_width = cells.str.len().where(cells.str.match(r"0\d"), 0)
        labels = cells.groupby([values, padded_width]).transform("first").astype("str")
        is_none = cells.str.lower() == "none"
        return labels.mask(is_none | (cells == "NA"), cells) if is_none.any() else labels


def read_sheet(path: Path, options: ReadOptions = DEFAULT_OPTIONS, keep_rows: bool = False) -> Sheet:
    """Read and interpret a file, in the format that its suffix names.

    With `keep_rows` no row below the header is skipped, as when each needs a recommendation.
    """
    return Sheet.interpret(read_grid(path, options, keep_rows), options)


def sheet_from_frame(frame: object, options: ReadOptions = DEFAULT_OPTIONS, keep_rows: bool = False) -> Sheet:
    """Interpret a data frame as the same table would be in a CSV file. Stored numbers are taken as they are."""
    return Sheet.interpret(frame_grid(frame, keep_rows=keep_rows), options)


def _factorize(column: pd.Series, options: ReadOptions) -> tuple[Ints, pd.Series[str]]:
    """Return each row's index among the distinct words, or -1 if it is missing, and those words."""
    text = as_text(column)
    codes, distinct = (text.mask(text.isin(options.missing)) if options.missing else text).factorize()
    return codes, pd.Series(distinct)


def _missing_codes(options: ReadOptions) -> Floats:
    """Return the numbers among the user's words for a missing value. They match by value, so -99 covers -99.0."""
    words = pd.Series(options.missing, dtype="str")
    values = parse_either(words[~words.str.fullmatch(PADDED)])
    return values[~np.isnan(values)]


def _mask_codes(values: Floats, missing_codes: Floats) -> Floats:
    """Replace the codes that stand for a missing value with NaN."""
    return np.where(np.isin(values, missing_codes), np.nan, values)


def _match_codes(words: pd.Series[str], missing_codes: Floats) -> Bools:
    """Return a mask of the words that spell one of these numbers. With a leading zero, 099 is not 99."""
    if not len(missing_codes):
        return np.zeros(len(words), dtype=bool)
    return np.isin(parse_either(words), missing_codes) & ~words.str.fullmatch(PADDED).to_numpy()


def _are_identifiers(numerals: pd.Series[str], categorical: bool) -> bool:
    """Return whether these are integers that name things, to judge by a categorical type or by leading zeros."""
    return (categorical or are_codes(numerals)) and bool(numerals.str.fullmatch(WHOLE).all())


def _readings(words: pd.Series[str]) -> dict[str, Floats]:
    """Parse the words under each decimal mark. Returns the values for each mark that reads them all."""
    is_missing = absent(words)
    has_other_words = not (is_missing | words.str.contains(r"(?i)\d|inf")).all()
    # Words such as None and - stand for a missing value only among numbers.
    are_levels = is_missing.all() and not words.isin(MISSING).all()
    if has_other_words or are_levels:
        return {}
    # A point that is not followed by three digits cannot mark thousands, so the comma need not be tried.
    marks = "." if words.str.contains(r"\.(?:\d\d?|\d{4,})$").any() else ".,"
    readings = {mark: parse(words, mark) for mark in marks}
    return {mark: values for mark, values in readings.items() if (np.isnan(values) == is_missing).all()}


def _choose_reading(
    readings: dict[str, Floats],
    words: pd.Series[str],
    decimal: str | None,
    separator: str | None,
    typed: bool,
) -> Floats | None:
    """Choose a column's numbers among its `_readings`, or return None if it is text or is ambiguous.

    1,234 and 1.234 follow `decimal`, if it is known. `typed` says that the column was stored as numbers.
    """
    if len(readings) < 2 or np.array_equal(readings["."], readings[","], equal_nan=True):
        return next(iter(readings.values()), None)
    has_only_points = not words.str.contains(",").any()
    if has_only_points and typed:
        return readings["."]
    if decimal:
        return readings[decimal]
    # Files with a decimal comma are seldom separated by commas, and often by semicolons. With other separators,
    # a number with no point, such as 987 beside 1.234, suggests that the points mark thousands.
    all_have_points = (absent(words) | words.str.contains(".", regex=False)).all()
    point_is_decimal = separator == "," or (all_have_points and separator != ";")
    return readings["."] if has_only_points and point_is_decimal else None


def _usual_spellings(words: pd.Series[str], counts: Ints) -> pd.Series[str]:
    """Map each word to the commonest one that differs only in case, spacing, Unicode form or a final period."""
    if len(words) > MAX_SPELLINGS:
        return words
    usual: dict[str, str] = {}
    keys = [fold(word).removesuffix(".") for word in words]
    # In short codes, such as the genotypes Aa and aa, the case is the meaning.
    cased = words.str.normalize("NFKC")
    keys = [key if len(key) > 2 or key == "no" else word for key, word in zip(keys, cased, strict=True)]
    for place in np.argsort(-counts, kind="stable"):
        usual.setdefault(keys[place], words[place])
    return pd.Series([usual[key] for key in keys], dtype="str").mask(words.isin(MISSING), words)
