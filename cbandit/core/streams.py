"""Derives a separate random stream for each name, so that adding or reordering work changes no other draws."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Streams:
    """The generators of one replication. Replications count from 1; 0 is for work done once for a run."""

    seed: int
    replication: int

    def __call__(self, name: str) -> np.random.Generator:
        """Return a new generator, which makes the same draws whenever the same name is given."""
        key = (self.replication, int.from_bytes(name.encode()))
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))
