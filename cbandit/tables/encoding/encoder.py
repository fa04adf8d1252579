"""Encodes a table's columns as the numeric contexts that policies see.

An encoder holds only plain values, and keeps no reference to the table that it was fitted on.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING, Annotated, Any, Self, get_args

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.errors import InputError
from cbandit.core.features import Feature, Layout
from cbandit.core.state import SCRATCH, require
from cbandit.tables.encoding.category import Category
from cbandit.tables.encoding.column import NO_REQUESTS, LeftOut, Notation, Requests
from cbandit.tables.encoding.date import DAY, Date
from cbandit.tables.encoding.duration import Duration
from cbandit.tables.encoding.factor import Factor
from cbandit.tables.encoding.number import Number
from cbandit.tables.encoding.text import Text
from cbandit.tables.encoding.vector import Vector

if TYPE_CHECKING:
    import pandas as pd

MAX_VALUES = 500_000_000  # 4 GB of contexts
_LARGEST = 1e38  # a bound that fits in a float32, so that any NumPy float can be compared with it


AnyEncoding = Text | Vector | Date | Duration | Number | Factor | Category
"""The kinds of column, in the order in which they are tried."""


def fit_column(name: str, column: pd.Series, requests: Requests = NO_REQUESTS) -> AnyEncoding | LeftOut:
    """Fit the first kind of encoding that suits a column, or return the reason for leaving the column out."""
    if column.isna().all():
        return LeftOut.EMPTY
    may_vary_later = requests.will_learn and name in requests.text
    if not may_vary_later and column.head(100).nunique(dropna=False) == 1 == column.nunique(dropna=False):
        return LeftOut.CONSTANT
    kinds: tuple[type[AnyEncoding], ...] = get_args(AnyEncoding)
    fitted = next(found for kind in kinds if (found := kind.fit(name, column, requests)))
    if fitted is LeftOut.FREE_TEXT and name in requests.named:
        return fit_column(name, column, replace(requests, text=[name]))
    return fitted


@dataclass(frozen=True)
class Encoder:
    """Turns rows into feature vectors. It is fitted to a table's contexts, and never sees a reward."""

    parts: tuple[AnyEncoding, ...]  # the encoding of each column that is kept
    left_out: dict[str, LeftOut]  # why each other column is not a feature
    notes: Annotated[tuple[str, ...], SCRATCH] = ()  # not saved, since they may quote cells

    @classmethod
    def fit(cls, frame: pd.DataFrame, requests: Requests = NO_REQUESTS) -> Self:
        """Fit an encoding to each column, with notes for the user on what was done to which."""
        fitted = {name: fit_column(name, frame[name], requests) for name in frame.columns}
        notes: list[str] = []
        if requests.time is not None:
            frame = frame.assign(**{str(requests.time.name): requests.time})
            fitted, notes = _with_times_since(fitted, frame, str(requests.time.name))
        clocks = {part.until for part in fitted.values() if isinstance(part, Date)}
        for name, part in fitted.items():
            if isinstance(part, Date) and not part.features and name not in clocks:
                fitted[name] = LeftOut.CONSTANT
        parts = tuple(part for part in fitted.values() if not isinstance(part, LeftOut))
        left_out = {name: reason for name, reason in fitted.items() if isinstance(reason, LeftOut)}

        columns_by_step = defaultdict(list)
        for part in parts:
            for heading in part.summaries:
                columns_by_step[heading].append(part.column)
        columns_by_step["Missing values filled and flagged"] = [part.column for part in parts if part.flagged]
        notes = [f"{step}: {', '.join(names)}." for step, names in columns_by_step.items() if names] + notes
        for reason in dict.fromkeys(left_out.values()):
            names = [name for name in left_out if left_out[name] is reason]
            notes += filter(None, [f"Left out as {reason}: {', '.join(names)}.", reason.remedy])
        notes += [note for part in parts for note in part.fitting_notes(frame[part.column])]
        return cls(parts, left_out, tuple(notes))

    @property
    def date_columns(self) -> list[str]:
        """The columns that hold dates, whether they were kept or left out."""
        kept = [part.column for part in self.parts if isinstance(part, Date)]
        return [*(name for name, reason in self.left_out.items() if reason is LeftOut.DATES), *kept]

    @cached_property
    def texts(self) -> tuple[Text, ...]:
        """The encodings of its columns of free text."""
        return tuple(part for part in self.parts if isinstance(part, Text))

    def with_texts(self, change: Callable[[Text], Text]) -> Self:
        """Return a copy with a change made to the encoding of each text, or itself if none changes."""
        parts = tuple(change(part) if isinstance(part, Text) else part for part in self.parts)
        return self if all(map(operator.is_, parts, self.parts, strict=True)) else replace(self, parts=parts)

    def check(self) -> None:
        readers = {part.column for part in self.parts if isinstance(part, Date)}
        require(all(part.until in (None, *readers) for part in self.parts if isinstance(part, Date)))

    def with_durations_as_numbers(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the source columns with each duration as a number of its unit, for checks that order or bin values."""
        durations = [part for part in self.parts if isinstance(part, Duration)]
        return frame.assign(**{part.column: part.read_column(frame[part.column]) for part in durations})

    def one_hot(self) -> Self:
        """Return a copy that gives flags in place of each factor's code, as `OneHot` does for encoded contexts."""
        parts = tuple(part.one_hot if isinstance(part, Factor) else part for part in self.parts)
        return replace(self, parts=parts)

    def with_notation(self, notation: Notation) -> Self:
        """Return a copy that reads raw values with this decimal mark and these codes for a missing value."""
        return replace(self, parts=tuple(replace(part, notation=notation) for part in self.parts))

    @property
    def notation(self) -> Notation:
        return self.parts[0].notation if self.parts else Notation()

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The source columns that were kept."""
        return tuple(part.column for part in self.parts)

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """The features' names, each of which also tells its column and its kind."""
        return tuple(feature for part in self.parts for feature in part.features)

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.features)

    @cached_property
    def _starts(self) -> tuple[tuple[AnyEncoding, int], ...]:
        """Each column's encoding, and the index of its first feature."""
        starts = accumulate((len(part.features) for part in self.parts), initial=0)
        return tuple(zip(self.parts, starts, strict=False))

    def encode(self, frame: pd.DataFrame) -> Floats:
        """Encode a frame as a (rows, features) array. Columns are found by name, and extra ones are ignored."""
        if len(frame) * len(self.features) > MAX_VALUES:
            raise InputError(
                f"{len(frame):,} rows of {len(self.features):,} features are more than the limit of "
                f"{MAX_VALUES:,} values. Drop some columns, or use a sample of the rows."
            )
        out = np.zeros((len(frame), len(self.features)))
        names = dict(zip(self.columns, self.find(tuple(frame.columns)), strict=True))
        for part, start in self._starts:
            part.encode_many(frame[names[part.column]], out[:, start : start + len(part.features)])
        for date, clock, since, features in self._times_since:
            import pandas as pd

            days = date.days_to(clock, frame[names[date.column]], frame[names[clock.column]])
            since.encode_many(pd.Series(days), out[:, features])
        return out

    @cached_property
    def _times_since(self) -> list[tuple[Date, Date, Number, slice]]:
        """For each date with a time since: it, the date that it counts to, the days' encoding, and their features."""
        dates = {part.column: part for part in self.parts if isinstance(part, Date)}
        found = []
        for part, start in self._starts:
            if isinstance(part, Date) and part.since and part.until:
                stop = start + len(part.features)
                found.append(
                    (part, dates[part.until], part.since, slice(stop - len(part.since.features), stop))
                )
        return found

    def encode_row(self, row: Mapping[str, Any]) -> Floats:
        """Encode one row as a (features,) array, with the same result as `encode`."""
        out = self.encode_familiar_row(row)
        return self._encode_any_row(row) if out is None else out

    def encode_familiar_row(self, row: Mapping[str, Any]) -> Floats | None:
        """Encode one row in a few microseconds, if every value is familiar and written as in training.

        Returns None otherwise. This is the fast path of `encode_row`.
        """
        if self._times_since:
            return None
        out = np.zeros(len(self.features))
        cells: Any = out.data
        # The encodings are inlined, since a call for each column would take longer than the rest of a decision.
        try:
            for name, start, low, high, mean, sd in self._quick_numbers:
                if not low <= (value := row[name]) <= high:
                    return None
                cells[start] = (float(value) - mean) / sd
            for name, start, settings in self._quick_levels:
                offset, value = settings[row[name]]
                cells[start + offset] = value
            for part, features in self._other_parts:
                part.encode_one(value := row[part.column], out[features])
                if part.is_unfamiliar(value):
                    return None
        except LookupError, TypeError, ValueError, ArithmeticError:
            return None
        return out

    @cached_property
    def _other_parts(self) -> list[tuple[AnyEncoding, slice]]:
        """The encodings that `encode_familiar_row` calls and does not inline, with their features."""
        return [
            (part, slice(start, start + len(part.features)))
            for part, start in self._starts
            if type(part) is not Number and not isinstance(part, Category)
        ]

    @cached_property
    def _quick_numbers(self) -> list[tuple[str, int, float, float, float, float]]:
        """For each numeric column: its name, its feature's index, low, high, its mean and its standard deviation.

        Values from low to high need only be standardised. None is wild, unfamiliar or a code for a missing value.
        """
        entries = []
        for part, start in self._starts:
            if type(part) is Number:
                low = max(part.floor, part.familiar_range[0], -_LARGEST)
                high = min(part.ceiling, part.familiar_range[1], _LARGEST)
                for code in part.notation.codes:
                    if isinstance(code, int | float):
                        if code < part.mean:
                            low = max(low, code + 1)
                        else:
                            high = min(high, code - 1)
                entries.append((part.column, start, low, high, part.mean, part.sd))
        return entries

    @cached_property
    def _quick_levels(self) -> list[tuple[str, int, dict[object, tuple[int, float]]]]:
        """For each categorical column: its name, its first feature's index, and its `settings_by_level`."""
        return [
            (part.column, start, part.settings_by_level())
            for part, start in self._starts
            if isinstance(part, Category)
        ]

    def _encode_any_row(self, row: Mapping[str, object]) -> Floats:
        out = np.zeros(len(self.features))
        names = dict(zip(self.columns, self.find(tuple(row)), strict=True))
        for part, start in self._starts:
            name = names[part.column]
            try:
                part.encode_one(row[name], out[start : start + len(part.features)])
            except InputError as error:
                raise InputError(f"Column {name!r}: {error}") from None
        for date, clock, since, features in self._times_since:
            seconds = clock.seconds(row[names[clock.column]])[0] - date.seconds(row[names[date.column]])[0]
            since.encode_one(seconds / DAY, out[features])
        return out

    def find(self, names: tuple[Hashable, ...]) -> tuple[Any, ...]:
        """Match each of `columns` to one of these names, ignoring case and spacing. A missing column is refused."""
        return _find(self.columns, names)


