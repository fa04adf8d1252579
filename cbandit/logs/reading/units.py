"""Finds the unit of assignment: the customer, store or day whose rows were given their arm together.

Also finds ids whose rows get several arms, as in a paired design, so that the arms can be compared within each id.
"""

import re
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError
from cbandit.logs.leaks import variance_explained
from cbandit.logs.reading.association import agreement, dependence, levels_of, separate_blanks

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
_PAIRED_KAPPA = -0.08
"""Below this kappa, the arms were spread evenly over the rows of each value."""
_PAIRED_ID_Z = 3.0
"""How many standard errors below 0 the kappa of an id must then be. Any other column needs _LEAST_Z."""
_INDEPENDENT_Z = 2.5
"""Within this many standard errors of a kappa of 0, a group's rows count as having got their arms independently."""
_ALIKE_Z = 1.5
"""Below this z-score, the levels of a column count as earning alike."""
_LEAST_ID_SHARE = 0.05
"""An id that gets several arms becomes a group only if it explains this share of the rewards' variance."""
_SUBDIVISION_NAME = re.compile(
    r"variant|variation|creative|template|version|coupon|voucher|promo|banner|headline|subject.?line|message|landing|(^|_)ad(_|$)",
    re.IGNORECASE,
)
"""Matches the names of columns that say which form of its arm a row got."""
_UNIT_NAME = re.compile(
    r"user|customer|client|member|account|visitor|patient|subject|participant|person|student|household|session|device|"
    r"store|shop|branch|site|town|city|village|region|district|county|state|country|market|geo|dma|zip|school|class|"
    r"clinic|hospital|team|cluster",
    re.IGNORECASE,
)
"""Matches the names of things that are commonly randomised."""
_HEAVY_SHARE = 0.2
"""The largest few ids are pointed out if they hold this share of the rows, and five times their due."""

Kind = Literal["id", "category", "ordered"]
"""What a column holds. Numbers and dates are "ordered"."""
ArmsWithinGroups = Literal["together", "independently", "evenly"]
"""How the rows of one group got their arms: in one draw, in a draw each, or spread evenly as in a paired design."""

_SHARED_ARM_REASON = (
    "Rows with the same {} share an arm far more than chance allows, so it was taken as the unit of assignment and "
    "its rows as a group."
)


class Unit(NamedTuple):
    """The column that identifies the unit of assignment, and each row's group."""

    column: str
    groups: Ints  # (n,), numbered from 0
    reason: str = ""  # why the column was taken, unless the user named it


