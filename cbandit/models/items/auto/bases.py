"""Groups of basis functions on scaled options. A regression gives each group a prior variance of its own."""

import math
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from cbandit.core.arrays import Floats, Ints
from cbandit.core.state import require
from cbandit.models.auto.history import Singles
from cbandit.models.gp.cholesky import factorise

LEVEL, CONTEXT, CONTEXT_SMOOTH, OPTION, CENTRED, CROSS, SQUARES, SMOOTH, N_GROUPS = range(9)
"""The groups before OPTION are the same for all of a round's options. They only explain noise away."""

_JITTER = 1e-3  # centres may coincide, and single precision must not magnify their differences
_FAR = 30.0  # keeps slow subnormal numbers out of the products


class Points(NamedTuple):
    """n rounds of w options."""

    contexts: Singles  # (n, d)
    options: Singles  # (n, w, m)
    average: Singles  # (n, m): the round's mean option

    def paired(self) -> Singles:
        """(n w, d + m)."""
        n, w, m = self.options.shape
        return np.hstack([np.repeat(self.contexts, w, axis=0), self.options.reshape(n * w, m)])


class Smooth(NamedTuple):
    """A Matérn 3/2 process through some centres Z (Nyström): φ(z) = L⁻¹ k(Z, z), where L Lᵀ = k(Z, Z)."""

    stretch: Singles  # (D, D): distances are those between the rows of z @ stretch
    centres: Singles  # (c, D), stretched
    whitening: Singles  # (c, c): L⁻ᵀ

    @classmethod
    def through(cls, centres: Singles, stretch: Floats) -> Self:
        single = stretch.astype(np.float32)
        bare = cls(single, centres @ single, np.zeros((0, 0), np.float32))
        if not len(centres):
            return bare
        lower = factorise(bare._kernel(centres).astype(float) + _JITTER * np.eye(len(centres)))
        return bare._replace(whitening=np.ascontiguousarray(lapack.dtrtri(lower.T, lower=0)[0], np.float32))

    def _kernel(self, z: Singles) -> Singles:
        """(1 + s) exp(-s), with s = √3 r. In single precision, which NumPy vectorises."""
        z = z @ self.stretch
        s = z @ (-6 * self.centres.T)
        s += 3 * np.einsum("ij,ij->i", z, z)[:, None]
        s += 3 * np.einsum("ij,ij->i", self.centres, self.centres)
        np.minimum(np.sqrt(np.abs(s, out=s), out=s), _FAR, out=s)
        return np.asarray((1 + s) * np.exp(-s))

    def __call__(self, z: Singles) -> Singles:
        return self._kernel(z) @ self.whitening if len(self.centres) else z[:, :0]

    def check(self, d: int) -> None:
        c = len(self.centres)
        require((self.stretch.shape, self.centres.shape, self.whitening.shape) == ((d, d), (c, d), (c, c)))


@cache
def _pairs(r: int) -> tuple[Ints, Ints, Singles]:
    """Each product u_i u_j once, weighted so that the prior is the same in any rotation of u."""
    i, j = np.triu_indices(r)
    return i, j, np.where(i == j, 1, math.sqrt(2)).astype(np.float32)


class Basis(NamedTuple):
    left: Singles  # (d, d'): CROSS is (x @ left) ⊗ (a @ right)
    right: Singles  # (m, m')
    joint: Singles  # (d + m, r): SQUARES holds the products within (x, a) @ joint
    context_smooth: Smooth  # on x
    smooth: Smooth  # on (x, a)

    @property
    def sizes(self) -> list[int]:
        (d, left), (m, right), r = self.left.shape, self.right.shape, self.joint.shape[1]
        nuisance, smooth = len(self.context_smooth.centres), len(self.smooth.centres)
        return [1, d, nuisance, m, m, left * right, r * (r + 1) // 2, smooth]

    @property
    def groups(self) -> Ints:
        """(p,): each function's."""
        return np.repeat(np.arange(N_GROUPS), self.sizes)

    def __call__(self, points: Points) -> Singles:
        """(n, w, p)."""
        x, a, average = points
        (n, w, _), edges, z = a.shape, list(accumulate(self.sizes, initial=0)), points.paired()
        features = np.empty((n, w, edges[-1]), np.float32)
        part = [features[..., start:stop] for start, stop in pairwise(edges)]
        part[LEVEL][:], part[CONTEXT][:] = 1, x[:, None]
        part[CONTEXT_SMOOTH][:] = self.context_smooth(x)[:, None]
        part[OPTION][:], part[CENTRED][:] = a, a - average[:, None]
        cross = np.einsum("nwk,nj->nwkj", a @ self.right, x @ self.left)
        part[CROSS][:] = cross.reshape(part[CROSS].shape)
        u, (i, j, weights) = self.joint.T @ z.T, _pairs(self.joint.shape[1])
        part[SQUARES][:] = (u[i] * u[j] * weights[:, None]).T.reshape(part[SQUARES].shape)
        part[SMOOTH][:] = self.smooth(z).reshape(part[SMOOTH].shape)
        return features

    def check(self, d: int, m: int) -> None:
        require([own.shape[:-1] for own in self[:3]] == [(d,), (m,), (d + m,)])
        self.context_smooth.check(d)
        self.smooth.check(d + m)
