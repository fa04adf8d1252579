"""A table's cells before they are given a meaning, from whatever source."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray
from pandas.api.types import infer_dtype, is_float_dtype, is_integer_dtype

from cbandit.core.arrays import Floats
from cbandit.core.errors import InputError
from cbandit.tables.spreadsheet import unguard, unguard_column

Origin = Path | str
"""What messages call a table."""

LONGEST_WHOLE = 10**15  # a longer number is an id, which a float would round into its neighbours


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

    def for_another_file(self) -> Self:
        """Those that say how the user writes values, and not how this one file is laid out."""
        return replace(self, separator=None, header=None, sheet=None, categories=())


@dataclass(frozen=True)
class Grid:
    """A table's cells, and what its format tells about the numbers among them."""

    cells: pd.DataFrame  # stored numbers as they are; the rest as stripped text, with NaN for blanks
    written: pd.DataFrame  # untouched, for a list whose rows go back to the user; otherwise `cells` again
    notes: tuple[str, ...] = ()
    separator: str | None = None
    typed: frozenset[str] = frozenset()  # columns whose numbers were stored as numbers, with a decimal point
    stored_as_text: frozenset[str] | None = None  # columns that a typed format holds as text. None for CSV
    part_sizes: tuple[int, ...] = ()  # the rows of each table, if several were joined

    @classmethod
    def of(cls, origin: Origin, written: pd.DataFrame, keep_rows: bool) -> Self:
        """The cells under distinct names. Blank margins and repeated columns go."""
        if written.empty:
            raise InputError(f"{origin} has a header and no rows below it.")
        columns: dict[str, pd.Series] = {}
        clashes: Counter[str] = Counter()
        for position, (given, stored) in enumerate(written.items()):
            name, column = " ".join(unguard(str(given)).split()), _tidy(stored)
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
        # Neither of two columns with one name may pass for it.
        cells = pd.DataFrame(columns, written.index).rename(columns={name: f"{name} (1)" for name in clashes})
        return cls(cells, written if keep_rows else cells)


def holds_numbers(column: pd.Series) -> bool:
    return is_integer_dtype(column.dtype) or is_float_dtype(column.dtype)


def as_floats(column: pd.Series) -> Floats:
    """Stored numbers. One of single precision is the decimal that it stands for: 0.1, not 0.10000000149."""
    if is_float_dtype(column.dtype) and getattr(column.dtype, "itemsize", 8) < 8:
        singles = pa.array(column.to_numpy(np.float32, na_value=np.nan))
        return np.asarray(singles.cast(pa.string()).cast(pa.float64()))
    return column.to_numpy(np.float64, na_value=np.nan)


def as_text(column: pd.Series) -> pd.Series[str]:
    """A column of any type as its own library would write it to a CSV file, with NaN where it is missing."""
    if isinstance(column.dtype, pd.StringDtype):
        return column.astype("str")
    text: ExtensionArray
    if isinstance(column.dtype, pd.ArrowDtype):
        try:
            text = pd.array(pa.array(column).cast(pa.large_string()), dtype="str")
        except pa.ArrowException:  # lists, records and raw bytes
            text = pd.array([each and str(each) for each in pa.array(column).to_pylist()], dtype="str")
    elif column.dtype == object:
        return column.map(str, na_action="ignore").astype("str")
    else:
        codes, distinct = column.factorize()
        text = pd.Series(distinct).astype("str").array.take(codes, allow_fill=True)
    return pd.Series(text, column.index, "str", column.name)


def _tidy(column: pd.Series) -> pd.Series:
    if column.dtype == object and infer_dtype(column) in ("floating", "mixed-integer-float"):
        column = column.where(column.notna(), np.nan).astype(np.float64)
    if is_float_dtype(column.dtype):
        return column
    if is_integer_dtype(column.dtype) and not (np.abs(as_floats(column)) >= LONGEST_WHOLE).any():
        return column
    given = unguard_column(as_text(column))
    text = given.str.strip()
    text = text.mask(text == "")
    if text.equals(given):  # a list then holds its cells once
        text = given
    return text.astype("category") if _is_categorical(column) else text


def _is_categorical(column: pd.Series) -> bool:
    if isinstance(column.dtype, pd.ArrowDtype):
        return bool(pa.types.is_dictionary(column.dtype.pyarrow_dtype))
    return isinstance(column.dtype, pd.CategoricalDtype)
