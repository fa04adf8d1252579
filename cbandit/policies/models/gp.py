"""An exact Gaussian process for each arm (Rasmussen and Williams, Algorithm 2.1), updated block by block."""

from dataclasses import dataclass

import numpy as np

from cbandit.arrays import Floats
from cbandit.policies.base import Block, Observations
from cbandit.policies.composed import Chooser
from cbandit.policies.models.cholesky import Cholesky, factorise
from cbandit.policies.models.conditioning import Beliefs, condition
from cbandit.policies.models.hyperparameters import Learning, learn_kernels
from cbandit.policies.models.kernels import Kernel
from cbandit.policies.models.level import MEAN, VARIANCE, absorb_all, new_level

_PREDICTED_TOGETHER = 512


@dataclass(frozen=True, eq=False)
class _Design:
    """An arm's contexts, and the factor L of their kernel matrix plus the nugget."""

    kernel: Kernel
    points: Floats
    factor: Cholesky

    @classmethod
    def of(cls, kernel: Kernel, seen: Observations) -> "_Design":
        points, factor = kernel.embed(seen.contexts), Cholesky()
        if len(points):
            matrix = kernel(points, points)
            matrix[np.diag_indices_from(matrix)] = 1 + kernel.nugget / seen.weights
            factor = factor.extended(np.empty((len(points), 0)), factorise(matrix))
        return cls(kernel, points, factor)

    def whiten(self, points: Floats) -> Floats:
        """v = L⁻¹ k(X, points). The posterior mean is vᵀ L⁻¹ y, and vᵀ v is the variance explained."""
        return self.factor.solve(self.kernel(self.points, points))


class GaussianProcess:
    block_size = 256

    def __init__(
        self,
        n_arms: int,
        kernel: Kernel,
        mean: float | None,
        variance: float | None,
        profile: bool = False,
        learning: Learning | None = None,
    ) -> None:
        """A mean or variance of None is pooled over the arms. `profile` gives each arm its own variance."""
        self._n_arms, self._kernel, self._learning = n_arms, kernel, learning
        self._mean, self._variance, self._profile = mean, variance, profile
        self.fit(Observations.of_every_arm(np.empty((0, len(kernel.centre))), np.empty((0, n_arms))))

    @property
    def kernels(self) -> list[Kernel]:
        return [design.kernel for design in self._designs]

    def fit(self, seen: Observations) -> None:
        by_arm = [seen.take(np.flatnonzero(seen.arms == arm)) for arm in range(self._n_arms)]
        kernels = [self._kernel] * self._n_arms
        if self._learning:
            kernels = learn_kernels(
                self._kernel, by_arm, self._learning, self._mean, self._variance, self._profile
            )
        self._level = new_level(self._mean, 1.0 if self._profile else self._variance)
        self._designs: list[_Design] = []
        self._z: list[Floats] = []  # L⁻¹ (y, 1) for each arm
        for arm, (kernel, own) in enumerate(zip(kernels, by_arm, strict=True)):
            # Training shows every arm the same contexts, so one factor serves them all.
            same = arm and kernel is kernels[0] and own.same_rows(by_arm[0])
            design = self._designs[0] if same else _Design.of(kernel, own)
            self._designs.append(design)
            self._z.append(design.factor.solve(np.column_stack([own.rewards, np.ones(len(own.rewards))])))
            absorb_all(self._level, own.rewards, own.weights, self._z[-1])
        self._variances = np.ones(self._n_arms)
        if self._profile:  # laGP's τ² = yᵀ (K + g I)⁻¹ y / n
            errors = [z[:, 0] - self._level[MEAN] * z[:, 1] for z in self._z]
            self._variances = np.array([np.mean(e**2) if len(e) else 1.0 for e in errors])

    def predict(self, contexts: Floats) -> tuple[Floats, Floats]:
        mean, left = np.empty((2, len(contexts), self._n_arms))
        for start in range(0, len(contexts), _PREDICTED_TOGETHER):
            rows = slice(start, start + _PREDICTED_TOGETHER)
            for design in dict.fromkeys(self._designs):
                v = design.whiten(design.kernel.embed(contexts[rows]))
                arms = [arm for arm, own in enumerate(self._designs) if own is design]
                errors = np.column_stack([self._z[arm] @ [1, -self._level[MEAN]] for arm in arms])
                mean[rows, arms] = self._level[MEAN] + v.T @ errors
                left[rows, arms] = 1 - np.einsum("ij,ij->j", v, v)[:, None]
        return mean, np.sqrt(left.clip(0) * self._variances * self._level[VARIANCE])

    def play(self, block: Block, chooser: Chooser) -> None:
        """One solve for each arm gives its joint posterior over the block, and later its factor's new rows."""
        n, kernels = len(block.contexts), self.kernels
        points = {kernel: kernel.embed(block.contexts) for kernel in dict.fromkeys(kernels)}
        priors = {kernel: kernel(x, x) for kernel, x in points.items()}
        whitened = {design: design.whiten(points[design.kernel]) for design in dict.fromkeys(self._designs)}
        means, covariances = np.empty((self._n_arms, n, 2)), np.empty((self._n_arms, n, n))
        for arm, design in enumerate(self._designs):
            v = whitened[design]
            np.matmul(v.T, self._z[arm], out=means[arm])
            np.subtract(priors[design.kernel], v.T @ v, out=covariances[arm])
        beliefs = Beliefs(
            means, covariances, np.array([kernel.nugget for kernel in kernels]), self._variances
        )

        lessons = condition(block, beliefs, self._level, chooser.rule, chooser.rng)

        pulled = block.arms[lessons.rows]
        for arm in np.unique(pulled):
            own = np.flatnonzero(pulled == arm)
            design, rows = self._designs[arm], lessons.rows[own]
            corner = np.tril(lessons.columns[own][:, rows].T)
            factor = design.factor.extended(whitened[design].T[rows], corner)
            grown = np.vstack([design.points, points[design.kernel][rows]])
            self._designs[arm] = _Design(design.kernel, grown, factor)
            self._z[arm] = np.vstack([self._z[arm], lessons.z[own]])
