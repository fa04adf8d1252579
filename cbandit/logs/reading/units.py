"""The unit of assignment: the customer, store or day whose rows were given their arm together."""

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
_SURE = 5.0  # in standard errors
_KEEPS_AN_ARM = 0.6
"""The kappa from which a column's rows were assigned together, and did not merely lean to an arm."""
KEEPS_AN_ARM_UNAIDED = 0.75
"""The same without propensities. Stores that lean 90/10 have 0.64, and must be adjusted for, not grouped."""
_LEANS = 0.05

Kind = Literal["id", "category", "ordered"]


class Unit(NamedTuple):
    column: str
    groups: Ints  # (n,), numbered from 0


def named_unit(cells: pd.Series[str], counts: Floats) -> Unit:
    groups = separate_blanks(levels_of(cells))
    if fault := _beyond_limits(groups, counts):
        largest = cells.iloc[np.bincount(groups, counts)[groups].argmax()]
        remedy = "Name a finer unit, such as the customer."
        if groups.max() + 1 >= MIN_UNITS:
            remedy = f"If {largest!r} stands for unknown, leave it blank."
        raise InputError(f"environment.group: {cells.name!r} {fault}. {remedy}")
    return Unit(str(cells.name), groups)


def _beyond_limits(groups: Ints, counts: Floats) -> str:
    sizes = np.bincount(groups, counts)
    if len(sizes) < MIN_UNITS:
        return f"has {len(sizes)} groups, and intervals need at least {MIN_UNITS}"
    if sizes.max() > sizes.sum() / 3:
        return f"has a group of {sizes.max():,.0f} rows, and none may hold over a third of the log"
    return ""


@dataclass(frozen=True)
class UnitSearch:
    actions: Ints
    counts: Floats
    propensities: Floats | None

    def find(self, columns: Mapping[str, tuple[pd.Series, Kind]]) -> tuple[Unit | None, list[str]]:
        """The coarsest column within the limits whose rows keep one arm, and caveats on ids outside them.

        Where the propensities are known, an id whose rows only lean to an arm will do if there is no other.
        """
        known = self.propensities is not None
        ranked, caveats = [], []
        for name, (column, kind) in columns.items():
            levels = self._levels(column)
            # Each row counts once, as the decisions that a weighted row stands for agree by construction.
            kappa, z = agreement(levels, self.actions, np.ones(len(levels)), self.propensities)
            keeps = kappa >= (_KEEPS_AN_ARM if known else KEEPS_AN_ARM_UNAIDED)
            if z < _SURE or not (keeps or (known and kind == "id" and kappa > _LEANS)):
                continue
            # A feature that settles the action may be the logger's rule, unless the propensities rule that out.
            if (kind == "category" and not known) or (kind == "ordered" and not self._scattered(column)):
                continue
            groups = separate_blanks(levels)
            if not (fault := _beyond_limits(groups, self.counts)):
                # A measurement that two customers happen to share is coarser than their id, but no better.
                measured = kind == "ordered" and column.nunique() > len(column) ** 0.5
                ranked.append(((not keeps, measured, groups.max() if keeps else -kappa), Unit(name, groups)))
            elif kind == "id":
                caveats.append(
                    f"Rows with the same {name} share an arm, but it cannot serve as a group: it {fault}. "
                    "The intervals take the rows as independent, and may be too narrow."
                )
        return min(ranked, key=lambda pair: pair[0])[1] if ranked else None, caveats

    def _levels(self, column: pd.Series) -> Ints:
        """A value that fills over a third of the log, with mixed arms, stands for unknown, as 'guest' does."""
        levels = levels_of(column)
        sizes = np.bincount(levels + 1, self.counts)[1:]
        if len(sizes) > MIN_UNITS and sizes.max() > self.counts.sum() / 3:
            crowd = levels == sizes.argmax()
            if np.ptp(self.actions[crowd]):
                return np.where(crowd, -1, levels)
        return levels

    def _scattered(self, column: pd.Series) -> bool:
        """Whether neighbouring values get their arms apart. Under a threshold, or a launch date, they do not."""
        arms = pd.Series(self.actions).groupby(column.to_numpy()).first().to_numpy()
        by_chance = 1 - np.sum((np.bincount(arms) / len(arms)) ** 2)
        return len(arms) >= MIN_UNITS and bool(np.mean(arms[1:] != arms[:-1]) > by_chance / 2)


def kind_of(name: str, column: pd.Series, ids: Container[str]) -> Kind:
    if name in ids:
        return "id"
    return "ordered" if pd.api.types.is_numeric_dtype(column) else "category"


def independent_draws(groups: Ints | None, actions: Ints, counts: Floats) -> Floats:
    """(n,): each row's count over its group's design effect, 1 + (size - 1) kappa."""
    if groups is None:
        return counts
    kappa = np.clip(agreement(groups, actions, counts).kappa, 0, 1)
    return np.asarray(counts / (1 + (np.bincount(groups, counts)[groups] - 1) * kappa))
