"""Reads a log's actions and rewards as arrays. A bad cell is refused, with its row number."""

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError, suggest
from cbandit.core.offers import MAX_ARMS
from cbandit.tables.arms import ArmNames
from cbandit.tables.outcomes import labels_as_arms, read_rewards, refuse_blank_actions


def require_actions(labels: pd.Series[str]) -> None:
    """Refuse a column of actions that has a blank, or only one arm."""
    refuse_blank_actions(labels)
    if labels.nunique() == 1:
        raise InputError(
            f"environment.action: {labels.name!r} is {labels.iloc[0]!r} in every row. The log must show at "
            "least two arms."
        )


def read_actions(labels: pd.Series[str], counts: Ints) -> tuple[Ints, tuple[str, ...]]:
    """Return each row's arm as an index, and the arms' names, for a log whose arms are not items."""
    require_actions(labels)
    n_arms = labels.nunique()
    if n_arms > MAX_ARMS:
        raise InputError(
            f"environment.action: the values of {labels.name!r} would make {n_arms:,} arms from {len(labels):,} "
            f"rows. The limit is {MAX_ARMS} arms. Choose another column, or merge its values. If they are items, "
            "give their features with --items, or each row's options with --available."
        )
    # `labels_as_arms` wants at least two rows for each arm on average, so a weighted row is passed twice.
    copies = np.minimum(counts, 2)
    actions, arms = labels_as_arms(
        labels.iloc[np.repeat(np.arange(len(labels)), copies)], "environment.action"
    )
    return actions[np.cumsum(copies) - 1], arms


def read_outcomes(column: pd.Series) -> Floats:
    """Return the rewards as written, before sign and costs. Refuse a column that never varies."""
    values = read_rewards(column)
    if np.ptp(values) == 0:
        raise InputError(
            f"environment.reward: {column.name!r} is {values[0]:g} in every row, so the log cannot tell one "
            "policy from another. Choose another column, or a longer log."
        )
    return values


def logged_arm(arm: str, arms: ArmNames, where: str) -> int:
    """Return the index of an arm that the setting `where` names. Refuse an arm that the log never shows."""
    place = arms.search(arm)
    if place is None:
        raise InputError(
            f"{where}: the log never shows the arm {arm!r}, so it cannot tell what that arm earns. "
            f"{suggest(arm, list(arms.places)[:1000])}"
        )
    return place
