"""Groups of basis functions on scaled options. A regression gives each group a prior variance of its own."""

import math
from functools import cache
from typing import Annotated, NamedTuple, Self

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.state import Shape, Sizes
from cbandit.learn.nystrom import KernelMap, nystrom_features

LEVEL, CONTEXT, CONTEXT_SQUARES, CONTEXT_SMOOTH, OPTION, CENTRED, CROSS, SQUARES, SMOOTH, N_GROUPS = range(10)
"""The groups before OPTION are the same for all of a round's options. They only explain noise away."""

_JITTER = 1e-3  # centres may coincide, and single precision must not magnify their differences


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
    """Nyström features of a Matérn 3/2 process."""

    stretch: Annotated[Singles, Shape("D", "D")]  # distances are those between the rows of z @ stretch
    features: KernelMap

    @classmethod
    def through(cls, centres: Singles, stretch: Floats) -> Self:
        single = stretch.astype(np.float32)
        return cls(single, nystrom_features("matern32", centres @ single, _JITTER))

    @property
    def size(self) -> int:
        return int(self.features.weights.shape[1])

    def __call__(self, z: Singles) -> Singles:
        return self.features(z @ self.stretch) if self.size else z[:, :0]

    def without_rows(self, averages: Floats, rows: Singles) -> Self:
        return self._replace(features=self.features.moved_to(averages @ self.stretch, rows @ self.stretch))


@cache
def _pairs(r: int) -> tuple[Ints, Ints, Singles]:
    """Each product u_i u_j once, weighted so that the prior is the same in any rotation of u."""
    i, j = np.triu_indices(r)
    return i, j, np.where(i == j, 1, math.sqrt(2)).astype(np.float32)


def _squares(z: Singles, directions: Singles) -> Singles:
    u, (i, j, weights) = directions.T @ z.T, _pairs(directions.shape[1])
    return np.asarray((u[i] * u[j] * weights[:, None]).T)


class Basis(NamedTuple):
    left: Annotated[Singles, Shape("d", "left")]  # CROSS is (x @ left) ⊗ (a @ right)
    right: Annotated[Singles, Shape("m", "right")]
    joint: Annotated[Singles, Shape("d + m", "joint")]  # SQUARES holds the products within (x, a) @ joint
    context: Annotated[Singles, Shape("d", "leading")]  # likewise for CONTEXT_SQUARES
    context_smooth: Annotated[Smooth, Sizes(D="d")]  # on x
    smooth: Annotated[Smooth, Sizes(D="d + m")]  # on (x, a)

    @property
    def groups(self) -> Ints:
        """(p,): each function's."""
        (d, left), (m, right) = self.left.shape, self.right.shape
        of_context, squares = (math.comb(own.shape[1] + 1, 2) for own in (self.context, self.joint))
        shared = [1, d, of_context, self.context_smooth.size]
        return np.repeat(np.arange(N_GROUPS), [*shared, m, m, left * right, squares, self.smooth.size])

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
