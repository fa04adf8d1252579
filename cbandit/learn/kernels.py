"""Computes the stationary kernels of Gaussian processes: RBF, Matérn 3/2 and Matérn 5/2.

A kernel's *profile* is its correlation as a function of the distance r, measured in length scales. Each profile
here overwrites a flat array of r² with the correlations. It takes |r²|, since rounding can make r² negative.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.compiling import compiled, inlined
from cbandit.core.state import Shape, require

# exp(-40) is negligible beside 1, and capping the exponent there keeps slow subnormal numbers out of BLAS.
_MAX_EXPONENT = 40.0
_C = tuple((-1 / 64) ** k / math.factorial(k) for k in range(12))  # the Taylor coefficients of exp(-x / 64)


@inlined
def _exp_minus(x: float) -> float:
    """Return exp(-x) for x in [0, 40], accurate to 1e-14, as the 64th power of a Taylor series for exp(-x / 64).

    A loop over the C library's exp does not vectorise, and would take as long as a Gaussian process's linear solves.
    """
    x2 = x * x
    low = _C[0] + _C[1] * x + x2 * (_C[2] + _C[3] * x)
    middle = _C[4] + _C[5] * x + x2 * (_C[6] + _C[7] * x)
    high = _C[8] + _C[9] * x + x2 * (_C[10] + _C[11] * x)
    return (low + x2 * x2 * (middle + x2 * x2 * high)) ** 64


@compiled
def rbf(r2: Floats) -> None:
    """Apply the RBF (squared exponential) profile, exp(-r² / 2)."""
    for i in range(len(r2)):
        r2[i] = _exp_minus(min(abs(r2[i]) / 2, _MAX_EXPONENT))


@compiled
def matern32(r2: Floats) -> None:
    """Apply the Matérn 3/2 profile, (1 + s) exp(-s) with s = √3 r."""
    for i in range(len(r2)):
        s = min(math.sqrt(3 * abs(r2[i])), _MAX_EXPONENT)
        r2[i] = (1 + s) * _exp_minus(s)


@compiled
def matern52(r2: Floats) -> None:
    """Apply the Matérn 5/2 profile, (1 + s + s² / 3) exp(-s) with s = √5 r."""
    for i in range(len(r2)):
        s = min(math.sqrt(5 * abs(r2[i])), _MAX_EXPONENT)
        r2[i] = (1 + s + s * s / 3) * _exp_minus(s)


PROFILES = {"rbf": rbf, "matern32": matern32, "matern52": matern52}


@dataclass(frozen=True, eq=False)
class Kernel:
    """A stationary kernel with unit variance, and a length scale for each feature."""

    profile: str  # a key of PROFILES
    lengthscale: Annotated[Floats, Shape("d")]
    nugget: float  # the noise variance, which a model adds to the diagonal of the kernel matrix
    # It is subtracted from every context, since `squared_distances` loses precision far from the origin.
    centre: Annotated[Floats, Shape("d")]

    def check(self) -> None:
        require(self.profile in PROFILES)

    def scaled(self, contexts: Floats) -> Floats:
        """Return the contexts, centred and in units of the length scales."""
        return (contexts - self.centre) / self.lengthscale

    def embed(self, contexts: Floats) -> Floats:
        """Return a row (x, |x|², 1) for each scaled context x. In this form one matrix product gives every r²."""
        x = self.scaled(contexts)
        return np.column_stack([x, np.einsum("ij,ij->i", x, x), np.ones(len(x))])

    def squared_distances(self, a: Floats, b: Floats) -> Floats:
        """Return the matrix of r² = |a|² - 2 a·b + |b|² between two sets of rows from `embed`."""
        return a @ np.column_stack([-2 * b[:, :-2], b[:, -1], b[:, -2]]).T

    def correlate(self, r2: Floats) -> Floats:
        """Overwrite C-ordered squared distances with their correlations."""
        PROFILES[self.profile](r2.reshape(-1))
        return r2

    def __call__(self, a: Floats, b: Floats) -> Floats:
        """Return the kernel matrix between two sets of rows from `embed`, without the nugget."""
        return self.correlate(self.squared_distances(a, b))


def natural_lengthscale(sample: Floats) -> float:
    """Return the root mean square distance between two contexts of the sample, or 1 if they are all the same."""
    return float(np.sqrt(2 * sample.var(axis=0).sum())) or 1.0
