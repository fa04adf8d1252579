"""Finds the unit of assignment: the customer, store or day whose rows were given their arm together."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError
from cbandit.logs.reading.association import agreement, levels_of, separate_blanks

MIN_UNITS = 10
"""The fewest rows, or groups, that a log may have."""
_LEAST_Z = 5.0
"""How many standard errors above 0 a column's kappa must be."""
_UNIT_KAPPA = 0.6
"""From this kappa, a column's rows count as assigned together, and not merely as favouring an arm."""
UNIT_KAPPA_WITHOUT_PROPENSITIES = 0.75
"""The same threshold for a log without propensities.

Stores that favour an arm 90/10 have a kappa of 0.64. They must be adjusted for as confounders, and not grouped.
"""
_WEAK_UNIT_KAPPA = 0.05
"""With propensities, an id whose kappa exceeds this is the unit if no column reaches the full threshold."""

Kind = Literal["id", "category", "ordered"]
"""What a column holds. Numbers and dates are "ordered"."""


class Unit(NamedTuple):
    """The column that identifies the unit of assignment, and each row's group."""

    column: str
    groups: Ints  # (n,), numbered from 0


def named_unit(cells: pd.Series[str], counts: Floats) -> Unit:
    """Group the rows by the column that the user named. Refuse too few groups, or one that is too large."""
    groups = separate_blanks(levels_of(cells))
    fault = _beyond_limits(groups, counts)
    if fault:
        largest = cells.iloc[np.bincount(groups, counts)[groups].argmax()]
        remedy = "Name a finer unit, such as the customer."
        if groups.max() + 1 >= MIN_UNITS:
            remedy = f"If {largest!r} stands for unknown, leave it blank."
        raise InputError(f"environment.group: {cells.name!r} {fault}. {remedy}")
    return Unit(str(cells.name), groups)


def _beyond_limits(groups: Ints, counts: Floats) -> str:
    """Say why these groups are too few or too uneven for intervals, or return "" if they will do."""
    sizes = np.bincount(groups, counts)
    if len(sizes) < MIN_UNITS:
        return f"has {len(sizes)} groups, and intervals need at least {MIN_UNITS}"
    if sizes.max() > sizes.sum() / 3:
        return f"has a group of {sizes.max():,.0f} rows, and none may hold over a third of the log"
    return ""


@dataclass(frozen=True)
class UnitSearch:
    """Looks for a column whose rows share an arm far more often than chance allows."""

    actions: Ints
    counts: Floats
    propensities: Floats | None

    def find(self, columns: Mapping[str, tuple[pd.Series, Kind]]) -> tuple[Unit | None, list[str]]:
        """Return the coarsest usable column whose rows keep one arm, and caveats on ids whose groups are unusable.

        If the propensities are known and no column qualifies, an id whose rows only favour an arm will do.
        """
        has_propensities = self.propensities is not None
        ranked, caveats = [], []
        for name, (column, kind) in columns.items():
            levels = self._levels(column)
            # Each row counts once, as the decisions that a weighted row stands for agree by construction.
            kappa, z = agreement(levels, self.actions, np.ones(len(levels)), self.propensities)
            keeps_one_arm = kappa >= (_UNIT_KAPPA if has_propensities else UNIT_KAPPA_WITHOUT_PROPENSITIES)
            favours_an_arm = has_propensities and kind == "id" and kappa > _WEAK_UNIT_KAPPA
            if z < _LEAST_Z or not (keeps_one_arm or favours_an_arm):
                continue
            # A feature that determines the action may be the logging policy's rule. For a category, only known
            # propensities exclude that. For a number or a date, neighbouring values must get their arms apart.
            if kind == "category" and not has_propensities:
                continue
            if kind == "ordered" and not self._scattered(column):
                continue
            groups = separate_blanks(levels)
            fault = _beyond_limits(groups, self.counts)
            if not fault:
                # A measurement that two customers happen to share is coarser than their id, but no better.
                is_measurement = kind == "ordered" and column.nunique() > len(column) ** 0.5
                ranked.append(
                    (
                        (not keeps_one_arm, is_measurement, groups.max() if keeps_one_arm else -kappa),
                        Unit(name, groups),
                    )
                )
            elif kind == "id":
                caveats.append(
                    f"Rows with the same {name} share an arm, but it cannot serve as a group: it {fault}. "
                    "The intervals take the rows as independent, and may be too narrow."
                )
        return min(ranked, key=lambda pair: pair[0])[1] if ranked else None, caveats

    def _levels(self, column: pd.Series) -> Ints:
        """Return each row's level. A value with mixed arms in over a third of the log, such as "guest", is a blank."""
        levels = levels_of(column)
        sizes = np.bincount(levels + 1, self.counts)[1:]
        if len(sizes) > MIN_UNITS and sizes.max() > self.counts.sum() / 3:
            in_largest = levels == sizes.argmax()
            if np.ptp(self.actions[in_largest]):
                return np.where(in_largest, -1, levels)
        return levels

    def _scattered(self, column: pd.Series) -> bool:
        """Return whether neighbouring values seem to get their arms independently, as days do in a switchback test.

        Under a threshold rule or a launch date, they do not.
        """
        arms = pd.Series(self.actions).groupby(column.to_numpy()).first().to_numpy()
        by_chance = 1 - np.sum((np.bincount(arms) / len(arms)) ** 2)
        return len(arms) >= MIN_UNITS and bool(np.mean(arms[1:] != arms[:-1]) > by_chance / 2)


def kind_of(name: str, column: pd.Series, ids: Container[str]) -> Kind:
    if name in ids:
        return "id"
    return "ordered" if pd.api.types.is_numeric_dtype(column) else "category"


def independent_draws(groups: Ints | None, actions: Ints, counts: Floats) -> Floats:
    """Return how many independent draws of the action each row is worth, (n,).

    It is the row's count divided by its group's design effect, 1 + (size - 1) kappa.
    """
    if groups is None:
        return counts
    kappa = np.clip(agreement(groups, actions, counts).kappa, 0, 1)
    return np.asarray(counts / (1 + (np.bincount(groups, counts)[groups] - 1) * kappa))
