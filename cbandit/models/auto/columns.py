"""Decides which of the context's features the linear experts read, and which the trees may split on."""

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.features import Layout
from cbandit.models.auto.history import History

MOST_COLUMNS = 200  # the most columns that a regression reads, since a fit takes time cubic in their number

_LEAST_Z = 4.0  # a block matters if it explains this many standard errors more than noise would
_FEWEST_PULLS = 8  # an arm with fewer says nothing about a block


def _explained(history: History, columns: slice, prior_squares: float) -> list[tuple[Floats, Floats]]:
    """For each arm that has rows, return the sum of squares that each column explains alone, and the arm's payoffs."""
    arms = history.arms[: history.size[0]]
    found = []
    for arm in np.unique(arms):
        rows = np.flatnonzero(arms == arm)
        x = history.contexts[rows, columns]
        x -= x.mean(axis=0)
        payoffs = history.payoffs[rows]
        found.append(
            ((payoffs.astype(x.dtype) @ x) ** 2 / (np.einsum("ij,ij->j", x, x) + prior_squares), payoffs)
        )
    return found


def screened_columns(history: History) -> Ints:
    """Return the columns for the regressions to read: all of them, or the best MOST_COLUMNS if there are more.

    A column's score is the sum of squares that it explains alone in each arm's payoffs, added over the arms.
    """
    d = history.contexts.shape[1]
    if d <= MOST_COLUMNS:
        return np.arange(d)
    explained = sum((squares for squares, _ in _explained(history, slice(d), 1.0)), np.zeros(d))
    return np.sort(np.argsort(-explained, kind="stable")[:MOST_COLUMNS])


def _block_matters(history: History, block: slice) -> bool:
    """Return whether a block's columns explain more of the arms' payoffs than noise would, by a chi-squared test."""
    statistics = [
        squares / payoffs.var()
        for squares, payoffs in _explained(history, block, 1e-6)
        if len(payoffs) >= _FEWEST_PULLS and np.ptp(payoffs)
    ]
    return bool(np.sum(statistics) - np.size(statistics) > _LEAST_Z * np.sqrt(2 * np.size(statistics)))


def split_features(history: History, layout: Layout) -> Ints:
    """Return the features from which the trees draw their splits, each repeated in proportion to its chance.

    A block, such as the 32 features of a text, would crowd out the other columns. So until it is shown to matter, it
    is drawn only as often as one of them. The codes of a many-levelled category are never drawn.
    """
    idle_blocks = [block for block in layout.blocks if not _block_matters(history, block)]
    most_repeats = max((block.stop - block.start for block in idle_blocks), default=1)
    repeats = np.full(history.contexts.shape[1], most_repeats)
    for block in idle_blocks:
        repeats[block] //= block.stop - block.start
    repeats[list(layout.coded)] = 0
    return np.repeat(np.arange(len(repeats)), repeats)
