"""The one driver: it decides when each reward is shown, and keeps the score."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cbandit.arrays import Bools, Floats, Ints
from cbandit.environments.base import Rounds
from cbandit.policies.base import Block, Policy
from cbandit.policies.blocks import play_part

CURVE_POINTS = 1000


@dataclass(frozen=True)
class Feedback:
    """The reward of round t is shown at the end of the first batch that ends at or after t + its delay."""

    learn: bool = True
    batch: int = 1
    delays: Callable[[int], Ints] | None = None  # the delays of the next n rounds


class _Rows(NamedTuple):
    contexts: Floats
    rewards: Floats
    rounds: Ints
    arms: Ints
    due: Ints

    def where(self, mask: Bools) -> "_Rows":
        return _Rows._make(column[mask] for column in self)


class Driver:
    """Plays one policy through consecutive chunks of rounds."""

    def __init__(self, policy: Policy, feedback: Feedback, probabilities: bool = False) -> None:
        self.policy, self._feedback, self._probabilities = policy, feedback, probabilities
        self._played = 0
        self._waiting: list[_Rows] = []

    def play(self, contexts: Floats, rewards: Floats) -> tuple[Ints, Floats]:
        """The arms chosen in the next n rounds, and their (n, K) probabilities if those were asked for.

        A reward of NaN is never shown.
        """
        n, feedback = len(contexts), self._feedback
        rounds = np.arange(self._played + 1, self._played + n + 1)
        self._played += n
        due = rounds if feedback.delays is None else rounds + feedback.delays(n)
        if feedback.batch > 1:
            due = -(-due // feedback.batch) * feedback.batch
        new = _Rows(contexts, rewards, rounds, np.zeros(n, np.int64), due)
        arrived = self._collect_arrivals()
        rows = _Rows._make(map(np.concatenate, zip(*arrived, new, strict=True))) if arrived else new
        first = len(rows.rounds) - n

        events = np.arange(first, first + n)
        if feedback.learn:
            shown = np.flatnonzero(rows.due <= self._played)
            times = np.concatenate([rounds, rows.due[shown]])
            events = np.concatenate([events, ~shown])[times.argsort(kind="stable")]
        probabilities = np.zeros((len(rows.rounds) if self._probabilities else 0, rewards.shape[1]))
        block = Block(events, rows.contexts, rows.rewards, rows.rounds, rows.arms, probabilities)
        step = self.policy.block_size
        for start in range(0, len(events), step):
            play_part(block, events[start : start + step], self.policy.play)

        arms = rows.arms[first:]
        if feedback.learn:
            self._wait(new._replace(arms=arms))
        return arms, probabilities[first:]

    def _collect_arrivals(self) -> list[_Rows]:
        """Earlier chunks' rows whose rewards fall due in this one."""
        waiting, self._waiting, arrived = self._waiting, [], []
        for rows in waiting:
            if (now := rows.due <= self._played).any():
                arrived.append(rows.where(now))
                self._wait(rows)
            else:
                self._waiting.append(rows)
        return arrived

    def _wait(self, rows: _Rows) -> None:
        if (late := rows.due > self._played).any():
            self._waiting.append(rows.where(late))


class Scorecard:
    """One policy's cumulative reward and regrets at evenly spaced rounds, and its pulls of each arm."""

    def __init__(self, n_rounds: int, n_arms: int) -> None:
        points = min(n_rounds, CURVE_POINTS)
        self.rounds = -(-np.arange(1, points + 1) * n_rounds // points)
        self.pulls = np.zeros(n_arms, np.int64)
        self.curves: dict[str, list[float]] = {}
        self._totals: dict[str, float] = {}
        self._played = 0

    def add(self, rounds: Rounds, arms: Ints) -> None:
        rows = np.arange(len(arms))
        reward = rounds.rewards[rows, arms]
        gains = {"reward": reward, "regret": rounds.best_rewards - reward}
        if rounds.expected is not None:
            gains["pseudo_regret"] = rounds.best_expected - rounds.expected[rows, arms]
        first, last = self.rounds.searchsorted([self._played, self._played + len(arms)], side="right")
        marked = self.rounds[first:last] - self._played - 1
        for name, values in gains.items():
            running = self._totals.get(name, 0.0) + values.cumsum()
            self.curves.setdefault(name, []).extend(running[marked].tolist())
            self._totals[name] = running[-1]
        self.pulls += np.bincount(arms, minlength=len(self.pulls))
        self._played += len(arms)
