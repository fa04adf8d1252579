"""Who is on offer in each row, as users write it: the arms' names, joined by |."""

from collections.abc import Callable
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
    """One row's arms in the catalogue's order, from a list of them or their names joined by |."""
    names = list(filter(None, map(str.strip, listed.split("|"))) if isinstance(listed, str) else listed)
    if not names:
        raise InputError("No arm is available. A decision needs at least one.")
    if len(names) > MAX_OFFERED:
        raise InputError(f"{len(names):,} arms are on offer, and the limit is {MAX_OFFERED:,}.")
    places = list(map(place, names))
    if len(set(places)) < len(places):
        again = next(name for slot, name in enumerate(names) if places[slot] in places[:slot])
        raise InputError(f"{again!r} is listed twice. An arm may be on offer only once in a row.")
    return sorted(places)


def read_offered(cells: pd.Series[Any], read: Callable[[Any], list[int]]) -> Ints:
    """(n, width), padded with NO_ARM. `read` takes one cell, and its refusal gains the row."""
    from cbandit.tables.outcomes import read_distinct, refuse_rows

    refuse_rows(cells, cells.isna().to_numpy(), "no arm is available", "List the row's arms, joined by |.")
    codes, lists = read_distinct(cells, read)
    counts = np.fromiter(map(len, lists), np.int64, len(lists))
    width = int(counts.max(initial=1))
    what = f"Column {cells.name!r}: {len(cells):,} rows of up to {width:,} arms"
    refuse_beyond_memory(16.0 * len(cells) * width, what, "Use fewer rows at a time.")
    table = np.full((len(lists), width), NO_ARM)
    table[np.arange(width) < counts[:, None]] = np.fromiter(chain.from_iterable(lists), np.int64)
    return np.asarray(table[codes])


def refuse_unoffered(
    column: pd.Series[Any], actions: pd.Series[Any], arms: Ints, offered: Ints, remedy: str
) -> None:
    """`arms` has each action's place, and `column` is the one that the message names."""
    from cbandit.tables.outcomes import refuse_rows

    if (absent := (offered != arms[:, None]).all(axis=1)).any():
        refuse_rows(
            column, absent, f"the action {str(actions.iloc[absent.argmax()])!r} was not on offer", remedy
        )


def unasked_available(cells: pd.DataFrame, names: ArmNames) -> str | None:
    """A column named `available` that lists arms, as in a trace or in a list that went out with one."""
    found = [
        name
        for name, column in cells.items()
        if fold(str(name)) == "available" and _lists_arms(column, names)
    ]
    return str(found[0]) if found else None


def _lists_arms(cells: pd.Series[Any], names: ArmNames) -> bool:
    """Whether most of a column's first cells name some arm. One of only 0 and 1 is taken for yes and no."""
    sample = [
        cell if isinstance(cell, tuple) or np.ndim(cell) else str(cell).split("|")
        for cell in cells.dropna().head(200)
    ]
    named = [any(names.find(str(name).strip()) is not None for name in cell) for cell in sample]
    yes_or_no = all(len(cell) == 1 and str(cell[0]).casefold() in _YES_OR_NO for cell in sample)
    return 2 * sum(named) > len(named) and not yes_or_no
