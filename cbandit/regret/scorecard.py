"""Keeps a policy's reward and regret as it plays. This uses every arm's reward, which the policy never sees."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cbandit.core.arrays import Floats, Ints
from cbandit.core.offers import NO_ARM, Rounds

CURVE_POINTS = 1000  # the most rounds at which a curve is recorded
SIMPLE_REGRET = "simple_regret"  # its name in results and in CSV files


class Scorecard:
    """Records one policy's cumulative reward, regrets and optimal actions at evenly spaced rounds.

    It also counts the pulls of each arm. With `by_rank` it counts them by rank instead: the number of options that
    were better than the chosen one, capped at `n_arms` - 1.
    """

    def __init__(self, n_rounds: int, n_arms: int, by_rank: bool = False) -> None:
        self._by_rank = by_rank
        points = min(n_rounds, CURVE_POINTS)
        self.rounds = -(-np.arange(1, points + 1) * n_rounds // points)  # rounded up, and counted from 1
        self.pulls = np.zeros(n_arms, np.int64)
        self.curves: dict[str, list[float]] = {}
        self._totals: dict[str, float] = {}
        self._played = 0

    def add(self, rounds: Rounds, slots: Ints) -> None:
        """Score the next rounds. `slots` gives the position of the chosen option among each round's offers."""
        rows = np.arange(len(slots))
        reward = rounds.rewards[rows, slots]
        per_round: dict[str, NDArray[Any]] = {"reward": reward, "regret": rounds.best_rewards - reward}
        if rounds.expected is not None:
            per_round["pseudo_regret"] = rounds.best_expected - rounds.expected[rows, slots]
        per_round["optimal_actions"] = per_round.get("pseudo_regret", per_round["regret"]) <= 0
        first, last = self.rounds.searchsorted([self._played, self._played + len(slots)], side="right")
        recorded_rows = self.rounds[first:last] - self._played - 1
        for name, values in per_round.items():
            running = self._totals.get(name, 0.0) + values.cumsum()
            self.curves.setdefault(name, []).extend(running[recorded_rows].tolist())
            self._totals[name] = running[-1]
        pulled = self._ranks(rounds, slots) if self._by_rank else rounds.offers.arms_at(slots)
        self.pulls += np.bincount(pulled, minlength=len(self.pulls))
        self._played += len(slots)

    def _ranks(self, rounds: Rounds, slots: Ints) -> Ints:
        """Count the offered options that beat the chosen one in each round, by expected reward where it is known."""
        rewards = rounds.means
        better = (rewards > rewards[np.arange(len(slots)), slots, None]) & (rounds.offers.arms != NO_ARM)
        return np.asarray(np.minimum(better.sum(axis=1), len(self.pulls) - 1))


def uniform_regret(rounds: Rounds) -> Floats:
    """Return the mean and the variance of the total regret that uniform random play has over these rounds.

    It is pseudo-regret where the expected rewards are known.
    """
    gaps = rounds.best_expected[:, None] - rounds.means
    if rounds.offers.offered is not None:
        gaps[rounds.offers.offered == NO_ARM] = 0
    counts = rounds.offers.counts
    means = np.einsum("ij->i", gaps) / counts
    mean_squares = np.einsum("ij,ij->i", gaps, gaps) / counts
    return np.array([means.sum(), max((mean_squares - means**2).sum(), 0)])
