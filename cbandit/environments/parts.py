"""The four parts of a simulated world: dependence, margins, a reward surface and noise."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from cbandit.arrays import Floats


class Dependence(Protocol):
    """A copula, as a fixed map from independent draws. Correlating those in time leaves the copula alone."""

    @property
    def width(self) -> int:
        """How many independent standard normals make one context."""

    def uniforms(self, normals: Floats) -> Floats:
        """(n, width) standard normals to (n, d) draws from the copula, row by row."""


Margins = Callable[[Floats], Floats]
"""(n, d) uniforms to the (n, features) contexts that policies see."""

Surface = Callable[[Floats, Floats], Floats]
"""The rounds' uniforms and their contexts to (n, K) expected rewards."""

Noise = Callable[[Floats, np.random.Generator], Floats]
"""(n, K) expected rewards to drawn rewards that have those means."""
