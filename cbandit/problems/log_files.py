"""Makes the files of one log fit together, where later ones have gained or lost columns."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import pandas as pd

from cbandit.core.errors import InputError
from cbandit.core.wording import fold, listing
from cbandit.tables.arms import ArmNames
from cbandit.tables.offered import lists_arms
from cbandit.tables.reading.grid import Grid
from cbandit.tables.reading.layout import UNNAMED
from cbandit.tables.reading.stored import as_text


def aligned(
    grids: Mapping[str, Grid], required: Iterable[str], action: str, available: str | None
) -> dict[str, Grid]:
    """Return a log's files, by name, with a note in each on the columns that it lacks. Those will be blank.

    A file that lacks one of the `required` columns is refused. One that does not list the `available` arms, where
    another does, is taken to have offered all the arms that it gave.
    """
    columns = {name: {fold(column): column for column in grid.cells.columns} for name, grid in grids.items()}
    everywhere = {key: column for own in reversed(columns.values()) for key, column in own.items()}
    for column in required:
        having = [name for name in grids if fold(column) in columns[name]]
        if having and (lacking := [name for name in grids if name not in having]):
            raise InputError(
                f"environment.data: {lacking[0]} lacks the column {column!r}, which {having[0]} has. "
                "Every file needs it."
            )
    if fold(action) not in everywhere:
        return dict(grids)  # reading the log will say so
    given = {
        name: as_text(grid.cells[columns[name][fold(action)]]).dropna().unique()
        for name, grid in grids.items()
    }
    offers = fold(available or "available")
    lists_offers = offers in everywhere and (
        bool(available)
        or all(
            lists_arms(grid.cells[columns[name][offers]].dropna().head(200), ArmNames(given[name]))
            for name, grid in grids.items()
            if offers in columns[name]
        )
    )

    result = {}
    for name, grid in grids.items():
        absent = {key: column for key, column in everywhere.items() if key not in columns[name]}
        notes = []
        if lists_offers and offers in absent:
            listed = pd.Series("|".join(given[name]), grid.cells.index, "str")
            grid = replace(grid, cells=grid.cells.assign(**{absent.pop(offers): listed}))
            notes.append(
                "It does not list the available arms, so those that it gave count as always on offer."
            )
        if blank := listing(column for column in absent.values() if not UNNAMED.fullmatch(column)):
            notes.append(f"It lacks these columns, which count as missing in its rows: {blank}.")
        result[name] = replace(grid, notes=(*grid.notes, *notes))
    return result
