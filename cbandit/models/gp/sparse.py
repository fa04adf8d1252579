"""A GP through inducing points (FITC: Snelson and Ghahramani, 2006), as a linear model of fixed size."""

import warnings
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from cbandit.core.arrays import Floats
from cbandit.core.outline import Outline
from cbandit.core.state import Plain, plain, rebuilt, require
from cbandit.models.base import Model, Setup
from cbandit.models.gp.cholesky import Cholesky, factorise
from cbandit.models.gp.kernels import DEFAULT_NUGGET, Kernel, KernelSpec
from cbandit.models.linear.model import Basis, LinearModel
from cbandit.models.linear.potter import Design, Posterior
from cbandit.models.prior import fixed, new_prior

_JITTER = 1e-10


class SparseGPSpec(KernelSpec):
    """A Gaussian process for each arm, whose cost for a round is constant."""

    kind: Literal["sparse_gp"] = "sparse_gp"
    inducing: Annotated[int, Field(ge=1)] = 128
    """The number of inducing points, placed by k-means among the first contexts."""
    lengthscale: PositiveFloat | Literal["auto"] = "auto"
    """ℓ. auto is the root mean square distance between two of the first contexts."""
    nugget: NonNegativeFloat = DEFAULT_NUGGET
    """The noise variance over the signal variance."""
    variance: PositiveFloat | Literal["pooled"] = "pooled"
    """The signal variance: a number, or pooled to estimate it from all arms."""

    @property
    def sample_rows(self) -> int:
        return 8 * self.inducing

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        m = min(self.inducing, outline.rounds)
        return 8.0 * (len(outline.arms) + 3) * m * (m + 256)

    def plain_model(self, setup: Setup, rng: np.random.Generator) -> Model:
        points = inducing_points(setup.sample, self.inducing, setup.streams("inducing points"))
        basis = InducingBasis(self.first_kernel(setup.sample, self.lengthscale, self.nugget), points)
        return SparseGP(setup, basis, 1.0, new_prior(fixed(self.mean), fixed(self.variance)))


def inducing_points(sample: Floats, count: int, rng: np.random.Generator) -> Floats:
    """The centres of k-means, or the distinct contexts themselves if there are no more than `count`."""
    distinct = np.unique(sample, axis=0)
    if len(distinct) <= count:
        return distinct
    from scipy.cluster.vq import kmeans2

    with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its centre, which serves as well
        return np.asarray(kmeans2(sample, rng.choice(distinct, count, replace=False), minit="matrix")[0])


class InducingBasis(Basis):
    """φ(x) = L⁻¹ k(Z, x), where L Lᵀ = k(Z, Z), with standard normal weights.

    The features miss 1 - |φ|² of the prior variance. Counting that in every prediction keeps the variance from
    collapsing far from Z, and counting it as noise keeps such rows from bending the weights.
    """

    def __init__(self, kernel: Kernel, inducing: Floats) -> None:
        self.kernel, self.inducing, self._points = kernel, inducing, kernel.embed(inducing)
        matrix = kernel(self._points, self._points)
        matrix[np.diag_indices_from(matrix)] = 1 + _JITTER
        self._factor = Cholesky().extended(np.empty((len(inducing), 0)), factorise(matrix))

    def __call__(self, contexts: Floats) -> Design:
        kernel = self.kernel
        features = np.ascontiguousarray(self._factor.solve(kernel(self._points, kernel.embed(contexts))).T)
        unexplained = (1 - np.einsum("ij,ij->i", features, features)).clip(0)
        return Design(features[:, None], kernel.nugget + unexplained, unexplained)


class SparseGP(LinearModel):
    """Its basis comes from the first contexts, and so is part of what it saves."""

    _basis: InducingBasis

    def saved(self) -> Plain:
        return plain((self._basis.kernel, self._basis.inducing, self.state))

    def restore(self, saved: Plain) -> None:
        kernel, inducing, state = rebuilt(tuple[Kernel, Floats, Posterior], saved)
        kernel.check(self._basis.inducing.shape[1])
        m = len(inducing)
        require(inducing.shape == (m, len(kernel.centre)))
        self._basis = InducingBasis(kernel, inducing)
        self.state = self.state._replace(roots=np.empty((m, len(self.catalogue), m + 2)))
        super().restore(plain(state))
