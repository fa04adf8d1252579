"""Reads the dates or numbers that say when each decision was made."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats
from cbandit.tables.columns import numbers
from cbandit.tables.encoding.column import TIME_NAME
from cbandit.tables.outcomes import refuse_rows

DAY = 86_400  # in seconds
_EPOCH = pd.Timestamp(0, tz="UTC")


@dataclass(frozen=True)
class Times:
    """A column of times, as numbers."""

    column: str
    values: Floats  # (n,), with NaN for blanks
    calendar: bool  # true for seconds since 1970 in UTC, false for the user's own numbers, such as weeks
    named: bool = False  # whether the user named this column as the time of the decisions

    def label(self, value: float) -> str:
        """Format a time. The time of day is shown only if the column has times of day and spans under a week."""
        if not self.calendar:
            return f"{value:.10g}"
        with_clock = np.ptp(self.values) < 7 * DAY and (self.values % DAY).any()
        return (_EPOCH + pd.Timedelta(seconds=value)).strftime("%Y-%m-%d %H:%M" if with_clock else "%Y-%m-%d")


def read_times(column: pd.Series) -> Times:
    """Read a column of dates or numbers. A cell that is neither becomes NaN."""
    name = str(column.name)
    if not pd.api.types.is_numeric_dtype(column):
        codes, distinct = column.astype("str").factorize()
        return Times(name, np.append(_seconds(pd.Series(distinct)), np.nan)[codes], calendar=True)
    values = numbers(column)
    # Numbers are Unix times, in seconds or milliseconds, if the name suggests it and they fall in about 2001 to 2096.
    for unit in (1, 1e3):
        if TIME_NAME.search(name) and 1e9 * unit < np.nanmedian(values) < 4e9 * unit:
            return Times(name, values / unit, calendar=True)
    return Times(name, values, calendar=False)


def named_times(column: pd.Series) -> Times:
    """Read the column that the user named as the time. Refuse a cell that is blank or is not a date or a number."""
    remedy = "Give every row a number, or a date such as 2026-11-16 or 2026-11-16 14:30."
    refuse_rows(column, column.isna().to_numpy(), "the time is missing", remedy)
    times = read_times(column)
    unread = np.isnan(times.values)
    refuse_rows(column, unread, f"{column.iloc[unread.argmax()]!r} is not a date", remedy)
    return replace(times, named=True)


def detect_times(dates: Mapping[str, Times]) -> tuple[Times | None, list[str]]:
    """Take as the time the first date column that has no blanks and by which the file is sorted, if there is one.

    Also returns notes for the user.
    """
    complete = [times for times in dates.values() if not np.isnan(times.values).any()]
    for times in complete:
        if (np.diff(times.values) >= 0).all():
            return times, [
                f"The rows are in the order of {times.column}, which is taken as each decision's time."
            ]
    advice = "If {!r} is when each decision was made, give it as --time to test for change."
    return None, [advice.format(times.column) for times in complete[:1]]


def _seconds(texts: pd.Series[str]) -> Floats:
    """Parse dates as seconds since 1970, with NaN for what cannot be read.

    ISO 8601 is tried first. Of day first and month first, the order that reads more dates wins. In a tie, the one
    that puts them closer together does.
    """

    def read(pattern: str | None, dayfirst: bool = False) -> Floats:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            moments = pd.to_datetime(texts, format=pattern, dayfirst=dayfirst, errors="coerce", utc=True)
        return np.asarray((moments - _EPOCH).dt.total_seconds(), np.float64)

    def unread_and_span(seconds: Floats) -> tuple[int, float]:
        known = seconds[~np.isnan(seconds)]
        return len(seconds) - len(known), float(np.ptp(known)) if len(known) else 0.0

    best = read("ISO8601")
    # One pattern, guessed from the first date, is far quicker than "mixed", which guesses one for each date.
    for pattern in (None, "mixed"):
        if np.isnan(best).any():
            best = min(best, read(pattern), read(pattern, dayfirst=True), key=unread_and_span)
    return best
