"""Defines the interface that the simulator needs from a copula."""

from typing import Protocol

from cbandit.core.arrays import Floats


class Copula(Protocol):
    """A copula, as a deterministic map from independent standard normals to dependent uniforms.

    The caller draws the normals, so it can correlate them over time without changing the copula of any one round.
    """

    @property
    def width(self) -> int:
        """The number of independent standard normals that one context takes. It may exceed the number of features."""

    def uniforms(self, normals: Floats) -> Floats:
        """Map (n, width) standard normals to (n, d) draws from the copula. Each row is mapped on its own."""
