"""Fits Bayesian ridge regressions, on the features themselves or on Nyström features for a Gaussian process."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Singles
from cbandit.core.state import Shape, Sizes
from cbandit.learn.nystrom import KernelMap, Points, nystrom_features
from cbandit.learn.regression import Fitted, RegressionTask

_CENTRES = 200  # the most rows that become Nyström centres
_JITTER = 1e-3  # added to the diagonal of the centres' kernel matrix
# The candidates for g's prior variance divided by the noise variance. Each gives one ridge penalty.
_SIGNAL_TO_NOISE = np.logspace(-4, 3, 29)


class Linear(NamedTuple):
    """A linear model with K outputs."""

    slopes: Annotated[Floats, Shape("d", "K")]
    intercepts: Annotated[Floats, Shape("K")]

    def __call__(self, z: Singles) -> Floats:
        return np.asarray(z @ self.slopes + self.intercepts)


class KernelRegression(NamedTuple):
    """The posterior mean of a Gaussian process, as a weighted sum of kernels at a few centres."""

    stretch: float  # 1 / the length scale
    kernel: Annotated[KernelMap, Sizes(D="d", outputs="K")]
    intercepts: Annotated[Floats, Shape("K")]

    def __call__(self, z: Points) -> Floats:
        return np.asarray(self.kernel(z * self.stretch) + self.intercepts)


Solver = Callable[[RegressionTask, Singles], Fitted[Linear]]
"""`joint_ridge` or `ridge_by_arm`. It fits a task on the given features, in place of the task's z."""


def fit_kernel_ridge(
    task: RegressionTask, solve: Solver, rng: np.random.Generator
) -> Fitted[KernelRegression]:
    """Fit a Gaussian process with an RBF kernel, as a ridge regression on Nyström features.

    The centres are random rows, and the squared length scale is the sum of the features' variances.
    """
    stretch = float(task.z.var(axis=0).sum() or 0.5) ** -0.5
    z = task.z * stretch
    centres = np.unique(z[rng.permutation(len(z))[:_CENTRES]], axis=0)
    features = nystrom_features("rbf", centres, _JITTER)
    (slopes, intercepts), held_out = solve(task, features(z))
    kernel = features._replace(weights=features.weights @ slopes)
    return Fitted(KernelRegression(stretch, kernel, intercepts), held_out)


def joint_ridge(task: RegressionTask, features: Singles) -> Fitted[Linear]:
    """Fit a ridge regression for all the arms together, averaged over the posterior of its penalty.

    Each of `task.components` is fitted from all the rows, which suits weak effects and rare arms. The held-out
    predictions are leave-one-out, in closed form.
    """
    information = task.information
    arm_eigenvalues, arm_axes = task.components
    centre = (information / information.sum()).astype(np.float32) @ features
    features = features - centre
    # In the eigenvectors of both the features and the arms, the posterior precision is diagonal.
    eigenvalues, eigenvectors = _gram_spectrum(features * np.sqrt(information, dtype=np.float32)[:, None])
    rotated = features @ eigenvectors.astype(np.float32)
    row_scores = (task.design @ arm_axes) * (task.w * task.y)[:, None]
    scores = rotated.T @ row_scores.astype(np.float32)

    mean_squared_norm = eigenvalues.sum() / information.sum() or 1.0
    penalties = mean_squared_norm / _SIGNAL_TO_NOISE[2:-8, None, None]  # ratios from 10^-3.5 to 10
    precisions = np.outer(eigenvalues, arm_eigenvalues) + penalties
    gains = scores**2 / (task.noise(task.y) * precisions) - np.log(precisions / penalties)
    twice_log_evidence = gains.sum(axis=(1, 2))
    posterior = np.exp((twice_log_evidence - twice_log_evidence.max()) / 2)
    variances = np.average(1 / precisions, axis=0, weights=posterior)
    g = rotated @ (scores * variances).astype(np.float32)

    # The Sherman-Morrison formula takes each row out of its own prediction.
    g_variances = np.square(rotated, out=rotated) @ variances.astype(np.float32)
    leverage = g_variances * arm_eigenvalues * information[:, None]
    held_out = (g - g_variances * row_scores) / np.maximum(1 - leverage, 0.02)
    slopes = eigenvectors @ (scores * variances) @ arm_axes.T
    return Fitted(Linear(slopes, -centre @ slopes), held_out @ arm_axes.T)


