"""Defines the basis functions of `auto`'s regressions, on a scaled context x and a scaled option a.

The functions come in groups, and a regression gives each group a prior variance of its own. In shapes, d is the length
of x, m is the length of a, and p is the number of functions.
"""

import math
from functools import cache
from typing import Annotated, NamedTuple, Self

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.state import Shape, Sizes
from cbandit.learn.nystrom import KernelMap, nystrom_features

# The groups, in the order of their columns. Those before OPTION are the same for all of a round's options, so they
# cannot favour one. They serve to explain variation in the rewards that would otherwise count as noise.
(
    INTERCEPT,
    CONTEXT,  # x
    CONTEXT_SQUARES,  # quadratic terms in a few directions of x
    CONTEXT_SMOOTH,  # kernel features of x
    OPTION,  # a
    CENTRED,  # a minus the round's mean option
    CROSS,  # products of x and a
    SQUARES,  # quadratic terms in some directions of (x, a)
    SMOOTH,  # kernel features of (x, a)
    N_GROUPS,
) = range(10)

# Added to the diagonal of the centres' kernel matrix. It is large because centres may coincide, and the features must
# not magnify their tiny differences in single precision.
_JITTER = 1e-3


class Points(NamedTuple):
    """The scaled features of n rounds, each with w options."""

    contexts: Singles  # (n, d)
    options: Singles  # (n, w, m)
    mean_option: Singles  # (n, m): the mean of all the options that each round offered

    def paired(self) -> Singles:
        """Return a row (x, a) for each option, as an (n w, d + m) array."""
        n, w, m = self.options.shape
        return np.hstack([np.repeat(self.contexts, w, axis=0), self.options.reshape(n * w, m)])


class MaternFeatures(NamedTuple):
    """Nyström features (Williams and Seeger 2001) of a Matérn 3/2 kernel on vectors z of length D."""

    # The kernel measures distances between the rows of z @ stretch, in which its length scale is 1.
    stretch: Annotated[Singles, Shape("D", "D")]
    features: KernelMap

    @classmethod
    def through(cls, centres: Singles, stretch: Floats) -> Self:
        """Build one feature for each centre. The centres are rows z that have not been stretched."""
        single_stretch = stretch.astype(np.float32)
        return cls(single_stretch, nystrom_features("matern32", centres @ single_stretch, _JITTER))

    @property
    def size(self) -> int:
        """The number of features, which may be 0."""
        return int(self.features.weights.shape[1])

    def __call__(self, z: Singles) -> Singles:
        return self.features(z @ self.stretch) if self.size else z[:, :0]

    def without_rows(self, averages: Floats, rows: Singles) -> Self:
        """Replace the centres with some of these averages, changing the features as little as possible near `rows`."""
        return self._replace(features=self.features.moved_to(averages @ self.stretch, rows @ self.stretch))


@cache
def _pairs(r: int) -> tuple[Ints, Ints, Singles]:
    """Return the indices i <= j of the distinct products u_i u_j in a vector u of length r, and a weight for each.

    The weight is √2 where i < j, which makes the prior on quadratic functions the same in any rotation of u.
    """
    i, j = np.triu_indices(r)
    return i, j, np.where(i == j, 1, math.sqrt(2)).astype(np.float32)


def _quadratic_terms(z: Singles, directions: Singles) -> Singles:
    """Return the weighted products u_i u_j, for each row u of z @ directions."""
    u = directions.T @ z.T
    i, j, weights = _pairs(directions.shape[1])
    return np.asarray((u[i] * u[j] * weights[:, None]).T)


class Basis(NamedTuple):
    """The projections and kernels that define a regression's p basis functions. A group may be empty."""

    # CROSS is (a @ right) ⊗ (x @ left).
    left: Annotated[Singles, Shape("d", "left")]
    right: Annotated[Singles, Shape("m", "right")]
    joint: Annotated[Singles, Shape("d + m", "joint")]  # SQUARES is the quadratic terms of (x, a) @ joint
    # CONTEXT_SQUARES is the quadratic terms of x @ context.
    context: Annotated[Singles, Shape("d", "leading")]
    context_smooth: Annotated[MaternFeatures, Sizes(D="d")]  # of x
    smooth: Annotated[MaternFeatures, Sizes(D="d + m")]  # of (x, a)

    @property
    def groups(self) -> Ints:
        """The (p,) group of each basis function."""
        d, n_left = self.left.shape
        m, n_right = self.right.shape
        n_context_squares = math.comb(self.context.shape[1] + 1, 2)
        n_squares = math.comb(self.joint.shape[1] + 1, 2)
        context_sizes = [1, d, n_context_squares, self.context_smooth.size]
        option_sizes = [m, m, n_left * n_right, n_squares, self.smooth.size]
        return np.repeat(np.arange(N_GROUPS), context_sizes + option_sizes)

    def context_features(self, x: Singles) -> Singles:
        """Evaluate the groups before OPTION, which depend on the context alone. The result has a row for each round."""
        intercept = np.ones((len(x), 1), np.float32)
        return np.hstack([intercept, x, _quadratic_terms(x, self.context), self.context_smooth(x)])

    def option_features(self, points: Points) -> Singles:
        """Evaluate the groups from OPTION onwards. The result has a row for each of the n w options."""
        x, a, mean_option = points
        z = points.paired()
        n_rows = len(z)
        centred = a - mean_option[:, None]
        cross = np.einsum("nwk,nj->nwkj", a @ self.right, x @ self.left)
        linear = (group.reshape(n_rows, group.size // n_rows) for group in (a, centred, cross))
        return np.hstack([*linear, _quadratic_terms(z, self.joint), self.smooth(z)])

    def __call__(self, points: Points) -> Singles:
        """Return the (n, p) values of all the basis functions, for rounds that have one option each."""
        return np.hstack([self.context_features(points.contexts), self.option_features(points)])
