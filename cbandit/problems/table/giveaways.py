"""Columns of a table that tell the best arm on their own, as a copy of the target would."""

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints

MOST_ROWS = 20_000
FEWEST_ERRORS = 15  # with fewer to avoid, a column could avoid them all by chance
ERRORS_LEFT = 0.05


def find_giveaways(frame: pd.DataFrame, rewards: Floats) -> list[str]:
    """The columns that each avoid 95% of the errors of always naming the commonest best arm."""
    clear = np.flatnonzero((rewards == rewards.max(axis=1, keepdims=True)).sum(axis=1) == 1)
    # The order is fixed, so that the answer is a fact about the table and not about the run's seed.
    rows = np.random.default_rng(0).permutation(clear)[:MOST_ROWS]
    best = rewards[rows].argmax(axis=1)
    errors = len(best) - np.bincount(best, minlength=1).max()
    if errors < FEWEST_ERRORS:
        return []
    return [
        name
        for name in frame.columns
        if _held_out_errors(frame[name].iloc[rows], best) <= ERRORS_LEFT * errors
    ]


def _held_out_errors(column: pd.Series, best: Ints) -> int:
    """Each row is guessed from the others of its value or, if there are none, from the adjacent values.

    Scoring a row by its own value would make any column of distinct numbers look perfect.
    """
    levels = column.factorize(sort=True, use_na_sentinel=False)[0]
    counts = np.zeros((levels.max() + 1, best.max() + 1), dtype=np.int32)
    np.add.at(counts, (levels, best), 1)
    votes = counts[levels]
    votes[np.arange(len(best)), best] -= 1
    alone = ~votes.any(axis=1)
    padded = np.pad(counts, ((1, 1), (0, 0)))
    votes[alone] = padded[levels[alone]] + padded[levels[alone] + 2]
    return int((votes.argmax(axis=1) != best).sum())
