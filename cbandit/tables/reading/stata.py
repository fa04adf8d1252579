"""Reads Stata's .dta files."""

import io
import struct
from pathlib import Path

import pandas as pd

from cbandit.core.errors import InputError
from cbandit.core.wording import listing
from cbandit.tables.reading.frames import frame_grid
from cbandit.tables.reading.grid import Grid


def read_stata(path: Path, data: bytes, keep_rows: bool) -> Grid:
    """Read a Stata file. A column is read as its value labels if every value has one, and otherwise as numbers.

    Surveys often label only the codes for no answer in a measurement, such as -9 among ages.
    """
    try:
        frame = pd.read_stata(io.BytesIO(data))
        partly_labelled = [str(name) for name, column in frame.items() if _has_unlabelled_values(column)]
        if partly_labelled:
            numbers = pd.read_stata(io.BytesIO(data), convert_categoricals=False)
            frame[partly_labelled] = numbers[partly_labelled]
    except (ValueError, KeyError, IndexError, OverflowError, StopIteration, struct.error) as error:
        raise InputError(f"{path} cannot be read as Stata: {' '.join(str(error).split())}") from None
    grid = frame_grid(frame, path, keep_rows)
    if not partly_labelled:
        return grid
    return grid.with_notes(
        f"Read as numbers, since only some of their values have labels: {listing(partly_labelled)}. "
        "If those are codes for a missing value, list them under environment.read.missing."
    )


def _has_unlabelled_values(column: pd.Series) -> bool:
    """Return whether pandas made categories of a column, and had to leave some of them as numbers."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return False
    return not all(isinstance(level, str) for level in column.dtype.categories)
