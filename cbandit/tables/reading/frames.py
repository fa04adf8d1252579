"""Tables whose columns have types: data frames, Parquet, Stata, JSON and ARFF."""

import hashlib
import io
import json
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import pandas as pd
import pyarrow as pa

from cbandit.core.errors import InputError
from cbandit.core.folders import part_files
from cbandit.tables.reading.grid import Grid, Origin

FRAME = "The data frame"
_NOT_SPACE = re.compile(r"\S")


def as_pandas(table: object) -> pd.DataFrame:
    """A pandas frame from a list of dicts, or from a table of pandas, polars, pyarrow or DuckDB."""
    if isinstance(table, pd.DataFrame):
        return table
    if isinstance(table, list) and all(isinstance(row, Mapping) for row in table):
        return pd.DataFrame(table)
    if not hasattr(table, "__arrow_c_stream__"):
        raise InputError(f"A {type(table).__name__} is not a table. Give a data frame, or a list of dicts.")
    return _from_arrow(pa.table(table))


def with_columns_like(table: object, added: Mapping[str, Any]) -> Any:
    """A copy of the caller's table, of the caller's own type, with these columns added or replaced."""
    if isinstance(table, pd.DataFrame | list):
        return as_pandas(table).assign(**added)
    import narwhals as nw

    own = nw.from_native(cast(Any, table))
    eager = own.collect() if isinstance(own, nw.LazyFrame) else own
    new = nw.from_arrow(
        pa.table({name: pa.array(values) for name, values in added.items()}), backend=eager.implementation
    )
    joined = eager.with_columns(*new.iter_columns())
    return (joined.lazy(own.implementation) if isinstance(own, nw.LazyFrame) else joined).to_native()


def frame_grid(frame: object, origin: Origin = FRAME, keep_rows: bool = False) -> Grid:
    """A pandas data frame, or any table that Arrow can take. Its rows are numbered from 1."""
    frame = as_pandas(frame)
    written = frame.set_axis(list(map(_name, frame.columns)), axis=1)
    written.index = pd.RangeIndex(1, len(frame) + 1)
    for place, name in reversed(list(enumerate(frame.index.names))):
        level = frame.index.get_level_values(place)
        # An unnamed index of whole numbers only tells where the rows once were.
        only_places = name is None and pd.api.types.is_integer_dtype(level.dtype)
        if not only_places and (name is None or _name(name) not in written.columns):
            written.insert(0, _name(name), level.array, allow_duplicates=True)
    if written.empty:
        raise InputError(f"{origin} has no {'columns' if len(written) else 'rows'}.")
    grid = Grid.of(origin, written, keep_rows)
    texts = frozenset(" ".join(str(name).split()) for name, column in written.items() if _holds_text(column))
    return replace(grid, typed=frozenset(grid.cells.columns), stored_as_text=texts)


def _holds_text(column: pd.Series) -> bool:
    return isinstance(next(iter(column.dropna().head(1)), None), str)


def sha256(grid: Grid) -> str:
    """Of the columns' names and types, and of every cell in order."""
    digest = hashlib.sha256(repr([(name, str(kind)) for name, kind in grid.cells.dtypes.items()]).encode())
    digest.update(pd.util.hash_pandas_object(grid.cells, index=False).to_numpy().tobytes())
    return digest.hexdigest()


def _name(label: object) -> str:
    if isinstance(label, tuple):
        return " ".join(filter(None, map(_name, label)))
    return "" if label is None else str(label)


def _from_arrow(table: pa.Table) -> pd.DataFrame:
    columns = {place: pd.arrays.ArrowExtensionArray(column) for place, column in enumerate(table.columns)}
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    return pd.DataFrame(columns).set_axis(names, axis=1)


def read_parquet(path: Path, data: bytes) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    try:
        return _from_arrow(ParquetFile(pa.BufferReader(data)).read())
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None


def read_parquet_folder(folder: Path) -> pd.DataFrame:
    """The parts in order. Subfolders with names such as region=north add a column."""
    from pyarrow.dataset import dataset

    if (folder / "_delta_log").exists():
        raise InputError(
            f"{folder} is a Delta Lake table, whose files may hold deleted rows. Export it as Parquet."
        )
    if not (files := list(map(str, part_files(folder)))):
        raise InputError(f"{folder} is a folder with no Parquet files. Name a file, or list several.")
    layout = {"format": "parquet", "partitioning": "hive", "partition_base_dir": str(folder)}
    try:
        parts = dataset(files, **layout)
        # Left alone, Arrow would read only the columns of the first part.
        schemas = [parts.schema, *(part.physical_schema for part in parts.get_fragments())]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        return _from_arrow(dataset(files, schema, **layout).to_table())
    except pa.ArrowException as error:
        raise InputError(f"{folder} cannot be read as Parquet: {error}") from None


def read_stata(path: Path, data: bytes) -> pd.DataFrame:
    """Values that have labels are read as those labels."""
    try:
        return pd.read_stata(io.BytesIO(data))
    except (ValueError, KeyError, IndexError, OverflowError, StopIteration, struct.error) as error:
        raise InputError(f"{path} cannot be read as Stata: {' '.join(str(error).split())}") from None


def read_arff(path: Path, text: str) -> pd.DataFrame:
    import arff

    try:
        content = arff.load(io.StringIO(text, newline=None))
    except (arff.ArffException, ValueError) as error:
        raise InputError(f"{path} cannot be read as ARFF: {error}") from None
    frame = pd.DataFrame(content["data"], columns=[name for name, _ in content["attributes"]])
    for name, kind in content["attributes"]:
        if isinstance(kind, list):
            frame[name] = frame[name].astype("category")
        elif kind != "STRING":  # the library makes a float of every number, and an arm should be 1, not 1.0
            frame[name] = frame[name].astype(float).astype("double[pyarrow]")
    return frame


def read_json(path: Path, text: str) -> pd.DataFrame:
    """Records, in a list or one after another, or a mapping of columns. Nested keys are joined by points."""
    try:
        documents = list(_documents(text))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON: {error.msg}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as JSON: {error}.") from None
    content = documents[0] if len(documents) == 1 else documents
    # Columns of objects keep long ids whole where some are missing.
    try:
        match content:
            case {"columns": list(names), "data": list(rows)}:
                return pd.DataFrame(rows, columns=names, dtype=object)
            case dict() if len(lists := list(filter(_are_records, content.values()))) == 1:
                content = lists[0]
            case dict() if all(isinstance(column, list | dict) for column in content.values()):
                return pd.DataFrame(content, dtype=object).reset_index(drop=True)
            case dict():
                content = [content]
    except ValueError as error:
        raise InputError(f"{path} is not a table: {error}.") from None
    if not _are_records(content):
        raise InputError(f'{path} holds no records. Give one for each row, as in {{"age": 31, "plan": "a"}}.')
    return pd.DataFrame([dict(_flat(record)) for record in content], dtype=object)


def _documents(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        yield document


def _are_records(content: object) -> bool:
    return isinstance(content, list) and bool(content) and all(isinstance(each, dict) for each in content)


def _flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
