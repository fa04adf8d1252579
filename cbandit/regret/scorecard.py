"""The score, which the policy never sees."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats, Ints
from cbandit.core.offers import NO_ARM, Rounds

CURVE_POINTS = 1000


class Scorecard:
    """One policy's cumulative reward, regrets and optimal actions at evenly spaced rounds, and its pulls."""

    def __init__(self, n_rounds: int, n_arms: int, by_rank: bool = False) -> None:
        """`by_rank` counts pulls by how many options were better than the chosen one, up to `n_arms` - 1."""
        self._by_rank = by_rank
        points = min(n_rounds, CURVE_POINTS)
        self.rounds = -(-np.arange(1, points + 1) * n_rounds // points)
        self.pulls = np.zeros(n_arms, np.int64)
        self.curves: dict[str, list[float]] = {}
        self._totals: dict[str, float] = {}
        self._played = 0

    def add(self, rounds: Rounds, slots: Ints) -> None:
        rows = np.arange(len(slots))
        reward = rounds.rewards[rows, slots]
        gains: dict[str, NDArray[Any]] = {"reward": reward, "regret": rounds.best_rewards - reward}
        if rounds.expected is not None:
            gains["pseudo_regret"] = rounds.best_expected - rounds.expected[rows, slots]
        gains["optimal_actions"] = gains.get("pseudo_regret", gains["regret"]) <= 0
        first, last = self.rounds.searchsorted([self._played, self._played + len(slots)], side="right")
        marked = self.rounds[first:last] - self._played - 1
        for name, values in gains.items():
            running = self._totals.get(name, 0.0) + values.cumsum()
            self.curves.setdefault(name, []).extend(running[marked].tolist())
            self._totals[name] = running[-1]
        pulled = self._ranks(rounds, slots) if self._by_rank else rounds.offers.arms_at(slots)
        self.pulls += np.bincount(pulled, minlength=len(self.pulls))
        self._played += len(slots)

    def _ranks(self, rounds: Rounds, slots: Ints) -> Ints:
        paid = rounds.rewards if rounds.expected is None else rounds.expected
        better = (paid > paid[np.arange(len(slots)), slots, None]) & (rounds.offers.arms != NO_ARM)
        return np.asarray(np.minimum(better.sum(axis=1), len(self.pulls) - 1))


def uniform_regret(rounds: Rounds) -> Floats:
    """Its mean and variance over these rounds. It is pseudo-regret where expected rewards are known."""
    gaps = rounds.best_expected[:, None] - (rounds.rewards if rounds.expected is None else rounds.expected)
    if rounds.offers.offered is not None:
        gaps[rounds.offers.offered == NO_ARM] = 0
    counts = rounds.offers.counts
    means, squares = np.einsum("ij->i", gaps) / counts, np.einsum("ij,ij->i", gaps, gaps) / counts
    return np.array([means.sum(), max((squares - means**2).sum(), 0)])
