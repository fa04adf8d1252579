"""Converts a column from the type that it was stored with to numbers, text or tuples."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype, is_float_dtype

from cbandit.core.arrays import Floats
from cbandit.tables.reading.numerals import spell

LIST_SEPARATOR = "|"
"""What joins a list's elements where it is written as text."""

_LONGEST_VECTOR = 4096  # a longer sparse vector is not expanded
# What pandas infers for an object column that may hold lists or dicts.
_MIXED = ("mixed", "mixed-integer", "unknown-array")


def holds_lists(column: pd.Series) -> bool:
    """Return whether every cell that is not missing is a tuple, and there is at least one."""
    if column.dtype != object:
        return False
    cells = column.dropna()
    return not cells.empty and all(isinstance(cell, tuple) for cell in cells)


def as_floats(column: pd.Series) -> Floats:
    """Convert a numeric column to float64. A float32 becomes the decimal it stands for: 0.1, not 0.10000000149."""
    if is_float_dtype(column.dtype) and getattr(column.dtype, "itemsize", 8) < 8:
        singles = pa.array(column.to_numpy(np.float32, na_value=np.nan))
        return np.asarray(singles.cast(pa.string()).cast(pa.float64()))
    return column.to_numpy(np.float64, na_value=np.nan)


def as_text(column: pd.Series) -> pd.Series[str]:
    """Format a column as its own library would for CSV, with NaN where it is missing. Lists are joined by |."""
    if isinstance(column.dtype, pd.StringDtype):
        return column.astype("str")
    if isinstance(column.dtype, pd.ArrowDtype) and _arrow_can_format(column.dtype.pyarrow_dtype):
        text = pd.array(pa.array(column).cast(pa.large_string()), dtype="str")
        return pd.Series(text, column.index, name=column.name)
    column = simplified(column)
    if column.dtype == object:
        return column.map(_cell_as_text, na_action="ignore").astype("str")
    codes, distinct = column.factorize()
    formatted = pd.Series(distinct).astype("str").array.take(codes, allow_fill=True)
    return pd.Series(formatted, column.index, "str", column.name)


def as_text_or_lists(column: pd.Series) -> pd.Series:
    """Convert a column to text, unless it holds lists. Those are not joined, since their elements may hold a |."""
    return column if holds_lists(column) else as_text(column)


def as_lists(column: pd.Series) -> pd.Series:
    """Convert a column to tuples, with NaN where it is missing. Text is split at |."""
    if holds_lists(column):
        return column

    def split(text: str) -> tuple[str, ...]:
        return tuple(filter(None, map(str.strip, text.split(LIST_SEPARATOR))))

    return as_text(column).astype(object).map(split, na_action="ignore").astype(object)


def simplified(column: pd.Series) -> pd.Series:
    """Convert a column to a type that pandas can factorize and compare, unless it already has one.

    Lists, sets and arrays become tuples, with NaN for a missing one. Records become text. Of Arrow's types,
    text, dictionaries and durations get pandas' own, and decimals become integers or floats.
    """
    if isinstance(column.dtype, pd.ArrowDtype):
        values = _simplify_arrow(pa.chunked_array(pa.array(column)))
    elif column.dtype == object and infer_dtype(column) in _MIXED:
        values = _hashable_cells(column.where(column.notna(), None).tolist())
    else:
        return column
    return pd.Series(values, column.index, values.dtype, column.name)


def _simplify_arrow(column: pa.ChunkedArray) -> Any:
    """Convert an Arrow column as `simplified` describes. Returns a NumPy or pandas array."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        values = _simplify_arrow(_decode_dictionary(column))
        return values if values.dtype == object else pd.Categorical(values)
    if _is_text(kind):
        return pd.array(column.cast(pa.large_string()), dtype="str")
    if pa.types.is_decimal(kind):
        return _simplify_arrow(_decimals_as_numbers(column))
    if pa.types.is_null(kind):
        return np.full(len(column), np.nan)
    if pa.types.is_duration(kind):
        return column.to_pandas().array
    if pa.types.is_float16(kind):
        return _simplify_arrow(column.cast(pa.float32()))
    if pa.types.is_floating(kind):  # Arrow tells NaN from null, and here both are missing
        return pd.arrays.ArrowExtensionArray(pc.if_else(pc.is_nan(column), None, column))
    if _arrow_can_format(kind):
        return pd.arrays.ArrowExtensionArray(column)
    cells = column.to_pylist()
    if pa.types.is_map(kind):  # it comes as a list of pairs, and is a record
        cells = [None if cell is None else str(cell) for cell in cells]
    return _hashable_cells(cells)


def _decode_dictionary(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace each row's dictionary code with its value."""
    kind = pa.large_string() if _is_text(column.type.value_type) else column.type.value_type
    return pa.chunked_array(
        [chunk.dictionary.cast(kind).take(chunk.indices) for chunk in column.chunks], kind
    )


def _decimals_as_numbers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert decimals to floats if they have decimal places, or else to integers, or to text if over 64 bits."""
    digits = column.cast(pa.large_string())  # parsing gives the nearest float, and Arrow's own cast may not
    try:
        return digits.cast(pa.float64() if column.type.scale else pa.int64())
    except pa.ArrowInvalid:
        return digits


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _arrow_can_format(kind: pa.DataType) -> bool:
    """Return whether Arrow's cast to text gives what a reader expects. For a duration it gives a count of ticks."""
    checks = (
        _is_text,
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_decimal,
        pa.types.is_boolean,
        pa.types.is_date,
        pa.types.is_time,
        pa.types.is_timestamp,
    )
    return any(check(kind) for check in checks)


def _hashable_cells(cells: list[Any]) -> Any:
    """Return an object array of the cells in hashable form, with NaN for None."""
    return np.fromiter((np.nan if cell is None else _hashable(cell) for cell in cells), object, len(cells))


def _hashable(value: object) -> object:
    """Convert any kind of list to a tuple, at any depth, and a record or bytes to text."""
    match value:
        case str() | int() | float():
            return value
        case list() | tuple():
            is_vector = {*map(type, value)} == {float}
            return tuple(value if is_vector else map(_hashable, value))
        case np.ndarray() | np.generic():
            return _hashable(value.tolist()) if value.dtype.kind in "biufUO" or value.ndim else value
        case set() | frozenset():  # sorted, as their order differs from one process to the next
            return tuple(sorted(map(_hashable, value), key=str))
        case {"type": 1, "size": _, "indices": _, "values": values}:  # Spark's dense vector
            return _hashable(values)
        case {"type": 0, "size": int() | float() as size, "indices": indices, "values": values} if (
            0 <= size <= _LONGEST_VECTOR
        ):
            entries = dict(zip(indices, map(float, values), strict=False))  # and its sparse one
            return tuple(entries.get(place, 0.0) for place in range(int(size)))
        case dict():
            return str(value)
        case bytes() | bytearray():  # old Parquet writers store text so
            return value.decode(errors="backslashreplace")
    return value


def _cell_as_text(cell: object) -> str:
    if isinstance(cell, tuple):
        return LIST_SEPARATOR.join(spell(element) for element in cell if element is not None)
    return str(cell)
