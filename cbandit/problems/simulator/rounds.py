"""Draws rounds from a copula, margins, a reward function and noise."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cbandit.copulas.base import Copula
from cbandit.core.arrays import Floats
from cbandit.core.offers import Catalogue, Offers, Rounds
from cbandit.core.streams import Streams
from cbandit.problems.simulator.change import Change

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

    def chunks(
        self,
        n_rounds: int,
        streams: Streams,
        catalogue: Catalogue,
        decode: Callable[[Floats], Any] | None = None,
    ) -> Iterator[Rounds]:
        """`decode` gives the contexts' raw rows, if they are wanted."""
        noise_rng, drawn = streams("noise"), 0
        for normals in self.change.normals(n_rounds, self.copula.width, streams("contexts")):
            rounds = np.arange(drawn, drawn := drawn + len(normals))
            uniforms = self.change.shifted(self.copula.uniforms(normals), rounds)
            contexts = np.ascontiguousarray(self.margins(uniforms))
            expected = np.ascontiguousarray(
                self.change.drifted(self.reward_function(uniforms, contexts), rounds)
            )
            offers = Offers(contexts, catalogue, raw=decode(contexts) if decode else None)
            if self.sampler is None:
                yield Rounds(offers, expected)
            else:
                yield Rounds(offers, np.ascontiguousarray(self.sampler(expected, noise_rng)), expected)
