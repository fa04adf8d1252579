"""Parses numbers as people write them: 1234.5, 1.234,5, $1,234.50, 12%."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cbandit.core.arrays import Bools, Floats
from cbandit.tables.encoding.column import MISSING as MISSING

NO_NUMBER = (
    *(word.lower() for word in MISSING),
    *("none", "n.a.", "-", "--", "–", "—", ".", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"),
)
"""Words for a missing value among numbers, in any case."""

WHOLE = r"-?\d{1,15}"  # an integer that a float holds exactly
PADDED = r"0\d+"  # an integer with leading zeros
CURRENCY = "[$€£¥₹]"
GAP = "[ '’\u00a0\u202f]"  # spaces and apostrophes, which may separate thousands


def absent(texts: pd.Series[str]) -> Bools:
    """Return a mask of the texts that are blank, or stand for a missing number."""
    return (texts.isna() | texts.str.lower().isin(NO_NUMBER)).to_numpy()


def are_codes(words: pd.Series[str]) -> bool:
    """Return whether distinct words are codes with leading zeros, such as postcodes.

    They are if a tenth of them have leading zeros, or if no number is shorter than those that do. So one 007
    among shorter measurements is taken for a typing error.
    """
    padded = words.str.fullmatch(PADDED)
    if not padded.any() or words.str.fullmatch(r"-?\d*[.,]\d+").any():
        return False
    widths = words.str.len()
    return bool(padded.mean() >= 0.1 or widths[words.str.isdigit()].min() == widths[padded].min())


def parse(texts: pd.Series[str], decimal: str) -> Floats:
    """Parse the numbers that are written with this decimal mark. Any other text gives NaN.

    So does a run of 16 digits or more. That is an id, and floats would merge neighbouring ones.
    """
    point = re.escape(decimal)
    group = "," if decimal == "." else r"\."
    digits = pa.array(texts, pa.large_string())
    all_plain = pc.all(pc.match_substring_regex(digits, rf"^-?(\d{{1,15}}|\d+{point}\d+)$")).as_py()
    if not all_plain:
        # Thousands come in threes; in India, in twos above the first three.
        whole = rf"(\d+|[1-9]\d{{0,2}}(({group}|{GAP})\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
        number = rf"^[-+]?(({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"
        for pattern, replacement in (
            (r"^\d{16,}$", ""),
            (rf"^([-+−(]?){CURRENCY}{GAP}?|{GAP}?({CURRENCY}|%)$", r"\1"),
            (r"^−(.*)$|^\((.*)\)$", r"-\1\2"),  # a typesetter's minus, and an accountant's
        ):
            digits = pc.replace_substring_regex(digits, pattern, replacement)
        digits = pc.if_else(pc.match_substring_regex(digits, number), digits, None)
        digits = pc.replace_substring_regex(digits, f"{group}|{GAP}", "")
    values = np.asarray(pc.replace_substring(digits, ",", ".").cast(pa.float64()))
    return np.where(texts.str.endswith("%"), values / 100, values)


def parse_either(texts: pd.Series[str]) -> Floats:
    """Parse with the decimal mark that reads more of the texts. The point wins a tie."""
    return min((parse(texts, mark) for mark in ".,"), key=lambda values: np.isnan(values).sum())


def spell(value: object) -> str:
    """Format a stored value as a spreadsheet shows it: 3, not 3.0."""
    return repr(float(value)).removesuffix(".0") if isinstance(value, float) else str(value)
