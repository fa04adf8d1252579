"""Finds the columns of a randomised log that were recorded after the action, such as the pages of a visit.

Adjusting for such a column removes the part of the effect that passes through it, which can erase the effect or
reverse it. No policy could know the column when it chooses, either.
"""

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.core.wording import joined
from cbandit.logs.leaks import repeats_the_reward, settles_the_reward_somewhere
from cbandit.logs.reading.association import agreement, levels_of
from cbandit.logs.reading.balance import Imbalance
from cbandit.logs.reading.units import is_named_as_a_unit
from cbandit.tables.encoding.category import MAX_LEVELS

_ALPHA = 0.003
"""The chance that any innocent column of a log is taken for a later one, at most.

It is small because a column that is unbalanced by chance is the very one that most needs adjusting for.
"""
_EARLIER_ALPHA = 1e-6
_EARLIER_NAME = re.compile(
    r"(^|[\W_])(before|pre|prior|prev|previous|past|baseline|history|last|age|gender|sex|tenure)($|[\W_])",
    re.IGNORECASE,
)
"""A column whose name says that it came first is tested at _EARLIER_ALPHA."""
_SUSPECT_ALPHA = 0.05
"""The level for a column with a value at which the reward never varies, as a later step of a funnel has."""
_FAINT = 0.03
_MANY_FAINT = 4
"""If this many columns, and half of all, have an imbalance of under _FAINT, the fault lies with the propensities."""


@dataclass(frozen=True)
class PostAction:
    """The columns to leave out, and what to tell the user."""

    columns: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()


def find_post_action(
    frame: pd.DataFrame,
    imbalances: Mapping[str, Imbalance],
    asked_for: Container[str],
    actions: Ints,
    outcomes: Floats,
) -> PostAction:
    """Return the features that the stated propensities show to have followed the action.

    A column that the user `asked_for` is kept, with a caveat. A column that seems to have chosen the arm is kept too:
    it contradicts the propensities.
    """

    def is_unbalanced(name: str) -> bool:
        p_value = imbalances[name].p_value
        if _EARLIER_NAME.search(name):
            return p_value < _EARLIER_ALPHA
        if p_value < _ALPHA / len(imbalances):
            return True
        return p_value < _SUSPECT_ALPHA and settles_the_reward_somewhere(frame[name], outcomes)

    unbalanced = list(filter(is_unbalanced, imbalances))
    caveats = []
    faint = [name for name in unbalanced if imbalances[name].strength < _FAINT]
    if len(faint) >= max(_MANY_FAINT, len(imbalances) / 2):
        unbalanced = [name for name in unbalanced if name not in faint]
        caveats.append(
            f"{len(faint):,} columns differ slightly between the arms, so the stated propensities are not quite right. "
            "The estimates adjust for those columns. To have the propensities estimated, leave out --propensity."
        )
    unbalanced = [name for name in unbalanced if not _chose_the_arm(frame[name], actions)]
    if kept := [name for name in unbalanced if name in asked_for]:
        caveats.append(
            f"{_names(kept)} {'differs' if len(kept) == 1 else 'differ'} between the arms far more than the "
            "propensities allow. A column that was recorded after the action makes every figure wrong: if so, take "
            "it out of --feature."
        )
    later = [name for name in unbalanced if name not in asked_for]
    if later:
        verb, subject = ("differs", "it was") if len(later) == 1 else ("differ", "they were")
        caveats.append(
            f"Left out as recorded after the action: {_names(later)}, which {verb} between the arms far more than "
            f"the propensities allow. If {subject} known beforehand, the propensities are wrong: leave out "
            "--propensity to have them estimated."
        )
    copies = [
        name
        for name in imbalances
        if name not in later and name not in asked_for and repeats_the_reward(frame[name], outcomes)
    ]
    if copies:
        caveats.append(
            f"Left out as recorded after the action: {_names(copies)}, which gives the reward away."
        )
    return PostAction((*later, *copies), tuple(caveats))


def _names(columns: list[str]) -> str:
    return joined([repr(name) for name in columns])


def _chose_the_arm(column: pd.Series, actions: Ints) -> bool:
    """Return whether a column seems to be the cause of the action: a few towns with an arm each, or a cut-off score."""
    if is_named_as_a_unit(str(column.name)):
        levels = levels_of(column)
        if levels.max() < MAX_LEVELS and agreement(levels, actions, np.ones(len(levels))).kappa > 0.99:
            return True
    return _is_cut_into_arms(column, actions)


def _is_cut_into_arms(column: pd.Series, actions: Ints) -> bool:
    """Return whether each arm has its own range of a smooth measurement, with hardly a gap between the ranges.

    That is the mark of a rule that chose the action from the column. An action's effect on a column is never so neat.
    """
    if (
        not pd.api.types.is_numeric_dtype(column)
        or column.value_counts(dropna=False).max() > len(column) / 10
    ):
        return False
    ranges = column.astype(float).groupby(actions).agg(["min", "max"]).sort_values("min").to_numpy()
    gaps = ranges[1:, 0] - ranges[:-1, 1]
    return bool(np.all((gaps >= 0) & (gaps < np.ptp(ranges) / 20)))
