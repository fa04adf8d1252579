"""What the simulator needs from any copula."""

from typing import Protocol

from cbandit.core.arrays import Floats


class Copula(Protocol):
    """A fixed map from independent draws, so that correlating those in time leaves the copula alone."""

    @property
    def width(self) -> int:
        """How many independent standard normals make one context."""

    def uniforms(self, normals: Floats) -> Floats:
        """(n, width) standard normals to (n, d) draws from the copula, row by row."""
