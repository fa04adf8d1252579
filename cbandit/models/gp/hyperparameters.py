"""Length scales and nuggets by maximum marginal likelihood (Rasmussen and Williams, section 5.4.1)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from cbandit.core.arrays import Floats
from cbandit.core.offers import Logged
from cbandit.learn.cholesky import factorise
from cbandit.learn.kernels import Kernel

_MOST_ROWS = 1000  # of each arm, the latest: a step costs their cube
_MOST_ROWS_TO_STRETCH = 200
_FEWEST_ROWS = 10
_ROUGH_STRETCH, _ROUGH_NUGGET = 0.25, 1e-4
_LOG_STRETCH_BOUNDS = (np.log(1e-2), np.log(1e3))
_LOG_LONGER_BOUNDS = (0.0, np.log(10))  # a GP that found the context useless would stop exploring it
_LOG_NUGGET_BOUNDS = (np.log(1e-6), np.log(1e2))


@dataclass(frozen=True)
class Learning:
    lengthscale: bool
    nugget: bool
    per_feature: bool
    per_arm: bool
    only_longer: bool = False  # than the first length scale. A shorter one can pass noise off as signal


@dataclass(frozen=True)
class Likelihood:
    """The marginal likelihood of some arms' rewards under one kernel, with the signal variance maximised out."""

    groups: list[tuple[Logged, Floats]]  # rows, and the (n, m) centred rewards of the arms that have them
    variance: float | None
    profile: bool

    def __call__(self, kernel: Kernel) -> tuple[float, Floats, float]:
        """-log p(y) for each reward, and its gradients in the log length scales and in the log nugget.

        With A = K + g I and α = A⁻¹ y, -log p = yᵀα / 2s + (n log s + log det A) / 2, and its derivative is
        the sum of W ∘ ∂A, where W = (A⁻¹ - α αᵀ / s) / 2.
        """
        solved = [_solve(kernel, logged, y) for logged, y in self.groups]
        count = sum(y.size for _, y in self.groups)
        pooled = self.variance or sum(part.squares.sum() for part in solved) / count
        loss, by_lengthscale, by_nugget = 0.0, np.zeros(len(kernel.centre)), 0.0
        for (logged, y), part in zip(self.groups, solved, strict=True):
            n, m = y.shape
            s = np.maximum(part.squares / n if self.profile else np.full(m, pooled), 1e-300)
            loss += (np.sum(part.squares / s + n * np.log(s)) + m * part.log_det) / 2
            w = m / 2 * part.inverse - (part.alpha / (2 * s)) @ part.alpha.T
            by_nugget += kernel.nugget * np.sum(w.diagonal() / logged.weights)
            # ∂r²/∂log ℓ_j = -2 (x_j - x'_j)², and the square expands into two matrix products.
            w *= part.slope
            by_lengthscale -= 4 * (w.sum(axis=0) @ part.x**2 - np.einsum("ij,ij->j", part.x, w @ part.x))
        return loss / count, by_lengthscale / count, by_nugget / count


@dataclass(frozen=True)
class _Solved:
    x: Floats
    slope: Floats  # dk / dr²
    inverse: Floats
    alpha: Floats
    squares: Floats
    log_det: float


def _solve(kernel: Kernel, logged: Logged, y: Floats) -> _Solved:
    points = kernel.embed(logged.contexts)
    r2 = kernel.squared_distances(points, points)
    step = 1e-7  # a difference quotient lets a kernel be one function, with no derivative to keep in step
    slope = kernel.correlate(r2 + step)
    matrix = kernel.correlate(r2)
    slope -= matrix
    slope /= step
    matrix[np.diag_indices_from(matrix)] = 1 + kernel.nugget / logged.weights
    lower = factorise(matrix)
    log_det = 2 * float(np.log(lower.diagonal()).sum())
    alpha = lapack.dpotrs(lower.T, y, lower=0)[0]
    half = lapack.dpotri(lower.T, lower=0, overwrite_c=1)[0]
    inverse = half + half.T
    inverse[np.diag_indices_from(inverse)] /= 2
    return _Solved(points[:, :-2], slope, inverse, alpha, np.einsum("ij,ij->j", y, alpha), log_det)


def learn_kernels(
    start: Kernel,
    by_arm: list[Logged],
    learning: Learning,
    mean: float | None,
    variance: float | None,
    profile: bool,
) -> list[Kernel]:
    """A kernel for each arm. One with too few rows keeps the starting values."""

    def learn(arms: list[Logged]) -> Kernel:
        most = _MOST_ROWS_TO_STRETCH if learning.only_longer else _MOST_ROWS
        arms = [own[-most:] for own in arms if len(own.rewards)]
        if sum(len(own.rewards) for own in arms) < _FEWEST_ROWS:
            return start
        rewards = np.concatenate([own.rewards for own in arms])
        centre = rewards.mean() if mean is None else mean
        # Where the mean is estimated, the search must stop at the same place whatever the rewards' unit.
        unit = (rewards.std() or 1.0) if mean is None and variance is None else 1.0
        together = all(own.same_rows(arms[0]) for own in arms)
        groups = [arms] if together else [[own] for own in arms]
        centred = [
            (group[0], np.column_stack([own.rewards - centre for own in group]) / unit) for group in groups
        ]
        return _maximise(Likelihood(centred, variance, profile), start, learning)

    return [learn([own]) for own in by_arm] if learning.per_arm else [learn(by_arm)] * len(by_arm)


def _maximise(likelihood: Likelihood, start: Kernel, learning: Learning) -> Kernel:
    from scipy.optimize import minimize  # slow to import, and most runs learn nothing

    n_scales = len(start.centre) if learning.per_feature else 1

    def kernel_at(logs: Floats) -> Kernel:
        return replace(
            start, lengthscale=start.lengthscale * np.exp(logs[:-1]), nugget=float(np.exp(logs[-1]))
        )

    def objective(logs: Floats) -> tuple[float, Floats]:
        loss, by_lengthscale, by_nugget = likelihood(kernel_at(logs))
        return loss, np.append(by_lengthscale if learning.per_feature else by_lengthscale.sum(), by_nugget)

    first = np.append(np.zeros(n_scales), np.log(start.nugget))
    stretches = _LOG_LONGER_BOUNDS if learning.only_longer else _LOG_STRETCH_BOUNDS
    bounds = [stretches if learning.lengthscale else (0.0, 0.0)] * n_scales
    bounds.append(_LOG_NUGGET_BOUNDS if learning.nugget else (first[-1], first[-1]))
    # The likelihood often has two peaks: a smooth function with much noise, and a rough one with little.
    rough = np.append(np.full(n_scales, np.log(_ROUGH_STRETCH)), np.log(_ROUGH_NUGGET))
    starts = (
        [first, rough] if learning.lengthscale and learning.nugget and not learning.only_longer else [first]
    )
    peaks = [
        minimize(
            objective, logs, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-5, "gtol": 1e-4}
        )
        for logs in starts
    ]
    return kernel_at(min(peaks, key=lambda peak: peak.fun).x)
