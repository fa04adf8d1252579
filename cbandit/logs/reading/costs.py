"""Reads what a log's arms cost: a number for an arm, or a column that differs by row."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.budget import Budget
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS, NO_ARM
from cbandit.logs.reading.arms import Arms
from cbandit.logs.reading.cells import logged_arm
from cbandit.tables.arms import ArmNames, with_cost_limit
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

    @property
    def exist(self) -> bool:
        return self.by_row is not None or bool(self.fixed.any())

    def table(self, available: Bools) -> Floats:
        """Return each arm's cost in each row, (n, K), with NaN where it is not `available`."""
        return np.where(available, self.fixed + (0.0 if self.by_row is None else self.by_row), np.nan)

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


def read_cost_limit(
    limit: float | None, budget: Budget | None, costs: Costs, on_offer: Arms, counts: Ints
) -> Budget | None:
    """Return the budget with the setting `cost_limit`. Without a baseline, the cheapest arm becomes one."""
    if limit is None:
        return budget
    key = f"environment.cost_limit = {limit:g}"
    if not costs.exist:
        raise InputError(f"{key}: no arm has a cost. Give the costs with --cost.")
    if on_offer.by_slot:
        raise InputError(f"{key}: it needs at most {MAX_ARMS} arms, and the log has {len(costs.fixed):,}.")
    table = costs.table(on_offer.layout != NO_ARM)
    least = np.average(np.nanmin(table, axis=1), weights=counts)
    if least > limit + 1e-12 * abs(limit):
        raise InputError(f"{key}: the cheapest arms on offer cost {least:.4g} a row. Raise the limit.")
    cheapest = int(pd.DataFrame(table).mean().argmin())
    return with_cost_limit(budget or Budget(cheapest), limit, "environment.")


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
