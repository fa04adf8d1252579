"""A GP through inducing points (FITC: Snelson and Ghahramani, 2006), as a linear model of fixed size."""

import warnings
from collections.abc import Callable

import numpy as np

from cbandit.arrays import Floats
from cbandit.policies.models.cholesky import Cholesky, factorise
from cbandit.policies.models.kernels import Kernel
from cbandit.policies.models.potter import Design

_JITTER = 1e-10


def inducing_points(sample: Floats, count: int, rng: np.random.Generator) -> Floats:
    """The centres of k-means, or the distinct contexts themselves if there are no more than `count`."""
    distinct = np.unique(sample, axis=0)
    if len(distinct) <= count:
        return distinct
    from scipy.cluster.vq import kmeans2

    with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its centre, which serves as well
        return np.asarray(kmeans2(sample, rng.choice(distinct, count, replace=False), minit="matrix")[0])


def inducing_design(kernel: Kernel, inducing: Floats) -> Callable[[Floats], Design]:
    """φ(x) = L⁻¹ k(Z, x), where L Lᵀ = k(Z, Z), with standard normal weights.

    The features miss 1 - |φ|² of the prior variance. Counting that in every prediction keeps the variance from
    collapsing far from Z, and counting it as noise keeps such rows from bending the weights.
    """
    points = kernel.embed(inducing)
    matrix = kernel(points, points)
    matrix[np.diag_indices_from(matrix)] = 1 + _JITTER
    factor = Cholesky().extended(np.empty((len(points), 0)), factorise(matrix))

    def design(contexts: Floats) -> Design:
        features = np.ascontiguousarray(factor.solve(kernel(points, kernel.embed(contexts))).T)
        unexplained = (1 - np.einsum("ij,ij->i", features, features)).clip(0)
        return Design(features[:, None], kernel.nugget + unexplained, unexplained)

    return design
