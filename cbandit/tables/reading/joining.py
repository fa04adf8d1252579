"""Several tables with the same columns, as one."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import pandas as pd

from cbandit.core.errors import InputError
from cbandit.core.wording import fold, listing
from cbandit.tables.reading.grid import Grid, ReadOptions, as_text, holds_numbers
from cbandit.tables.reading.layout import UNNAMED
from cbandit.tables.reading.sheet import Sheet


def join(grids: Mapping[str, Grid], options: ReadOptions, optional: Iterable[str] = ()) -> Grid:
    """One below another, with rows labelled as in "7 of may.csv". Only `optional` columns may be absent."""
    tables = {name: grid.cells for name, grid in grids.items()}
    typed = frozenset.intersection(*(grid.typed for grid in grids.values()))
    separators = {grid.separator for grid in grids.values()}
    if len(separators) > 1:
        tables = {name: _settled(grid, options) for name, grid in grids.items()}
    tables = _same_columns(tables, set(map(fold, optional)))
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
    return Grid(
        cells,
        written=cells,
        notes=(f"Joined, with their rows: {sizes}.", *notes),
        separator=separators.pop() if len(separators) == 1 else None,
        typed=typed,
        stored_as_text=frozenset().union(*(grid.stored_as_text or () for grid in grids.values())),
        part_sizes=tuple(map(len, tables.values())),
    )


def _settled(grid: Grid, options: ReadOptions) -> pd.DataFrame:
    """The cells with their decimals read, since files that were saved differently may differ in their mark."""
    frame, cells = Sheet.interpret(grid, replace(options, categories=())).frame, grid.cells.copy()
    declared = set(map(fold, options.categories))
    for name, column in grid.cells.items():
        numbers_as_text = holds_numbers(frame[name]) and not holds_numbers(column)
        if numbers_as_text and fold(str(name)) not in declared and column.str.contains("[.,]").any():
            cells[name] = frame[name]
    return cells


def _same_columns(tables: dict[str, pd.DataFrame], optional: set[str]) -> dict[str, pd.DataFrame]:
    """Each column under its first spelling. An unnamed one that some tables lack is an index, and goes."""
    owners: dict[str, str] = {}  # the first table to have each column
    renamed = {}
    for name, table in tables.items():
        unmatched = {fold(column): column for column in owners if column not in table.columns}
        spellings = [
            column if column in owners else unmatched.pop(fold(column), column) for column in table.columns
        ]
        renamed[name] = table.set_axis(spellings, axis=1)
        owners |= {column: name for column in spellings if column not in owners}
    indexes = set()
    for name, table in renamed.items():
        for column in (column for column in owners if column not in table.columns):
            if UNNAMED.fullmatch(column):
                indexes.add(column)
            elif fold(column) not in optional:
                raise InputError(
                    f"environment.data: {name} lacks the column {column!r}, which {owners[column]} has. "
                    "Give them the same columns, or list it under environment.drop."
                )
    return {name: table.drop(columns=list(indexes), errors="ignore") for name, table in renamed.items()}


def _stack(parts: list[pd.Series]) -> pd.Series:
    if len({str(part.dtype) for part in parts}) == 1 and holds_numbers(parts[0]):
        return pd.Series(pd.concat(parts))
    text: pd.Series = pd.concat([as_text(part) for part in parts])
    return text.astype("category") if all(part.dtype == "category" for part in parts) else text
