"""What the driver asks of a policy."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from cbandit.arrays import Floats, Ints


@dataclass(frozen=True)
class Problem:
    """What a policy may know before the first round. It holds no reward."""

    n_arms: int
    sample: Floats  # (n, d): the first contexts, for scales and inducing points
    arm_features: Floats | None = None  # (K, m): the environment's own, if it has any

    @property
    def n_features(self) -> int:
        return int(self.sample.shape[1])


class Observations(NamedTuple):
    """Rewards that a policy has been shown, one for each row."""

    contexts: Floats  # (n, d)
    arms: Ints  # (n,)
    rewards: Floats  # (n,)
    weights: Floats  # (n,): 1, or less for a row that is partly forgotten

    @classmethod
    def of_every_arm(cls, contexts: Floats, rewards: Floats) -> "Observations":
        """Training rounds, (n, d) and (n, K), as n K rows in the order of the rounds."""
        n, n_arms = rewards.shape
        arms = np.tile(np.arange(n_arms), n)
        return cls(np.repeat(contexts, n_arms, axis=0), arms, rewards.ravel(), np.ones(n * n_arms))

    def take(self, rows: Ints | slice) -> "Observations":
        return Observations(self.contexts[rows], self.arms[rows], self.rewards[rows], self.weights[rows])

    def same_rows(self, other: "Observations") -> bool:
        """Whether only the arms and rewards differ."""
        return np.array_equal(self.contexts, other.contexts) and np.array_equal(self.weights, other.weights)


class Block(NamedTuple):
    """A stretch of play, as events to carry out in order. Compiled kernels take it as it is.

    An event `i >= 0` asks for a choice in row i: write `arms[i]`, and `probabilities[i]` unless that
    array has no rows. An event `~i` shows the reward `rewards[i, arms[i]]`; skip it if that is NaN, as in
    a log that holds another arm. No other entry of `rewards` may be read.

    Learning every round is `0, ~0, 1, ~1, ...`. Under batches and delays rewards come later, so a row may
    be only chosen, or only shown with its arm already filled in. A frozen policy is shown nothing.
    """

    events: Ints
    contexts: Floats  # (n, d)
    rewards: Floats  # (n, K)
    rounds: Ints  # (n,): each row's round, counted from 1 at the first scored round
    arms: Ints  # (n,)
    probabilities: Floats  # (n, K), or (0, K) when nobody asked


class Policy(Protocol):
    """Chooses arms and learns. Asking for probabilities must not change its choices."""

    @property
    def block_size(self) -> int:
        """The most events that it wants in one block."""

    def fit(self, seen: Observations) -> None:
        """Learn from training rounds or a log. Called at most once, before any block."""

    def play(self, block: Block) -> None:
        """Carry out the block's events."""
