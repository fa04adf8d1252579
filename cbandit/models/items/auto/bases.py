"""Groups of basis functions on scaled options. A regression gives each group a prior variance of its own."""

import math
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.state import require
from cbandit.models.gp.cholesky import factorise

LEVEL, CONTEXT, CONTEXT_SQUARES, CONTEXT_SMOOTH, OPTION, CENTRED, CROSS, SQUARES, SMOOTH, N_GROUPS = range(10)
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
        decay = np.exp(np.negative(s))
        s *= decay
        s += decay
        return s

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


def _squares(z: Singles, directions: Singles) -> Singles:
    u, (i, j, weights) = directions.T @ z.T, _pairs(directions.shape[1])
    return np.asarray((u[i] * u[j] * weights[:, None]).T)


class Basis(NamedTuple):
    left: Singles  # (d, d'): CROSS is (x @ left) ⊗ (a @ right)
    right: Singles  # (m, m')
    joint: Singles  # (d + m, r): SQUARES holds the products within (x, a) @ joint
    context: Singles  # (d, r'): likewise for CONTEXT_SQUARES
    context_smooth: Smooth  # on x
    smooth: Smooth  # on (x, a)

    @property
    def groups(self) -> Ints:
        """(p,): each function's."""
        (d, left), (m, right) = self.left.shape, self.right.shape
        of_context, squares = (math.comb(own.shape[1] + 1, 2) for own in (self.context, self.joint))
        shared = [1, d, of_context, len(self.context_smooth.centres)]
        return np.repeat(
            np.arange(N_GROUPS), [*shared, m, m, left * right, squares, len(self.smooth.centres)]
        )

    def shared(self, x: Singles) -> Singles:
        """(n, p'): the groups before OPTION."""
        return np.hstack(
            [np.ones((len(x), 1), np.float32), x, _squares(x, self.context), self.context_smooth(x)]
        )

    def own(self, points: Points) -> Singles:
        """(n w, p - p'): the others."""
        x, a, average = points
        z, rows = points.paired(), a.shape[0] * a.shape[1]
        cross = np.einsum("nwk,nj->nwkj", a @ self.right, x @ self.left)
        linear = (part.reshape(rows, part.size // rows) for part in (a, a - average[:, None], cross))
        return np.hstack([*linear, _squares(z, self.joint), self.smooth(z)])

    def __call__(self, points: Points) -> Singles:
        """(n, p), for rounds of one option."""
        return np.hstack([self.shared(points.contexts), self.own(points)])

    def check(self, d: int, m: int) -> None:
        require([own.shape[:-1] for own in self[:4]] == [(d,), (m,), (d + m,), (d,)])
        self.context_smooth.check(d)
        self.smooth.check(d + m)
