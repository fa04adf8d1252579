"""Defines the interface for encoding one column. Each kind of column is a subclass, listed in `encoder.AnyEncoding`.

A server must encode ordinary values without loading pandas, so the subclasses import it only where they need it.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.features import Feature

if TYPE_CHECKING:
    import pandas as pd

MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N", "?")
"""Words for a missing value in any column. Their case matters: Na is sodium."""
RARE = 5
"""A level, or a flag, with fewer rows than this has too few to learn from."""
WHOLE = re.compile(r"(-?\d{1,30})([.,]0{1,2})?")  # a whole number, such as 7 or 7.0
# Column names that suggest an id (store_id, userId), a serial number (order_no, row) or a time (created_at).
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
    UNSHARED_WORDS = "text in which no word recurs"

    @property
    def remedy(self) -> str | None:
        """The sentence that tells the user how to have such a column used, if there is a way."""
        return {
            LeftOut.IDS: "To use ids that recur, and so save them, list them among the features (--feature).",
            LeftOut.DATES: "To use a date that is known when choosing, list it among the features (--feature).",
            LeftOut.FREE_TEXT: "To use text that is known when choosing, name it as text (--text).",
            LeftOut.LISTS: "Lists of numbers are used if all have one length. Name lists of words as text (--text).",
        }.get(self)


@dataclass(frozen=True, eq=False)
class Requests:
    """What the caller of `Encoder.fit` knows about the columns, beyond what their values show."""

    named: Collection[
        str
    ] = ()  # columns that the user listed as features, which may then be ids, dates or text
    text: Collection[str] = ()  # columns that the user named as free text
    embedding: str | None = None  # the sentence-embedding model for text
    time: pd.Series | None = None  # when each of a log's decisions was made
    # Columns whose rows may show each value only once, as examples or a catalogue do, and yet hold no ids.
    examples: Collection[str] = ()
    will_learn: bool = False  # more rows will come, from which the encoding of text may improve

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        features: Iterable[str],
        text: Iterable[str],
        embedding: str | None,
        prefix: str = "environment.",
    ) -> Self:
        """Find the columns that the settings `features` and `text` name. `prefix` starts their keys in errors."""
        from cbandit.tables.columns import find_column

        named = {find_column(frame, name, f"{prefix}features") for name in features}
        return cls(named, {find_column(frame, name, f"{prefix}text") for name in text}, embedding)

    def wanted(self, columns: Iterable[str]) -> set[str]:
        """Return the columns to encode: those that are named, or else all these `columns`, and the text."""
        return {*(self.named or columns), *self.text}


NO_REQUESTS = Requests()


@dataclass(frozen=True)
class Notation:
    """How the file that an encoder was fitted on wrote its numbers and its missing values."""

    decimal: str | None = None  # the decimal mark, if known. It settles ambiguous numbers such as 1,234
    missing: tuple[str, ...] = ()  # its own words and codes for a missing value

    @cached_property
    def codes(self) -> frozenset[object]:
        """The words in `missing`, and also the value of each one that spells a number."""
        return frozenset((*self.missing, *map(spelt_number, self.missing))) - {None}

    def parse(self, texts: pd.Series[str]) -> Floats:
        """Parse each text as a number, trying the other decimal mark if the first fails.

        The result is NaN for text that is no number, and for an ambiguous one such as 1,234 if `decimal` is unknown.
        """
        from cbandit.tables.reading.numerals import parse

        values = parse(texts, self.decimal or ".")
        if not np.isnan(values).any() and (self.decimal or not texts.str.contains(",").any()):
            return values
        with_other_mark = parse(texts, "." if self.decimal == "," else ",")
        ambiguous = (
            texts.str.contains(",").to_numpy() & ~np.isnan(values + with_other_mark) & (self.decimal is None)
        )
        return np.where(ambiguous, np.nan, np.where(np.isnan(values), with_other_mark, values))


@dataclass(frozen=True)
class ColumnEncoding(ABC):
    """The fitted encoding of one column as numeric features. Only its fields are saved with a policy."""

    column: str  # the name of the source column
    flagged: bool  # a feature marks missing values, since the fitted rows had some
    notation: Notation

    reads_numbers: ClassVar[bool] = False
    """Whether it parses numbers, so that a file's decimal mark matters."""

    @classmethod
    @abstractmethod
    def fit(cls, name: str, column: pd.Series, requests: Requests) -> ColumnEncoding | LeftOut | None:
        """Fit the encoding to a column that is not constant.

        Returns a `LeftOut` if the column should be no feature, or None if it is of another kind.
        """

    @property
    @abstractmethod
    def features(self) -> tuple[Feature, ...]:
        """The names and kinds of its features."""

    @property
    @abstractmethod
    def steps(self) -> list[str]:
        """What the encoding does to the column, as phrases for a note to the user."""

    @property
    @abstractmethod
    def summaries(self) -> list[str]:
        """The headings under which the notes on a whole table list this column, such as "Standardised"."""

    @abstractmethod
    def encode_one(self, value: Any, out: Floats) -> None:
        """Write one value's features into `out`, which starts as zeros."""

    @abstractmethod
    def encode_many(self, column: pd.Series, out: Floats) -> None:
        """Write a column's features into the (rows, features) array `out`, which starts as zeros."""

    @abstractmethod
    def read_column(self, column: pd.Series) -> Floats | Ints:
        """Return a number for each cell, which is the same however its value was spelt. A bad cell is refused."""

    @abstractmethod
    def tidied(self, column: pd.Series) -> pd.Series:
        """Return the column in a type that is quick to read again, with NaN for blanks. A bad cell is refused."""

    @abstractmethod
    def raw_value(self, value: Any) -> object:
        """Return one value in the data's own units or spelling, for a user's class, or None if it is missing."""

    @abstractmethod
    def decode(self, features: Floats) -> list[Any]:
        """Recover the raw values from this column's (rows, features) array."""

    @abstractmethod
    def is_unfamiliar(self, value: Any) -> bool:
        """Return whether a value is unlike those in the fitted rows, as a far-out number or an unseen level is."""

    @abstractmethod
    def unfamiliar(self, column: pd.Series) -> Bools:
        """Return a mask of the cells for which `is_unfamiliar` holds."""

    @abstractmethod
    def describe_unfamiliar(self) -> tuple[str, str]:
        """Return two phrases for a warning: what to call an unfamiliar value, and what the fitted rows held."""

    @property
    def description(self) -> str:
        """What `cbandit inspect` says of the column."""
        return "; ".join(self.steps)

    @property
    def expects_unfamiliar(self) -> bool:
        """Whether unfamiliar values are normal in this column, because the fitted rows had such values too."""
        return False

    def looks_shrunk(self, column: pd.Series) -> bool:
        """Return whether the values, though familiar, are all so small that they seem to be in a larger unit."""
        return False

    def fitting_notes(self, column: pd.Series) -> list[str]:
        """Return notes for the user on particular cells of the column that was fitted, such as outliers."""
        return []


def is_blank(value: object) -> bool:
    """Return whether a value is None, or any library's NaN or NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA has no truth value, even when compared with itself
        return True
    except ValueError:  # an array
        return False


def spelt_number(text: str) -> float | None:
    """Return the number that a level or a code spells, or None. A long id stays an exact integer."""
    if whole := WHOLE.fullmatch(text):
        return int(whole[1])
    return float(text.replace(",", ".")) if re.fullmatch(r"[-+]?\d*[.,]?\d+", text) else None
