"""One-hot encodes a categorical column, such as one of cities."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.wording import fold, listing
from cbandit.tables.encoding.column import (
    ID_NAME,
    RARE,
    WHOLE,
    ColumnEncoding,
    LeftOut,
    Notation,
    is_blank,
    spelt_number,
)

if TYPE_CHECKING:
    import pandas as pd

MAX_LEVELS = 50  # the commonest levels get a feature each, and the rest are pooled
# What `Category.read` returns in place of a level's index.
UNSEEN = -1
BLANK = -2
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d\d?[- ]{MONTH}[- ]\d\d(\d\d)?"
    rf"|{MONTH} \d\d?, \d{{4}})([T ,].*)?"
)
_OCTET = r"(25[0-5]|2[0-4]\d|1?\d?\d)"
PERSONAL = re.compile(
    r"[\w.%+-]+@[\w-]+(\.[\w-]+)*\.(?!png|jpg|gif|webp|svg)[^\W\d_]{2,}"  # an e-mail address, but not logo@2x.png
    r"|^\+\d(?:[ ().-]{0,2}\d){7,14}$|^\(?\d{3}\)?[ .-]?\d{3}[ .-]\d{4}$"  # a phone number
    rf"|^(?=\d\d){_OCTET}(\.{_OCTET}){{3}}(?<!\.0)$"  # an IP address, but not a version such as 1.4.2.7 or 120.0.0.0
    r"|^[A-Z]{2}\d\d ?[A-Z\d]{4}( ?\d){8,26}$|^\d{4}([ -]\d{4}){3}$|^\d{3}-\d\d-\d{4}$"  # an IBAN, a card, an SSN
)
"""Text that identifies a person. It never becomes a level, since saved policies hold their levels."""


@dataclass(frozen=True)
class Category(ColumnEncoding):
    """The one-hot encoding of a column: a feature for each level, then any for rare levels and for missing values.

    An unseen level counts as a rare one if rare levels were pooled. Otherwise all its features are 0.
    """

    levels: tuple[str, ...]
    pooled: bool  # some levels have no feature of their own, and share the feature `(other)`
    literal: bool  # the column was declared categorical, so a word such as NA is a level like any other

    @classmethod
    def fit(cls, name: str, column: pd.Series) -> Self | LeftOut:
        """Fit the encoding to a column that no other kind takes, unless it holds dates, ids or free text."""
        import pandas as pd

        from cbandit.tables.columns import natural_order, refuse_stray_words
        from cbandit.tables.reading.numerals import spell

        declared = isinstance(column.dtype, pd.CategoricalDtype)
        is_numeric = pd.api.types.is_numeric_dtype(column)
        text = (column.map(spell, na_action="ignore") if is_numeric else column).astype("str")
        present = text.dropna()
        if not declared:
            if present.str.fullmatch(DATE).mean() > 0.9:
                return LeftOut.DATES
            if not ID_NAME.search(name):
                refuse_stray_words(present)
            if _too_varied(present):
                return LeftOut.FREE_TEXT if present.str.contains(" ").mean() > 0.2 else LeftOut.IDS
        counts = present.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        common = counts[counts >= min(RARE, len(text) / 100)].head(MAX_LEVELS)
        personal = np.array([bool(PERSONAL.search(level)) for level in common.index], bool)
        if 2 * common[personal].sum() > common.sum():
            return LeftOut.IDS
        levels = natural_order(common.index[~personal])
        return cls(
            column=name,
            flagged=bool(text.isna().any()),
            notation=Notation(),
            levels=levels,
            pooled=len(levels) < len(counts),
            literal=declared,
        )

    @property
    def steps(self) -> list[str]:
        done = {"one-hot encoded": True, "rare levels pooled": self.pooled, "blanks flagged": self.flagged}
        return [step for step in done if done[step]]

    @cached_property
    def features(self) -> tuple[str, ...]:
        levels = list(self.levels)
        if self.pooled:
            levels.append("(other)")
        if self.flagged:
            levels.append("(missing)")
        return tuple(f"{self.column}={level}" for level in levels)

    @cached_property
    def numbered(self) -> bool:
        """Whether most of the levels spell numbers."""
        return 2 * sum(spelt_number(level) is not None for level in self.levels) > len(self.levels)

    @cached_property
    def _places(self) -> dict[object, int]:
        """Each level's index under its exact spelling, and BLANK under None and the empty string."""
        return {level: place for place, level in enumerate(self.levels)} | {None: BLANK, "": BLANK}

    @cached_property
    def _aliases(self) -> dict[object, int]:
        """Each level's index under its other spellings: normalised text, its number, and synonyms of yes or no.

        A spelling that would fit two levels is left out.
        """
        from cbandit.tables.columns import TRUTH

        truths = TRUTH | {"1": 1.0, "0": 0.0}
        names = list(map(_normalised, self.levels))
        # N and 0 mean "no", and Y and 1 mean "yes", only if every level is a word for yes or no.
        if not truths.keys() >= set(names):
            truths = {word: truth for word, truth in TRUTH.items() if len(word) > 1}
        pairs: set[tuple[object, int]] = set()
        for place, (level, name) in enumerate(zip(self.levels, names, strict=True)):
            pairs |= {(name, place), (truths.get(name, spelt_number(level)), place)}
            if name in truths:
                pairs |= {(word, place) for word in truths if truths[word] == truths[name]}
        levels_per_alias = Counter(alias for alias, _ in pairs)
        return {alias: place for alias, place in pairs if levels_per_alias[alias] == 1 and alias is not None}

    def read(self, value: Any) -> int:
        """Return the index of one value's level, or UNSEEN, or BLANK if the value is missing."""
        try:
            if (place := self._places.get(value)) is not None:
                return place
        except TypeError:
            raise InputError(f"{value!r} is not a single value.") from None
        if is_blank(value) or value in self.notation.codes:
            return BLANK
        if isinstance(value, int | float | np.number | np.bool_):
            return self._aliases.get(value, UNSEEN)

        from cbandit.tables.reading.numerals import MISSING, NO_NUMBER

        text = str(value).strip()
        if (place := self._places.get(text)) is not None:
            return place
        if text in MISSING and not self.literal:
            return BLANK
        if not self.notation.codes.isdisjoint((text, spelt_number(text))):
            return BLANK
        if (place := self._aliases.get(_normalised(text))) is not None:
            return place
        if whole := WHOLE.fullmatch(text):  # a spreadsheet turns 007 into 7, and pandas 7 into 7.0
            return self._aliases.get(int(whole[1]), UNSEEN)
        return BLANK if self.numbered and text.lower() in NO_NUMBER else UNSEEN

    def read_column(self, column: pd.Series) -> Ints:
        codes, distinct = column.factorize()
        return np.array([*map(self.read, distinct.tolist()), BLANK], np.int64).take(codes)

    @cached_property
    def _feature_by_place(self) -> list[int]:
        """The feature to set for each result of `read`, or -1 for none. BLANK and UNSEEN index from the end."""
        blank = len(self.features) - 1 if self.flagged else -1
        unseen = len(self.levels) if self.pooled else -1
        return [*range(len(self.levels)), blank, unseen]

    def encode_one(self, value: Any, out: Floats) -> None:
        hot = self._feature_by_place[self.read(value)]
        if hot >= 0:
            out[hot] = 1

    def encode_many(self, column: pd.Series, out: Floats) -> None:
        hot = np.array(self._feature_by_place)[self.read_column(column)]
        out[np.flatnonzero(hot >= 0), hot[hot >= 0]] = 1

    def tidied(self, column: pd.Series) -> pd.Series:
        if not len(column) or column.dtype == object:  # pandas cannot order levels of mixed types
            return column.mask(self.read_column(column) == BLANK)
        levels = column.astype("category")
        return levels.mask(self.read_column(levels) == BLANK)

    def raw_value(self, value: Any) -> object:
        place = self.read(value)
        if place == BLANK:
            return None
        return str(value) if place == UNSEEN else self.levels[place]

    def decode(self, features: Floats) -> list[Any]:
        levels: list[str | None] = list(self.levels)
        if self.pooled:
            levels.append("(other)")
        if self.flagged:
            levels.append(None)
        return [levels[place] for place in features.argmax(axis=1)]

    def is_unfamiliar(self, value: Any) -> bool:
        return self.read(value) == UNSEEN

    def unfamiliar(self, column: pd.Series) -> Bools:
        return np.asarray(self.read_column(column) == UNSEEN)

    def describe_unfamiliar(self) -> tuple[str, str]:
        return "a rare or unseen level" if self.pooled else "an unseen level", listing(self.levels, 3)

    @property
    def expects_unfamiliar(self) -> bool:
        return self.pooled


def _normalised(text: str) -> str:
    """Return the text without differences of case, spacing, Unicode form or a final period."""
    return fold(text).removesuffix(".")


def _too_varied(text: pd.Series[str]) -> bool:
    """Return whether text has too many distinct values to be a category, as ids and free text have."""
    counts = text.value_counts()
    n = counts.sum()
    mostly_distinct = len(counts) > max(5, n / 2)
    thinly_spread = len(counts) > n / 5 or counts.iloc[:MAX_LEVELS].sum() < n / 4
    return bool(mostly_distinct or (len(counts) > MAX_LEVELS and thinly_spread))
