"""Holds a table's cells, from any source, before they are interpreted as numbers or levels."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_float_dtype, is_integer_dtype

from cbandit.core.errors import InputError
from cbandit.tables.reading.stored import as_floats as as_floats
from cbandit.tables.reading.stored import as_text as as_text
from cbandit.tables.reading.stored import holds_lists as holds_lists
from cbandit.tables.reading.stored import simplified
from cbandit.tables.spreadsheet import unguard, unguard_column

Origin = Path | str
"""A table's name in messages: its path, or a phrase such as "The data frame"."""

SMALLEST_ID = 10**15  # from here on an integer is kept as text, since floats would merge neighbouring ones


@dataclass(frozen=True)
class ReadOptions:
    """The settings of `environment.read`. Each is inferred from the file unless it is given."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: int | None = None  # the row of the names, or 0 if there is none
    sheet: str | None = None
    missing: tuple[str, ...] = ()  # more words for a missing value
    categories: tuple[str, ...] = ()  # columns to keep as written, whatever they look like

    def for_another_file(self) -> Self:
        """Keep the options that say how the user writes values, and drop those about this file's layout."""
        return replace(self, separator=None, header=None, sheet=None, categories=())


@dataclass(frozen=True)
class Grid:
    """A table's cells, and what its format tells about their types.

    A column of `cells` holds stored numbers, tuples (for a list column) or stripped text. Blanks are NaN.
    """

    cells: pd.DataFrame
    # With `keep_rows`, the table untouched, to hand back to the user. Otherwise the same as `cells`.
    written: pd.DataFrame
    notes: tuple[str, ...] = ()  # what was assumed about the file
    separator: str | None = None  # between the cells, if the file was delimited text
    typed: frozenset[str] = frozenset()  # columns whose numbers were stored as numbers, with a decimal point
    stored_as_text: frozenset[str] | None = None  # columns that a typed format holds as text. None for CSV
    part_sizes: tuple[int, ...] = ()  # the rows of each table, if several were joined

    @classmethod
    def from_table(cls, origin: Origin, written: pd.DataFrame, keep_rows: bool) -> Self:
        """Clean a table's cells and give its columns distinct names.

        Columns with neither a name nor a value are dropped, and so are exact repeats of a column.
        """
        if written.empty:
            raise InputError(f"{origin} has a header and no rows below it.")
        columns: dict[str, pd.Series] = {}
        clashes: Counter[str] = Counter()
        for position, (label, stored) in enumerate(written.items()):
            name = clean_name(label)
            column = _clean_cells(stored)
            if name in columns and not columns[name].equals(column):
                if not keep_rows:
                    raise InputError(
                        f"{origin} has two different columns named {name!r}. Rename one of them or, if a "
                        "file has no header, set environment.read.header to 0."
                    )
                clashes[name] += 1
                name = f"{name} ({clashes[name] + 1})"
            if name or column.notna().any():
                columns[name or f"Unnamed: {position}"] = column
        # The first of two columns with one name is numbered too, so that neither is used by mistake.
        cells = pd.DataFrame(columns, written.index).rename(columns={name: f"{name} (1)" for name in clashes})
        return cls(cells, written if keep_rows else cells)

    def with_notes(self, *notes: str) -> Self:
        """Return the grid with these notes after its own."""
        return replace(self, notes=(*self.notes, *notes))


def clean_name(label: object) -> str:
    """Return a column's name without padding, line breaks or the apostrophe that guards a formula."""
    return " ".join(unguard(str(label)).split())


def holds_numbers(column: pd.Series) -> bool:
    """Return whether a column's type is integer or float. Booleans do not count."""
    return is_integer_dtype(column.dtype) or is_float_dtype(column.dtype)


def _clean_cells(stored: pd.Series) -> pd.Series:
    """Convert a column to the form that `Grid.cells` holds. A categorical one stays categorical."""
    column = simplified(stored)
    if column.dtype == object and infer_dtype(column) in ("floating", "mixed-integer-float"):
        column = column.where(column.notna(), np.nan).astype(np.float64)
    if is_float_dtype(column.dtype) or holds_lists(column):
        return column
    if is_integer_dtype(column.dtype) and not (np.abs(as_floats(column)) >= SMALLEST_ID).any():
        return column
    unstripped = unguard_column(as_text(column))
    text = unstripped.str.strip()
    text = text.mask(text == "")
    if text.equals(unstripped):  # share the memory with `written`
        text = unstripped
    return text.astype("category") if isinstance(column.dtype, pd.CategoricalDtype) else text
