"""A table's columns as the numbers that policies see."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from cbandit.arrays import Floats
from cbandit.contexts.columns import find_column, fold, listing, natural_order, numbers, refuse_stray_words
from cbandit.contexts.layout import UNNAMED
from cbandit.contexts.numerals import parse_either, spell
from cbandit.errors import InputError

MAX_VALUES = 500_000_000  # 4 GB of contexts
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


@dataclass(frozen=True)
class Number:
    """A standardised column. Missing values take the median, and a flag if the fitted rows had any."""

    column: str
    fill: float
    mean: float
    sd: float  # 0 if the column has one value, so that only the flag tells rows apart
    flagged: bool

    @classmethod
    def fit(cls, column: str, values: Floats) -> Self:
        missing = np.isnan(values)
        fill = float(np.median(values[~missing]))
        size = np.nanmax(np.abs(values)) or 1.0  # squares of the values themselves may overflow
        filled = np.where(missing, fill, values) / size
        return cls(column, fill, float(filled.mean() * size), float(filled.std() * size), bool(missing.any()))

    @property
    def features(self) -> tuple[str, ...]:
        return (self.column,) * (self.sd > 0) + (f"{self.column}=(missing)",) * self.flagged

    def write(self, column: pd.Series, out: Floats) -> None:
        values = numbers(column)
        missing = np.isnan(values)
        if self.sd:
            out[:, 0] = (np.where(missing, self.fill, values) - self.mean) / self.sd
        if self.flagged:
            out[:, -1] = missing


@dataclass(frozen=True)
class Category:
    """A column of 0 or 1 for each level. Unseen levels join the rare ones, or are 0 throughout."""

    column: str
    levels: tuple[str, ...]
    pooled: bool
    flagged: bool

    @property
    def features(self) -> tuple[str, ...]:
        levels = self.levels + ("(other)",) * self.pooled + ("(missing)",) * self.flagged
        return tuple(f"{self.column}={level}" for level in levels)

    @property
    def values(self) -> Floats:
        """Each level as a number, or NaN."""
        return parse_either(pd.Series(self.levels, dtype="str"))

    @property
    def numbered(self) -> bool:
        return bool(2 * np.isfinite(self.values).sum() > len(self.levels))

    def write(self, column: pd.Series, out: Floats) -> None:
        # A new file may hold only the levels that look like numbers, and so be read as numbers.
        keys = self.values if pd.api.types.is_numeric_dtype(column) else self.levels
        places: dict[object, int] = {key: place for place, key in enumerate(keys)}
        folded = {fold(level): place for place, level in enumerate(self.levels)}
        other = len(self.levels) if self.pooled else -1
        codes, distinct = column.factorize()
        known = [places.get(value, folded.get(fold(str(value)), other)) for value in distinct]
        hot = np.array([*known, out.shape[1] - 1 if self.flagged else -1])[codes]
        out[np.flatnonzero(hot >= 0), hot[hot >= 0]] = 1


@dataclass(frozen=True)
class Encoder:
    """Fitted once on a table's contexts, and then the same for any rows."""

    parts: tuple[Number | Category, ...]
    notes: tuple[str, ...]
    omissions: tuple[tuple[str, str], ...]  # a column, and why it was left out

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> Self:
        parts = []
        left_out = defaultdict(list)
        for name in frame.columns:
            if isinstance(part := _fit_column(name, frame[name]), str):
                left_out[part].append(name)
            else:
                parts.append(part)
        categories = [part for part in parts if isinstance(part, Category)]
        done = {
            "Standardised": [part.column for part in parts if isinstance(part, Number)],
            "One-hot encoded": [part.column for part in categories],
            "Numbers taken as categories": [part.column for part in categories if part.numbered],
            "Rare levels pooled": [part.column for part in categories if part.pooled],
            "Missing values filled and flagged": [part.column for part in parts if part.flagged],
        } | {f"Left out as {reason}": names for reason, names in left_out.items()}
        notes = tuple(f"{what}: {listing(names)}." for what, names in done.items() if names)
        omissions = tuple((name, reason) for reason, names in left_out.items() for name in names)
        return cls(tuple(parts), notes, omissions)

    @property
    def left_out(self) -> dict[str, str]:
        """Why each other column was left out: empty, constant, ids, dates or times, or free text."""
        return dict(self.omissions)

    @property
    def columns(self) -> tuple[str, ...]:
        """The source columns that were kept."""
        return tuple(part.column for part in self.parts)

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(feature for part in self.parts for feature in part.features)

    def encode(self, frame: pd.DataFrame) -> Floats:
        """(rows, features). The frame's columns are found by name, and others are ignored."""
        if len(frame) * len(self.features) > MAX_VALUES:
            raise InputError(
                f"{len(frame):,} rows of {len(self.features):,} features are more than the limit of "
                f"{MAX_VALUES:,} values. Drop some columns, or use a sample of the rows."
            )
        out = np.zeros((len(frame), len(self.features)))
        start = 0
        for part in self.parts:
            column = frame[find_column(frame, part.column, "The rows lack a column of the fitted table")]
            part.write(column, out[:, start : (start := start + len(part.features))])
        return out


def _fit_column(name: str, column: pd.Series) -> Number | Category | str:
    """A column's encoding, or the reason for leaving it out."""
    present = column.dropna()
    if present.empty:
        return "empty"
    if column.nunique(dropna=False) == 1:
        return "constant"
    if not pd.api.types.is_numeric_dtype(column):
        if not isinstance(column.dtype, pd.CategoricalDtype) and (reason := _unusable_text(name, present)):
            return reason
        return _fit_category(name, column.astype("str"))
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
    return Number.fit(name, values)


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


def _too_varied(text: "pd.Series[str]") -> bool:
    """Most values are new, or they are many and the commonest cover few of the rows."""
    counts = text.value_counts()
    n = counts.sum()
    many = len(counts) > MAX_LEVELS and (len(counts) > n / 5 or counts.iloc[:MAX_LEVELS].sum() < n / 4)
    return bool(many or len(counts) > max(5, n / 2))


def _fit_category(name: str, text: "pd.Series[str]") -> Category:
    counts = text.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    common = counts[counts >= min(RARE, len(text) / 100)].index[:MAX_LEVELS]
    return Category(name, natural_order(common), len(common) < len(counts), bool(text.isna().any()))
