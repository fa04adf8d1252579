"""Works out how a file writes its numbers, so that later rows are read in the same way."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from cbandit.tables.encoding.encoder import Notation
from cbandit.tables.reading.grid import Grid, as_text
from cbandit.tables.reading.numerals import parse
from cbandit.tables.reading.sheet import Sheet

SAMPLE_CELLS = 5000


def notation_of(sheet: Sheet) -> Notation:
    """How a training file writes its values, for `Encoder.with_notation`."""
    numeric = sheet.frame.select_dtypes("number").columns
    return Notation(sheet.options.decimal or proven_decimal(sheet.grid, numeric), sheet.options.missing)


def marked_cells(cells: pd.Series) -> pd.Series[str]:
    """A sample of the cells that hold a point or a comma."""
    texts = as_text(cells)
    return texts[texts.str.contains("[.,]", na=False)].head(SAMPLE_CELLS)


def proven_decimal(grid: Grid, columns: Iterable[str]) -> str | None:
    """The decimal mark, if some numbers can be read with it alone and none with the other alone."""
    proven = set()
    for name in set(columns) - grid.typed:
        if len(texts := marked_cells(grid.cells[name])):
            point, comma = (~np.isnan(parse(texts, mark)) for mark in ".,")
            proven |= {mark for mark, alone in ((".", point & ~comma), (",", comma & ~point)) if alone.any()}
    return proven.pop() if len(proven) == 1 else None
