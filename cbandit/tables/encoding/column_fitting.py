"""What a column holds, and so how it is encoded or why it is left out."""

import re

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats
from cbandit.tables.columns import natural_order, numbers, refuse_stray_words
from cbandit.tables.encoding.column_encodings import Category, Number
from cbandit.tables.encoding.wild import fences, ordinary_values
from cbandit.tables.reading.layout import UNNAMED
from cbandit.tables.reading.numerals import spell

MAX_LEVELS = 50
RARE = 5  # a level with fewer rows is pooled, unless that is over 1% of the table
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_])|[a-z]I[dD]$")
SERIAL_NAME = re.compile(r"(id|num|number|key|code|(^|[\W_])(no|nr|row|index))\.?$", re.IGNORECASE)
TIME_NAME = re.compile(r"time|date|epoch|(^|_)(ts|at)$", re.IGNORECASE)
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d\d?[- ]{MONTH}[- ]\d\d(\d\d)?"
    rf"|{MONTH} \d\d?, \d{{4}})([T ,].*)?"
)


def fit_column(name: str, column: pd.Series) -> Number | Category | str:
    """A column's encoding, or the reason for leaving it out."""
    present = column.dropna()
    if present.empty:
        return "empty"
    if column.nunique(dropna=False) == 1:
        return "constant"
    if not pd.api.types.is_numeric_dtype(column):
        declared = isinstance(column.dtype, pd.CategoricalDtype)
        if not declared and (reason := _unusable_text(name, present)):
            return reason
        return _fit_category(name, column.astype("str"), declared)
    values = numbers(column)
    known = values[~np.isnan(values)]
    if TIME_NAME.search(name) and any(
        ((1e9 * unit < known) & (known < 4e9 * unit)).all() for unit in (1, 1e3)
    ):
        return "dates or times"
    if (known == np.round(known)).all():
        if _is_counter(name, known):
            return "ids"
        if ID_NAME.search(name):  # a store's number is its name
            text = column.map(spell, na_action="ignore").astype("str")
            return "ids" if _too_varied(text) else _fit_category(name, text)
    return _fit_number(name, values)


def _is_counter(name: str, whole: Floats) -> bool:
    """Whole numbers that never repeat, where a measurement would have: n over a span s give n²/2s ties."""
    n = len(whole)
    if n < 5 or len(np.unique(whole)) < n:
        return False
    span = np.ptp(whole) + 1
    return bool(UNNAMED.fullmatch(name) or SERIAL_NAME.search(name) or span == n or n * n / (2 * span) > 10)


def _unusable_text(name: str, present: pd.Series) -> str | None:
    present = present.astype("str")
    if present.str.fullmatch(DATE).mean() > 0.9:
        return "dates or times"
    if not ID_NAME.search(name):
        refuse_stray_words(present)
    if _too_varied(present):
        return "free text" if present.str.contains(" ").mean() > 0.2 else "ids"
    return None


def _too_varied(text: pd.Series[str]) -> bool:
    """Most values are new, or they are many and the commonest cover few of the rows."""
    counts = text.value_counts()
    n = counts.sum()
    many = len(counts) > MAX_LEVELS and (len(counts) > n / 5 or counts.iloc[:MAX_LEVELS].sum() < n / 4)
    return bool(many or len(counts) > max(5, n / 2))


def _fit_category(name: str, text: pd.Series[str], literal: bool = False) -> Category:
    counts = text.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    common = counts[counts >= min(RARE, len(text) / 100)].index[:MAX_LEVELS]
    return Category(name, natural_order(common), len(common) < len(counts), bool(text.isna().any()), literal)


def _fit_number(name: str, values: Floats) -> Number:
    missing = np.isnan(values)
    ordinary = ordinary_values(values[~missing])
    low, high = float(ordinary[0]), float(ordinary[-1])
    wild = (values < low) | (values > high)
    fill = float(np.median(values[~missing & ~wild]))
    size = max(abs(low), abs(high)) or 1.0  # squares of the values themselves may overflow
    filled = np.where(missing, fill, values).clip(low, high) / size
    mean, sd = float(filled.mean() * size), float(filled.std() * size)
    floor, ceiling = fences(low, high, len(ordinary))
    return Number(
        name, fill, mean, sd, low, high, floor, ceiling, bool(missing.any()), bool(wild.sum() >= RARE)
    )


def wild_note(part: Number, column: pd.Series) -> str | None:
    values = numbers(column)
    if not (wild := part.is_wild(values)).any():
        return None
    others = f", and {wild.sum() - 1:,} more" if wild.sum() > 1 else ""
    return (
        f"Wild value in {part.column}: {spell(values[wild][0])} in row {column.index[wild][0]}{others}. The rest "
        f"run from {part.low:.10g} to {part.high:.10g}, so it counts as the nearer of those. If it stands for unknown, "
        "list it under environment.read.missing."
    )
