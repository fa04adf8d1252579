"""Defines the weighted regression that every expert solves, whether it is a ridge, a forest or a sparse model.

The task is to find a function g of the features z, with one output for each arm, that minimises

    Σ w (y - (e_a - q) · g(z))²,

where e_a is the one-hot vector of the row's arm. If q holds the logging policy's probabilities and y is the reward
minus its main effect, this is the R-loss of Nie and Wager (2021). If q = 0 it is a separate regression for each arm,
and if there is also only one arm it is an ordinary regression.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints, Singles


@dataclass(frozen=True)
class RegressionTask:
    """The data of one regression, in the letters of the loss above."""

    z: Singles  # (n, d): the features
    arms: Ints  # (n,): each row's arm, a
    q: Floats  # (n, K): the logging policy's probabilities, or 0
    y: Floats  # (n,): the target, with a mean near 0 in each arm
    w: Floats  # (n,): the rows' weights, with a mean near 1

    @classmethod
    def plain(cls, z: Singles, y: Floats, w: Floats) -> RegressionTask:
        """Make an ordinary weighted regression of y on z, with one output."""
        return cls(z, np.zeros(len(y), np.int64), np.zeros((len(y), 1)), y, w)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def n_arms(self) -> int:
        return int(self.q.shape[1])

    @cached_property
    def design(self) -> Floats:
        """The (n, K) vectors e_a - q, by which the loss multiplies g."""
        design = -self.q
        design[np.arange(len(self)), self.arms] += 1
        return design

    @cached_property
    def information(self) -> Floats:
        """How much each row tells about g: w |e_a - q|², (n,). It is 0 where the row's arm was certain."""
        return np.asarray(self.w * np.einsum("nk,nk->n", self.design, self.design))

    @cached_property
    def components(self) -> tuple[Floats, Floats]:
        """The R combinations of arms that the data can estimate, as eigenvalues (R,) and eigenvectors (K, R).

        They are the positive part of the spectrum of Σ w (e_a - q)(e_a - q)ᵀ / Σ information. The experts approximate
        the loss's Hessian by the Kronecker product of this matrix and the features' Gram matrix. Then g's component
        along each eigenvector can be fitted as a separate regression.
        """
        eigenvalues, axes = np.linalg.eigh((self.design.T * self.w) @ self.design / self.information.sum())
        positive = eigenvalues > 1e-9
        return eigenvalues[positive], np.ascontiguousarray(axes[:, positive])

    def noise(self, y: Floats) -> float:
        """Return the effective noise variance of residuals y: Σ information × w y² / Σ information, or 1 if that is 0.

        It is a sandwich estimate. With it, the formulas for an unweighted regression give the weighted sums
        Σ w y (e_a - q) their true variance.
        """
        return float((self.information * self.w) @ y**2 / self.information.sum()) or 1.0

    def explained(self, g: Floats) -> Floats:
        """Return (e_a - q) · g for each row, (n,). This is the prediction of y from the (n, K) values of g."""
        return np.asarray(np.einsum("nk,nk->n", self.design, g))

    def take(self, rows: Bools) -> RegressionTask:
        return RegressionTask(self.z[rows], self.arms[rows], self.q[rows], self.y[rows], self.w[rows])

    def with_target(self, y: Floats) -> RegressionTask:
        return replace(self, y=y)


class Fitted[Model](NamedTuple):
    """A model of g, with its held-out predictions for the rows of its task."""

    fitted: Model  # trained on all the rows
    held_out: Floats  # (n, K): g at each row, from a fit that did not see that row
