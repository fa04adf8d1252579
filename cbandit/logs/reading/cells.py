"""The columns that have a role in a log, as arrays. A bad cell is refused with its row."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError, suggest
from cbandit.core.offers import MAX_ARMS
from cbandit.tables.arms import ArmNames
from cbandit.tables.outcomes import labels_as_arms, read_rewards, refuse_blank_actions


def require_actions(labels: pd.Series[str]) -> None:
    refuse_blank_actions(labels)
    if labels.nunique() == 1:
        raise InputError(
            f"environment.action: {labels.name!r} is {labels.iloc[0]!r} in every row. The log must show at "
            "least two arms."
        )


def read_actions(labels: pd.Series[str], counts: Ints) -> tuple[Ints, tuple[str, ...]]:
    """For a log with no items."""
    require_actions(labels)
    if (n_arms := labels.nunique()) > MAX_ARMS:
        raise InputError(
            f"environment.action: the values of {labels.name!r} would make {n_arms:,} arms from {len(labels):,} "
            f"rows. The limit is {MAX_ARMS} arms. Choose another column, or merge its values. If they are items, "
            "give their features with --items, or each row's options with --available."
        )
    # The limit on arms asks for two rows each, and a weighted row may be both.
    copies = np.minimum(counts, 2)
    actions, arms = labels_as_arms(
        labels.iloc[np.repeat(np.arange(len(labels)), copies)], "environment.action"
    )
    return actions[np.cumsum(copies) - 1], arms


def read_outcomes(column: pd.Series) -> Floats:
    values = read_rewards(column)
    if np.ptp(values) == 0:
        raise InputError(
            f"environment.reward: {column.name!r} is {values[0]:g} in every row, so the log cannot tell one "
            "policy from another. Choose another column, or a longer log."
        )
    return values


def logged_arm(arm: str, arms: ArmNames, where: str) -> int:
    """The place of an arm that a setting names."""
    if (place := arms.search(arm)) is None:
        raise InputError(
            f"{where}: the log never shows the arm {arm!r}, so it cannot tell what that arm earns. "
            f"{suggest(arm, list(arms.places)[:1000])}"
        )
    return place


def read_costs(costs: Mapping[str, float], arms: tuple[str, ...]) -> Floats:
    charges, names = np.zeros(len(arms)), ArmNames(arms)
    for arm, cost in costs.items():
        charges[logged_arm(arm, names, "environment.costs")] = cost
    return charges
