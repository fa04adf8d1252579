"""Rewards and arms as users write them. A bad cell is refused with its row."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from cbandit.core.arrays import LARGEST, Bools, Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS
from cbandit.tables.columns import natural_order, numbers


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


TRACE_COLUMNS = ("round", "action", "reward", "propensity")
OPTION = "option:"
"""What the columns of the chosen option's features start with."""


def labels_as_arms(labels: pd.Series[str], setting: str) -> tuple[Ints, tuple[str, ...]]:
    """Each row's arm, and the arms' names in their natural order."""
    what = f"{setting}: the values of {labels.name!r}"
    limit_arms(labels.nunique(), len(labels), what, "Choose another column, or merge its values.")
    arms = natural_order(labels.unique())
    return pd.Index(arms).get_indexer(pd.Index(labels)).astype(np.int64), arms


def limit_arms(arms: int, rows: int, what: str, remedy: str) -> None:
    if arms > min(MAX_ARMS, rows / 2):
        raise InputError(
            f"{what} would make {arms:,} arms from {rows:,} rows. The limit is {MAX_ARMS} arms, "
            f"with two rows for each on average. {remedy}"
        )
