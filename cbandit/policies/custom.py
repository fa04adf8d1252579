"""Runs a user's own class, which has `choose(context)` and `update(context, arm, reward)`."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cbandit.arrays import Floats
from cbandit.errors import RunError
from cbandit.policies.base import Block, Observations


class UserPolicy(Protocol):
    def choose(self, context: Floats) -> object:
        """An arm's index from 0, or a probability for each arm."""

    def update(self, context: Floats, arm: int, reward: float) -> None: ...


@dataclass(frozen=True)
class CustomPolicy:
    user: UserPolicy
    n_arms: int
    rng: np.random.Generator
    block_size: int = 1 << 20

    def fit(self, seen: Observations) -> None:
        for context, arm, reward in zip(
            seen.contexts, seen.arms.tolist(), seen.rewards.tolist(), strict=True
        ):
            self.user.update(context.copy(), arm, reward)

    def play(self, block: Block) -> None:
        # Each call gets a copy of one row: other policies read the same contexts, and later rows are the future.
        contexts, rewards, arms = block.contexts, block.rewards, block.arms
        for event in block.events.tolist():
            row = event if event >= 0 else ~event
            try:
                if event >= 0:
                    arms[row], chances = self._read(self.user.choose(contexts[row].copy()))
                    if len(block.probabilities):
                        block.probabilities[row] = chances
                elif not math.isnan(reward := rewards.item(row, arm := arms.item(row))):
                    self.user.update(contexts[row].copy(), arm, reward)
            except (Exception, SystemExit) as error:
                raise RunError(f"in round {block.rounds[row]}") from error

    def _read(self, answer: object) -> tuple[int, Floats | float]:
        """The arm and the probabilities. A bare arm may have been drawn at random, so they are unknown."""
        if isinstance(answer, int | np.integer):
            if 0 <= answer < self.n_arms and not isinstance(answer, bool):
                return int(answer), math.nan
        elif isinstance(answer, list | tuple | np.ndarray):
            chances = np.asarray(answer, dtype=float)
            if chances.shape == (self.n_arms,) and chances.min() >= 0 and abs(chances.sum() - 1) < 1e-6:
                edges = chances.cumsum()
                return int(edges.searchsorted(self.rng.random() * edges[-1], side="right")), chances
        raise ValueError(
            f"choose returned {answer!r}. Allowed: an integer from 0 to {self.n_arms - 1}, "
            f"or {self.n_arms} probabilities that sum to 1."
        )
