"""A table's columns as the numbers that policies see.

An encoder is a tree of plain values that needs nothing of the table it was fitted on.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.errors import InputError
from cbandit.tables.encoding.column_encodings import Category as Category
from cbandit.tables.encoding.column_encodings import Notation as Notation
from cbandit.tables.encoding.column_encodings import Number as Number

if TYPE_CHECKING:
    import pandas as pd

MAX_VALUES = 500_000_000  # 4 GB of contexts
_LARGEST = 1e38  # any NumPy float can be compared with it


@dataclass(frozen=True)
class Encoder:
    """Fitted once on a table's contexts, and then the same for any rows."""

    parts: tuple[Number | Category, ...]
    notes: tuple[str, ...]
    omissions: tuple[tuple[str, str], ...]  # a column, and why it was left out

    @classmethod
    def fit(cls, frame: pd.DataFrame) -> Self:
        from cbandit.tables.encoding.column_fitting import fit_column, wild_note

        parts = []
        left_out = defaultdict(list)
        for name in frame.columns:
            if isinstance(part := fit_column(name, frame[name]), str):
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
        notes += filter(None, (wild_note(part, frame[part.column]) for part in numbers))
        omissions = tuple((name, reason) for reason, names in left_out.items() for name in names)
        return cls(tuple(parts), tuple(notes), omissions)

    @classmethod
    def fit_listing(cls, frame: pd.DataFrame, is_no_id: Callable[[str], bool]) -> Self:
        """For rows that may list each value once, which in a table would mark a column as ids."""
        import pandas as pd

        first = cls.fit(frame)
        spared = [name for name, why in first.omissions if why == "ids" and is_no_id(name)]
        if not spared:
            return first
        kept = frame[[name for name in frame.columns if name in (*first.columns, *spared)]]
        again = cls.fit(pd.concat([kept, kept]))
        others = tuple(omission for omission in first.omissions if omission[0] not in spared)
        return replace(again, omissions=others + again.omissions)

    def with_notation(self, notation: Notation) -> Self:
        """The encoder for raw values that are written so."""
        return replace(self, parts=tuple(replace(part, notation=notation) for part in self.parts))

    @property
    def notation(self) -> Notation:
        return self.parts[0].notation if self.parts else Notation()

    @property
    def left_out(self) -> dict[str, str]:
        """Why each other column was left out: empty, constant, ids, dates or times, or free text."""
        return dict(self.omissions)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The source columns that were kept."""
        return tuple(part.column for part in self.parts)

    @cached_property
    def features(self) -> tuple[str, ...]:
        return tuple(feature for part in self.parts for feature in part.features)

    @cached_property
    def _layout(self) -> tuple[tuple[Number | Category, int], ...]:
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
            part.write(frame[name], out[:, start : start + len(part.features)])
        return out

    def encode_row(self, row: Mapping[str, Any]) -> Floats:
        """(features,), as `encode` would give for this row, in a few microseconds."""
        out = np.zeros(len(self.features))
        cells: Any = out.data
        try:  # the usual values under their own names, without a call for each
            for name, start, low, high, mean, sd in self._usual_numbers:
                if not low <= (value := row[name]) <= high:
                    return self._encode_any_row(row)
                cells[start] = (float(value) - mean) / sd
            for name, places in self._usual_levels:
                cells[places[row[name]]] = 1.0
        except LookupError, TypeError, ValueError, ArithmeticError:
            return self._encode_any_row(row)
        return out

    @cached_property
    def _usual_numbers(self) -> list[tuple[str, int, float, float, float, float]]:
        """Each numeric column's range of values that need only be standardised."""
        usual = []
        for part, start in self._layout:
            if isinstance(part, Number):
                low, high = max(part.floor, -_LARGEST), min(part.ceiling, _LARGEST)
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
                part.put(row[name], out, start)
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
