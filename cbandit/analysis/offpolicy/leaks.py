"""Features that all but determine the action or the reward, as one recorded after the action would."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cbandit.arrays import Floats, Ints

_BINS = 32
_EXPLAINED = 0.9
_SURPRISE = 40.0
"""How unlikely, in nats, it must be that all the rows with one value of a feature agree by chance."""


def leak_notes(frame: pd.DataFrame, actions: Ints, arms: Sequence[str], rewards: Floats) -> list[str]:
    """A sentence for each suspect column."""
    outcomes = np.unique(rewards, return_inverse=True)[1]
    notes = []
    for name, column in frame.items():
        levels, labels = _levels(column)
        if found := _settled(levels, actions):
            level, arm = found
            notes.append(
                f"{name!r} all but determines the action: where it is {labels[level]}, the action is always "
                f"{arms[arm]!r}. Drop it if it was recorded after the action was chosen."
            )
        elif _explained(levels, rewards) > _EXPLAINED:
            notes.append(
                f"{name!r} all but determines the reward. Drop it if it was recorded after the action was "
                "chosen: it would hide the action's effect."
            )
        elif found := _settled(levels, outcomes):
            notes.append(
                f"{name!r} gives the reward away: where it is {labels[found[0]]}, the reward never varies. "
                "Drop it if it was recorded after the action was chosen: it would hide the action's effect."
            )
    return notes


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
    if 2 * len(sizes) > len(values):
        return 0.0
    left = values - (np.bincount(levels, values) / sizes)[levels]
    return float(1 - left.var(ddof=len(sizes)) / values.var(ddof=1))
