"""The one regression that every expert solves: find g, with a value for each arm, to minimise

    Σ w (y - (e_a - q) · g(z))²,

where e_a marks the row's arm. With q the logger's probabilities and y the reward less its main effect, this is
the R-loss of Nie and Wager (2021). With q = 0 it is a regression for each arm, and with one arm a plain one.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints, Singles


@dataclass(frozen=True)
class RegressionTask:
    z: Singles  # (n, d)
    arms: Ints  # (n,)
    q: Floats  # (n, K)
    y: Floats  # (n,), with a mean near 0 in each arm
    w: Floats  # (n,), with a mean near 1

    @classmethod
    def plain(cls, z: Singles, y: Floats, w: Floats) -> RegressionTask:
        return cls(z, np.zeros(len(y), np.int64), np.zeros((len(y), 1)), y, w)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def n_arms(self) -> int:
        return int(self.q.shape[1])

    @cached_property
    def design(self) -> Floats:
        """(n, K): e_a - q."""
        design = -self.q
        design[np.arange(len(self)), self.arms] += 1
        return design

    @cached_property
    def information(self) -> Floats:
        """(n,): how much each row tells about g."""
        return np.asarray(self.w * np.einsum("nk,nk->n", self.design, self.design))

    @cached_property
    def components(self) -> tuple[Floats, Floats]:
        """The eigenvalues (R,) and eigenvectors (K, R) of the arms' Hessian, for each unit of information.

        Taking the whole Hessian as (features) ⊗ (arms) makes each of these components a regression of its own.
        """
        strengths, axes = np.linalg.eigh((self.design.T * self.w) @ self.design / self.information.sum())
        return strengths[kept := strengths > 1e-9], np.ascontiguousarray(axes[:, kept])

    def noise(self, y: Floats) -> float:
        """The variance that, in an unweighted regression, would give these weighted sums their true spread."""
        return float((self.information * self.w) @ y**2 / self.information.sum()) or 1.0

    def explained(self, g: Floats) -> Floats:
        """(n,): the part of y that an (n, K) g accounts for."""
        return np.asarray(np.einsum("nk,nk->n", self.design, g))

    def take(self, rows: Bools) -> RegressionTask:
        return RegressionTask(self.z[rows], self.arms[rows], self.q[rows], self.y[rows], self.w[rows])

    def with_target(self, y: Floats) -> RegressionTask:
        return replace(self, y=y)


class Fitted[Model](NamedTuple):
    fitted: Model  # from every row
    held_out: Floats  # (n, K): g at each row, from a fit that did not see it
