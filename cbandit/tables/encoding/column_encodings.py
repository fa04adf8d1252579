"""One column's values as features, for a whole column (`write`) and for one value (`put`).

Ordinary values need no pandas, so the modules that load it are imported only where they are used.
"""

import math
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.wording import fold

if TYPE_CHECKING:
    import pandas as pd

FAR_OUT = 3  # standard deviations beyond the fitted range
UNSEEN, BLANK = -1, -2
WHOLE = re.compile(r"(-?\d{1,30})([.,]0{1,2})?")


@dataclass(frozen=True)
class Notation:
    """How the fitted file wrote its values."""

    decimal: str | None = None  # for the numbers that can be read both ways, such as 1,234
    missing: tuple[str, ...] = ()  # its own words and codes for a missing value

    @cached_property
    def codes(self) -> frozenset[object]:
        """`missing`, with each number also by its value."""
        return frozenset((*self.missing, *map(_value, self.missing))) - {None}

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
class Number:
    """A standardised column. Missing values take the median, and wild ones the nearer end of the range."""

    column: str
    fill: float
    mean: float
    sd: float  # 0 if the column has one value, so that only the flag tells rows apart
    low: float  # the range of the fitted values, wild ones aside
    high: float
    floor: float  # values beyond these are wild
    ceiling: float
    flagged: bool  # a feature marks missing values, since the fitted rows had some
    wild_flagged: bool  # a feature marks wild values, since the fitted rows had enough to learn from
    notation: Notation = Notation()

    @cached_property
    def features(self) -> tuple[str, ...]:
        kept = {"": self.sd > 0, "=(missing)": self.flagged, "=(wild)": self.wild_flagged}
        return tuple(self.column + suffix for suffix in kept if kept[suffix])

    @property
    def binary(self) -> bool:
        return {self.low, self.high} <= {0, 1}

    def read(self, value: Any) -> float:
        """One value as a finite number, or NaN if it is missing."""
        if isinstance(value, str):
            number = self._read_text(value.strip())
        else:
            try:
                number = float(value)
            except TypeError, ValueError:
                if not _is_blank(value):
                    raise InputError(f"{value!r} is not a number.") from None
                return math.nan
            except OverflowError:
                number = math.inf
        if number in self.notation.codes:
            return math.nan
        if math.isinf(number):
            raise InputError("the value is infinite. Correct it, or list it under environment.read.missing.")
        return number

    def _read_text(self, text: str) -> float:
        if not text or text in self.notation.codes:
            return math.nan
        if self.notation.decimal != "," or "." not in text:
            with suppress(ValueError):
                return float(text)

        import pandas as pd

        from cbandit.tables.columns import TRUTH
        from cbandit.tables.reading.numerals import NO_NUMBER

        if text.lower() in NO_NUMBER:
            return math.nan
        if self.binary and text.lower() in TRUTH:
            return TRUTH[text.lower()]
        texts = pd.Series([text], dtype="str")
        if not math.isnan(number := float(self.notation.parse(texts)[0])):
            return number
        if not math.isnan(Notation(".").parse(texts)[0]):
            raise InputError(f"{text!r} may have a decimal mark or a thousands mark. Write it with neither.")
        raise InputError(f"{text!r} is not a number. Correct it, or list it under environment.read.missing.")

    def read_column(self, column: pd.Series) -> Floats:
        """As `read` of each value."""
        import pandas as pd

        from cbandit.tables.outcomes import read_distinct

        if pd.api.types.is_any_real_numeric_dtype(column) or pd.api.types.is_bool_dtype(column):
            values = column.to_numpy(np.float64, copy=True, na_value=np.nan)
        elif isinstance(column.dtype, pd.StringDtype):
            values = self.notation.parse(column.astype("str"))
        else:
            values = np.full(len(column), np.nan)
        if codes := [code for code in self.notation.codes if not isinstance(code, str)]:
            values[np.isin(values, np.array(codes, np.float64))] = np.nan
        if (unread := ~np.isfinite(values) & column.notna().to_numpy()).any():
            places, found = read_distinct(column[unread], self.read)
            values[unread] = np.array(found)[places]
        return values

    def put(self, value: Any, out: Floats, start: int) -> None:
        number = self.read(value)
        if number != number:
            number = self.fill
            if self.flagged:
                out[start + (self.sd > 0)] = 1
        elif not self.floor <= number <= self.ceiling:
            number = min(max(number, self.low), self.high)
            if self.wild_flagged:
                out[start + len(self.features) - 1] = 1
        if self.sd:
            out[start] = (number - self.mean) / self.sd

    def write(self, column: pd.Series, out: Floats) -> None:
        values = self.read_column(column)
        missing, wild = np.isnan(values), self.is_wild(values)
        values[missing], values[wild] = self.fill, values[wild].clip(self.low, self.high)
        if self.sd:
            out[:, 0] = (values - self.mean) / self.sd
        if self.flagged:
            out[:, int(self.sd > 0)] = missing
        if self.wild_flagged:
            out[:, -1] = wild

    def is_wild(self, values: Floats) -> Bools:
        return (values < self.floor) | (values > self.ceiling)

    def blank(self, column: pd.Series) -> Bools:
        return np.isnan(self.read_column(column))

    def unfamiliar(self, column: pd.Series) -> Bools:
        """Far-out values. Division by a unit stays near a range's end, so a tenth of its start is far too."""
        values = self.read_column(column)
        bottom = max(self.low - FAR_OUT * self.sd, self.low / 10 if self.low > 0 else -math.inf)
        far = (values < bottom) | (values > self.high + FAR_OUT * self.sd)
        return far & ~self.is_wild(values) if self.wild_flagged else far


