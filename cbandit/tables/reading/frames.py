"""Takes the data frames of pandas, polars, pyarrow and DuckDB, and gives results back in the caller's type."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import pandas as pd
import pyarrow as pa
from narwhals.dependencies import is_duckdb_relation, is_polars_dataframe, is_polars_lazyframe

from cbandit.core.errors import InputError
from cbandit.tables.reading.arrow import from_arrow, restore_range_index
from cbandit.tables.reading.grid import Grid, Origin, clean_name
from cbandit.tables.reading.stored import holds_lists, simplified

FRAME = "The data frame"  # how messages name a table that has no file
_RELATION_NUMBERS = count(1)  # for unique aliases of DuckDB relations


def as_pandas(table: object) -> pd.DataFrame:
    """Convert a list of dicts, or a table of pandas, polars, pyarrow or DuckDB, to a pandas frame.

    Every column can be factorized: see `simplified`. The caller's table is not changed.
    """
    frame = _as_stored(table)
    result = frame
    for place, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype) or pd.api.types.is_object_dtype(dtype):
            if result is frame:
                result = frame.copy(deep=False)
            result.isetitem(place, simplified(frame.iloc[:, place]))  # type: ignore[arg-type]
    return result


def materialized(table: Any) -> Any:
    """Run a lazy table once, and return its rows in the same type. Any other table is returned as it is.

    A query may give its rows in another order each time that it runs. So call this first wherever the same
    table goes to both `as_pandas` and `with_columns_like`.
    """
    if is_polars_lazyframe(table):
        return table.collect().lazy()
    if is_duckdb_relation(table):
        return _with_columns_duckdb(table, {})
    if isinstance(table, pa.RecordBatchReader):  # it can be read only once
        return table.read_all()
    return table


def with_columns_like(table: object, added: Mapping[str, Any]) -> Any:
    """Return a copy of the caller's table, of the caller's own type, with these columns added or replaced.

    `added` maps names to arrays or series, which are matched to the rows by position. A list of dicts comes
    back as a pandas frame, and the table of any other library as a pyarrow table.
    """
    if isinstance(table, pd.DataFrame | list):
        unindexed = {name: v.array if isinstance(v, pd.Series) else v for name, v in added.items()}
        return _as_stored(table).assign(**unindexed)
    columns = {name: _arrow_column(values) for name, values in added.items()}
    if is_polars_lazyframe(table):
        return _with_columns_polars(table.collect(), columns).lazy()
    if is_polars_dataframe(table):
        return _with_columns_polars(table, columns)
    if is_duckdb_relation(table):
        return _with_columns_duckdb(table, columns)
    return _with_columns_arrow(_to_arrow(table), columns)


def frame_grid(frame: object, origin: Origin = FRAME, keep_rows: bool = False) -> Grid:
    """Build a grid from any table that `as_pandas` takes, with rows numbered from 1.

    An index becomes columns, unless it is unnamed integers or has the name of a column.
    """
    frame = _as_stored(frame)
    written = frame.set_axis(list(map(_flat_name, frame.columns)), axis=1)
    written.index = pd.RangeIndex(1, len(frame) + 1)
    for place, name in reversed(list(enumerate(frame.index.names))):
        level = frame.index.get_level_values(place)
        is_row_numbers = name is None and pd.api.types.is_integer_dtype(level.dtype)
        is_also_column = name is not None and _flat_name(name) in written.columns
        if not (is_row_numbers or is_also_column):
            written.insert(0, _flat_name(name), level.array, allow_duplicates=True)
    if written.empty:
        raise InputError(f"{origin} has no {'columns' if len(written) else 'rows'}.")
    grid = Grid.from_table(origin, written, keep_rows)
    texts = frozenset(clean_name(name) for name, column in written.items() if _holds_text(column))
    return replace(grid, typed=frozenset(grid.cells.columns), stored_as_text=texts)


def sha256(grid: Grid) -> str:
    """Hash the columns' names and types, and every cell in order."""
    cells = grid.cells
    digest = hashlib.sha256(repr([(name, str(kind)) for name, kind in cells.dtypes.items()]).encode())
    lists = {str(name): column.map(repr) for name, column in cells.items() if holds_lists(column)}
    digest.update(pd.util.hash_pandas_object(cells.assign(**lists), index=False).to_numpy().tobytes())
    return digest.hexdigest()


def _as_stored(table: object) -> pd.DataFrame:
    """Convert a table to a pandas frame whose columns keep their types, so that they can be written out unchanged."""
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, list) and all(isinstance(row, Mapping) for row in table):
        return pd.DataFrame(table)
    return from_arrow(restore_range_index(_to_arrow(table)))


def _to_arrow(table: object) -> pa.Table:
    if is_polars_lazyframe(table):
        table = table.collect()
    is_series = hasattr(table, "dtype") and not hasattr(table, "columns")
    if is_series or isinstance(table, pa.ChunkedArray) or not hasattr(table, "__arrow_c_stream__"):
        raise InputError(f"A {type(table).__name__} is not a table. Give a data frame, or a list of dicts.")
    return pa.table(table)


def _arrow_column(values: Any) -> pa.ChunkedArray:
    column = pa.chunked_array(pa.array(values))
    # An empty array of objects shows no type, and only text is held as objects.
    return column.cast(pa.string()) if pa.types.is_null(column.type) else column


def _with_columns_arrow(table: pa.Table, columns: Mapping[str, pa.ChunkedArray]) -> pa.Table:
    for name, column in columns.items():
        if name in table.column_names:
            table = table.set_column(table.column_names.index(name), name, column)
        else:
            table = table.append_column(name, column)
    return table


def _with_columns_polars(frame: Any, columns: Mapping[str, pa.ChunkedArray]) -> Any:
    import polars

    return frame.with_columns(polars.Series(name, column) for name, column in columns.items())


def _with_columns_duckdb(relation: Any, columns: Mapping[str, pa.ChunkedArray]) -> Any:
    """Load a relation's rows into memory, and add the columns.

    The result is on the caller's connection, so that it can be joined with the caller's other relations.
    """
    import duckdb

    cbandit_rows = _with_columns_arrow(pa.table(relation), columns)
    # Types such as ENUM and UUID come out of Arrow as text.
    kept_types = {
        name: kind for name, kind in zip(relation.columns, relation.types, strict=True) if name not in columns
    }
    selected = []
    for name in cbandit_rows.column_names:
        quoted = '"' + name.replace('"', '""') + '"'
        selected.append(f"CAST({quoted} AS {kept_types[name]}) AS {quoted}" if name in kept_types else quoted)
    try:
        # A relation does not tell its connection, but runs queries on it. DuckDB finds the variable by its name.
        result = relation.query("cbandit_source", f"SELECT {', '.join(selected)} FROM cbandit_rows")
    except duckdb.Error:  # the connection does not allow queries to read Python's variables
        return duckdb.from_arrow(cbandit_rows)
    return result.set_alias(f"cbandit_{next(_RELATION_NUMBERS)}")  # two with one alias cannot be joined


def _holds_text(column: pd.Series) -> bool:
    """Return whether a column was stored as text, to judge by its first value."""
    return isinstance(next(iter(column.dropna().head(1)), None), str)


def _flat_name(label: object) -> str:
    """Return a column's label as text. The levels of a MultiIndex are joined by spaces."""
    if isinstance(label, tuple):
        return " ".join(filter(None, map(_flat_name, label)))
    return "" if label is None else str(label)
