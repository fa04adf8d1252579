"""Splitting a log so that no row is scored by anything that was trained on it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Bools, Floats, Ints

_PROBE_ROWS = 500
SINGLE_ROWS = 20_000
"""Policies learn from single rows. Weighted rows are written out as this many, unless the file has more."""


def assign_folds(actions: Ints, groups: Ints | None, count: int, rng: np.random.Generator) -> Ints:
    """A fold for each row. A group stays together; without groups each arm is spread evenly."""
    if groups is not None:
        names, members = np.unique(groups, return_inverse=True)
        return rng.permutation(len(names))[members] % count
    folds = np.empty(len(actions), np.int64)
    folds[np.lexsort((rng.random(len(actions)), actions))] = np.arange(len(actions)) % count
    return folds


def single_rows(counts: Ints, most: int | None = None) -> Ints:
    """Each row as often as its count or, beyond `most` rows in all, in proportion to it: a systematic sample."""
    ends = np.cumsum(counts)
    size = min(int(ends[-1]), most or max(SINGLE_ROWS, len(counts)))
    return np.asarray(np.searchsorted(ends, (np.arange(size) + 0.5) * (ends[-1] / size)))


def deal(
    actions: Ints, groups: Ints | None, counts: Ints | None, n_folds: int, rng: np.random.Generator
) -> tuple[Ints, Ints | None, Ints]:
    """The log in pieces that each lie in one fold: their rows, their counts unless all are 1, and their folds.

    The decisions that a weighted row stands for fall into the folds at random, as they would if written out.
    An even split would show each fold's own noise to the policy that it scores.
    """
    rows = np.arange(len(actions))
    if counts is not None and counts.sum() <= max(SINGLE_ROWS, len(counts)):
        rows, counts = single_rows(counts), None
    if counts is None or groups is not None:
        return (
            rows,
            counts,
            assign_folds(actions[rows], None if groups is None else groups[rows], n_folds, rng),
        )
    dealt = rng.multinomial(counts, np.full(n_folds, 1 / n_folds))
    rows, folds = np.nonzero(dealt)
    return rows, dealt[rows, folds], folds


def cross_fit(folds: Ints, n_arms: int, predict: Callable[[Bools, Bools], Floats]) -> Floats:
    """(n, K): for each fold, what `predict(training rows, that fold's rows)` gives."""
    predictions = np.empty((len(folds), n_arms))
    for fold in np.unique(folds):
        held_out = folds == fold
        predictions[held_out] = predict(~held_out, held_out)
    return predictions


def probe_rows(n: int) -> Bools:
    """A few rows that every fold's policy is asked about, besides its own."""
    return np.asarray(np.arange(n) % -(-n // _PROBE_ROWS) == 0)


def gathered(folds: Sequence[Bools], probe: Bools, answers: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Each row's answer from its own fold. An answer covers the fold's rows and the probe's, in order."""
    whole = np.empty((len(probe), *answers[0].shape[1:]), answers[0].dtype)
    for fold, answer in zip(folds, answers, strict=True):
        whole[fold] = answer[fold[fold | probe]]
    return whole


def instability_of(folds: Sequence[Bools], probe: Bools, probabilities: Sequence[Floats]) -> float:
    """From 0 to 1: the jackknife variance of the probabilities on the probe, as a share of their square.

    Each fold helps to train the policy that the others score, so where training follows noise the folds'
    errors go together, and plain intervals are too narrow.
    """
    probed = [answer[probe[fold | probe]] for fold, answer in zip(folds, probabilities, strict=True)]
    variance = (len(probed) - 1) * np.var(probed, axis=0).mean()
    return min(1.0, float(variance / np.square(probed).mean()))
