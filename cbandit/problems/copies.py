"""Rows that are copies of each other, which a check on held-out rows must keep together."""

import numpy as np

from cbandit.core.arrays import Floats, Ints

MOST_COPIES = 5


def groups_of_copies(contexts: Floats, rng: np.random.Generator) -> Ints:
    """A random number for each row, the same for its copies: a row whose copy was fitted is not held out.

    Where a row has many copies, or most rows have some, new rows would be copies too. Then each stands alone.
    """
    n = len(contexts)
    _, which, counts = np.unique(contexts, axis=0, return_inverse=True, return_counts=True)
    alone = (counts[which] > MOST_COPIES) | (len(counts) < n / 2)
    return np.asarray(rng.permutation(2 * n)[np.where(alone, np.arange(n), n + which)])
