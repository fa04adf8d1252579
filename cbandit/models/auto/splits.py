"""Where a tree splits a node.

A good policy's payoffs are nearly all wins, which leave no variance to split on. So with binary payoffs a
win also counts as a loss for the other arms, which keeps apart the regions where different arms win. That
shapes the trees only: their estimates use each arm's own pulls.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Ints, Singles
from cbandit.core.compiling import compiled, inner
from cbandit.core.state import SCRATCH, Shape
from cbandit.models.auto.history import History

PULLS, PAID = range(2)  # the rows of a node's (2, K) counts

_CANDIDATES = 16


class Candidates(NamedTuple):
    """Scratch space for the splits tried at one node."""

    features: Annotated[NDArray[np.uint32], Shape(_CANDIDATES), SCRATCH]
    thresholds: Annotated[Singles, Shape(_CANDIDATES), SCRATCH]
    below: Annotated[Singles, Shape(_CANDIDATES), SCRATCH]  # whether the row in hand goes left
    left: Annotated[Singles, Shape("K", 2, _CANDIDATES), SCRATCH]  # the left child's counts


def new_candidates(n_arms: int) -> Candidates:
    thresholds, below = np.zeros((2, _CANDIDATES), np.float32)
    left = np.zeros((n_arms, 2, _CANDIDATES), np.float32)
    return Candidates(np.zeros(_CANDIDATES, np.uint32), thresholds, below, left)


@inner
def stands_out(counts: Singles, arm: int, payoff: float, binary: bool) -> bool:
    """Whether a row disagrees with some other in its node. The counts include it."""
    differs = abs(payoff - counts[PAID, arm] / counts[PULLS, arm]) > 1e-6
    if binary and payoff:
        for a in range(counts.shape[1]):
            differs |= a != arm and counts[PAID, a] > 0
    return bool(differs)


@compiled
def best_split(
    history: History, rows: Ints, counts: Singles, candidates: Candidates, rng: np.random.Generator
) -> tuple[int, float, float]:
    """The feature and threshold of the best of some random splits, and the squared error that it removes.

    Each candidate parts a random row from one that disagrees with it. The feature is -1 if none was found.
    """
    contexts, arms, payoffs, binary = history.contexts, history.arms, history.payoffs, history.binary
    features, thresholds, below, left = candidates
    n, d, n_arms, found = len(rows), contexts.shape[1], counts.shape[1], 0
    for _ in range(min(_CANDIDATES, (n - 1) * (n - 1))):
        i = j = rows[int(rng.random() * n)]
        start = int(rng.random() * n)
        for index in range(start - n, start):
            j = rows[index]
            if payoffs[i] != payoffs[j] if arms[i] == arms[j] else binary and payoffs[i] + payoffs[j] == 2:
                break
        for _ in range(3 * d):
            f = int(rng.random() * d)
            low, high = min(contexts[i, f], contexts[j, f]), max(contexts[i, f], contexts[j, f])
            if low < high:
                threshold = np.float32(low + (high - low) * (0.2 + 0.6 * rng.random()))
                features[found], thresholds[found] = f, threshold if threshold < high else low
                found += 1
                break
    if not found:
        return -1, 0.0, 0.0

    left.fill(0)
    for i in rows:
        arm = np.uint64(arms[i])  # unsigned indices need no check for wrapping
        weight, paid = np.float32(history.weights[i]), np.float32(history.weights[i] * payoffs[i])
        for c in range(found):
            below[c] = contexts[np.uint64(i), features[c]] <= thresholds[c]
        for c in range(len(below)):
            left[arm, PULLS, c] += below[c] * weight
            left[arm, PAID, c] += below[c] * paid

    best, best_gain = 0, 0.0
    for c in range(found):
        wins, left_wins, gain = 0.0, 0.0, 0.0
        for a in range(n_arms):
            wins, left_wins = wins + counts[PAID, a], left_wins + left[a, PAID, c]
        for a in range(n_arms):
            paid, left_paid = counts[PAID, a], left[a, PAID, c]
            if paid:
                pulls = counts[PULLS, a] + binary * (wins - paid)
                left_pulls = left[a, PULLS, c] + binary * (left_wins - left_paid)
                excess = left_paid - paid * left_pulls / pulls
                gain += excess * excess * pulls / max(left_pulls * (pulls - left_pulls), 1.0)
        if gain > best_gain:
            best, best_gain = c, gain
    return int(features[best]), float(thresholds[best]), best_gain
