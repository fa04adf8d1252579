"""Works out how a file writes its numbers, so that later rows are read in the same way."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from cbandit.core.errors import InputError
from cbandit.tables.encoding.column import Notation
from cbandit.tables.reading.grid import Grid, as_text
from cbandit.tables.reading.numerals import parse
from cbandit.tables.reading.sheet import Sheet, sheet_from_frame

SAMPLE_CELLS = 5000  # of each column, searched for evidence of the decimal mark


def notation_of(sheet: Sheet) -> Notation:
    """Return how a training file writes its numbers and missing values, for `Encoder.with_notation`."""
    numeric = sheet.frame.select_dtypes("number").columns
    return Notation(sheet.options.decimal or proven_decimal(sheet.grid, numeric), sheet.options.missing)


def marked_cells(cells: pd.Series) -> pd.Series[str]:
    """Return a sample of the cells that hold a point or a comma."""
    texts = as_text(cells)
    return texts[texts.str.contains("[.,]", na=False)].head(SAMPLE_CELLS)


def proven_decimal(grid: Grid, columns: Iterable[str]) -> str | None:
    """Return the decimal mark that these columns prove, or None.

    A mark is proven if some numbers parse only with it, and none parse only with the other mark.
    """
    proven = set()
    for name in set(columns) - grid.typed:
        texts = marked_cells(grid.cells[name])
        if len(texts):
            point, comma = (~np.isnan(parse(texts, mark)) for mark in ".,")
            proven |= {mark for mark, alone in ((".", point & ~comma), (",", comma & ~point)) if alone.any()}
    return proven.pop() if len(proven) == 1 else None


def refuse_doubtful_marks(cells: pd.Series, separator: str | None) -> None:
    """Refuse a number such as 1,234 that can be read in two ways. In a file separated by semicolons, so can 1.234."""
    texts = marked_cells(cells)
    if separator != ";":
        texts = texts[texts.str.contains(",")]
    if len(texts) and len(doubtful := texts[np.abs(parse(texts, ".") - parse(texts, ",")) > 0]):
        raise InputError(
            f"Column {cells.name!r}, row {doubtful.index[0]}: {doubtful.iloc[0]!r} may have a decimal mark or a "
            "thousands mark. Set environment.read.decimal to '.' or ','."
        )


def numbers_in(column: pd.Series) -> pd.Series:
    """Convert a data frame's column to numbers, if it holds them in any of the ways that a file might."""
    if pd.api.types.is_numeric_dtype(column) or not len(column):
        return pd.Series(column.to_numpy(np.float64, na_value=np.nan), column.index, name=column.name)
    sheet = sheet_from_frame(column.reset_index(drop=True).to_frame(), keep_rows=True)
    return sheet.frame.iloc[:, 0].set_axis(column.index)
