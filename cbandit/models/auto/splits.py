"""Chooses where a tree of `auto`'s forest splits a node: the best of a few random splits, by squared error.

Under a good policy nearly all binary payoffs are wins (1s), which leaves no variance to split on. So with binary
payoffs, a win for one arm also counts as a loss for the others, which separates the regions where different arms win.
That affects only the shape of the trees. Their estimates use each arm's own pulls.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Ints, Singles
from cbandit.core.compiling import borrowing, inlined
from cbandit.core.state import SCRATCH, Shape
from cbandit.models.auto.history import History

# The rows of a node's (2, K) counts: each arm's pulls and the sum of its payoffs, both weighted by the rows' weights.
PULLS, PAYOFFS = range(2)

_CANDIDATES = 8  # the most splits that are tried at one node


class Candidates(NamedTuple):
    """Scratch space for the splits tried at one node."""

    features: Annotated[NDArray[np.uint32], Shape(_CANDIDATES), SCRATCH]
    thresholds: Annotated[Singles, Shape(_CANDIDATES), SCRATCH]
    left: Annotated[Singles, Shape("K", 2, _CANDIDATES), SCRATCH]  # the left child's counts


def new_candidates(n_arms: int) -> Candidates:
    thresholds = np.zeros(_CANDIDATES, np.float32)
    left = np.zeros((n_arms, 2, _CANDIDATES), np.float32)
    return Candidates(np.zeros(_CANDIDATES, np.uint32), thresholds, left)


@inlined
def _next_random(state: int) -> int:
    """Return the next state of Marsaglia's multiply-with-carry generator, which never overflows 63 bits.

    Splitting draws millions of numbers, and a call to NumPy's generator for each would take longer than the rest.
    """
    return 2083801278 * (state & 0xFFFF_FFFF) + (state >> 32)


@inlined
def _below(state: int, n: int) -> int:
    """Return a random whole number from 0 to n - 1, taken from the state's lowest 32 bits."""
    return (state & 0xFFFF_FFFF) * int(n) >> 32


@inlined
def disagrees_with_node(counts: Singles, arm: int, payoff: float, binary: bool) -> bool:
    """Return whether a row makes its node impure, given counts that include the row.

    It does if its payoff differs from its arm's mean in the node, or if it is a binary win and another arm has won
    there too.
    """
    differs = abs(payoff - counts[PAYOFFS, arm] / counts[PULLS, arm]) > 1e-6
    if binary and payoff:
        for a in range(counts.shape[1]):
            differs |= a != arm and counts[PAYOFFS, a] > 0
    return bool(differs)


@borrowing
def best_split(
    history: History, rows: Ints, counts: Singles, pool: Ints, candidates: Candidates, random: Ints
) -> tuple[int, float, float]:
    """Return the feature and threshold of the best of some random splits, and the squared error that it removes.

    Each candidate separates a random row from one that disagrees with it, if there is one. It takes a random feature
    of `pool` in which the two differ, and a random threshold in the middle 60% of the gap between them. The feature
    that is returned is -1 if no candidate was found. `random` holds the state of the random numbers.
    """
    contexts = history.contexts
    arms = history.arms
    payoffs = history.payoffs
    binary = history.binary
    features, thresholds, left = candidates
    n, d = len(rows), contexts.shape[1]
    n_arms = counts.shape[1]
    n_found = 0
    state = int(random[0])
    for _ in range(min(_CANDIDATES, (n - 1) * (n - 1), n)):
        state = _next_random(state)
        i = j = rows[_below(state, n)]
        state = _next_random(state)
        start = _below(state, n)
        # Negative indices wrap, so this goes round all the rows, beginning at `start`.
        for index in range(start - n, start):
            j = rows[index]
            if arms[i] == arms[j]:
                if payoffs[i] != payoffs[j]:
                    break
            elif binary and payoffs[i] + payoffs[j] == 2:  # two different arms both won
                break
        for _ in range(3 * min(d, len(pool))):
            state = _next_random(state)
            f = pool[_below(state, len(pool))]
            if contexts[i, f] != contexts[j, f]:
                low, high = min(contexts[i, f], contexts[j, f]), max(contexts[i, f], contexts[j, f])
                state = _next_random(state)
                threshold = np.float32(low + (high - low) * (0.2 + 0.6 / 65536 * _below(state, 65536)))
                features[n_found] = f
                # A threshold that was rounded up to `high` would send both rows left.
                thresholds[n_found] = threshold if threshold < high else low
                n_found += 1
                break
    random[0] = state
    if not n_found:
        return -1, 0.0, 0.0

    for a in range(n_arms):
        for c in range(n_found):
            left[a, PULLS, c] = left[a, PAYOFFS, c] = 0
    for i in rows:
        arm = np.uint64(arms[i])  # unsigned indices need no check for wrapping
        weight = np.float32(history.weights[i])
        weighted_payoff = np.float32(history.weights[i] * payoffs[i])
        for c in range(n_found):
            goes_left = np.float32(contexts[np.uint64(i), features[c]] <= thresholds[c])
            left[arm, PULLS, c] += goes_left * weight
            left[arm, PAYOFFS, c] += goes_left * weighted_payoff

    best, best_gain = 0, 0.0
    wins = 0.0
    for a in range(n_arms):
        wins += counts[PAYOFFS, a]
    for c in range(n_found):
        left_wins = 0.0
        gain = 0.0
        for a in range(n_arms):
            left_wins += left[a, PAYOFFS, c]
        for a in range(n_arms):
            total = counts[PAYOFFS, a]
            left_total = left[a, PAYOFFS, c]
            if total:
                # With binary payoffs, the other arms' wins count as pulls of this arm that paid 0.
                pulls = counts[PULLS, a] + binary * (wins - total)
                left_pulls = left[a, PULLS, c] + binary * (left_wins - left_total)
                # The fall in this arm's squared error is excess² × pulls / (left pulls × right pulls).
                excess = left_total - total * left_pulls / pulls
                gain += excess * excess * pulls / max(left_pulls * (pulls - left_pulls), 1.0)
        if gain > best_gain:
            best, best_gain = c, gain
    return int(features[best]), float(thresholds[best]), best_gain
