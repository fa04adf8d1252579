"""Splitting a log so that no row is scored by anything that was trained on it."""

from collections.abc import Callable

import numpy as np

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


def cross_fit_policy(
    folds: Ints, n_arms: int, choose: Callable[[Bools, Bools], Floats]
) -> tuple[Floats, float]:
    """(n, K) probabilities from a policy trained on each row's other folds, and the policy's instability.

    Each fold helps to train the policy that the others score, so where training follows noise the folds'
    errors go together, and plain intervals are too narrow. The instability, from 0 to 1, is the jackknife
    variance of the probabilities as a share of their square, on a few rows that every fold's policy is asked.
    """
    probe = np.arange(len(folds)) % -(-len(folds) // _PROBE_ROWS) == 0
    answers = []

    def predict(train: Bools, held_out: Bools) -> Floats:
        asked = held_out | probe
        probabilities = choose(train, asked)
        answers.append(probabilities[probe[asked]])
        return np.compress(held_out[asked], probabilities, axis=0)

    probabilities = cross_fit(folds, n_arms, predict)
    variance = (len(answers) - 1) * np.var(answers, axis=0).mean()
    return probabilities, min(1.0, float(variance / np.square(answers).mean()))
