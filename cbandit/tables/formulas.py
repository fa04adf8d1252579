"""The apostrophe that stops a spreadsheet from running a cell, and its removal on reading."""

import re

import pandas as pd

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
