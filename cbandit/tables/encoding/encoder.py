"""Encodes a table's columns as the numeric contexts that policies see.

An encoder holds only plain values, and keeps no reference to the table that it was fitted on.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING, Annotated, Any, Self, get_args

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.errors import InputError
from cbandit.core.features import Feature, Layout
from cbandit.core.state import SCRATCH
from cbandit.tables.encoding.category import Category
from cbandit.tables.encoding.column import NO_REQUESTS, LeftOut, Notation, Requests
from cbandit.tables.encoding.factor import Factor
from cbandit.tables.encoding.number import Number

if TYPE_CHECKING:
    import pandas as pd

MAX_VALUES = 500_000_000  # 4 GB of contexts
_LARGEST = 1e38  # a bound that fits in a float32, so that any NumPy float can be compared with it


AnyEncoding = Number | Factor | Category
"""The kinds of column, in the order in which they are tried."""


def fit_column(name: str, column: pd.Series, requests: Requests = NO_REQUESTS) -> AnyEncoding | LeftOut:
    """Fit the first kind of encoding that suits a column, or return the reason for leaving the column out."""
    from cbandit.tables.reading.stored import holds_lists  # not at the top, since it needs pandas

    if column.isna().all():
        return LeftOut.EMPTY
    if column.nunique(dropna=False) == 1:
        return LeftOut.CONSTANT
    if holds_lists(column):
        return LeftOut.LISTS
    kinds: tuple[type[AnyEncoding], ...] = get_args(AnyEncoding)
    return next(found for kind in kinds if (found := kind.fit(name, column, requests)))


@dataclass(frozen=True)
class Encoder:
    """Turns rows into feature vectors. It is fitted once, on a table's contexts, and never changes afterwards."""

    parts: tuple[AnyEncoding, ...]  # the encoding of each column that is kept
    left_out: dict[str, LeftOut]  # why each other column is not a feature
    notes: Annotated[tuple[str, ...], SCRATCH] = ()  # not saved, since they may quote cells

    @classmethod
    def fit(cls, frame: pd.DataFrame, requests: Requests = NO_REQUESTS) -> Self:
        """Fit an encoding to each column, with notes for the user on what was done to which."""
        parts = []
        left_out = defaultdict(list)
        for name in frame.columns:
            if isinstance(part := fit_column(name, frame[name], requests), LeftOut):
                left_out[part].append(name)
            else:
                parts.append(part)
        columns_by_step = defaultdict(list)
        for part in parts:
            for heading in part.summaries:
                columns_by_step[heading].append(part.column)
        columns_by_step["Missing values filled and flagged"] = [part.column for part in parts if part.flagged]
        columns_by_step |= {f"Left out as {reason}": names for reason, names in left_out.items()}
        notes = [f"{step}: {', '.join(names)}." for step, names in columns_by_step.items() if names]
        notes += [note for part in parts for note in part.fitting_notes(frame[part.column])]
        reasons = {name: reason for reason, names in left_out.items() for name in names}
        return cls(tuple(parts), reasons, tuple(notes))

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
        for (part, start), name in zip(self._starts, self.find(tuple(frame.columns)), strict=True):
            part.encode_many(frame[name], out[:, start : start + len(part.features)])
        return out

    def encode_row(self, row: Mapping[str, Any]) -> Floats:
        """Encode one row as a (features,) array, with the same result as `encode`."""
        out = self.encode_familiar_row(row)
        return self._encode_any_row(row) if out is None else out

    def encode_familiar_row(self, row: Mapping[str, Any]) -> Floats | None:
        """Encode one row in a few microseconds, if every value is familiar and written as in training.

        Returns None otherwise. This is the fast path of `encode_row`.
        """
        if not self._has_quick_path:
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
        except LookupError, TypeError, ValueError, ArithmeticError:
            return None
        return out

    @cached_property
    def _has_quick_path(self) -> bool:
        """Whether every column is of a kind that `encode_familiar_row` handles."""
        return len(self._quick_numbers) + len(self._quick_levels) == len(self.parts)

    @cached_property
    def _quick_numbers(self) -> list[tuple[str, int, float, float, float, float]]:
        """For each numeric column: its name, its feature's index, low, high, its mean and its standard deviation.

        Values from low to high need only be standardised. None is wild, unfamiliar or a code for a missing value.
        """
        entries = []
        for part, start in self._starts:
            if isinstance(part, Number):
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
        for (part, start), name in zip(self._starts, self.find(tuple(row)), strict=False):
            try:
                part.encode_one(row[name], out[start : start + len(part.features)])
            except InputError as error:
                raise InputError(f"Column {name!r}: {error}") from None
        return out

    def find(self, names: tuple[Hashable, ...]) -> tuple[Any, ...]:
        """Match each of `columns` to one of these names, ignoring case and spacing. A missing column is refused."""
        return _find(self.columns, names)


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
