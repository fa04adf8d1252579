"""Reads Parquet files, folders of them, and Arrow's own files (Feather)."""

from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from cbandit.core.errors import InputError
from cbandit.core.folders import part_files
from cbandit.tables.reading.arrow import from_arrow, restore_range_index
from cbandit.tables.reading.frames import frame_grid
from cbandit.tables.reading.grid import Grid

# These formats keep old Parquet files, and list the current ones in a log. Each is known by a file of that log.
VERSIONED_TABLES = {
    "a Delta Lake": "_delta_log",
    "an Iceberg": "metadata/*.metadata.json*",
    "a Hudi": ".hoodie*",
}
MISSING_KEY = "__HIVE_DEFAULT_PARTITION__"  # in a partition's folder name, it stands for a missing value


def read_parquet(path: Path, data: bytes, keep_rows: bool) -> Grid:
    """Read a Parquet file from its bytes. `path` is for messages."""
    return frame_grid(_parquet_table(path, pa.BufferReader(data)), path, keep_rows)


def read_feather(path: Path, data: bytes, keep_rows: bool) -> Grid:
    """Read Arrow's file format, which is Feather version 2, or its stream format, which has the same suffixes."""
    open_reader = pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream
    try:
        table = open_reader(data).read_all()
        table.validate(full=True)  # the reader trusts the file, and damaged offsets would crash the process
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Feather or Arrow: {error}") from None
    return frame_grid(table, path, keep_rows)


def read_parquet_folder(folder: Path, keep_rows: bool) -> Grid:
    """Read a folder's parts in order, as one table with the columns of them all.

    A subfolder such as region=north adds a column, unless the part has one of that name. Its values are text, as
    in a CSV file, so zip=00123 keeps its zeros.
    """
    files = part_files(folder)
    _refuse_versioned_table(folder, files)
    if not files:
        raise InputError(f"{folder} is a folder with no Parquet files. Name a file, or list several.")
    parts = []
    added_keys = set()
    for file in files:
        part = restore_range_index(_parquet_table(file, file))
        for key, value in _partition_keys(file.relative_to(folder)).items():
            if key not in part.column_names:
                part = part.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(part)))
                added_keys.add(key)
        parts.append(part)
    try:
        table = pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"{folder} cannot be read as Parquet: {error}") from None
    grid = frame_grid(from_arrow(table), folder, keep_rows)
    return replace(grid, stored_as_text=(grid.stored_as_text or frozenset()) - added_keys)


def _parquet_table(path: Path, source: Path | pa.BufferReader) -> pa.Table:
    from pyarrow.parquet import ParquetFile

    try:
        # In nanoseconds, the default, Spark's timestamps after the year 2262 overflow.
        with ParquetFile(source, coerce_int96_timestamp_unit="us") as file:
            return file.read()
    except pa.ArrowException as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None


def _partition_keys(file: Path) -> dict[str, str | None]:
    """Return the keys and values in a path such as region=north/year=2024/part-0.parquet (Hive partitioning)."""
    pairs = (name.split("=", 1) for name in file.parent.parts if "=" in name)
    return {unquote(key): None if value == MISSING_KEY else unquote(value) for key, value in pairs}


def _refuse_versioned_table(folder: Path, files: list[Path]) -> None:
    """Refuse a folder that is a versioned table, holds one, or is the data or a partition of one."""
    top = folder.resolve()
    roots = {top, *(top / parent for file in files for parent in file.relative_to(folder).parents)}
    while top.name == "data" or "=" in top.name:
        top = top.parent
        roots.add(top)
    for root in sorted(roots):
        for kind, log in VERSIONED_TABLES.items():
            if any(root.glob(log)):
                raise InputError(
                    f"{root} is {kind} table, whose files may hold deleted or repeated rows. Export it as Parquet."
                )
