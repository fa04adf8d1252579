"""CSV files in which users' text stays text."""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def to_csv(frame: pd.DataFrame, header: bool = True, separator: str = ",") -> bytes:
    """Format a frame as CSV. Arrow's own writer quotes all text, and pandas' is slower."""
    names = ""
    if header:
        names = separator.join(_cells(pd.Series(frame.columns, dtype=object), separator).to_pylist()) + "\n"
    if frame.empty:
        return names.encode()
    columns = (_cells(column, separator) for _, column in frame.items())
    rows = pc.binary_join_element_wise(*columns, _text(separator))
    lines = pa.LargeListArray.from_arrays([0, len(rows)], rows)
    return names.encode() + bytes(pc.binary_join(lines, _text("\n"))[0].as_buffer()) + b"\n"


def _text(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())


def _cells(column: pd.Series, separator: str) -> pa.Array:
    """A column's cells as text, with formulas guarded, and in quotes where that is needed."""
    cells = pa.chunked_array(pa.array(guard_column(column.astype("str")), pa.large_string()))
    cells = cells.combine_chunks().fill_null("")
    if not pc.any(special := pc.match_substring_regex(cells, f'["{separator}\r\n]')).as_py():
        return cells
    quoted = pc.binary_join_element_wise(
        _text('"'), pc.replace_substring(cells, '"', '""'), _text('"'), _text("")
    )
    return pc.if_else(special, quoted, cells)


# A sign alone calls nothing, as in a phone number. A call needs a function, another sheet or a DDE link.
# The pattern means the same to Python and to Arrow's RE2, which runs it on whole columns.
_FORMULA = r"=|[-+@\t\r](?s:.*)(?:[|!]|[A-Za-z]\()"
_GUARDED = f"'(?:{_FORMULA})"


def guard(cell: str) -> str:
    """The cell, behind an apostrophe if a spreadsheet could take it for a call."""
    return f"'{cell}" if re.match(_FORMULA, cell) else cell


def unguard(cell: str) -> str:
    """The inverse of `guard`. Any other apostrophe is the user's own."""
    return cell[1:] if re.match(_GUARDED, cell) else cell


def guard_column(cells: pd.Series[str]) -> pd.Series[str]:
    formulas = cells.str.contains(f"^(?:{_FORMULA})", na=False)
    return cells.mask(formulas, "'" + cells) if formulas.any() else cells


def unguard_column(cells: pd.Series[str]) -> pd.Series[str]:
    guarded = cells.str.contains(f"^{_GUARDED}", na=False)
    return cells.mask(guarded, cells.str.slice(1)) if guarded.any() else cells