@dataclass(frozen=True)
class Category:
    """A column of 0 or 1 for each level. Unseen levels join the rare ones, or are 0 throughout."""

    column: str
    levels: tuple[str, ...]
    pooled: bool
    flagged: bool
    literal: bool  # declared a category, so that a word such as NA is a level like any other
    notation: Notation = Notation()

    @cached_property
    def features(self) -> tuple[str, ...]:
        levels = self.levels + ("(other)",) * self.pooled + ("(missing)",) * self.flagged
        return tuple(f"{self.column}={level}" for level in levels)

    @cached_property
    def numbered(self) -> bool:
        return 2 * sum(_value(level) is not None for level in self.levels) > len(self.levels)

    @cached_property
    def _places(self) -> dict[object, int]:
        return {level: place for place, level in enumerate(self.levels)} | {None: BLANK, "": BLANK}

    @cached_property
    def _aliases(self) -> dict[object, int]:
        """The levels by their folded names and their values, where those tell them apart."""
        from cbandit.tables.columns import TRUTH

        truths = TRUTH | {"1": 1.0, "0": 0.0}
        names = list(map(_plain, self.levels))
        if not truths.keys() >= set(names):  # among other levels, N and 0 are no answers to a question
            truths = {word: truth for word, truth in TRUTH.items() if len(word) > 1}
        pairs: set[tuple[object, int]] = set()
        for place, (level, name) in enumerate(zip(self.levels, names, strict=True)):
            pairs |= {(name, place), (truths.get(name, _value(level)), place)}
            if name in truths:
                pairs |= {(word, place) for word in truths if truths[word] == truths[name]}
        claims = Counter(alias for alias, _ in pairs)
        return {alias: place for alias, place in pairs if claims[alias] == 1 and alias is not None}

    def read(self, value: Any) -> int:
        """One value's place among the levels, or UNSEEN, or BLANK."""
        try:
            if (place := self._places.get(value)) is not None:
                return place
        except TypeError:
            raise InputError(f"{value!r} is not a single value.") from None
        if _is_blank(value) or value in self.notation.codes:
            return BLANK
        if isinstance(value, int | float | np.number | np.bool_):
            return self._aliases.get(value, UNSEEN)

        from cbandit.tables.reading.numerals import MISSING, NO_NUMBER

        text = str(value).strip()
        if (place := self._places.get(text)) is not None:
            return place
        if (text in MISSING and not self.literal) or not self.notation.codes.isdisjoint((text, _value(text))):
            return BLANK
        if (place := self._aliases.get(_plain(text))) is not None:
            return place
        if whole := WHOLE.fullmatch(text):  # a spreadsheet turns 007 into 7, and pandas 7 into 7.0
            return self._aliases.get(int(whole[1]), UNSEEN)
        return BLANK if self.numbered and text.lower() in NO_NUMBER else UNSEEN

    def read_column(self, column: pd.Series) -> Ints:
        """As `read` of each value."""
        codes, distinct = column.factorize()
        return np.array([*map(self.read, distinct.tolist()), BLANK], np.int64).take(codes)

    @cached_property
    def _hot(self) -> list[int]:
        """The feature that each place sets, or -1. BLANK and UNSEEN count from the end."""
        blank = len(self.features) - 1 if self.flagged else -1
        return [*range(len(self.levels)), blank, len(self.levels) if self.pooled else -1]

    def put(self, value: Any, out: Floats, start: int) -> None:
        if (hot := self._hot[self.read(value)]) >= 0:
            out[start + hot] = 1

    def write(self, column: pd.Series, out: Floats) -> None:
        hot = np.array(self._hot)[self.read_column(column)]
        out[np.flatnonzero(hot >= 0), hot[hot >= 0]] = 1

    def blank(self, column: pd.Series) -> Bools:
        return np.asarray(self.read_column(column) == BLANK)

    def unfamiliar(self, column: pd.Series) -> Bools:
        """Unseen levels, and those that were pooled."""
        return np.asarray(self.read_column(column) == UNSEEN)


def _is_blank(value: object) -> bool:
    """None, or any library's NaN. pandas' NA has no truth value, even when compared with itself."""
    try:
        return value is None or bool(value != value)
    except TypeError:
        return True
    except ValueError:  # an array
        return False


def _plain(text: str) -> str:
    return fold(text).removesuffix(".")


def _value(text: str) -> float | None:
    """The number that a level or a code spells, if any. A long id stays an exact integer."""
    if whole := WHOLE.fullmatch(text):
        return int(whole[1])
    return float(text.replace(",", ".")) if re.fullmatch(r"[-+]?\d*[.,]?\d+", text) else None
