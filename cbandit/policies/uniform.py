"""The baseline that picks any arm with equal probability."""

from dataclasses import dataclass

import numpy as np

from cbandit.policies.base import Block, Observations


@dataclass(frozen=True)
class UniformPolicy:
    n_arms: int
    rng: np.random.Generator
    block_size: int = 1 << 20

    def fit(self, seen: Observations) -> None:
        """It learns nothing."""

    def play(self, block: Block) -> None:
        rows = block.events[block.events >= 0]
        block.arms[rows] = self.rng.integers(self.n_arms, size=len(rows))
        block.probabilities[:] = 1 / self.n_arms
