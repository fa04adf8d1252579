"""Draws rounds from a copula, margins, a reward function and noise."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from cbandit.arrays import Floats
from cbandit.copulas.base import Copula
from cbandit.environments.base import Rounds
from cbandit.problems.simulator.change import Change
from cbandit.streams import Streams

RewardFunction = Callable[[Floats, Floats], Floats]
"""The rounds' uniforms and their contexts to (n, K) expected rewards."""

RewardSampler = Callable[[Floats, np.random.Generator], Floats]
"""(n, K) expected rewards to drawn rewards that have those means."""


@dataclass(frozen=True)
class Simulator:
    copula: Copula
    margins: Callable[[Floats], Floats]  # uniforms to the contexts that policies see
    reward_function: RewardFunction
    sampler: RewardSampler | None  # None: each reward is its expected value
    change: Change

    def chunks(self, n_rounds: int, streams: Streams) -> Iterator[Rounds]:
        noise_rng, drawn = streams("noise"), 0
        for normals in self.change.normals(n_rounds, self.copula.width, streams("contexts")):
            rounds = np.arange(drawn, drawn := drawn + len(normals))
            uniforms = self.change.shifted(self.copula.uniforms(normals), rounds)
            contexts = np.ascontiguousarray(self.margins(uniforms))
            expected = np.ascontiguousarray(
                self.change.drifted(self.reward_function(uniforms, contexts), rounds)
            )
            if self.sampler is None:
                yield Rounds(contexts, expected)
            else:
                yield Rounds(contexts, np.ascontiguousarray(self.sampler(expected, noise_rng)), expected)