def ridge_by_arm(task: RegressionTask, features: Singles) -> Fitted[Linear]:
    """Fit a separate ridge regression of y to each arm's rows, which suits strong effects.

    The arms share one penalty, chosen by marginal likelihood. The held-out predictions are leave-one-out, in closed
    form.
    """
    n = len(task)
    centre = features.mean(axis=0, dtype=np.float64)
    features = features - centre.astype(np.float32)
    root_w = np.sqrt(task.w)
    y = root_w * task.y
    rows_by_arm = [np.flatnonzero(task.arms == arm) for arm in range(task.n_arms)]
    mean_squared_norm = float(np.einsum("np,np->n", features, features).mean()) or 1.0
    penalties = mean_squared_norm / _SIGNAL_TO_NOISE
    mean_square = float(y @ y) / n or 1.0
    # Uneven weights inflate the variance of a sum, as if there were fewer rows.
    inflation = max(float(task.w @ y**2 / task.w.sum()) / mean_square, 1.0)

    spectra = []
    residual_squares = np.full(len(penalties), mean_square * n)  # for each penalty, which they include
    log_determinants = np.zeros(len(penalties))
    for rows in rows_by_arm:
        x = features[rows] * root_w[rows, None].astype(np.float32)
        eigenvalues, eigenvectors = _gram_spectrum(x)
        rotated = x @ eigenvectors.astype(np.float32)
        scores = (y[rows].astype(np.float32) @ rotated).astype(np.float64)
        residual_squares -= (scores**2 / (eigenvalues + penalties[:, None])).sum(axis=1)
        log_determinants += np.log1p(eigenvalues / penalties[:, None]).sum(axis=1)
        spectra.append((eigenvalues, eigenvectors, rotated, scores))
    # The deviance is -2 × the log marginal likelihood, with the noise variance at its best value.
    residual_squares = np.maximum(residual_squares, 1e-6 * mean_square * n)
    deviances = n / inflation * np.log(residual_squares) + log_determinants
    penalty = penalties[np.argmin(deviances)]

    slopes = np.zeros((features.shape[1], task.n_arms))
    leverage = np.zeros(n)
    for arm, (eigenvalues, eigenvectors, rotated, scores) in enumerate(spectra):
        precisions = eigenvalues + penalty
        slopes[:, arm] = eigenvectors @ (scores / precisions)
        leverage[rows_by_arm[arm]] = np.square(rotated, out=rotated) @ (1 / precisions).astype(np.float32)
    # Only the logged arm's regression saw the row, so only its prediction needs correcting.
    held_out = (features @ slopes.astype(np.float32)).astype(np.float64)
    taken = (np.arange(n), task.arms)
    held_out[taken] = task.y - (task.y - held_out[taken]) / np.maximum(1 - leverage, 1e-3)
    return Fitted(Linear(slopes, -centre @ slopes), held_out)


def _gram_spectrum(x: Singles) -> tuple[Floats, Floats]:
    """Return the eigenvalues and eigenvectors of xᵀx. If x has few rows, those that must be 0 are left out."""
    if len(x) < x.shape[1] // 2:
        _, singular_values, eigenvectors = np.linalg.svd(x.astype(np.float64), full_matrices=False)
        return singular_values**2, eigenvectors.T
    eigenvalues, eigenvectors = np.linalg.eigh((x.T @ x).astype(np.float64))
    return np.maximum(eigenvalues, 0), eigenvectors
