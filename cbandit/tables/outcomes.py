"""Reads the actions, rewards, propensities and weights of any table or log. An error names the bad cell's row."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from cbandit.core.arrays import LARGEST, SMALLEST_PROPENSITY, Bools, Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ARMS
from cbandit.tables.columns import natural_order, numbers

TRACE_COLUMNS = ("round", "action", "reward", "propensity")
OPTION = "option:"
"""The prefix of the columns that hold the chosen option's features."""
SCORE = "score:"
"""The prefix of the columns of expected rewards in recommendations. They are never used as features."""
ITEM_CHECKSUM = "item_checksum"
"""The column of recommendations that holds a checksum of the chosen item's features. It is never used as a feature."""
_MOST_DECISIONS = 1e15  # the limit on the sum of weights, so that floats count the rows exactly
_GIVE_PROPENSITY = (
    "Give the probability with which the row's own action was taken, or leave out the propensity."
)


def refuse_rows(column: pd.Series, bad: Bools, fault: str, remedy: str) -> None:
    """Raise InputError if the mask `bad` marks any row. The message names the first, and counts them all."""
    if bad.any():
        others = f" ({bad.sum():,} rows are like it)" if bad.sum() > 1 else ""
        raise InputError(f"Column {column.name!r}, row {column.index[bad][0]}: {fault}{others}. {remedy}")


def read_distinct[Read](column: pd.Series, read: Callable[[Any], Read]) -> tuple[Ints, list[Read]]:
    """Call `read` once for each distinct cell. Returns each row's index into the results, and the results.

    If `read` raises InputError, the column and the cell's first row are added to the message.
    """
    places, distinct = column.factorize()
    results = []
    for place, cell in enumerate(distinct.tolist()):
        try:
            results.append(read(cell))
        except InputError as error:
            raise InputError(
                f"Column {column.name!r}, row {column.index[places == place][0]}: {error}"
            ) from None
    return places, results


def read_rewards(column: pd.Series, noun: str = "reward") -> Floats:
    """Read a column of rewards, or of what `noun` names, refusing any that is missing or beyond ±1e100."""
    values = numbers(column)
    remedy = (
        "Write 0 only if a blank means that nothing happened. If the outcome is unknown, as after a dropout or "
        "while it is pending, 0 is wrong: find the value, or remove the row, which is fair only if neither the "
        "arm nor the outcome made it go missing."
    )
    refuse_rows(column, np.isnan(values), f"the {noun} is missing", remedy)
    refuse_rows(column, np.abs(values) > LARGEST, f"the {noun} is beyond ±1e100", "Rescale the column.")
    return values


def labels_as_arms(labels: pd.Series[str], setting: str) -> tuple[Ints, tuple[str, ...]]:
    """Make an arm of each distinct label. Returns each row's arm, and the arms' names in their natural order."""
    what = f"{setting}: the values of {labels.name!r}"
    limit_arms(labels.nunique(), len(labels), what, "Choose another column, or merge its values.")
    arms = natural_order(labels.unique())
    return pd.Index(arms).get_indexer(pd.Index(labels)).astype(np.int64), arms


def limit_arms(arms: int, rows: int, what: str, remedy: str) -> None:
    """Refuse more than MAX_ARMS arms, or fewer than two rows per arm. `what` starts the message."""
    if arms > min(MAX_ARMS, rows / 2):
        raise InputError(
            f"{what} would make {arms:,} arms from {rows:,} rows. The limit is {MAX_ARMS} arms, "
            f"with two rows for each on average. {remedy}"
        )


def read_weights(column: pd.Series) -> Ints:
    """Read frequency weights: the number of identical rows that each row stands for."""
    values = numbers(column)
    remedy = "A weight says how many identical rows this one stands for."
    refuse_rows(column, np.isnan(values), "the weight is missing", remedy)
    invalid = (values < 0) | (values != np.round(values))
    if invalid.any():
        refuse_rows(
            column, invalid, f"the weight {values[invalid][0]:g} is not a whole number from 0 up", remedy
        )
    if values.sum() > _MOST_DECISIONS:
        raise InputError(f"Column {column.name!r} adds up to over {_MOST_DECISIONS:g}. {remedy}")
    return values.astype(np.int64)


def read_propensities(column: pd.Series, blanks_allowed: bool = False) -> Floats:
    """Read probabilities from 0 to 1. Blanks are refused unless `blanks_allowed`, and are then NaN.

    Zeros are accepted here, since a log's column may hold the probability of the arm that was not taken.
    `refuse_impossible` checks the propensities of the actions that were taken.
    """
    values = numbers(column)
    if not blanks_allowed:
        refuse_rows(column, np.isnan(values), "the propensity is missing", _GIVE_PROPENSITY)
    outside = (values < 0) | (values > 1 + 1e-9)  # rounding may leave a certainty a little over 1
    if outside.any():
        refuse_rows(
            column, outside, f"the propensity {values[outside][0]:g} is outside (0, 1]", _GIVE_PROPENSITY
        )
    return np.minimum(values, 1.0)


def refuse_impossible(column: pd.Series, propensities: Floats) -> Floats:
    """Refuse a row whose action has a propensity of zero, or nearly so. Returns the propensities unchanged."""
    refuse_rows(column, propensities == 0, "the propensity 0 is outside (0, 1]", _GIVE_PROPENSITY)
    too_small = propensities < SMALLEST_PROPENSITY
    refuse_rows(
        column, too_small, "the propensity is under 1e-30, too small to have happened", _GIVE_PROPENSITY
    )
    return propensities


def refuse_blank_actions(actions: pd.Series) -> None:
    remedy = "Give every row its action, with a name such as 'none' for doing nothing, or remove the row."
    refuse_rows(actions, actions.isna().to_numpy(), "the action is missing", remedy)


def read_known_propensities(column: pd.Series) -> Floats:
    """Read the probability of each row's own action, with NaN where it is not known."""
    return refuse_impossible(column, read_propensities(column, blanks_allowed=True))
