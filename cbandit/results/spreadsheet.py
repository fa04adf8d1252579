"""CSV files in which users' text stays text."""

import re

import pandas as pd

_FORMULA = re.compile(r"(?![-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$|-$)[-+=@\t\r]")


def inert(cell: object) -> object:
    """An apostrophe stops a spreadsheet from running text as a formula. A signed number needs none."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def to_csv(frame: pd.DataFrame, header: bool = True) -> bytes:
    safe = frame.rename(columns=inert)
    for index, dtype in enumerate(safe.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            column = safe.iloc[:, index]
            changes = {cell: inert(cell) for cell in column.unique() if inert(cell) is not cell}
            safe.isetitem(index, column.replace(changes).array if changes else column.array)
    return safe.to_csv(index=False, header=header, lineterminator="\n").encode()
