"""Encodes a date as its weekday, its hour and its season, and as the time from it to a log's decision.

A date is used only if the user names it, since it may have been recorded after the decision.
"""

import calendar
import math
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cbandit.core.arrays import Bools, Floats
from cbandit.core.errors import InputError
from cbandit.core.features import Feature, Kind
from cbandit.core.state import require
from cbandit.tables.encoding.category import DATE, holds_dates
from cbandit.tables.encoding.column import MISSING, ColumnEncoding, LeftOut, Notation, Requests, is_blank
from cbandit.tables.encoding.number import Number, holds_unix_times

if TYPE_CHECKING:
    import pandas as pd

DAY = 86_400  # in seconds
YEAR = 365.2425 * DAY
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_FIRST_WEEKDAY = 3  # 1970 began on a Thursday
_SHORTEST_SEASON = 60 * DAY  # dates that span less than this show no season
_DATE = re.compile(DATE)
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})(.*)")
# Each cycle's period in seconds, and its harmonics. The second of a day tells noon and midnight from dawn and dusk.
_CYCLES = {"hour": (DAY, (1, 2)), "season": (YEAR, (1,))}


@dataclass(frozen=True)
class Date(ColumnEncoding):
    """The encoding of a date: weekday flags, waves for the hour and the season, any flag for blanks, and `since`.

    The weekday and the hour are those on the clock as written, in the value's own time zone. Unix times are in UTC.
    A part that the fitted dates did not vary in has no features. The column of a log's time has none at all, unless it
    was named: it is then there only for other dates' `since`.
    """

    day_first: bool  # 01/02/2026 is in February
    has_weekday: bool
    cycles: tuple[str, ...]  # the keys of _CYCLES that have features
    since: Number | None  # encodes the days from this date to the one in the column `until`
    until: str | None

    @classmethod
    def fit(cls, name: str, column: pd.Series, requests: Requests) -> Self | LeftOut | None:
        if name not in requests.named or not (reader := cls.reader(name, column)):
            return None
        clock = reader._read_both(column)[1]
        known = clock[~np.isnan(clock)]
        varies = {"hour": np.ptp(known % DAY) > 0, "season": np.ptp(known) >= _SHORTEST_SEASON}
        return replace(
            reader,
            flagged=len(known) < len(clock),
            has_weekday=bool(np.ptp(known // DAY % 7)),
            cycles=tuple(cycle for cycle in _CYCLES if varies[cycle]),
        )

    @classmethod
    def reader(cls, name: str, column: pd.Series) -> Self | None:
        """Return an encoding that reads the column and gives no features, or None if it holds no dates."""
        import pandas as pd

        if pd.api.types.is_numeric_dtype(column):
            is_dates = holds_unix_times(name, column.dropna().to_numpy(np.float64))
            return cls(name, False, Notation(), False, False, (), None, None) if is_dates else None
        counts = column.dropna().astype("str").value_counts()
        if not holds_dates(counts):
            return None
        return cls(name, False, Notation(), _is_day_first(counts.index), False, (), None, None)

    def counting_to(self, clock: Date, frame: pd.DataFrame) -> Self:
        """Return a copy that also gives the days from this date to the one that `clock` reads, if those vary."""
        days = self.days_to(clock, frame[self.column], frame[clock.column])
        if np.isnan(days).all() or np.nanmin(days) == np.nanmax(days):
            return self
        since = Number.from_values(f"days since {self.column}", days)
        return replace(self, since=replace(since, flagged=False), until=clock.column)

    def days_to(self, clock: Date, dates: pd.Series, times: pd.Series) -> Floats:
        return (clock.read_column(times) - self.read_column(dates)) / DAY

    def check(self) -> None:
        require(set(self.cycles) <= set(_CYCLES) and (self.since is None) == (self.until is None))

    @property
    def steps(self) -> list[str]:
        parts = [*["weekday"] * self.has_weekday, *self.cycles]
        if self.until:
            parts.append(f"days before {self.until}")
        return [f"a date, as its {', '.join(parts)}" if parts else "the time that other dates are counted to"]

    @property
    def summaries(self) -> list[str]:
        return [self.steps[0].replace("a date, as its", "Dates, taken as their")] if self.features else []

    @cached_property
    def _waves(self) -> list[tuple[str, int, float]]:
        """The cycle, the harmonic and the phase of each wave, which is cos(harmonic × angle - phase)."""
        return [
            (cycle, k, phase)
            for cycle in self.cycles
            for k in _CYCLES[cycle][1]
            for phase in (0, math.pi / 2)
        ]

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        name = self.column
        features = [Feature(f"{name}={day}", name, Kind.FLAG) for day in _WEEKDAYS if self.has_weekday]
        features += [
            Feature(f"{name}[{cycle} {'sin' if phase else 'cos'} {k}]", name)
            for cycle, k, phase in self._waves
        ]
        if self.flagged:
            features.append(Feature(f"{name}=(missing)", name, Kind.FLAG))
        if self.since:
            features += [Feature(feature, name, feature.kind) for feature in self.since.features]
        return tuple(features)

    def describe_wave(self, feature: str, low: float, high: float) -> str:
        """Word the condition low < wave ≤ high on one of its features, as the hours or the months that meet it."""
        cycle, k, phase = self._waves[self.features.index(feature) - len(_WEEKDAYS) * self.has_weekday]
        labels = [f"{hour}:00" for hour in range(24)] if cycle == "hour" else list(calendar.month_name)[1:]
        # An hour is judged at its start, since many columns hold whole hours, and a month at its middle.
        turns = (np.arange(len(labels)) + (cycle != "hour") / 2) / len(labels)
        values = np.cos(2 * np.pi * k * turns - phase)
        inside = (low + 1e-9 < values) & (values <= high + 1e-9)
        firsts = np.flatnonzero(inside & ~np.roll(inside, 1))
        lasts = np.flatnonzero(inside & ~np.roll(inside, -1))
        if not len(firsts):
            return (
                f"{self.column} is at about any {cycle}"
                if inside.all()
                else f"{self.column} is at a rare {cycle}"
            )
        lasts = np.roll(lasts, -int(lasts[0] < firsts[0]))
        runs = [
            labels[a] if a == b else f"{labels[a]} to {labels[b]}" for a, b in zip(firsts, lasts, strict=True)
        ]
        return f"{self.column} is about {' or '.join(runs)}"

    def read(self, value: Any) -> datetime | None:
        """Return one value as a datetime, or None if it is missing."""
        if is_blank(value):
            return None
        if isinstance(value, datetime):
            return value
        if isinstance(value, date):
            return datetime.combine(value, time())
        if isinstance(value, int | float | np.integer | np.floating):
            if value in self.notation.codes:
                return None
            for unit in (1, 1e3):
                if 1e9 * unit < value < 4e9 * unit:
                    return datetime.fromtimestamp(float(value) / unit, UTC)
        elif isinstance(value, str | np.datetime64):
            text = str(value).strip()
            if text in ("", "NaT", *MISSING) or text in self.notation.codes:
                return None
            if text.replace(".", "", 1).isdecimal():
                return self.read(float(text))
            if moment := _parsed(text, self.day_first):
                return moment
        raise InputError(f"{value!r} is not a date. Write one such as 2026-11-16 or 2026-11-16 14:30.")

    def seconds(self, value: Any) -> tuple[float, float]:
        """Return a value's seconds since 1970, in UTC and on its own clock. Both are NaN if it is missing."""
        if (moment := self.read(value)) is None:
            return math.nan, math.nan
        clock = moment.replace(tzinfo=UTC).timestamp()
        return clock - (offset.total_seconds() if (offset := moment.utcoffset()) else 0), clock

    def _read_both(self, column: pd.Series) -> Floats:
        """Return `seconds` for every row, (2, n)."""
        from cbandit.tables.outcomes import read_distinct

        places, pairs = read_distinct(column, self.seconds)
        return np.array([*pairs, (math.nan, math.nan)])[places].T

    def read_column(self, column: pd.Series) -> Floats:
        return np.asarray(self._read_both(column)[0])

    def encode_one(self, value: Any, out: Floats) -> None:
        self._encode_clock(np.array(self.seconds(value)[1:]), out[None])

    def encode_many(self, column: pd.Series, out: Floats) -> None:
        self._encode_clock(self._read_both(column)[1], out)

    def _encode_clock(self, clock: Floats, out: Floats) -> None:
        """Write all features but those of `since`, which the encoder writes because they need a second column."""
        rows = np.flatnonzero(~np.isnan(clock))
        start = len(_WEEKDAYS) * self.has_weekday
        if self.has_weekday:
            out[rows, (clock[rows] // DAY + _FIRST_WEEKDAY).astype(np.int64) % 7] = 1
        for feature, (cycle, k, phase) in enumerate(self._waves, start):
            period = _CYCLES[cycle][0]
            out[rows, feature] = np.cos(2 * np.pi * k * (clock[rows] % period) / period - phase)
        if self.flagged:
            out[:, start + len(self._waves)] = np.isnan(clock)

    def tidied(self, column: pd.Series) -> pd.Series:
        return column.mask(np.isnan(self.read_column(column)))

    def raw_value(self, value: Any) -> object:
        return self.read(value)

    def decode(self, features: Floats) -> list[Any]:
        return [None] * len(features)  # the features do not tell the year

    def is_unfamiliar(self, value: Any) -> bool:
        return False  # later dates are what a policy is for

    def unfamiliar(self, column: pd.Series) -> Bools:
        return np.zeros(len(column), bool)

    def describe_unfamiliar(self) -> tuple[str, str]:
        return "an unusual date", "other dates"


def _parsed(text: str, day_first: bool) -> datetime | None:
    """Parse a date, or return None. The common forms need no pandas."""
    iso = text.removesuffix(" UTC")
    if match := _YEAR_LAST.fullmatch(iso):
        day, month = (match[1], match[2]) if day_first else (match[2], match[1])
        if int(month) > 12:  # the other order would be a silent guess
            return None
        iso = f"{match[3]}-{month:0>2}-{day:0>2}{match[4]}"
    with suppress(ValueError):
        return datetime.fromisoformat(iso)
    if not _DATE.fullmatch(text):
        return None

    import pandas as pd

    with suppress(ValueError), warnings.catch_warnings(action="ignore", category=UserWarning):
        return pd.to_datetime(iso, dayfirst=day_first and not iso[:4].isdecimal()).to_pydatetime(warn=False)
    return None


def _is_day_first(texts: pd.Index[str]) -> bool:
    """Return whether dates such as 01/02/2026 put the day first.

    A field above 12 settles it. Otherwise the day is the field with more values, which puts the dates closer together.
    """
    fields = texts.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]\d\d").dropna().astype(int)
    first, second = (((fields[place] > 12).sum(), fields[place].nunique()) for place in (0, 1))
    return bool(first > second)
