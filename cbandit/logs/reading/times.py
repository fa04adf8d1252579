"""When each decision was made."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats
from cbandit.tables.columns import numbers
from cbandit.tables.encoding.column import TIME_NAME
from cbandit.tables.outcomes import refuse_rows

DAY = 86_400
_EPOCH = pd.Timestamp(0, tz="UTC")


@dataclass(frozen=True)
class Times:
    column: str
    values: Floats  # (n,), with NaN for blanks
    calendar: bool  # seconds since 1970 in UTC, and not the user's own numbers, such as weeks
    named: bool = False  # by the user, as the time of the decisions

    def label(self, value: float) -> str:
        if not self.calendar:
            return f"{value:.10g}"
        brief = np.ptp(self.values) < 7 * DAY and (self.values % DAY).any()
        return (_EPOCH + pd.Timedelta(seconds=value)).strftime("%Y-%m-%d %H:%M" if brief else "%Y-%m-%d")


def read_times(column: pd.Series) -> Times:
    """Dates, or numbers. What is neither is NaN."""
    name = str(column.name)
    if not pd.api.types.is_numeric_dtype(column):
        codes, distinct = column.astype("str").factorize()
        return Times(name, np.append(_seconds(pd.Series(distinct)), np.nan)[codes], calendar=True)
    values = numbers(column)
    for unit in (1, 1e3):
        if TIME_NAME.search(name) and 1e9 * unit < np.nanmedian(values) < 4e9 * unit:
            return Times(name, values / unit, calendar=True)
    return Times(name, values, calendar=False)


def named_times(column: pd.Series) -> Times:
    remedy = "Give every row a number, or a date such as 2026-11-16 or 2026-11-16 14:30."
    refuse_rows(column, column.isna().to_numpy(), "the time is missing", remedy)
    times = read_times(column)
    unread = np.isnan(times.values)
    refuse_rows(column, unread, f"{column.iloc[unread.argmax()]!r} is not a date", remedy)
    return replace(times, named=True)


def unasked_times(dates: Mapping[str, Times]) -> tuple[Times | None, list[str]]:
    """The first date with no blanks by which the file is sorted, and what to tell the user."""
    whole = [times for times in dates.values() if not np.isnan(times.values).any()]
    for times in whole:
        if (np.diff(times.values) >= 0).all():
            return times, [
                f"The rows are in the order of {times.column}, which is taken as each decision's time."
            ]
    advice = (
        "If {!r} is when each decision was made, give it as --time (environment.time) to test for change."
    )
    return None, [advice.format(times.column) for times in whole[:1]]


def _seconds(texts: pd.Series[str]) -> Floats:
    """Day first or month first: the order that reads more of them and, in a tie, puts them closer together."""

    def read(pattern: str | None, dayfirst: bool = False) -> Floats:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            moments = pd.to_datetime(texts, format=pattern, dayfirst=dayfirst, errors="coerce", utc=True)
        return np.asarray((moments - _EPOCH).dt.total_seconds(), np.float64)

    def faults(seconds: Floats) -> tuple[int, float]:
        known = seconds[~np.isnan(seconds)]
        return len(seconds) - len(known), float(np.ptp(known)) if len(known) else 0.0

    best = read("ISO8601")
    for pattern in (None, "mixed"):  # one pattern, guessed from the first, is far quicker than one for each
        if np.isnan(best).any():
            best = min(best, read(pattern), read(pattern, dayfirst=True), key=faults)
    return best
