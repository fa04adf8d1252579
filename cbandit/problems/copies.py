"""Groups duplicate rows, so that a split into training and held-out rows keeps them on the same side."""

import numpy as np

from cbandit.core.arrays import Floats, Ints

MOST_COPIES = 5  # a row that occurs more often is taken for a common value, and not for a duplicate


def groups_of_copies(contexts: Floats, rng: np.random.Generator) -> Ints:
    """Return a random group number for each row, which duplicate rows share.

    Splitting by group ensures that no held-out row is a copy of a training row. But if a row occurs more than
    MOST_COPIES times, or the distinct rows number under half of all, new data would repeat such rows too. Each of them
    is then a group of its own.
    """
    n = len(contexts)
    _, distinct_index, counts = np.unique(contexts, axis=0, return_inverse=True, return_counts=True)
    alone = (counts[distinct_index] > MOST_COPIES) | (len(counts) < n / 2)
    return np.asarray(rng.permutation(2 * n)[np.where(alone, np.arange(n), n + distinct_index)])
