"""Encodes a column of durations, such as one date less another, as a number."""

import math
import re
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.errors import InputError
from cbandit.core.state import require
from cbandit.tables.encoding.column import MISSING, LeftOut, Requests, is_blank
from cbandit.tables.encoding.number import Number

if TYPE_CHECKING:
    import pandas as pd

SECONDS_IN = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}

_AMOUNT = r"\d+(?:\.\d+)?"
_CLOCK = re.compile(rf"(?P<sign>[-+]?)(?P<hours>\d+):(?P<minutes>\d\d)(?::(?P<seconds>{_AMOUNT}))?")
# As pandas and Python write a timedelta: "3 days 04:00:00" and "-1 day, 23:00:00". Only the days have the sign.
_DAYS_AND_CLOCK = re.compile(rf"(-?{_AMOUNT}) days?(?:,? (.+))?")
_ISO = re.compile(
    rf"(?P<sign>-?)P(?=.)(?:(?P<days>-?{_AMOUNT})D)?"
    rf"(?:T(?:(?P<hours>{_AMOUNT})H)?(?:(?P<minutes>{_AMOUNT})M)?(?:(?P<seconds>{_AMOUNT})S)?)?"
)
_SPELT = re.compile(  # "2 hours", "1h 30m"
    rf"(?P<sign>-?)(?=\d)(?:(?P<days>{_AMOUNT}) ?d(?:ays?)?,? ?)?(?:(?P<hours>{_AMOUNT}) ?h(?:(?:ou)?rs?)?,? ?)?"
    rf"(?:(?P<minutes>{_AMOUNT}) ?m(?:in(?:ute)?s?)?,? ?)?(?:(?P<seconds>{_AMOUNT}) ?s(?:ec(?:ond)?s?)?)?"
)
# 12:30 may be a time of day, 5m a length and 30s an age. They are durations beside a clearer one, or by this name.
_DOUBTFUL = re.compile(rf"[\d:.]+|{_AMOUNT} ?[dhms]")
_DURATION_NAME = re.compile(
    r"duration|elapsed|tenure|wait|spent|since|delay|latency|dwell|runtime", re.IGNORECASE
)


@dataclass(frozen=True)
class Duration(Number):
    """The encoding of a duration, as a `Number` of `unit`. A bare number is refused, since its unit is unknown."""

    unit: str  # a key of SECONDS_IN: the largest in which the median is 1 or more

    reads_numbers: ClassVar[bool] = False

    @classmethod
    def fit(cls, name: str, column: pd.Series, requests: Requests) -> Self | LeftOut | None:
        if column.dtype != "str" and column.dtype.kind != "m":
            return None
        if _seconds(column.loc[column.notna()].iloc[0]) is None:
            return None
        places, distinct = column.factorize()
        seconds = list(map(_seconds, distinct))
        if None in seconds:
            return None
        if all(_DOUBTFUL.fullmatch(str(cell)) for cell in distinct) and not _DURATION_NAME.search(name):
            return None
        values = np.array([*seconds, math.nan])[places]
        usual = np.nanmedian(np.abs(values))
        unit = next((unit for unit, length in SECONDS_IN.items() if usual >= length), "seconds")
        return cls(**vars(Number.from_values(name, values / SECONDS_IN[unit])), unit=unit)

    def check(self) -> None:
        require(self.unit in SECONDS_IN)

    @property
    def label(self) -> str:
        return f"{self.column} in {self.unit}"

    @property
    def steps(self) -> list[str]:
        return [f"a duration in {self.unit}", *super().steps]

    @property
    def summaries(self) -> list[str]:
        return ["Durations, taken as numbers"]

    def read(self, value: Any) -> float:
        if is_blank(value) or (
            isinstance(value, str) and value.strip() in ("", "NaT", *MISSING, *self.notation.missing)
        ):
            return math.nan
        seconds = _seconds(value)
        if seconds is None:
            raise InputError(
                f"{value!r} is not a duration. Give a timedelta, or text such as '3 days 04:00:00'."
            )
        return seconds / SECONDS_IN[self.unit]

    def read_column(self, column: pd.Series) -> Floats:
        from cbandit.tables.outcomes import read_distinct

        places, values = read_distinct(column, self.read)
        return np.array([*values, math.nan])[places]

    def tidied(self, column: pd.Series) -> pd.Series:
        return column.mask(np.isnan(self.read_column(column)))

    def raw_value(self, value: Any) -> object:
        return None if math.isnan(amount := self.read(value)) else timedelta(**{self.unit: amount})

    def decode(self, features: Floats) -> list[Any]:
        return [
            None if amount is None else timedelta(**{self.unit: amount})
            for amount in super().decode(features)
        ]

    def describe_unfamiliar(self) -> tuple[str, str]:
        return "a far-out duration", f"{self.low:.4g} to {self.high:.4g} {self.unit}"


def _seconds(value: object) -> float | None:
    """Return the seconds in a timedelta, or in text that spells a duration. Anything else gives None."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    if not isinstance(value, str):
        return None
    text = value.strip()
    days = 0.0
    if (match := _DAYS_AND_CLOCK.fullmatch(text)) and match[2]:
        days = float(match[1])
        text = match[2]
    match = _CLOCK.fullmatch(text) or _ISO.fullmatch(text) or _SPELT.fullmatch(text)
    if match is None:
        return None
    amounts = match.groupdict()
    total = sum(float(amounts.get(unit) or 0) * length for unit, length in SECONDS_IN.items())
    return days * SECONDS_IN["days"] + (-total if match["sign"] == "-" else total)
