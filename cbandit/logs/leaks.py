"""Features that all but determine the action or the reward, as one recorded after the action would."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints

_BINS = 32
_EXPLAINED = 0.9
_SURPRISE = 25.0
"""How unlikely, in nats, it must be that all the rows with one value of a feature agree by chance."""


class Leak(NamedTuple):
    column: str
    note: str
    contradicts: bool  # the log's propensities say that the action was left to chance where it never varies


def find_leaks(
    frame: pd.DataFrame,
    actions: Ints,
    arms: Sequence[str],
    rewards: Floats,
    propensities: Floats | None,
    groups: Ints | None,
) -> list[Leak]:
    if groups is not None:  # the rows of one group may agree for no other reason
        first = np.unique(groups, return_index=True)[1]
        known = None if propensities is None else propensities[first]
        return find_leaks(frame.iloc[first], actions[first], arms, rewards[first], known, None)
    outcomes = np.unique(rewards, return_inverse=True)[1]
    leaks = []
    for name in frame.columns:
        levels, labels = _levels(frame[name])
        contradicts = False
        if found := _settled(levels, actions):
            level, arm = found
            fact = f"all but determines the action: where it is {labels[level]}, the action is {arms[arm]!r}"
            if propensities is not None:
                contradicts = bool(-np.log(propensities[levels == level]).sum() > _SURPRISE)
        elif _explained(levels, rewards) > _EXPLAINED:
            fact = "all but determines the reward"
        elif found := _settled(levels, outcomes):
            fact = f"gives the reward away: where it is {labels[found[0]]}, the reward never varies"
        else:
            continue
        note = f"{name!r} {fact}. If it was recorded after the action was chosen, drop it."
        leaks.append(Leak(name, note, contradicts))
    return leaks


def gives_reward_away(column: pd.Series, rewards: Floats) -> bool:
    """For an id or a date. One store that never sells proves nothing, so a tenth of the rows must be settled."""
    levels, _ = _levels(column)
    if _explained(levels, rewards) > _EXPLAINED:
        return True
    outcomes = np.unique(rewards, return_inverse=True)[1]
    if (found := _settled(levels, outcomes)) is None:
        return False
    settled = np.bincount(levels, outcomes != found[1]) == 0
    sizes = np.bincount(levels)
    by_chance = sizes @ np.mean(outcomes == found[1]) ** sizes
    return bool(sizes[settled].sum() - by_chance > len(levels) / 10)


def _levels(column: pd.Series) -> tuple[Ints, list[str]]:
    """Each row's value as a number from 0, with many-valued numbers in bins, and a label for each."""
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


def _settled(levels: Ints, outcomes: Ints) -> tuple[int, int] | None:
    """The level whose rows most surprisingly all have one outcome, and that outcome."""
    rows = pd.Series(outcomes).groupby(levels).agg(["min", "max", "size"])
    shares = np.bincount(outcomes) / len(outcomes)
    surprise = (rows["min"] == rows["max"]) * (rows["size"] - 1) * -np.log(shares[rows["min"]])
    level = int(surprise.argmax())
    return (level, int(rows["min"].iloc[level])) if surprise.max() > _SURPRISE else None


def _explained(levels: Ints, values: Floats) -> float:
    """The share of variance that the levels explain, adjusted for their number."""
    sizes = np.bincount(levels)
    if 2 * len(sizes) > len(values) or np.ptp(values) == 0:
        return 0.0
    left = values - (np.bincount(levels, values) / sizes)[levels]
    return float(1 - left.var(ddof=len(sizes)) / values.var(ddof=1))
