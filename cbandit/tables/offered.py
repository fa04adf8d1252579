"""Reads which arms are on offer in each row, which users write as a list or as names joined by |."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from cbandit.core.arrays import Ints
from cbandit.core.errors import InputError
from cbandit.core.memory import refuse_beyond_memory
from cbandit.core.offers import MAX_OFFERED, NO_ARM
from cbandit.core.wording import fold
from cbandit.tables.arms import ArmNames

if TYPE_CHECKING:
    import pandas as pd


_YES_OR_NO = ("0", "1", "0.0", "1.0", "yes", "no", "true", "false")


def offered_places(listed: Any, place: Callable[[Any], int]) -> list[int]:
    """Return the sorted catalogue indices of one row's arms.

    `listed` is a list of the arms, or their names joined by |. `place` looks up one arm's index.
    """
    names = list(filter(None, map(str.strip, listed.split("|"))) if isinstance(listed, str) else listed)
    if not names:
        raise InputError("No arm is available. A decision needs at least one.")
    if len(names) > MAX_OFFERED:
        raise InputError(f"{len(names):,} arms are on offer, and the limit is {MAX_OFFERED:,}.")
    places = list(map(place, names))
    if len(set(places)) < len(places):
        repeated = next(name for slot, name in enumerate(names) if places[slot] in places[:slot])
        raise InputError(f"{repeated!r} is listed twice. An arm may be on offer only once in a row.")
    return sorted(places)


def read_offered(cells: pd.Series[Any], read: Callable[[Any], list[int]]) -> Ints:
    """Read a column of offered arms as an (n, width) array of their indices, padded with NO_ARM.

    `read` turns one cell into indices. If it raises InputError, the column and the row are added to the message.
    """
    from cbandit.tables.outcomes import read_distinct, refuse_rows

    refuse_rows(cells, cells.isna().to_numpy(), "no arm is available", "List the row's arms, joined by |.")
    codes, lists = read_distinct(hashable_cells(cells), read)
    counts = np.fromiter(map(len, lists), np.int64, len(lists))
    width = int(counts.max(initial=1))
    what = f"Column {cells.name!r}: {len(cells):,} rows of up to {width:,} arms"
    refuse_beyond_memory(16.0 * len(cells) * width, what, "Use fewer rows at a time.")
    table = np.full((len(lists), width), NO_ARM)
    table[np.arange(width) < counts[:, None]] = np.fromiter(chain.from_iterable(lists), np.int64)
    return np.asarray(table[codes])


def hashable_cells(cells: pd.Series[Any]) -> pd.Series[Any]:
    """Return a column with tuples in place of any lists, so that its distinct cells can be found."""
    if cells.dtype != object and "list" not in str(cells.dtype):
        return cells
    tuples = [tuple(cell) if _is_list(cell) else cell for cell in cells.tolist()]
    return type(cells)(tuples, cells.index, object, cells.name)


def refuse_unoffered(
    column: pd.Series[Any], actions: pd.Series[Any], arms: Ints, offered: Ints, remedy: str
) -> None:
    """Refuse a row whose action is not among the arms that were on offer in it.

    `actions` are as the user wrote them, and `arms` holds their indices. The message names `column`.
    """
    from cbandit.tables.outcomes import refuse_rows

    unoffered = (offered != arms[:, None]).all(axis=1)
    if unoffered.any():
        action = str(actions.iloc[unoffered.argmax()])
        refuse_rows(column, unoffered, f"the action {action!r} was not on offer", remedy)


def find_available_column(cells: pd.DataFrame, names: ArmNames) -> str | None:
    """Find a column called `available` that lists arms, for use when no setting names such a column.

    A run's trace has one, and so do recommendations for rows that had one. The first 200 filled cells decide.
    """
    found = [
        name
        for name, column in cells.items()
        if fold(str(name)) == "available" and lists_arms(column.dropna().head(200), names)
    ]
    return str(found[0]) if found else None


def lists_arms(cells: Iterable[Any], names: ArmNames) -> bool:
    """Return whether most of these cells name at least one arm. A column of only 0 and 1 is taken for yes and no."""
    sample = [list(cell) if _is_list(cell) else str(cell).split("|") for cell in cells]
    names_an_arm = [any(names.find(str(name).strip()) is not None for name in cell) for cell in sample]
    is_yes_or_no = all(len(cell) == 1 and str(cell[0]).casefold() in _YES_OR_NO for cell in sample)
    return 2 * sum(names_an_arm) > len(names_an_arm) and not is_yes_or_no


def _is_list(cell: object) -> bool:
    return isinstance(cell, Iterable) and not isinstance(cell, str)
