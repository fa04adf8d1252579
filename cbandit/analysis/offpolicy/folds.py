"""Splitting a log so that no row is scored by anything that was trained on it."""

from collections.abc import Callable

import numpy as np

from cbandit.arrays import Bools, Floats, Ints


def assign_folds(actions: Ints, groups: Ints | None, count: int, rng: np.random.Generator) -> Ints:
    """A fold for each row. A group stays together; without groups each arm is spread evenly."""
    if groups is not None:
        names, members = np.unique(groups, return_inverse=True)
        return rng.permutation(len(names))[members] % count
    folds = np.empty(len(actions), np.int64)
    folds[np.lexsort((rng.random(len(actions)), actions))] = np.arange(len(actions)) % count
    return folds


def cross_fit(folds: Ints, n_arms: int, predict: Callable[[Bools, Bools], Floats]) -> Floats:
    """(n, K): for each fold, what `predict(training rows, that fold's rows)` gives."""
    predictions = np.empty((len(folds), n_arms))
    for fold in np.unique(folds):
        held_out = folds == fold
        predictions[held_out] = predict(~held_out, held_out)
    return predictions
