"""Draws rounds from a copula, margins, a reward function and noise."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from cbandit.copulas.base import Copula
from cbandit.core.arrays import Floats
from cbandit.core.offers import Catalogue, Offers, Rounds
from cbandit.core.streams import Streams
from cbandit.problems.simulator.change import Change

RewardFunction = Callable[[Floats, Floats], Floats]
"""Maps n rounds' copula uniforms and their contexts to (n, K) expected rewards."""

RewardSampler = Callable[[Floats, np.random.Generator], Floats]
"""Draws (n, K) rewards whose means are the given expected rewards."""


@dataclass(frozen=True)
class Simulator:
    """The parts that generate rounds: a copula and margins for the contexts, and a function and noise for rewards."""

    copula: Copula
    margins: Callable[[Floats], Floats]  # maps the copula's uniforms to the contexts that policies see
    reward_function: RewardFunction
    sampler: RewardSampler | None  # None: each reward is its expected value
    change: Change

    def chunks(
        self,
        n_rounds: int,
        streams: Streams,
        catalogue: Catalogue,
        decode: Callable[[Floats], Any] | None = None,
        test: int = 0,
    ) -> Iterator[Rounds]:
        """Yield one replication's rounds in chunks. `decode`, if given, makes raw rows from the contexts.

        Then come `test` more rounds, in which shift and drift stand where they were in the last round.
        """
        noise_rng = streams("noise")
        n_drawn = 0
        played = self.change.normals(n_rounds, self.copula.width, streams("contexts"))
        for normals in chain(played, self.change.normals(test, self.copula.width, streams("test contexts"))):
            rounds = np.arange(n_drawn, n_drawn + len(normals)).clip(max=n_rounds - 1)
            n_drawn += len(normals)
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
