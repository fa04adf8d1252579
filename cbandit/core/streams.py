"""Named random streams, so that adding or reordering work changes no other number."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Streams:
    """The generators of one replication. Replications count from 1; 0 is for work done once for a run."""

    seed: int
    replication: int

    def __call__(self, name: str) -> np.random.Generator:
        """A fresh generator, which repeats its draws whenever it is asked for by the same name."""
        key = (self.replication, int.from_bytes(name.encode()))
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))
