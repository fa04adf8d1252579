"""A table's columns as the numbers that policies see.

An encoder is a tree of plain values that needs nothing of the table it was fitted on.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING, Annotated, Any, Self, get_args

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.errors import InputError
from cbandit.core.state import SCRATCH
from cbandit.tables.encoding.category import Category
from cbandit.tables.encoding.column import LeftOut, Notation
from cbandit.tables.encoding.number import Number

if TYPE_CHECKING:
    import pandas as pd

MAX_VALUES = 500_000_000  # 4 GB of contexts
_LARGEST = 1e38  # any NumPy float can be compared with it


AnyEncoding = Number | Category
"""The kinds of column, in the order in which they are tried."""


def fit_column(name: str, column: pd.Series) -> AnyEncoding | LeftOut:
    """A column's encoding, or the reason for leaving it out."""
    from cbandit.tables.reading.stored import holds_lists  # not at the top, since it needs pandas

    if column.isna().all():
        return LeftOut.EMPTY
    if column.nunique(dropna=False) == 1:
        return LeftOut.CONSTANT
    if holds_lists(column):
        return LeftOut.LISTS
    kinds: tuple[type[AnyEncoding], ...] = get_args(AnyEncoding)
    return next(found for kind in kinds if (found := kind.fit(name, column)))


@dataclass(frozen=True)
class Encoder:
    """Fitted once on a table's contexts, and then the same for any rows."""

    parts: tuple[AnyEncoding, ...]
    left_out: dict[str, LeftOut]  # why each other column is not a feature
    notes: Annotated[tuple[str, ...], SCRATCH] = ()  # not saved, since they may quote cells

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> Self:
        parts = []
        left_out = defaultdict(list)
        for name in frame.columns:
            if isinstance(part := fit_column(name, frame[name]), LeftOut):
                left_out[part].append(name)
            else:
                parts.append(part)
        numbers = [part for part in parts if isinstance(part, Number)]
        categories = [part for part in parts if isinstance(part, Category)]
        done = {
            "Standardised": [part.column for part in numbers],
            "One-hot encoded": [part.column for part in categories],
            "Numbers taken as categories": [part.column for part in categories if part.numbered],
            "Rare levels pooled": [part.column for part in categories if part.pooled],
            "Missing values filled and flagged": [part.column for part in parts if part.flagged],
        } | {f"Left out as {reason}": names for reason, names in left_out.items()}
        notes = [f"{what}: {', '.join(names)}." for what, names in done.items() if names]
        notes += [note for part in parts for note in part.fitting_notes(frame[part.column])]
        reasons = {name: reason for reason, names in left_out.items() for name in names}
        return cls(tuple(parts), reasons, tuple(notes))

    @classmethod
    def fit_listing(cls, frame: pd.DataFrame, is_no_id: Callable[[str], bool]) -> Self:
        """For rows that may list each value once, which in a table would mark a column as ids."""
        import pandas as pd

        first = cls.fit(frame)
        spared = [name for name, why in first.left_out.items() if why is LeftOut.IDS and is_no_id(name)]
        if not spared:
            return first
        kept = frame[[name for name in frame.columns if name in (*first.columns, *spared)]]
        again = cls.fit(pd.concat([kept, kept]))
        others = {name: why for name, why in first.left_out.items() if name not in spared}
        return replace(again, left_out=others | again.left_out)

    def with_notation(self, notation: Notation) -> Self:
        """The encoder for raw values that are written so."""
        return replace(self, parts=tuple(replace(part, notation=notation) for part in self.parts))

    @property
    def notation(self) -> Notation:
        return self.parts[0].notation if self.parts else Notation()

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The source columns that were kept."""
        return tuple(part.column for part in self.parts)

    @cached_property
    def features(self) -> tuple[str, ...]:
        return tuple(feature for part in self.parts for feature in part.features)

    @cached_property
    def _layout(self) -> tuple[tuple[AnyEncoding, int], ...]:
        """Each part, and the place of its first feature."""
        starts = accumulate((len(part.features) for part in self.parts), initial=0)
        return tuple(zip(self.parts, starts, strict=False))

    def encode(self, frame: pd.DataFrame) -> Floats:
        """(rows, features). The frame's columns are found by name, and others are ignored."""
        if len(frame) * len(self.features) > MAX_VALUES:
            raise InputError(
                f"{len(frame):,} rows of {len(self.features):,} features are more than the limit of "
                f"{MAX_VALUES:,} values. Drop some columns, or use a sample of the rows."
            )
        out = np.zeros((len(frame), len(self.features)))
        for (part, start), name in zip(self._layout, self.find(tuple(frame.columns)), strict=True):
            part.encode_many(frame[name], out[:, start : start + len(part.features)])
        return out

    def encode_row(self, row: Mapping[str, Any]) -> Floats:
        """(features,), as `encode` would give for this row."""
        out = self.encode_familiar_row(row)
        return self._encode_any_row(row) if out is None else out

    def encode_familiar_row(self, row: Mapping[str, Any]) -> Floats | None:
        """`encode_row` in a few microseconds, or None unless every value is familiar and written as in training."""
        if not self._has_quick_path:
            return None
        out = np.zeros(len(self.features))
        cells: Any = out.data
        try:  # a call for each column would take longer than the rest of a choice
            for name, start, low, high, mean, sd in self._usual_numbers:
                if not low <= (value := row[name]) <= high:
                    return None
                cells[start] = (float(value) - mean) / sd
            for name, places in self._usual_levels:
                cells[places[row[name]]] = 1.0
        except LookupError, TypeError, ValueError, ArithmeticError:
            return None
        return out

    @cached_property
    def _has_quick_path(self) -> bool:
        return len(self._usual_numbers) + len(self._usual_levels) == len(self.parts)

    @cached_property
    def _usual_numbers(self) -> list[tuple[str, int, float, float, float, float]]:
        """Each numeric column's range of values that need only be standardised."""
        usual = []
        for part, start in self._layout:
            if isinstance(part, Number):
                low = max(part.floor, part.familiar_range[0], -_LARGEST)
                high = min(part.ceiling, part.familiar_range[1], _LARGEST)
                for code in part.notation.codes:
                    if isinstance(code, int | float):
                        below = code < part.mean
                        low, high = (max(low, code + 1), high) if below else (low, min(high, code - 1))
                usual.append((part.column, start, low, high, part.mean, part.sd))
        return usual

    @cached_property
    def _usual_levels(self) -> list[tuple[str, dict[object, int]]]:
        """Each category's levels as they were spelt in training, with their features."""
        return [
            (part.column, {level: start + place for place, level in enumerate(part.levels)})
            for part, start in self._layout
            if isinstance(part, Category)
        ]

    def _encode_any_row(self, row: Mapping[str, object]) -> Floats:
        out = np.zeros(len(self.features))
        for (part, start), name in zip(self._layout, self.find(tuple(row)), strict=False):
            try:
                part.encode_one(row[name], out[start : start + len(part.features)])
            except InputError as error:
                raise InputError(f"Column {name!r}: {error}") from None
        return out

    def find(self, names: tuple[Hashable, ...]) -> tuple[Any, ...]:
        """For each of `columns`, the one among these names that stands for it."""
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
