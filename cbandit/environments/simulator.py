"""Draws rounds from the four parts of a world."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cbandit.arrays import Floats
from cbandit.environments.base import Rounds
from cbandit.environments.change import Change
from cbandit.environments.parts import Dependence, Margins, Noise, Surface
from cbandit.streams import Streams

if TYPE_CHECKING:
    from cbandit.contexts.vine import Vine, VineSettings


@dataclass(frozen=True)
class Simulator:
    dependence: Dependence
    margins: Margins
    surface: Surface
    noise: Noise | None  # None: each reward is its expected value
    change: Change

    def chunks(self, n_rounds: int, streams: Streams) -> Iterator[Rounds]:
        noise_rng, drawn = streams("noise"), 0
        for normals in self.change.normals(n_rounds, self.dependence.width, streams("contexts")):
            rounds = np.arange(drawn, drawn := drawn + len(normals))
            uniforms = self.change.shifted(self.dependence.uniforms(normals), rounds)
            contexts = np.ascontiguousarray(self.margins(uniforms))
            expected = np.ascontiguousarray(self.change.drifted(self.surface(uniforms, contexts), rounds))
            if self.noise is None:
                yield Rounds(contexts, expected)
            else:
                yield Rounds(contexts, np.ascontiguousarray(self.noise(expected, noise_rng)), expected)


@dataclass(frozen=True)
class Rosenblatt:
    """The paper's contexts: a sample, transformed under a vine that was fitted to it."""

    source: Dependence
    vine: "Vine"

    @classmethod
    def fit(
        cls, source: Dependence, settings: "VineSettings", change: Change, n_rounds: int, streams: Streams
    ) -> "Rosenblatt":
        """Fit to the first chunk of the very sample that the simulator will draw."""
        from cbandit.contexts.vine import Vine

        sample = source.uniforms(next(change.normals(n_rounds, source.width, streams("contexts"))))
        return cls(source, Vine.fit(sample, settings))

    @property
    def width(self) -> int:
        return self.source.width

    def uniforms(self, normals: Floats) -> Floats:
        return self.vine.rosenblatt(self.source.uniforms(normals))
