"""Writes CSV files, guarding users' text so that a spreadsheet cannot run it as a formula (CSV injection)."""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc


def to_csv(frame: pd.DataFrame, header: bool = True, separator: str = ",") -> bytes:
    """Format a frame as CSV, with formulas guarded.

    Arrow's own writer is not used because it quotes all text, and that of pandas is slower.
    """
    names = ""
    if header:
        names = (
            separator.join(_format_cells(pd.Series(frame.columns, dtype=object), separator).to_pylist())
            + "\n"
        )
    if frame.empty:
        return names.encode()
    columns = (_format_cells(column, separator) for _, column in frame.items())
    rows = pc.binary_join_element_wise(*columns, _text_scalar(separator))
    lines = pa.LargeListArray.from_arrays([0, len(rows)], rows)
    return names.encode() + bytes(pc.binary_join(lines, _text_scalar("\n"))[0].as_buffer()) + b"\n"


def _text_scalar(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())


def _format_cells(column: pd.Series, separator: str) -> pa.Array:
    """Return a column's cells as text, with formulas guarded, and quoted where CSV needs it."""
    cells = pa.chunked_array(pa.array(guard_column(column.astype("str")), pa.large_string()))
    cells = cells.combine_chunks().fill_null("")
    needs_quotes = pc.match_substring_regex(cells, f'["{separator}\r\n]')
    if not pc.any(needs_quotes).as_py():
        return cells
    quoted = pc.binary_join_element_wise(
        _text_scalar('"'), pc.replace_substring(cells, '"', '""'), _text_scalar('"'), _text_scalar("")
    )
    return pc.if_else(needs_quotes, quoted, cells)


# Matches the start of a cell that a spreadsheet could run. That is any leading =. A leading sign, as in a phone
# number, is harmless unless the cell also has a function call, a reference to another sheet (!) or a DDE link (|).
# The pattern means the same to Python and to Arrow's RE2, which runs it on whole columns.
_FORMULA = r"=|[-+@\t\r](?s:.*)(?:[|!]|[A-Za-z]\()"
_GUARDED = f"'(?:{_FORMULA})"


def guard(cell: str) -> str:
    """Put an apostrophe before the cell if a spreadsheet could run it as a formula."""
    return f"'{cell}" if re.match(_FORMULA, cell) else cell


def unguard(cell: str) -> str:
    """Remove the apostrophe that `guard` adds. Any other apostrophe is the user's own, and stays."""
    return cell[1:] if re.match(_GUARDED, cell) else cell


def guard_column(cells: pd.Series[str]) -> pd.Series[str]:
    """Apply `guard` to every cell."""
    formulas = cells.str.contains(f"^(?:{_FORMULA})", na=False)
    return cells.mask(formulas, "'" + cells) if formulas.any() else cells


def unguard_column(cells: pd.Series[str]) -> pd.Series[str]:
    """Apply `unguard` to every cell."""
    guarded = cells.str.contains(f"^{_GUARDED}", na=False)
    return cells.mask(guarded, cells.str.slice(1)) if guarded.any() else cells
