"""Numbers as people write them: 1234.5, 1.234,5, $1,234.50, 12%."""

import numpy as np
import pandas as pd

from cbandit.arrays import Floats

MISSING = frozenset({"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n", "?"})
"""Words for a missing value in any column, in lower case."""

NO_NUMBER = MISSING | {"none", "-", "--", "–", "—", "."}
"""Words for a missing value among numbers."""

CURRENCY = "[$€£¥₹]"
GAP = "[ '’\u00a0\u202f]"


def parse(texts: "pd.Series[str]", decimal: str) -> Floats:
    """The numbers written with this decimal mark, and NaN for any other text."""
    point, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    # Thousands come in threes; in India, in twos above the first three.
    whole = rf"(\d+|[1-9]\d{{0,2}}(({group}|{GAP})\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    number = rf"[-+]?(({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"
    bare = texts.str.replace("−", "-").str.replace(
        rf"^([-+(]?){CURRENCY}{GAP}?|{GAP}?({CURRENCY}|%)$", r"\1", regex=True
    )
    bare = bare.str.replace(r"^\((.*)\)$", r"-\1", regex=True)  # an accountant's minus
    plain = bare.where(bare.str.fullmatch(number)).str.replace(f"{group}|{GAP}", "", regex=True)
    values = plain.str.replace(",", ".").astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
    return np.where(texts.str.endswith("%"), values / 100, values)


def parse_either(texts: "pd.Series[str]") -> Floats:
    """The numbers under the decimal mark that reads more of them, the point if both read as many."""
    return min((parse(texts, mark) for mark in ".,"), key=lambda values: np.isnan(values).sum())
