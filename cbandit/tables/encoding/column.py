"""What every kind of column provides. A kind is one subclass, named in the union in encoder.py.

A server encodes ordinary values without loading pandas, so the kinds import it only where they need it.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints

if TYPE_CHECKING:
    import pandas as pd

RARE = 5
"""A level, or a flag, with fewer rows than this has too few to learn from."""
WHOLE = re.compile(r"(-?\d{1,30})([.,]0{1,2})?")
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_])|[a-z]I[dD]$")
SERIAL_NAME = re.compile(r"(id|num|number|key|code|(^|[\W_])(no|nr|row|index))\.?$", re.IGNORECASE)
TIME_NAME = re.compile(r"time|date|epoch|(^|_)(ts|at)$", re.IGNORECASE)


class LeftOut(StrEnum):
    """Why a column is not a feature, in the words that notes use."""

    EMPTY = "empty"
    CONSTANT = "constant"
    IDS = "ids"
    DATES = "dates or times"
    FREE_TEXT = "free text"
    LISTS = "lists"


@dataclass(frozen=True)
class Notation:
    """How the fitted file wrote its values."""

    decimal: str | None = None  # for the numbers that can be read both ways, such as 1,234
    missing: tuple[str, ...] = ()  # its own words and codes for a missing value

    @cached_property
    def codes(self) -> frozenset[object]:
        """`missing`, with each number also by its value."""
        return frozenset((*self.missing, *map(spelt_number, self.missing))) - {None}

    def parse(self, texts: pd.Series[str]) -> Floats:
        """Each text as a number, or NaN if it is none or could be two."""
        from cbandit.tables.reading.numerals import parse

        values = parse(texts, self.decimal or ".")
        if not np.isnan(values).any() and (self.decimal or not texts.str.contains(",").any()):
            return values
        other = parse(texts, "." if self.decimal == "," else ",")
        doubtful = texts.str.contains(",").to_numpy() & ~np.isnan(values + other) & (self.decimal is None)
        return np.where(doubtful, np.nan, np.where(np.isnan(values), other, values))


@dataclass(frozen=True)
class ColumnEncoding(ABC):
    """How one column becomes features. Its fields are all that is saved."""

    column: str
    flagged: bool  # a feature marks missing values, since the fitted rows had some
    notation: Notation

    reads_numbers: ClassVar[bool] = False
    """Whether a file's decimal mark matters to it."""

    @classmethod
    @abstractmethod
    def fit(cls, name: str, column: pd.Series) -> Self | LeftOut | None:
        """Fit to a column that varies. Returns why it is left out, or None if it is of another kind."""

    @property
    @abstractmethod
    def features(self) -> tuple[str, ...]:
        """The names of its features."""

    @property
    @abstractmethod
    def steps(self) -> list[str]:
        """What it does to the column, as phrases for a note."""

    @abstractmethod
    def encode_one(self, value: Any, out: Floats) -> None:
        """Write one value's features into `out`, which starts as zeros."""

    @abstractmethod
    def encode_many(self, column: pd.Series, out: Floats) -> None:
        """Write a column's features into the (rows, features) array `out`, which starts as zeros."""

    @abstractmethod
    def read_column(self, column: pd.Series) -> Floats | Ints:
        """A number for each cell, which is the same however the cell was written. A bad cell is refused."""

    @abstractmethod
    def tidied(self, column: pd.Series) -> pd.Series:
        """The column in a form that is quick to read again, with NaN for blanks. A bad cell is refused."""

    @abstractmethod
    def raw_value(self, value: Any) -> object:
        """One value as a user's class gets it, or None if it is missing."""

    @abstractmethod
    def decode(self, features: Floats) -> list[Any]:
        """The raw values that (rows, features) stand for."""

    @abstractmethod
    def is_unfamiliar(self, value: Any) -> bool:
        """Whether a value is unlike any in the fitted rows."""

    @abstractmethod
    def unfamiliar(self, column: pd.Series) -> Bools:
        """`is_unfamiliar`, for each cell."""

    @abstractmethod
    def describe_unfamiliar(self) -> tuple[str, str]:
        """What to call an unfamiliar value, and what the fitted rows had."""

    @property
    def expects_unfamiliar(self) -> bool:
        """Whether many of the fitted rows would have been called unfamiliar themselves."""
        return False

    def looks_shrunk(self, column: pd.Series) -> bool:
        """Whether familiar values are all so small that they seem to be in a larger unit."""
        return False

    def fitting_notes(self, column: pd.Series) -> list[str]:
        """Sentences on particular cells of the fitted column."""
        return []


def is_blank(value: object) -> bool:
    """Whether a value is None or any library's NaN."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA has no truth value, even when compared with itself
        return True
    except ValueError:  # an array
        return False


def spelt_number(text: str) -> float | None:
    """The number that a level or a code spells, if any. A long id stays an exact integer."""
    if whole := WHOLE.fullmatch(text):
        return int(whole[1])
    return float(text.replace(",", ".")) if re.fullmatch(r"[-+]?\d*[.,]?\d+", text) else None