_Ranked = tuple[tuple[float, ...], Unit]
"""A possible unit after its sort key. The least key is the best."""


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
    outcomes: Floats
    features: Container[str]  # the columns that the reward model sees, and so allows for without grouping

    def find(self, columns: Mapping[str, tuple[pd.Series, Kind]]) -> tuple[Unit | None, list[str]]:
        """Return the coarsest usable column whose rows keep one arm, and caveats on ids whose groups are unusable.

        If the propensities are known and no column qualifies, an id whose rows only favour an arm will do. Failing
        that, so will a column whose rows get several arms, if that lets the arms be compared within its values.
        """
        has_propensities = self.propensities is not None
        ranked: list[_Ranked] = []
        mixed: list[_Ranked] = []
        caveats = []
        for name, (column, kind) in columns.items():
            levels = self._levels(column)
            # Each row counts once, as the decisions that a weighted row stands for agree by construction.
            kappa, z = agreement(levels, self.actions, np.ones(len(levels)), self.propensities)
            keeps_one_arm = kappa >= (_UNIT_KAPPA if has_propensities else UNIT_KAPPA_WITHOUT_PROPENSITIES)
            favours_an_arm = has_propensities and kind == "id" and kappa > _WEAK_UNIT_KAPPA
            if z < _LEAST_Z or not (keeps_one_arm or favours_an_arm):
                mixed += self._as_mixed_unit(name, levels, kind)
                continue
            # A feature that determines the action may be the logging policy's rule. For a category, only known
            # propensities exclude that. For a number or a date, neighbouring values must get their arms apart.
            if kind == "category" and not has_propensities:
                continue
            if kind == "ordered" and not self._scattered(column):
                continue
            others = (other for other, _ in columns.values() if other is not column)
            if self._subdivides_arms(name, levels, kind, others):
                continue
            groups = separate_blanks(levels)
            fault = _beyond_limits(groups, self.counts)
            if not fault:
                # A measurement that two customers happen to share is coarser than their id, but no better.
                has_many_values = column.nunique() > len(column) ** 0.5
                is_measurement = kind == "ordered" and (has_many_values or kappa < 0.98)
                rank = not keeps_one_arm, is_measurement, int(groups.max()) if keeps_one_arm else -kappa
                ranked.append((rank, Unit(name, groups, _SHARED_ARM_REASON.format(name))))
            elif kind == "id":
                caveats.append(
                    f"Rows with the same {name} share an arm, but it cannot serve as a group: it {fault}. "
                    "The intervals take the rows as independent, and may be too narrow."
                )
        found = ranked or mixed
        return min(found, key=lambda pair: pair[0])[1] if found else None, caveats

    def _as_mixed_unit(self, name: str, levels: Ints, kind: Kind) -> list[_Ranked]:
        """Return a column whose rows get several arms as a possible unit, if it is paired or its rows earn alike."""
        groups = separate_blanks(levels)
        is_weighted = self.counts.max() > 1  # a table of counts lists each arm for each context, as pairs do
        if is_weighted or groups.max() > 0.75 * len(groups) or _beyond_limits(groups, self.counts):
            return []
        kappa, z = agreement(levels, self.actions, self.counts)
        if kappa < _PAIRED_KAPPA and -z > (_PAIRED_ID_Z if kind == "id" else _LEAST_Z):
            reason = (
                f"Each {name} got several arms, as in a paired design, so the arms are compared within each."
            )
        elif kind == "id" and name not in self.features and self._explains_outcomes(groups):
            reason = f"Rows with the same {name} earn alike and got several arms, so the arms are compared within each."
        else:
            return []
        return [((round(min(kappa, _PAIRED_KAPPA), 1), kind != "id"), Unit(name, groups, reason))]

    def _explains_outcomes(self, groups: Ints) -> bool:
        """Return whether an id surely explains a good part of the rewards, in a log with stated propensities."""
        if self.propensities is None or dependence(groups, self._within_arms, self.counts) < _LEAST_Z:
            return False
        return variance_explained(groups, self._within_arms, least_rows=1) > _LEAST_ID_SHARE

    @cached_property
    def _within_arms(self) -> Floats:
        """The rewards, less the mean of each row's arm."""
        sizes = np.maximum(np.bincount(self.actions, self.counts), 1)
        return np.asarray(
            self.outcomes - (np.bincount(self.actions, self.counts * self.outcomes) / sizes)[self.actions]
        )

    def _subdivides_arms(self, name: str, levels: Ints, kind: Kind, others: Iterable[pd.Series]) -> bool:
        """Return whether a column whose values each keep one arm only says which form of that arm a row got.

        A mail's templates and randomised towns look alike in a log. So this holds only if the name says so, if a
        common arm has a single value, or if the values earn alike, in which case grouping them would guard
        nothing. But a thing that has traits of its own, which the `others` of the log's columns may hold, is a unit.
        """
        if _SUBDIVISION_NAME.search(name):
            return True
        if is_named_as_a_unit(name):
            return False
        values_by_arm = pd.Series(levels).groupby(self.actions).nunique()
        shares = np.bincount(self.actions, self.counts)[values_by_arm.index] / self.counts.sum()
        if ((values_by_arm == 1) & (shares * values_by_arm.sum() > 3)).any():
            return True
        if (
            kind == "ordered"
            or dependence(levels + 1, self._within_arms, self.counts, len(shares)) >= _ALIKE_Z
        ):
            return False
        return not any(other.nunique() > 1 and other.groupby(levels).nunique().max() == 1 for other in others)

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


def arms_within_groups(groups: Ints | None, actions: Ints) -> ArmsWithinGroups:
    """Return how the rows of each group got their arms. Without groups it is "together", since each row is one."""
    if groups is None:
        return "together"
    kappa, z = agreement(groups, actions, np.ones(len(groups)))
    if z and abs(z) < _INDEPENDENT_Z:
        return "independently"
    return "evenly" if kappa < 0 else "together"


def is_named_as_a_unit(name: str) -> bool:
    """Return whether a column's name is that of something that is commonly randomised, such as a customer or a town."""
    return bool(_UNIT_NAME.search(name)) and not _SUBDIVISION_NAME.search(name)


def names_the_groups(column: pd.Series, groups: Ints | None) -> bool:
    """Return whether each value of a column lies in a single group, as a town's name does beside its id."""
    return groups is not None and bool(pd.Series(groups).groupby(levels_of(column)).nunique().max() == 1)


def heavy_id_caveats(name: str, column: pd.Series, counts: Floats) -> list[str]:
    """Return a caveat if a few of a column's many ids hold much of the log. Blanks take no part."""
    sizes = -np.sort(-np.bincount(levels_of(column) + 1, counts)[1:])
    few = int(np.searchsorted(np.cumsum(sizes), _HEAVY_SHARE * counts.sum())) + 1
    share = sizes[:few].sum() / counts.sum()
    if few > max(5, len(sizes) / 100) or share * len(sizes) < 5 * few or sizes[0] < MIN_UNITS:
        return []
    verb = "has" if few == 1 else "have"
    return [
        f"A few ids hold much of the log: {few:,} of the {len(sizes):,} values of {name!r} {verb} "
        f"{share:.0%} of the rows. Every figure is a mean over rows, so they weigh heavily. If they are robots or "
        "test accounts, remove their rows."
    ]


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
