"""Reads what a log's arms cost: a number for an arm, or a column that differs by row."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS, NO_ARM
from cbandit.logs.reading.arms import Arms
from cbandit.logs.reading.cells import logged_arm
from cbandit.tables.arms import ArmNames
from cbandit.tables.columns import find_column
from cbandit.tables.costs import read_cost_column

_SURE_ROWS = 10
"""Costs are taken for what was paid if they are 0 in all the other arms' rows, and at least this many own rows pay."""


@dataclass(frozen=True)
class Costs:
    """What each of K arms costs in each of a log's n rows, in the units that the user gave."""

    fixed: Floats  # (K,): 0 for an arm that has a column
    by_row: Floats | None  # (n, K): 0 for an arm that has none. None if no arm has one
    columns: dict[str, str]  # by the arm's name
    weight: float  # what a unit of cost takes from the reward

    def of(self, actions: Ints) -> Floats:
        """Return the cost of one arm in each row."""
        by_row = 0.0 if self.by_row is None else self.by_row[np.arange(len(actions)), actions]
        return np.asarray(self.fixed[actions] + by_row)

    def charged_by_row(self, rows: Ints) -> Floats | None:
        """Return what the costs that differ by row take from each arm's reward, if they take anything."""
        return None if self.by_row is None or not self.weight else self.weight * self.by_row[rows]


def read_costs(given: Mapping[str, float | str], weight: float, frame: pd.DataFrame, on_offer: Arms) -> Costs:
    """Read the setting `costs`. An arm that it does not name costs nothing."""
    arms = on_offer.catalogue.ids
    names = ArmNames(arms)
    fixed = np.zeros(len(arms))
    columns = {}
    for arm, cost in given.items():
        place = logged_arm(arm, names, "environment.costs")
        if isinstance(cost, str):
            columns[place] = find_column(frame, cost, "environment.costs")
        else:
            fixed[place] = cost
    if not columns:
        return Costs(fixed, None, {}, weight)
    if on_offer.by_slot:
        raise InputError(
            f"environment.costs: a column of costs needs at most {MAX_ARMS} arms, and the log has {len(arms):,}."
        )
    by_row = np.zeros((len(frame), len(arms)))
    for place, column in columns.items():
        by_row[:, place] = read_cost_column(frame[column], arms[place], on_offer.layout[:, place] != NO_ARM)
    for column in dict.fromkeys(columns.values()):
        places = [place for place in columns if columns[place] == column]
        _refuse_amounts_paid(column, by_row[:, places[0]], places, on_offer)
    return Costs(fixed, by_row, {arms[place]: column for place, column in columns.items()}, weight)


def _refuse_amounts_paid(column: str, values: Floats, places: list[int], on_offer: Arms) -> None:
    """Refuse a column that holds what each row's own action cost. It would make the other arms look free."""
    got_it = np.isin(on_offer.actions, places)
    could_have = ~got_it & (on_offer.layout[:, places] != NO_ARM).any(axis=1)
    is_zero_elsewhere = could_have.sum() >= _SURE_ROWS and not values[could_have].any()
    if got_it.all() or (is_zero_elsewhere and np.count_nonzero(values[got_it]) >= _SURE_ROWS):
        raise InputError(
            f"environment.costs: {column!r} seems to hold what was paid for each row's own action. A cost must say "
            "what its arm would cost in every row, whichever arm the row got. To count what was paid, give that "
            "column a negative weight with --outcome."
        )
