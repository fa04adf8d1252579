"""Approximates a Gaussian process through inducing points, as a linear model of fixed size.

The approximation is FITC (Snelson and Ghahramani 2006).
"""

import warnings
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from cbandit.core.arrays import Floats, Ints
from cbandit.core.growth import CannotGrow, Growth
from cbandit.core.outline import Outline
from cbandit.core.state import Sizes, Within, require
from cbandit.learn.kernels import Kernel
from cbandit.learn.nystrom import FEWEST_AVERAGED, KernelMap, group_averages, nystrom_features
from cbandit.models.base import Model, Setup
from cbandit.models.gp.settings import DEFAULT_NUGGET, KernelSpec
from cbandit.models.linear.model import LinearModel
from cbandit.models.linear.potter import Design, Posterior
from cbandit.models.prior import fixed, new_prior

_JITTER = 1e-10  # added to the diagonal of the inducing points' kernel matrix, so that it can be factorised


class SparseGPSpec(KernelSpec):
    """A Gaussian process for each arm, whose cost for a round is constant."""

    kind: Literal["sparse_gp"] = "sparse_gp"
    inducing: Annotated[int, Field(ge=1)] = 128
    """The number of inducing points, placed by k-means among the first contexts."""
    lengthscale: PositiveFloat | Literal["auto"] = "auto"
    """The kernel's length scale. auto is the root mean square distance between two of the first contexts."""
    nugget: NonNegativeFloat = DEFAULT_NUGGET
    """The noise variance divided by the signal variance."""
    variance: PositiveFloat | Literal["pooled"] = "pooled"
    """The signal variance: a number, or pooled to estimate it from all arms."""

    @property
    def sample_rows(self) -> int:
        return 8 * self.inducing

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        m = min(self.inducing, outline.rounds)
        return 8.0 * (len(outline.arms) + 3) * m * (m + 256)

    def plain_model(self, setup: Setup, rng: np.random.Generator) -> Model:
        points, members = inducing_points(setup.sample, self.inducing, setup.streams("inducing points"))
        basis = InducingBasis.through(
            self.first_kernel(setup.sample, self.lengthscale, self.nugget), points, members
        )
        return SparseGP(setup, basis, new_prior(fixed(self.mean), fixed(self.variance)))


def inducing_points(sample: Floats, count: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """Place up to `count` inducing points. Also returns the number of the sample's rows that each stands for.

    They are the centres of k-means, or the distinct contexts themselves if there are no more than `count`.
    """
    distinct, repeats = np.unique(sample, axis=0, return_counts=True)
    if len(distinct) <= count:
        return distinct, repeats
    from scipy.cluster.vq import kmeans2

    with warnings.catch_warnings(action="ignore"):  # an empty cluster keeps its centre, which serves as well
        centres, labels = kmeans2(sample, rng.choice(distinct, count, replace=False), minit="matrix")
    return np.asarray(centres), np.bincount(labels, minlength=count).clip(1)


class InducingBasis(NamedTuple):
    """The Nyström features φ of the inducing points, whose weights have a standard normal prior.

    The features miss 1 - |φ|² of the prior variance. Adding that to every prediction keeps the variance from
    collapsing far from the inducing points, and adding it to the noise keeps such rows from distorting the weights.
    """

    kernel: Kernel
    features: Annotated[KernelMap, Sizes(D="d")]
    members: Annotated[Ints, Within(1)]  # how many contexts each inducing point is the average of

    @classmethod
    def through(cls, kernel: Kernel, points: Floats, members: Ints) -> Self:
        """Make the basis for these inducing points, which are in the contexts' own units."""
        return cls(kernel, nystrom_features(kernel.profile, kernel.scaled(points), _JITTER), members)

    def __call__(self, contexts: Floats) -> Design:
        features = self.features(self.kernel.scaled(contexts))
        unexplained = (1 - np.einsum("ij,ij->i", features, features)).clip(0)
        return Design(features[:, None], self.kernel.nugget + unexplained, unexplained)

    def row(self, context: Floats) -> Design:
        return self(context[None])


class SparseState(NamedTuple):
    basis: InducingBasis
    posterior: Posterior

    def check(self) -> None:
        n_centres, p = self.basis.features.weights.shape
        require(self.basis.members.shape == (n_centres,) and p == len(self.posterior.roots))


class SparseGP(LinearModel):
    """A linear model whose basis comes from the first contexts, and so is part of what it saves."""

    _basis: InducingBasis

    def __init__(self, setup: Setup, basis: InducingBasis, prior: Floats) -> None:
        super().__init__(setup, basis, 1.0, prior)
        del self.sizes["p"]  # it depends on the contexts
        self.sizes["d"] = setup.n_features

    def to_state(self) -> SparseState:
        return SparseState(self._basis, self.state)

    def adopt(self, state: SparseState) -> None:
        self._basis = state.basis
        super().adopt(state.posterior)

    def inherit(self, smaller: Self, growth: Growth) -> None:
        if len(growth.added):
            raise CannotGrow("its inducing points are fixed. Train it anew.")
        p = len(smaller.state.roots)
        roots = np.repeat(np.eye(p, p + 2)[:, None], len(self.catalogue), axis=1)
        self.adopt(SparseState(smaller._basis, self.state._replace(roots=roots)))
        super().inherit(smaller, growth)

    def training_rows(self) -> Floats:
        """Return the inducing points that are averages of too few contexts to hide them."""
        kernel, features, members = self._basis
        return np.asarray(kernel.centre + kernel.lengthscale * features.centres[members < FEWEST_AVERAGED])

    def freeze(self) -> None:
        """Move the inducing points to averages of several contexts, if any stands for too few to hide them."""
        kernel, features, members = self._basis
        if (members < FEWEST_AVERAGED).any():
            features = features.moved_to(group_averages(features.centres, members), features.centres)
            self._basis = InducingBasis(kernel, features, np.full(len(features.centres), FEWEST_AVERAGED))
