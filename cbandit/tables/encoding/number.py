"""A column of numbers."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np

from cbandit.core.arrays import Bools, Floats
from cbandit.core.errors import InputError
from cbandit.core.state import NOT_FINITE
from cbandit.tables.encoding.column import (
    ID_NAME,
    RARE,
    SERIAL_NAME,
    TIME_NAME,
    ColumnEncoding,
    LeftOut,
    Notation,
    is_blank,
)
from cbandit.tables.encoding.wild import fences, ordinary_values

if TYPE_CHECKING:
    import pandas as pd

FAR_OUT = 3  # standard deviations beyond the fitted range
_SHRUNK = 10  # a batch whose largest value is this many times smaller than a usual one is in another unit


@dataclass(frozen=True)
class Number(ColumnEncoding):
    """A standardised column. Missing values take the median, and wild ones the nearer end of the range."""

    fill: float
    mean: float
    sd: float  # 0 if the column has one value, so that only the flag tells rows apart
    low: float  # the range of the fitted values, wild ones aside
    high: float
    floor: Annotated[float, NOT_FINITE]  # values beyond these are wild
    ceiling: Annotated[float, NOT_FINITE]
    wild_flagged: bool  # a feature marks wild values, since the fitted rows had enough to learn from

    reads_numbers: ClassVar[bool] = True

    @classmethod
    def fit(cls, name: str, column: pd.Series) -> Self | LeftOut | None:
        import pandas as pd

        from cbandit.tables.columns import numbers

        if not pd.api.types.is_numeric_dtype(column):
            return None
        values = numbers(column)
        known = values[~np.isnan(values)]
        is_unix_time = any(((1e9 * unit < known) & (known < 4e9 * unit)).all() for unit in (1, 1e3))
        if is_unix_time and TIME_NAME.search(name):
            return LeftOut.DATES
        if (known == np.round(known)).all():
            if _is_counter(name, known):
                return LeftOut.IDS
            if ID_NAME.search(name):  # a store's number is its name
                return None
        return cls._from_values(name, values)

    @classmethod
    def _from_values(cls, name: str, values: Floats) -> Self:
        missing = np.isnan(values)
        ordinary = ordinary_values(values[~missing])
        low, high = float(ordinary[0]), float(ordinary[-1])
        wild = (values < low) | (values > high)
        fill = float(np.median(values[~missing & ~wild]))
        size = max(abs(low), abs(high)) or 1.0  # squares of the values themselves may overflow
        filled = np.where(missing, fill, values).clip(low, high) / size
        floor, ceiling = fences(low, high, len(ordinary))
        return cls(
            column=name,
            flagged=bool(missing.any()),
            notation=Notation(),
            fill=fill,
            mean=float(filled.mean() * size),
            sd=float(filled.std() * size),
            low=low,
            high=high,
            floor=floor,
            ceiling=ceiling,
            wild_flagged=bool(wild.sum() >= RARE),
        )

    def fitting_notes(self, column: pd.Series) -> list[str]:
        from cbandit.tables.reading.numerals import spell

        values = self.read_column(column)
        if not (wild := self.is_wild(values)).any():
            return []
        others = f", and {wild.sum() - 1:,} more" if wild.sum() > 1 else ""
        return [
            f"Wild value in {self.column}: {spell(values[wild][0])} in row {column.index[wild][0]}{others}. The rest "
            f"run from {self.low:.10g} to {self.high:.10g}, so it counts as the nearer of those. If it stands for "
            "unknown, list it under environment.read.missing."
        ]

    @property
    def steps(self) -> list[str]:
        return ["standardised"] + (["blanks filled with the median and flagged"] if self.flagged else [])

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
                if not is_blank(value):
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

    def encode_one(self, value: Any, out: Floats) -> None:
        number = self.read(value)
        if number != number:
            number = self.fill
            if self.flagged:
                out[int(self.sd > 0)] = 1
        elif not self.floor <= number <= self.ceiling:
            number = min(max(number, self.low), self.high)
            if self.wild_flagged:
                out[-1] = 1
        if self.sd:
            out[0] = (number - self.mean) / self.sd

    def encode_many(self, column: pd.Series, out: Floats) -> None:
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

    def tidied(self, column: pd.Series) -> pd.Series:
        import pandas as pd

        return pd.Series(self.read_column(column), column.index, name=column.name)

    def raw_value(self, value: Any) -> object:
        return None if math.isnan(number := self.read(value)) else number

    def decode(self, features: Floats) -> list[Any]:
        values = np.full(len(features), self.mean)
        if self.sd:  # rounded, so that an age of 34 is not just over 34
            values = np.round(self.mean + self.sd * features[:, 0], 9 - math.floor(math.log10(self.sd)))
        missing = features[:, int(self.sd > 0)] > 0.5 if self.flagged else np.zeros(len(values), bool)
        return [None if gone else value for value, gone in zip(values.tolist(), missing, strict=True)]

    @cached_property
    def familiar_range(self) -> tuple[float, float]:
        """Values in a larger unit stay close to zero, so a tenth of a positive minimum is unfamiliar too."""
        bottom = max(self.low - FAR_OUT * self.sd, self.low / 10 if self.low > 0 else -math.inf)
        return bottom, self.high + FAR_OUT * self.sd

    def _is_far(self, values: Floats) -> Bools:
        bottom, top = self.familiar_range
        far = (values < bottom) | (values > top)
        return far & ~self.is_wild(values) if self.wild_flagged else far

    def is_unfamiliar(self, value: Any) -> bool:
        return bool(self._is_far(np.array(self.read(value))))

    def unfamiliar(self, column: pd.Series) -> Bools:
        return self._is_far(self.read_column(column))

    def describe_unfamiliar(self) -> tuple[str, str]:
        return "a far-out value", f"{self.low:.10g} to {self.high:.10g}"

    def looks_shrunk(self, column: pd.Series) -> bool:
        sizes = np.abs(self.read_column(column))
        sizes = sizes[sizes > 0]
        return bool(2 * len(sizes) > len(column) and sizes.min() < sizes.max() < abs(self.fill) / _SHRUNK)


def _is_counter(name: str, whole: Floats) -> bool:
    """Whether whole numbers are ids: they never repeat, where n measurements over a span s have n²/2s ties."""
    from cbandit.tables.reading.layout import UNNAMED

    n = len(whole)
    if n < 5 or len(np.unique(whole)) < n:
        return False
    span = np.ptp(whole) + 1
    return bool(UNNAMED.fullmatch(name) or SERIAL_NAME.search(name) or span == n or n * n / (2 * span) > 10)
