"""Splits a log into folds for cross-fitting, so that no row is scored by a model or policy that was trained on it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Bools, Floats, Ints

_PROBE_ROWS = 500  # the most rows that `probe_rows` picks
MOST_EXPANDED_ROWS = 20_000
"""Policies learn from unweighted rows, so a weighted log is expanded into at most this many.

If the file itself has more rows, its length is the limit.
"""


def assign_folds(actions: Ints, groups: Ints | None, count: int, rng: np.random.Generator) -> Ints:
    """Give each row one of `count` random folds. A group stays together. Without groups, each arm is spread evenly."""
    if groups is not None:
        names, members = np.unique(groups, return_inverse=True)
        return rng.permutation(len(names))[members] % count
    folds = np.empty(len(actions), np.int64)
    folds[np.lexsort((rng.random(len(actions)), actions))] = np.arange(len(actions)) % count
    return folds


def expand_counts(counts: Ints, most: int | None = None) -> Ints:
    """Expand weighted rows into unweighted ones. Returns each row's index, repeated as often as its count.

    If that would make more than `most` rows, it returns a systematic sample of that size, in proportion to the counts.
    """
    ends = np.cumsum(counts)
    size = min(int(ends[-1]), most or max(MOST_EXPANDED_ROWS, len(counts)))
    return np.asarray(np.searchsorted(ends, (np.arange(size) + 0.5) * (ends[-1] / size)))


def split_into_folds(
    actions: Ints, groups: Ints | None, counts: Ints | None, n_folds: int, rng: np.random.Generator
) -> tuple[Ints, Ints | None, Ints]:
    """Split a log into folds, and divide each weighted row among them unless it belongs to a group.

    Returns three arrays with an entry for each resulting row: the row of the log that it comes from, its count (None
    if all are 1), and its fold.

    The decisions that a weighted row stands for fall into the folds at random, as they would if each had its own row.
    An even split would give every fold the same noise, so a policy would be scored on the noise that it had learned.
    """
    rows = np.arange(len(actions))
    if counts is not None and counts.sum() <= max(MOST_EXPANDED_ROWS, len(counts)):
        rows = expand_counts(counts)
        counts = None
    if counts is None or groups is not None:
        folds = assign_folds(actions[rows], None if groups is None else groups[rows], n_folds, rng)
        return rows, counts, folds
    counts_by_fold = rng.multinomial(counts, np.full(n_folds, 1 / n_folds))
    rows, folds = np.nonzero(counts_by_fold)
    return rows, counts_by_fold[rows, folds], folds


def cross_fit(folds: Ints, n_arms: int, predict: Callable[[Bools, Bools], Floats]) -> Floats:
    """Return (n, K) held-out predictions, by calling `predict(training rows, held-out rows)` for each fold."""
    predictions = np.empty((len(folds), n_arms))
    for fold in np.unique(folds):
        held_out = folds == fold
        predictions[held_out] = predict(~held_out, held_out)
    return predictions


def probe_rows(n: int) -> Bools:
    """Pick a few evenly spaced rows, the *probe*, on which the folds' policies can be compared.

    Each fold's policy is asked about the probe as well as about the rows of its fold.
    """
    return np.asarray(np.arange(n) % -(-n // _PROBE_ROWS) == 0)


def join_fold_outputs(folds: Sequence[Bools], probe: Bools, outputs: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Join the outputs of the folds' policies into one array, in which each row has the output for its fold.

    A fold's output has an entry for each row that is in the fold or in the probe, in the log's order.
    """
    joined = np.empty((len(probe), *outputs[0].shape[1:]), outputs[0].dtype)
    for fold, output in zip(folds, outputs, strict=True):
        joined[fold] = output[fold[fold | probe]]
    return joined


def instability_of(folds: Sequence[Bools], probe: Bools, probabilities: Sequence[Floats]) -> float:
    """Measure how far the folds' policies disagree, from 0 to 1.

    It is the jackknife variance of their probabilities on the probe, divided by the mean squared probability. Each
    fold helps to train the policies that the other folds score. So where training follows noise, the folds' errors
    are correlated and ordinary intervals are too narrow.
    """
    probed = [output[probe[fold | probe]] for fold, output in zip(folds, probabilities, strict=True)]
    variance = (len(probed) - 1) * np.var(probed, axis=0).mean()
    return min(1.0, float(variance / np.square(probed).mean()))