def _with_times_since(
    fitted: dict[str, AnyEncoding | LeftOut], frame: pd.DataFrame, time: str
) -> tuple[dict[str, AnyEncoding | LeftOut], list[str]]:
    """Give each date the days from it to the column `time`, which then has to be read too. Also returns notes."""
    clock = fitted.get(time) or Date.reader(time, frame[time])
    dates = [part for name, part in fitted.items() if isinstance(part, Date) and name != time]
    if not isinstance(clock, Date) or not dates:
        return fitted, []
    dates = [date.counting_to(clock, frame) for date in dates]
    notes = [
        f"{date.column} is over a day later than {time} in {later:,} rows. If it was not known when the decision "
        "was made, take it out of the features."
        for date in dates
        if (later := np.sum(date.days_to(clock, frame[date.column], frame[time]) < -1))
    ]
    needed = [*dates, clock] if any(date.until for date in dates) else dates
    return fitted | {date.column: date for date in needed}, notes


def refuse_idle_embedding(requests: Requests, *encoders: Encoder) -> None:
    """Refuse an embedding model that none of these encoders uses, since no column is taken as text."""
    if requests.embedding and not any(encoder.texts for encoder in encoders):
        raise InputError(
            "embedding: no column is used as text, so there is nothing to embed. Name one with --text."
        )


@lru_cache(maxsize=256)
def _find(wanted: tuple[str, ...], names: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    if set(wanted) <= set(names):
        return wanted

    import pandas as pd

    from cbandit.tables.columns import find_column

    given = {str(name): name for name in names}
    header = pd.DataFrame(columns=list(given))
    return tuple(
        given[find_column(header, name, "A feature is missing from the new rows")] for name in wanted
    )
