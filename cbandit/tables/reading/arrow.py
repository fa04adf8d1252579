"""Converts Arrow tables to pandas, restoring what pandas keeps only in a table's metadata."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

# Without the metadata these are bare integers or records.
_PANDAS_ONLY_TYPES = ("period[", "interval[")


def from_arrow(table: pa.Table) -> pd.DataFrame:
    """Wrap the table's columns in a pandas frame. They keep their Arrow types where pandas recorded no other."""
    recorded = {entry.get("field_name"): entry for entry in _pandas_metadata(table).get("columns", ())}
    columns = {}
    for place, name in enumerate(table.column_names):
        entry = recorded.get(name, {})
        column = table.column(place)
        if str(entry.get("numpy_type")).startswith(_PANDAS_ONLY_TYPES):
            columns[place] = table.select([place]).to_pandas().reset_index().iloc[:, -1].array
            continue
        if pa.types.is_interval(column.type):  # DuckDB's INTERVAL, which neither pandas nor Parquet can hold
            column = pa.array(map(_microseconds, column.to_pylist()), pa.duration("us"))
        if entry.get("pandas_type") == "categorical" and pa.types.is_integer(column.type):
            column = column.dictionary_encode()  # Parquet remembers the categories only of text
        columns[place] = pd.arrays.ArrowExtensionArray(column.cast(_without_views(column.type)))
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    return pd.DataFrame(columns, pd.RangeIndex(len(table))).set_axis(names, axis=1)


def _microseconds(interval: Any) -> int | None:
    """Return the length of an interval. A month counts as 30 days, as it does in DuckDB."""
    if interval is None:
        return None
    return int((30 * interval.months + interval.days) * 86_400_000_000 + interval.nanoseconds // 1000)


def restore_range_index(table: pa.Table) -> pa.Table:
    """Add a named index of evenly spaced integers as the first column. pandas saves only its start, stop and step."""
    for index in _pandas_metadata(table).get("index_columns", ()):
        if isinstance(index, dict) and index["name"] is not None:
            name = str(index["name"])
            values = np.arange(index["start"], index["stop"], index["step"])
            # A table that was filtered or split keeps the metadata of the whole.
            if len(values) == len(table) and name not in table.column_names:
                return table.add_column(0, name, pa.array(values))
    return table


def _pandas_metadata(table: pa.Table) -> dict[str, Any]:
    return table.schema.pandas_metadata or {}


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Replace the string views of polars with plain strings in a type. Arrow cannot filter or take rows of views."""
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), _without_views(kind.value_type), kind.ordered)
    if not pa.types.is_nested(kind):
        return kind
    fields = [
        field.with_type(_without_views(field.type)) for field in map(kind.field, range(kind.num_fields))
    ]
    if pa.types.is_struct(kind):
        return pa.struct(fields)
    if pa.types.is_large_list(kind):
        return pa.large_list(fields[0])
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(fields[0], kind.list_size)
    return pa.list_(fields[0]) if pa.types.is_list(kind) else kind
