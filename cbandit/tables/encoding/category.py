"""One-hot encodes a categorical column, such as one of cities."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.features import Feature, Kind
from cbandit.core.wording import fold, listing
from cbandit.tables.encoding.column import (
    ID_NAME,
    MISSING,
    RARE,
    WHOLE,
    ColumnEncoding,
    LeftOut,
    Notation,
    Requests,
    is_blank,
    spelt_number,
)
from cbandit.tables.encoding.identifiers import PERSONAL, why_no_category

if TYPE_CHECKING:
    import pandas as pd

MAX_LEVELS = 50  # the most levels that get a flag each. The rest share one
_MOST_LEVELS_KEPT = 100_000
# What `Category.read` returns in place of a level's index.
UNSEEN = -1
BLANK = -2
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?|\d\d?[- ]{MONTH}[- ]\d\d(\d\d)?"
    rf"|{MONTH} \d\d?, \d{{4}})([T ,].*)?"
)


@dataclass(frozen=True)
class Category(ColumnEncoding):
    """The one-hot encoding of a column: a feature for each level, then any for rare levels and for missing values.

    An unseen level counts as a rare one if rare levels were pooled. Otherwise all its features are 0.
    """

    levels: tuple[str, ...]
    pooled: bool  # some levels have no feature of their own, and share the feature `(other)`
    literal: bool  # the column was declared categorical, so a word such as NA is a level like any other

    @classmethod
    def fit(cls, name: str, column: pd.Series, requests: Requests) -> Category | LeftOut:
        """Fit the encoding to a column that no other kind takes, unless it holds dates, ids or free text.

        The MAX_LEVELS commonest levels come first, in natural order. Any others follow, for a `Factor` to use.
        """
        import pandas as pd

        from cbandit.tables.columns import natural_order, refuse_stray_words
        from cbandit.tables.reading.numerals import spell

        declared = isinstance(column.dtype, pd.CategoricalDtype)
        if pd.api.types.is_numeric_dtype(column):
            codes, distinct = column.factorize()
            spelt = pd.array([spell(number) for number in distinct], "str").take(codes, allow_fill=True)
            column = pd.Series(spelt, column.index, name=column.name)
        text = column.astype("str")
        present = text.dropna()
        counts = present.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        is_example = name in requests.examples
        fewest_rows = 1 if is_example else min(RARE, len(text) / 100)
        if not declared:
            if holds_dates(counts):
                return LeftOut.DATES
            if not ID_NAME.search(name):
                refuse_stray_words(present)
            reason = why_no_category(name, counts, is_example)
            if reason is LeftOut.FREE_TEXT or (reason and name not in requests.named):
                return reason
            if reason and not is_example:  # ids that the user asked for, each of which has few rows
                fewest_rows = 2
        common = counts[counts >= fewest_rows].head(_MOST_LEVELS_KEPT)
        personal = np.array([bool(PERSONAL.search(level)) for level in common.index], bool)
        if 2 * common[personal].sum() > common.sum() or (common.empty and not declared):
            return LeftOut.IDS
        levels = common.index[~personal]
        return Category(
            column=name,
            flagged=bool(text.isna().any()),
            notation=Notation(),
            levels=(*natural_order(levels[:MAX_LEVELS]), *levels[MAX_LEVELS:]),
            pooled=min(len(levels), MAX_LEVELS) < len(counts),
            literal=declared,
        )

    @property
    def steps(self) -> list[str]:
        done = {"one-hot encoded": True, "rare levels pooled": self.pooled, "blanks flagged": self.flagged}
        return [step for step in done if done[step]]

    @property
    def summaries(self) -> list[str]:
        done = {
            "One-hot encoded": True,
            "Numbers taken as categories": self.numbered,
            "Rare levels pooled": self.pooled,
        }
        return [heading for heading in done if done[heading]]

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        levels = list(self.levels)
        if self.pooled:
            levels.append("(other)")
        if self.flagged:
            levels.append("(missing)")
        return tuple(Feature(f"{self.column}={level}", self.column, Kind.FLAG) for level in levels)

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

        from cbandit.tables.reading.numerals import NO_NUMBER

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

    def settings_by_level(self) -> dict[object, tuple[int, float]]:
        """Return, for each level as training spelt it, the feature that it sets and the value."""
        return {level: (place, 1.0) for place, level in enumerate(self.levels)}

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
    def description(self) -> str:
        return self.describe_unfamiliar()[1]

    @property
    def expects_unfamiliar(self) -> bool:
        return self.pooled


def holds_dates(counts: pd.Series[int]) -> bool:
    """Return whether nine rows in ten hold a date, given the rows of each distinct text."""
    return bool(counts[counts.index.str.fullmatch(DATE)].sum() > 0.9 * counts.sum())


def _normalised(text: str) -> str:
    """Return the text without differences of case, spacing, Unicode form or a final period."""
    return fold(text).removesuffix(".")
