"""Encodes a column of numbers as a standardised feature, with flags for missing values and extreme outliers."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np

from cbandit.core.arrays import Bools, Floats
from cbandit.core.errors import InputError
from cbandit.core.features import Feature, Kind
from cbandit.core.state import NOT_FINITE
from cbandit.tables.encoding.column import (
    ID_NAME,
    RARE,
    SERIAL_NAME,
    TIME_NAME,
    ColumnEncoding,
    LeftOut,
    Notation,
    Requests,
    is_blank,
)
from cbandit.tables.encoding.identifiers import is_persons_own_id
from cbandit.tables.encoding.wild import fences, ordinary_values

if TYPE_CHECKING:
    import pandas as pd

FAR_OUT = 3  # a value this many standard deviations beyond the fitted range is unfamiliar
# A batch seems to be in another unit if its largest value is this many times smaller than the fitted median.
_SHRINK_FACTOR = 10


@dataclass(frozen=True)
class Number(ColumnEncoding):
    """The encoding of a numeric column: its standardised value, and then any flags for missing and wild values.

    Missing values take the median. Wild values, which are extreme outliers (see wild.py), are winsorised to the
    nearer end of the ordinary range.
    """

    fill: float  # the median, which replaces missing values
    mean: float
    sd: float  # 0 if the column has one value, and then only the flags are features
    low: float  # the range of the fitted values, wild ones aside
    high: float
    floor: Annotated[float, NOT_FINITE]  # values beyond these are wild
    ceiling: Annotated[float, NOT_FINITE]
    wild_flagged: bool  # a feature marks wild values, since the fitted rows had enough to learn from

    reads_numbers: ClassVar[bool] = True

    @classmethod
    def fit(cls, name: str, column: pd.Series, requests: Requests) -> Self | LeftOut | None:
        import pandas as pd

        from cbandit.tables.columns import numbers

        if not pd.api.types.is_numeric_dtype(column):
            return None
        values = numbers(column)
        known = values[~np.isnan(values)]
        if holds_unix_times(name, known):
            return LeftOut.DATES
        if (known == np.round(known)).all():
            if name not in requests.examples and _looks_like_ids(name, known):
                return LeftOut.IDS
            # Numbers such as a store_id are names, so the column is a category.
            if ID_NAME.search(name) or is_persons_own_id(name):
                return None
        return cls.from_values(name, values)

    @classmethod
    def from_values(cls, name: str, values: Floats) -> Self:
        """Fit the encoding to a column's numbers, with NaN for the missing ones."""
        missing = np.isnan(values)
        ordinary = ordinary_values(values[~missing])
        low, high = float(ordinary[0]), float(ordinary[-1])
        wild = (values < low) | (values > high)
        fill = float(np.median(values[~missing & ~wild]))
        scale = max(abs(low), abs(high)) or 1.0  # squares of the values themselves may overflow
        filled = np.where(missing, fill, values).clip(low, high) / scale
        floor, ceiling = fences(low, high, len(ordinary))
        return cls(
            column=name,
            flagged=bool(missing.any()),
            notation=Notation(),
            fill=fill,
            mean=float(filled.mean() * scale),
            sd=float(filled.std() * scale),
            low=low,
            high=high,
            floor=floor,
            ceiling=ceiling,
            wild_flagged=bool(wild.sum() >= RARE),
        )

    def fitting_notes(self, column: pd.Series) -> list[str]:
        from cbandit.tables.reading.numerals import spell

        values = self.read_column(column)
        wild = self.is_wild(values)
        if not wild.any():
            return []
        others = f", and {wild.sum() - 1:,} more" if wild.sum() > 1 else ""
        return [
            f"Wild value in {self.column}: {spell(values[wild][0])} in row {column.index[wild][0]}{others}. The rest "
            f"run from {self.low:.10g} to {self.high:.10g}, so it counts as the nearer of those. If it stands for "
            "unknown, list it under environment.read.missing."
        ]

    @property
    def label(self) -> str:
        """What a rule calls its value."""
        return self.column

    @property
    def steps(self) -> list[str]:
        return ["standardised"] + (["blanks filled with the median and flagged"] if self.flagged else [])

    @property
    def summaries(self) -> list[str]:
        return ["Standardised"]

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        is_present = {"": self.sd > 0, "=(missing)": self.flagged, "=(wild)": self.wild_flagged}
        return tuple(
            Feature(self.column + suffix, self.column, Kind.FLAG if suffix else Kind.NUMBER)
            for suffix in is_present
            if is_present[suffix]
        )

    @property
    def binary(self) -> bool:
        """Whether both ends of the fitted range are 0 or 1. Words such as yes and no are then read as numbers."""
        return {self.low, self.high} <= {0, 1}

    def read(self, value: Any) -> float:
        """Read one value as a finite number, or as NaN if it is missing. Anything else raises InputError."""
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
        """Parse text as a number or a missing value, trying `float` first so that most text needs no pandas."""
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
        number = float(self.notation.parse(texts)[0])
        if not math.isnan(number):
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
        # Cells that gave no finite number go through `read`, which knows more spellings and refuses the rest.
        unread = ~np.isfinite(values) & column.notna().to_numpy()
        if unread.any():
            places, numbers = read_distinct(column[unread], self.read)
            values[unread] = np.array(numbers)[places]
        return values

    def encode_one(self, value: Any, out: Floats) -> None:
        number = self.read(value)
        if number != number:  # NaN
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
        missing = np.isnan(values)
        wild = self.is_wild(values)
        values[missing] = self.fill
        values[wild] = values[wild].clip(self.low, self.high)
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
        if self.sd:  # rounded, so that an age of 34 does not come back as 34.00000000000001
            values = np.round(self.mean + self.sd * features[:, 0], 9 - math.floor(math.log10(self.sd)))
        missing = features[:, int(self.sd > 0)] > 0.5 if self.flagged else np.zeros(len(values), bool)
        return [
            None if is_missing else value for value, is_missing in zip(values.tolist(), missing, strict=True)
        ]

    @cached_property
    def familiar_range(self) -> tuple[float, float]:
        """The lowest and the highest familiar value: the fitted range, widened by FAR_OUT standard deviations.

        Values in a larger unit, such as kilometres for metres, are close to zero and could fall within that range.
        So if the fitted minimum is positive, anything below a tenth of it is unfamiliar too.
        """
        bottom = max(self.low - FAR_OUT * self.sd, self.low / 10 if self.low > 0 else -math.inf)
        return bottom, self.high + FAR_OUT * self.sd

    def _is_far_out(self, values: Floats) -> Bools:
        """Return a mask of the values outside `familiar_range`, except wild ones if those have their own flag."""
        bottom, top = self.familiar_range
        far = (values < bottom) | (values > top)
        return far & ~self.is_wild(values) if self.wild_flagged else far

    def is_unfamiliar(self, value: Any) -> bool:
        return bool(self._is_far_out(np.array(self.read(value))))

    def unfamiliar(self, column: pd.Series) -> Bools:
        return self._is_far_out(self.read_column(column))

    def describe_unfamiliar(self) -> tuple[str, str]:
        return "a far-out value", f"{self.low:.10g} to {self.high:.10g}"

    @property
    def description(self) -> str:
        return self.describe_unfamiliar()[1]

    def looks_shrunk(self, column: pd.Series) -> bool:
        sizes = np.abs(self.read_column(column))
        sizes = sizes[sizes > 0]
        return bool(
            2 * len(sizes) > len(column) and sizes.min() < sizes.max() < abs(self.fill) / _SHRINK_FACTOR
        )


def holds_unix_times(name: str, values: Floats) -> bool:
    """Return whether a column is named like a time, and holds seconds or milliseconds from 2001 to 2096."""
    in_range = any(((1e9 * unit < values) & (values < 4e9 * unit)).all() for unit in (1, 1e3))
    return in_range and bool(TIME_NAME.search(name))


def _looks_like_ids(name: str, whole: Floats) -> bool:
    """Return whether a column of whole numbers holds ids and not measurements.

    Ids never repeat. They must also have a name like an id's or none, be consecutive, or be too dense for the lack
    of ties to be chance: n measurements over a span s are expected to have n² / 2s ties (the birthday problem).
    """
    from cbandit.tables.reading.layout import UNNAMED

    n = len(whole)
    if n < 5 or len(np.unique(whole)) < n:
        return False
    span = np.ptp(whole) + 1
    expected_ties = n * n / (2 * span)
    return bool(UNNAMED.fullmatch(name) or SERIAL_NAME.search(name) or span == n or expected_ties > 10)
