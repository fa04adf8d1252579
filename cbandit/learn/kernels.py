"""Stationary kernels. Each turns squared distances r², in length scales, into correlations, in place."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.compiling import compiled, inlined
from cbandit.core.state import Shape, require

_FAR = 40.0  # exp(-40) is lost beside 1, and stopping there keeps slow subnormal numbers out of BLAS
_C = tuple((-1 / 64) ** k / math.factorial(k) for k in range(12))


@inlined
def _decay(x: float) -> float:
    """exp(-x) on [0, 40], to 1e-14: a Taylor series for exp(-x/64), to the power 64.

    A loop over the C library's exp does not vectorise, and would take as long as the GP's solves.
    """
    x2 = x * x
    low = _C[0] + _C[1] * x + x2 * (_C[2] + _C[3] * x)
    middle = _C[4] + _C[5] * x + x2 * (_C[6] + _C[7] * x)
    high = _C[8] + _C[9] * x + x2 * (_C[10] + _C[11] * x)
    return (low + x2 * x2 * (middle + x2 * x2 * high)) ** 64


@compiled
def rbf(r2: Floats) -> None:
    """exp(-r² / 2)."""
    for i in range(len(r2)):
        r2[i] = _decay(min(abs(r2[i]) / 2, _FAR))


@compiled
def matern32(r2: Floats) -> None:
    """(1 + s) exp(-s), with s = √3 r."""
    for i in range(len(r2)):
        s = min(math.sqrt(3 * abs(r2[i])), _FAR)
        r2[i] = (1 + s) * _decay(s)


@compiled
def matern52(r2: Floats) -> None:
    """(1 + s + s² / 3) exp(-s), with s = √5 r."""
    for i in range(len(r2)):
        s = min(math.sqrt(5 * abs(r2[i])), _FAR)
        r2[i] = (1 + s + s * s / 3) * _decay(s)


PROFILES = {"rbf": rbf, "matern32": matern32, "matern52": matern52}


@dataclass(frozen=True, eq=False)
class Kernel:
    profile: str
    lengthscale: Annotated[Floats, Shape("d")]
    nugget: float
    centre: Annotated[
        Floats, Shape("d")
    ]  # subtracted first, since the expansion of r² below loses digits far from the origin

    def check(self) -> None:
        require(self.profile in PROFILES)

    def scaled(self, contexts: Floats) -> Floats:
        """The contexts in length scales."""
        return (contexts - self.centre) / self.lengthscale

    def embed(self, contexts: Floats) -> Floats:
        """Rows (x, |x|², 1) of scaled contexts, so that one matrix product gives every r²."""
        x = self.scaled(contexts)
        return np.column_stack([x, np.einsum("ij,ij->i", x, x), np.ones(len(x))])

    def squared_distances(self, a: Floats, b: Floats) -> Floats:
        """r² = |a|² - 2 a·b + |b|², between two sets of embedded rows."""
        return a @ np.column_stack([-2 * b[:, :-2], b[:, -1], b[:, -2]]).T

    def correlate(self, r2: Floats) -> Floats:
        """Overwrite C-ordered squared distances with their correlations."""
        PROFILES[self.profile](r2.reshape(-1))
        return r2

    def __call__(self, a: Floats, b: Floats) -> Floats:
        return self.correlate(self.squared_distances(a, b))


def natural_lengthscale(sample: Floats) -> float:
    """The root mean square distance between two contexts."""
    return float(np.sqrt(2 * sample.var(axis=0).sum())) or 1.0
