"""Joins several tables with the same columns into one."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import pandas as pd

from cbandit.core.errors import InputError
from cbandit.core.wording import fold, listing
from cbandit.tables.reading.grid import Grid, ReadOptions, holds_numbers
from cbandit.tables.reading.layout import UNNAMED
from cbandit.tables.reading.sheet import Sheet
from cbandit.tables.reading.stored import as_lists, as_text, holds_lists


def join(grids: Mapping[str, Grid], options: ReadOptions, optional: Iterable[str] = ()) -> Grid:
    """Stack the tables in order, with rows labelled as in "7 of may.csv". Only `optional` columns may be absent."""
    tables = {name: grid.cells for name, grid in grids.items()}
    typed = frozenset.intersection(*(grid.typed for grid in grids.values()))
    separators = {grid.separator for grid in grids.values()}
    if len(separators) > 1:  # files that were saved differently may also differ in their decimal mark
        tables = {name: _parse_decimals(grid, options) for name, grid in grids.items()}
    tables = _align_columns(tables, set(map(fold, optional)))
    tables = {
        name: table.set_axis(table.index.astype("str") + f" of {name}") for name, table in tables.items()
    }
    columns = {}
    for column in dict.fromkeys(column for table in tables.values() for column in table.columns):
        parts = [table[column] for table in tables.values() if column in table.columns]
        columns[column] = _stack(parts)
        if any(map(holds_numbers, parts)):
            typed |= {column}
    rows = pd.concat(table[[]] for table in tables.values()).index
    sizes = listing(f"{name} ({len(table):,})" for name, table in tables.items())
    notes = [f"{name}: {note}" for name, grid in grids.items() for note in grid.notes]
    cells = pd.DataFrame(columns, rows)
    texts = {fold(column) for grid in grids.values() for column in grid.stored_as_text or ()}
    return Grid(
        cells,
        written=cells,
        notes=(f"Joined, with their rows: {sizes}.", *notes),
        separator=separators.pop() if len(separators) == 1 else None,
        typed=typed,
        stored_as_text=frozenset(column for column in columns if fold(column) in texts),
        part_sizes=tuple(map(len, tables.values())),
    )


def _parse_decimals(grid: Grid, options: ReadOptions) -> pd.DataFrame:
    """Return the grid's cells, with each column of decimal numbers parsed under this file's own decimal mark."""
    values = Sheet.interpret(grid, replace(options, categories=())).frame
    cells = grid.cells.copy()
    declared = set(map(fold, options.categories))
    for name, column in grid.cells.items():
        numbers_as_text = holds_numbers(values[name]) and not holds_numbers(column)
        if numbers_as_text and fold(str(name)) not in declared and column.str.contains("[.,]").any():
            cells[name] = values[name]
    return cells


def _align_columns(tables: dict[str, pd.DataFrame], optional: set[str]) -> dict[str, pd.DataFrame]:
    """Give each column its spelling in the first table that has it, and refuse a column that a table lacks.

    An unnamed column that some tables lack is a saved index, and is dropped.
    """
    first_table: dict[str, str] = {}  # for each column, the first table that has it
    renamed = {}
    for name, table in tables.items():
        unmatched = {fold(column): column for column in first_table if column not in table.columns}
        spellings = [
            column if column in first_table else unmatched.pop(fold(column), column)
            for column in table.columns
        ]
        renamed[name] = table.set_axis(spellings, axis=1)
        first_table |= {column: name for column in spellings if column not in first_table}
    indexes = set()
    for name, table in renamed.items():
        for column in (column for column in first_table if column not in table.columns):
            if UNNAMED.fullmatch(column):
                indexes.add(column)
            elif fold(column) not in optional:
                raise InputError(
                    f"environment.data: {name} lacks the column {column!r}, which {first_table[column]} has. "
                    "Give them the same columns, or list it under environment.drop."
                )
    return {name: table.drop(columns=list(indexes), errors="ignore") for name, table in renamed.items()}


def _stack(parts: list[pd.Series]) -> pd.Series:
    """Concatenate one column's parts: as lists if any part holds lists, as numbers if all do, or else as text."""
    if any(map(holds_lists, parts)):
        return pd.Series(pd.concat([as_lists(part) for part in parts]))
    if len({str(part.dtype) for part in parts}) == 1 and holds_numbers(parts[0]):
        return pd.Series(pd.concat(parts))
    text: pd.Series = pd.concat([as_text(part) for part in parts])
    return text.astype("category") if all(part.dtype == "category" for part in parts) else text
