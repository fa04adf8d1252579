"""Finds leaks: features that all but determine the action or the reward, as one recorded after the action would."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.tables.reading.stored import holds_lists

_BINS = 32
"""A numeric column with more distinct values than this is cut into this many quantile bins."""
_LEAK_VARIANCE_SHARE = 0.9
"""A column that explains more than this share of the reward's variance is a leak."""
_FEWEST_EVENTS = 10
"""With fewer events than this, such as purchases, a column could single them out by chance."""
_SURPRISE = 25.0
"""Rows with one value of a feature agree beyond chance if the -log probability of that, in nats, exceeds this."""


class Leak(NamedTuple):
    """A feature that may have been recorded after the action, with a note for the user."""

    column: str
    note: str
    contradicts: bool  # the action never varies in rows whose propensities say that it was random


def find_leaks(
    frame: pd.DataFrame,
    actions: Ints,
    arms: Sequence[str],
    rewards: Floats,
    propensities: Floats | None,
    groups: Ints | None,
) -> list[Leak]:
    """Return the columns of `frame` that look like leaks. Each column is tested alone."""
    if groups is not None:  # test one row of each group, whose rows may agree just because they are one unit
        first = np.unique(groups, return_index=True)[1]
        first_propensities = None if propensities is None else propensities[first]
        return find_leaks(frame.iloc[first], actions[first], arms, rewards[first], first_propensities, None)
    outcomes = np.unique(rewards, return_inverse=True)[1]
    leaks = []
    for name in frame.columns:
        if _holds_objects(frame[name]):
            continue
        levels, labels = _levels(frame[name])
        contradicts = False
        if found := _constant_level(levels, actions):
            level, arm = found
            fact = f"all but determines the action: where it is {labels[level]}, the action is {arms[arm]!r}"
            if propensities is not None:
                contradicts = bool(-np.log(propensities[levels == level]).sum() > _SURPRISE)
        elif variance_explained(levels, rewards) > _LEAK_VARIANCE_SHARE:
            fact = "all but determines the reward"
        elif found := _constant_level(levels, outcomes):
            fact = f"gives the reward away: where it is {labels[found[0]]}, the reward never varies"
        else:
            continue
        note = f"{name!r} {fact}. If it was recorded after the action was chosen, leave it out with --drop."
        leaks.append(Leak(name, note, contradicts))
    return leaks


def gives_reward_away(column: pd.Series, rewards: Floats) -> bool:
    """Return whether an id or a date all but determines the reward.

    It does if it explains nearly all of the variance, or if the reward is constant in levels that hold a tenth of the
    rows more than chance would give. One store that never sells proves nothing.
    """
    levels, _ = _levels(column)
    if variance_explained(levels, rewards) > _LEAK_VARIANCE_SHARE:
        return True
    outcomes = np.unique(rewards, return_inverse=True)[1]
    found = _constant_level(levels, outcomes)
    if found is None:
        return False
    _, outcome = found
    is_constant = np.bincount(levels, outcomes != outcome) == 0
    sizes = np.bincount(levels)
    by_chance = sizes @ np.mean(outcomes == outcome) ** sizes
    return bool(sizes[is_constant].sum() - by_chance > len(levels) / 10)


def repeats_the_reward(column: pd.Series, rewards: Floats) -> bool:
    """Return whether a column all but determines a reward of two values, as an order's value does a purchase.

    Nothing that is known before the action can do that. A reward of many values may well be so predictable.
    """
    is_two_valued = np.isin(rewards, (rewards.min(), rewards.max())).all()
    if not is_two_valued or _holds_objects(column):
        return False
    rarer = min(np.sum(rewards == rewards.min()), np.sum(rewards == rewards.max()))
    return (
        bool(rarer >= _FEWEST_EVENTS)
        and variance_explained(_levels(column)[0], rewards) > _LEAK_VARIANCE_SHARE
    )


def settles_the_reward_somewhere(column: pd.Series, rewards: Floats) -> bool:
    """Return whether the column has a value at which the reward never varies, far beyond chance."""
    outcomes = np.unique(rewards, return_inverse=True)[1]
    return not _holds_objects(column) and _constant_level(_levels(column)[0], outcomes) is not None


def _holds_objects(column: pd.Series) -> bool:
    """Return whether the cells are lists or vectors, which have no levels."""
    return column.dtype == object and holds_lists(column)


def _levels(column: pd.Series) -> tuple[Ints, list[str]]:
    """Return each row's level, numbered from 0, and a label for each level. Numbers with many values are binned."""
    if pd.api.types.is_numeric_dtype(column) and column.nunique() > _BINS:
        numbers = column.astype(float).where(lambda values: np.isfinite(values))
        # A value that fills a bin, such as a spend of 0, gets that bin to itself.
        edges = np.unique(numbers.quantile(np.linspace(0, 1, _BINS + 1), interpolation="lower"))
        bins = np.searchsorted(edges, numbers)
        spans = numbers.groupby(bins).agg(["min", "max"])
        names = [
            f"{low:g}" if low == high or np.isnan(low) else f"{low:g} to {high:g}"
            for low, high in spans.values
        ]
        return np.searchsorted(spans.index, bins), [name.replace("nan", "missing") for name in names]
    levels, values = pd.factorize(column, use_na_sentinel=False)
    return levels, ["missing" if pd.isna(v) else f"{v:g}" if isinstance(v, float) else str(v) for v in values]


def _constant_level(levels: Ints, outcomes: Ints) -> tuple[int, int] | None:
    """Return the level whose rows most surprisingly all have one outcome, and that outcome.

    Returns None if chance could explain it.
    """
    by_level = pd.Series(outcomes).groupby(levels).agg(["min", "max", "size"])
    shares = np.bincount(outcomes) / len(outcomes)
    surprise = (
        (by_level["min"] == by_level["max"]) * (by_level["size"] - 1) * -np.log(shares[by_level["min"]])
    )
    level = int(surprise.argmax())
    return (level, int(by_level["min"].iloc[level])) if surprise.max() > _SURPRISE else None


def variance_explained(levels: Ints, values: Floats, least_rows: float = 2) -> float:
    """Return the share of variance that the levels explain (adjusted R²), or 0 if they have too few rows each."""
    sizes = np.bincount(levels)
    if least_rows * len(sizes) > len(values) or len(sizes) == len(values) or np.ptp(values) == 0:
        return 0.0
    residuals = values - (np.bincount(levels, values) / sizes)[levels]
    return float(1 - residuals.var(ddof=len(sizes)) / values.var(ddof=1))
