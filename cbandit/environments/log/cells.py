"""The columns that have a role in a log, as arrays. A bad cell is refused with its row."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from cbandit.arrays import Bools, Floats, Ints
from cbandit.contexts.columns import fold, numbers
from cbandit.contexts.numerals import parse_either
from cbandit.environments.table import labels_as_arms
from cbandit.errors import InputError, suggest

_MOST_DECISIONS = 1e15  # beyond this a float no longer counts exactly


def refuse_rows(column: pd.Series, bad: Bools, fault: str, remedy: str) -> None:
    if bad.any():
        others = f" ({bad.sum():,} rows are like it)" if bad.sum() > 1 else ""
        raise InputError(f"Column {column.name!r}, row {column.index[bad][0]}: {fault}{others}. {remedy}")


def read_actions(labels: "pd.Series[str]", counts: Ints) -> tuple[Ints, tuple[str, ...]]:
    remedy = "Give every row its action, with a name such as 'none' for doing nothing, or remove the row."
    refuse_rows(labels, labels.isna().to_numpy(), "the action is missing", remedy)
    if labels.nunique() == 1:
        raise InputError(
            f"environment.action: {labels.name!r} is {labels.iloc[0]!r} in every row. The log must show at "
            "least two arms."
        )
    # The limit on arms asks for two rows each, and a weighted row may be both.
    copies = np.minimum(counts, 2)
    actions, arms = labels_as_arms(
        labels.iloc[np.repeat(np.arange(len(labels)), copies)], "environment.action"
    )
    return actions[np.cumsum(copies) - 1], arms


def read_outcomes(column: pd.Series) -> Floats:
    values = numbers(column)
    remedy = (
        "Write 0 only if a blank means that nothing happened. If the outcome is unknown, as after a dropout or "
        "while it is pending, 0 is wrong: find the value, or remove the row, which is fair only if neither the "
        "arm nor the outcome made it go missing."
    )
    refuse_rows(column, np.isnan(values), "the reward is missing", remedy)
    refuse_rows(column, np.abs(values) > 1e100, "the reward is beyond ±1e100", "Rescale the column.")
    if np.ptp(values) == 0:
        raise InputError(
            f"environment.reward: {column.name!r} is {values[0]:g} in every row, so the log cannot tell one "
            "policy from another. Choose another column, or a longer log."
        )
    return values


def read_counts(column: pd.Series) -> Ints:
    values = numbers(column)
    remedy = "A weight says how many identical rows this one stands for."
    refuse_rows(column, np.isnan(values), "the weight is missing", remedy)
    odd = (values < 0) | (values != np.round(values))
    refuse_rows(column, odd, f"the weight {values[odd.argmax()]:g} is not a whole number from 0 up", remedy)
    if values.sum() > _MOST_DECISIONS:
        raise InputError(f"environment.weight: {column.name!r} adds up to over {_MOST_DECISIONS:g}. {remedy}")
    return values.astype(np.int64)


def find_arm(name: str, arms: tuple[str, ...]) -> int | None:
    """The arm that a setting means: by its name, or else in another case, or as a number, so that 1 names 1.0."""
    if name in arms:
        return arms.index(name)
    value, *values = parse_either(pd.Series([name, *arms], dtype="str"))
    alike = [place for place, arm in enumerate(arms) if fold(arm) == fold(name) or values[place] == value]
    return alike[0] if len(alike) == 1 else None


def read_costs(costs: Mapping[str, float], arms: tuple[str, ...]) -> Floats:
    charges = np.zeros(len(arms))
    for arm, cost in costs.items():
        if (place := find_arm(arm, arms)) is None:
            raise InputError(
                f"environment.costs: the log never shows the arm {arm!r}, so it cannot tell what that arm "
                f"earns. {suggest(arm, arms)}"
            )
        charges[place] = cost
    return charges
