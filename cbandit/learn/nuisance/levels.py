"""Columns with many levels, such as a store's id or the day, in the models of a log."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from cbandit.core.arrays import Bools, Floats, Ints

_SWEEPS = 12


def fixed_effects(factors: Sequence[Ints], values: Floats, counts: Floats, train: Bools) -> Floats:
    """(n, m): for every row, the sum of its levels' effects on `values` (training rows, m), by backfitting.

    The effects are not shrunk. Shrinking would leave part of a confounder's sway in the residuals, as bias.
    """
    fitted = np.zeros((len(train), values.shape[1]))
    shares = []
    for levels in factors:
        sizes = np.bincount(levels[train], counts[train], minlength=levels.max() + 1)
        cells = (counts[train] / sizes[levels[train]], (levels[train], np.arange(len(values))))
        shares.append(sparse.csr_array(cells, shape=(len(sizes), len(values))))
    for _ in range(_SWEEPS if len(factors) > 1 else 1):
        for levels, share in zip(factors, shares, strict=True):
            fitted += np.asarray(share @ (values - fitted[train]))[levels]
    return fitted


def arm_leanings(
    levels: Ints, actions: Ints, n_arms: int, counts: Floats, folds: Ints, train: Bools
) -> Floats:
    """(n, K): the log of each arm's share in the row's level over its share in all, from the training rows of
    other folds than the row's own. Each level starts with two rows' worth of the overall shares."""
    overall = (np.bincount(actions[train], counts[train], n_arms) + 1) / (counts[train].sum() + n_arms)
    leanings = np.empty((len(levels), n_arms))
    for fold in np.unique(folds):
        own, others = folds == fold, train & (folds != fold)
        cells = np.bincount(
            levels[others] * n_arms + actions[others], counts[others], (levels.max() + 1) * n_arms
        )
        seen = cells.reshape(-1, n_arms)[levels[own]] + 2 * overall
        leanings[own] = np.log(seen / seen.sum(axis=1, keepdims=True) / overall)
    return leanings
