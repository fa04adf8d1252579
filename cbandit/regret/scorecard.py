"""The score, which the policy never sees."""

import numpy as np

from cbandit.core.arrays import Ints
from cbandit.core.offers import Rounds

CURVE_POINTS = 1000


class Scorecard:
    """One policy's cumulative reward, regrets and optimal actions at evenly spaced rounds, and its pulls."""

    def __init__(self, n_rounds: int, n_arms: int) -> None:
        points = min(n_rounds, CURVE_POINTS)
        self.rounds = -(-np.arange(1, points + 1) * n_rounds // points)
        self.pulls = np.zeros(n_arms, np.int64)
        self.curves: dict[str, list[float]] = {}
        self._totals: dict[str, float] = {}
        self._played = 0

    def add(self, rounds: Rounds, slots: Ints) -> None:
        rows = np.arange(len(slots))
        reward = rounds.rewards[rows, slots]
        gains = {"reward": reward, "regret": rounds.best_rewards - reward}
        if rounds.expected is not None:
            gains["pseudo_regret"] = rounds.best_expected - rounds.expected[rows, slots]
        gains["optimal_actions"] = gains.get("pseudo_regret", gains["regret"]) <= 0
        first, last = self.rounds.searchsorted([self._played, self._played + len(slots)], side="right")
        marked = self.rounds[first:last] - self._played - 1
        for name, values in gains.items():
            running = self._totals.get(name, 0.0) + values.cumsum()
            self.curves.setdefault(name, []).extend(running[marked].tolist())
            self._totals[name] = running[-1]
        self.pulls += np.bincount(rounds.offers.arms_at(slots), minlength=len(self.pulls))
        self._played += len(slots)
