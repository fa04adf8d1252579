"""Rewards and arms as users write them. A bad cell is refused with its row."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from cbandit.core.arrays import LARGEST, Bools, Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.wording import fold
from cbandit.tables.columns import numbers
from cbandit.tables.numerals import parse_either


def refuse_rows(column: pd.Series, bad: Bools, fault: str, remedy: str) -> None:
    if bad.any():
        others = f" ({bad.sum():,} rows are like it)" if bad.sum() > 1 else ""
        raise InputError(f"Column {column.name!r}, row {column.index[bad][0]}: {fault}{others}. {remedy}")


def read_distinct[Read](column: pd.Series, read: Callable[[Any], Read]) -> tuple[Ints, list[Read]]:
    """What `read` makes of each distinct cell, and each row's place among those. A refusal gains its row."""
    places, distinct = column.factorize()
    found = []
    for place, cell in enumerate(distinct.tolist()):
        try:
            found.append(read(cell))
        except InputError as error:
            raise InputError(
                f"Column {column.name!r}, row {column.index[places == place][0]}: {error}"
            ) from None
    return places, found


def read_rewards(column: pd.Series) -> Floats:
    values = numbers(column)
    remedy = (
        "Write 0 only if a blank means that nothing happened. If the outcome is unknown, as after a dropout or "
        "while it is pending, 0 is wrong: find the value, or remove the row, which is fair only if neither the "
        "arm nor the outcome made it go missing."
    )
    refuse_rows(column, np.isnan(values), "the reward is missing", remedy)
    refuse_rows(column, np.abs(values) > LARGEST, "the reward is beyond ±1e100", "Rescale the column.")
    return values


def find_arm(name: str, arms: tuple[str, ...]) -> int | None:
    """The arm that a setting means: by its name, or else in another case, or as a number, so that 1 names 1.0."""
    if name in arms:
        return arms.index(name)
    value, *values = parse_either(pd.Series([name, *arms], dtype="str"))
    alike = [place for place, arm in enumerate(arms) if fold(arm) == fold(name) or values[place] == value]
    return alike[0] if len(alike) == 1 else None
