"""Finds target leakage in a table: columns that reveal the best arm on their own, as a copy of the target would."""

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats, Ints
from cbandit.core.features import NUMBERS, Layout
from cbandit.learn.blocks import block_predictions

MOST_ROWS = 20_000  # a larger table is sampled
FEWEST_ERRORS = 15  # with fewer errors to avoid, a column could avoid them all by chance
ERRORS_LEFT = 0.05  # a column leaks if it leaves at most this share of the errors


def find_leaking_columns(
    frame: pd.DataFrame, rewards: Floats, layout: Layout = NUMBERS, contexts: Floats | None = None
) -> list[str]:
    """Return the columns that each avoid 95% of the errors made by always choosing the commonest best arm.

    Rows in which several arms tie for the best reward are ignored. A text or a vector is judged as a whole, by its
    features among the encoded `contexts`.
    """
    untied = np.flatnonzero((rewards == rewards.max(axis=1, keepdims=True)).sum(axis=1) == 1)
    # The sample is fixed, so that the answer depends on the table and not on the run's seed.
    rows = np.random.default_rng(0).permutation(untied)[:MOST_ROWS]
    best = rewards[rows].argmax(axis=1)
    errors = len(best) - np.bincount(best, minlength=1).max()
    if errors < FEWEST_ERRORS:
        return []
    columns = frame.iloc[rows]
    if layout.blocks and contexts is not None:
        scores = block_predictions(layout, contexts[rows], np.eye(rewards.shape[1])[best])
        columns = columns.assign(**{name: by_arm.argmax(axis=1) for name, by_arm in scores.items()})
    return [
        name for name in frame.columns if _leave_one_out_errors(columns[name], best) <= ERRORS_LEFT * errors
    ]


def _leave_one_out_errors(column: pd.Series, best: Ints) -> int:
    """Count the errors in predicting each row's best arm from one column.

    The other rows with the same value vote or, if there are none, the rows with the next lower and higher values.
    Letting a row vote for itself would make any column of distinct numbers look perfect.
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
