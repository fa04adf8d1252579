"""Learns length scales and nuggets by maximum marginal likelihood (Rasmussen and Williams 2006, section 5.4.1).

The nugget is the noise variance divided by the signal variance. A stretch is a length scale divided by its starting
value.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from cbandit.core.arrays import Floats
from cbandit.core.offers import Logged
from cbandit.learn.cholesky import factorise
from cbandit.learn.kernels import Kernel

_MOST_ROWS = 1000  # only this many of each arm's latest rows are used, since a step's time is cubic in them
_MOST_ROWS_TO_STRETCH = 200  # the same, where the length scale may only grow
_FEWEST_ROWS = 10  # with fewer, the starting kernel is kept
# A second starting point for the search: a rough function with little noise.
_ROUGH_STRETCH = 0.25
_ROUGH_NUGGET = 1e-4
_LOG_STRETCH_BOUNDS = (np.log(1e-2), np.log(1e3))
# Where the length scale may only grow. The cap is low, as a GP that found the context useless would stop exploring it.
_LOG_LONGER_BOUNDS = (0.0, np.log(10))
_LOG_NUGGET_BOUNDS = (np.log(1e-6), np.log(1e2))


@dataclass(frozen=True)
class Learning:
    """Which hyperparameters to learn, and whether separately for each feature or each arm."""

    lengthscale: bool
    nugget: bool
    per_feature: bool
    per_arm: bool
    # Keep the length scale at or above its starting value, since a shorter one can pass noise off as signal.
    only_longer: bool = False


@dataclass(frozen=True)
class Likelihood:
    """The marginal likelihood of some arms' rewards as a function of the kernel.

    The signal variance is fixed if `variance` is given, and is otherwise set to its maximum-likelihood value.
    """

    # Each group is n rows, and the (n, m) centred rewards of the m arms that share those rows.
    groups: list[tuple[Logged, Floats]]
    variance: float | None
    profile: bool  # whether each arm has a signal variance of its own

    def __call__(self, kernel: Kernel) -> tuple[float, Floats, float]:
        """Return -log p(y) per reward, and its gradients in the log length scales and in the log nugget.

        With nugget g, signal variance s, A = K + g I and α = A⁻¹ y, and up to a constant,

            -log p = yᵀα / 2s + (n log s + log det A) / 2

        Its derivative is the sum of the entries of W ∘ ∂A, where W = (A⁻¹ - α αᵀ / s) / 2.
        """
        solved = [_solve(kernel, logged, y) for logged, y in self.groups]
        count = sum(y.size for _, y in self.groups)
        pooled = self.variance or sum(part.squares.sum() for part in solved) / count
        loss = 0.0
        by_lengthscale = np.zeros(len(kernel.centre))
        by_nugget = 0.0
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
    """The terms of the likelihood for one group of rows, in the letters of `Likelihood.__call__`."""

    x: Floats  # (n, d): the contexts, in length scales
    slope: Floats  # (n, n): dk / dr²
    inverse: Floats  # A⁻¹
    alpha: Floats  # (n, m)
    squares: Floats  # (m,): yᵀα for each arm
    log_det: float  # of A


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
    inverse_triangle = lapack.dpotri(lower.T, lower=0, overwrite_c=1)[0]
    inverse = inverse_triangle + inverse_triangle.T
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
    """Learn the kernel from each arm's rows, and return one for each arm. Too few rows leave it as `start`.

    A `mean` or a `variance` of None is estimated. `profile` gives each arm a signal variance of its own.
    """

    def learn(arms: list[Logged]) -> Kernel:
        most_rows = _MOST_ROWS_TO_STRETCH if learning.only_longer else _MOST_ROWS
        arms = [rows[-most_rows:] for rows in arms if len(rows.rewards)]
        if sum(len(rows.rewards) for rows in arms) < _FEWEST_ROWS:
            return start
        rewards = np.concatenate([rows.rewards for rows in arms])
        centre = rewards.mean() if mean is None else mean
        # Where the mean is estimated, the search must stop at the same place whatever the rewards' unit.
        unit = (rewards.std() or 1.0) if mean is None and variance is None else 1.0
        share_rows = all(rows.same_rows(arms[0]) for rows in arms)
        groups = [arms] if share_rows else [[rows] for rows in arms]
        centred = [
            (group[0], np.column_stack([rows.rewards - centre for rows in group]) / unit) for group in groups
        ]
        return _maximise(Likelihood(centred, variance, profile), start, learning)

    return [learn([rows]) for rows in by_arm] if learning.per_arm else [learn(by_arm)] * len(by_arm)


def _maximise(likelihood: Likelihood, start: Kernel, learning: Learning) -> Kernel:
    """Maximise the likelihood by L-BFGS-B, over the log stretches and the log nugget, and return the best kernel."""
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
    stretch_bounds = _LOG_LONGER_BOUNDS if learning.only_longer else _LOG_STRETCH_BOUNDS
    bounds = [stretch_bounds if learning.lengthscale else (0.0, 0.0)] * n_scales
    bounds.append(_LOG_NUGGET_BOUNDS if learning.nugget else (first[-1], first[-1]))
    # The likelihood often has two peaks: a smooth function with much noise, and a rough one with little.
    rough = np.append(np.full(n_scales, np.log(_ROUGH_STRETCH)), np.log(_ROUGH_NUGGET))
    starts = [first]
    if learning.lengthscale and learning.nugget and not learning.only_longer:
        starts.append(rough)
    peaks = [
        minimize(
            objective, logs, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-5, "gtol": 1e-4}
        )
        for logs in starts
    ]
    return kernel_at(min(peaks, key=lambda peak: peak.fun).x)
