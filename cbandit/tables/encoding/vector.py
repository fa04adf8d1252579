"""Encodes a column of equally long lists of numbers, such as embeddings, as a block that is scaled as one."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np

from cbandit.core.arrays import LARGEST, Bools, Floats
from cbandit.core.errors import InputError
from cbandit.core.features import Feature, Kind
from cbandit.core.state import Shape, require
from cbandit.tables.encoding.column import MISSING, ColumnEncoding, LeftOut, Notation, Requests, is_blank

if TYPE_CHECKING:
    import pandas as pd

MOST_NUMBERS = 4096
_FAR_OUT = 3  # a vector is unfamiliar if it is this many times as far from the centre as any fitted one
_LIST_OF_NUMBERS = r"\[\s*[-+.\d][-+.,\s\deEnaN]*\]"  # as JSON, Python and NumPy write one in a CSV file
_SEPARATORS = str.maketrans(",|", "  ")


@dataclass(frozen=True, eq=False)
class Vector(ColumnEncoding):
    """The encoding of a vector: its centred numbers, over one common scale, and then any flag for blanks.

    Their variances add up to 1, like that of one column of numbers, and distances between vectors keep their
    proportions. A missing vector, or a missing number in one, takes the mean.
    """

    centre: Annotated[Floats, Shape("length")]
    spread: float  # the root mean square distance from the centre
    radius: float  # the greatest distance of a fitted vector, in units of the spread

    @classmethod
    def fit(cls, name: str, column: pd.Series, requests: Requests) -> Self | LeftOut | None:
        """Fit to a column of lists, or of text such as [0.1, 0.2]. Other lists than vectors are left out."""
        from cbandit.tables.reading.stored import holds_lists

        cells = column.dropna()
        is_written = cells.dtype == "str" and cells.head(20).str.fullmatch(_LIST_OF_NUMBERS).all()
        if not (is_written or holds_lists(cells)):
            return None
        if name.lower().endswith("ids") and name not in requests.named:
            return LeftOut.LISTS
        try:
            vectors = [vector for vector in map(_parsed, cells.tolist()) if vector is not None]
        except InputError:
            return LeftOut.LISTS
        if len(set(map(len, vectors))) != 1 or len(vectors[0]) > MOST_NUMBERS:
            return LeftOut.LISTS
        table = np.array(vectors)
        _refuse_infinite(table, name)
        centre = np.nansum(table, axis=0) / np.maximum((~np.isnan(table)).sum(axis=0), 1)
        squares = np.nansum(np.square(table - centre), axis=1)
        if not squares.any():
            return LeftOut.CONSTANT
        spread = float(np.sqrt(squares.mean()))
        return cls(
            name,
            len(vectors) < len(column),
            Notation(),
            centre,
            spread,
            float(np.sqrt(squares.max())) / spread,
        )

    def check(self) -> None:
        require(self.spread > 0)

    @property
    def steps(self) -> list[str]:
        return [f"a vector of {len(self.centre):,} numbers, scaled as one"]

    @property
    def summaries(self) -> list[str]:
        return ["Vectors, each scaled as one"]

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        name = self.column
        numbers = tuple(Feature(f"{name}[{k + 1}]", name, Kind.VECTOR) for k in range(len(self.centre)))
        return (*numbers, Feature(f"{name}=(missing)", name, Kind.FLAG)) if self.flagged else numbers

    def read(self, value: Any) -> Floats | None:
        """Return one value as an array of the fitted length, or None if it is missing."""
        if isinstance(value, str) and value.strip() in (*MISSING, *self.notation.missing):
            return None
        vector = _parsed(value)
        if vector is not None:
            if len(vector) != len(self.centre):
                raise InputError(
                    f"the list has {len(vector):,} numbers, and training had {len(self.centre):,}."
                )
            if (np.abs(vector) > LARGEST).any():
                raise InputError("the list holds a number that is infinite, or beyond ±1e100.")
        return vector

    def _scaled(self, vector: Floats) -> Floats:
        scaled = (vector - self.centre) / self.spread
        scaled[np.isnan(scaled)] = 0
        return scaled

    def encode_one(self, value: Any, out: Floats) -> None:
        if (vector := self.read(value)) is not None:
            out[: len(vector)] = self._scaled(vector)
        elif self.flagged:
            out[-1] = 1

    def _read_rows(self, column: pd.Series) -> list[Floats | None]:
        vectors = []
        for row, cell in zip(column.index, column.tolist(), strict=True):
            try:
                vectors.append(self.read(cell))
            except InputError as error:
                raise InputError(f"Column {column.name!r}, row {row}: {error}") from None
        return vectors

    def encode_many(self, column: pd.Series, out: Floats) -> None:
        for vector, features in zip(self._read_rows(column), out, strict=True):
            self.encode_one(vector, features)

    def read_column(self, column: pd.Series) -> Floats:
        """Return a weighted sum of each vector, in single precision so that a file's rounding does not change it."""
        weights = np.sqrt(np.arange(1, len(self.centre) + 1))
        vectors = self._read_rows(column)
        return np.array([np.nan if v is None else np.nansum(v.astype(np.float32) * weights) for v in vectors])

    def tidied(self, column: pd.Series) -> pd.Series:
        import pandas as pd

        cells = (np.nan if vector is None else vector for vector in self._read_rows(column))
        return pd.Series(np.fromiter(cells, object, len(column)), column.index, object, column.name)

    def raw_value(self, value: Any) -> object:
        return None if (vector := self.read(value)) is None else vector.tolist()

    def decode(self, features: Floats) -> list[Any]:
        vectors = (self.centre + self.spread * features[:, : len(self.centre)]).tolist()
        return [
            None if self.flagged and row[-1] > 0.5 else vector
            for vector, row in zip(vectors, features, strict=True)
        ]

    def is_unfamiliar(self, value: Any) -> bool:
        vector = self.read(value)
        return vector is not None and bool(np.linalg.norm(self._scaled(vector)) > _FAR_OUT * self.radius)

    def unfamiliar(self, column: pd.Series) -> Bools:
        return np.array(list(map(self.is_unfamiliar, self._read_rows(column))), bool)

    def describe_unfamiliar(self) -> tuple[str, str]:
        return "a far-out vector", f"vectors within {self.radius * self.spread:.3g} of their mean"


def _parsed(value: Any) -> Floats | None:
    """Read a list, an array or text as a vector. Returns None if it is missing or empty."""
    if isinstance(value, str):
        value = value.strip().strip("[]").translate(_SEPARATORS).split()
    elif not hasattr(value, "__len__") and is_blank(value):
        return None
    elif isinstance(value, list | tuple) and value and isinstance(value[0], str | bool):
        raise InputError("the list holds other things than numbers.")
    try:
        vector = np.asarray(value, np.float64)
    except TypeError, ValueError, OverflowError:
        raise InputError(f"{str(value)[:40]!r} is not a list of numbers.") from None
    if vector.ndim != 1:
        raise InputError(f"{str(value)[:40]!r} is not a list of numbers.")
    return vector if len(vector) else None


def _refuse_infinite(table: Floats, name: str) -> None:
    if (np.abs(table) > LARGEST).any():
        raise InputError(
            f"Column {name!r}: a list holds a number that is infinite, or beyond ±1e100. Correct it."
        )
