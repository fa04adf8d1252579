"""Bayesian ridge regression, on the columns themselves or on a Gaussian process's features."""

from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Singles
from cbandit.core.state import Shape, Sizes
from cbandit.learn.nystrom import KernelMap, Points, nystrom_features
from cbandit.learn.regression import Fitted, RegressionTask

_CENTRES = 200
_JITTER = 1e-3
_SIGNALS = np.logspace(-4, 3, 29)  # the variances of g, over the noise's, that are compared


class Linear(NamedTuple):
    slopes: Annotated[Floats, Shape("d", "K")]
    intercepts: Annotated[Floats, Shape("K")]

    def __call__(self, z: Singles) -> Floats:
        return np.asarray(z @ self.slopes + self.intercepts)


class KernelRegression(NamedTuple):
    """The posterior mean of a Gaussian process, through some centres."""

    stretch: float  # one over the length scale
    kernel: Annotated[KernelMap, Sizes(D="d", outputs="K")]
    intercepts: Annotated[Floats, Shape("K")]

    def __call__(self, z: Points) -> Floats:
        return np.asarray(self.kernel(z * self.stretch) + self.intercepts)


Solver = Callable[[RegressionTask, Singles], Fitted[Linear]]


def fit_kernel_ridge(
    task: RegressionTask, solve: Solver, rng: np.random.Generator
) -> Fitted[KernelRegression]:
    """Fit a Gaussian process with a squared-exponential kernel, through Nyström features at some of the rows."""
    stretch = float(task.z.var(axis=0).sum() or 0.5) ** -0.5
    z = task.z * stretch
    features = nystrom_features("rbf", np.unique(z[rng.permutation(len(z))[:_CENTRES]], axis=0), _JITTER)
    (slopes, intercepts), held_out = solve(task, features(z))
    return Fitted(
        KernelRegression(stretch, features._replace(weights=features.weights @ slopes), intercepts), held_out
    )


def joint_ridge(task: RegressionTask, features: Singles) -> Fitted[Linear]:
    """Each of the task's components from every row, averaged over the penalty's posterior.

    It suits weak effects and rare arms. Held-out values leave one row out.
    """
    information, (strengths, axes) = task.information, task.components
    centre = (information / information.sum()).astype(np.float32) @ features
    features = features - centre
    values, vectors = _spectrum(features * np.sqrt(information, dtype=np.float32)[:, None])
    turned, pull = features @ vectors.astype(np.float32), (task.design @ axes) * (task.w * task.y)[:, None]
    scores = turned.T @ pull.astype(np.float32)

    penalties = (values.sum() / information.sum() or 1.0) / _SIGNALS[2:-8, None, None]
    precisions = np.outer(values, strengths) + penalties
    evidence = (scores**2 / (task.noise(task.y) * precisions) - np.log(precisions / penalties)).sum(
        axis=(1, 2)
    )
    variances = np.average(1 / precisions, axis=0, weights=np.exp((evidence - evidence.max()) / 2))
    g = turned @ (scores * variances).astype(np.float32)
    reach = np.square(turned, out=turned) @ variances.astype(np.float32)
    held_out = (g - reach * pull) / np.maximum(1 - reach * strengths * information[:, None], 0.02)
    slopes = vectors @ (scores * variances) @ axes.T
    return Fitted(Linear(slopes, -centre @ slopes), held_out @ axes.T)


def ridge_by_arm(task: RegressionTask, features: Singles) -> Fitted[Linear]:
    """Each arm from its own rows, with the one penalty that has the highest marginal likelihood.

    It suits strong effects. Held-out values leave one row out.
    """
    centre = features.mean(axis=0, dtype=np.float64)
    features = features - centre.astype(np.float32)
    root, own = np.sqrt(task.w), [np.flatnonzero(task.arms == arm) for arm in range(task.n_arms)]
    spread = float(np.einsum("np,np->n", features, features).mean()) or 1.0
    penalties, y = spread / _SIGNALS, root * task.y
    # Uneven weights make the sums noisier than the rows' number suggests.
    plain = float(y @ y) / len(y) or 1.0
    excess = max(float(task.w @ y**2 / task.w.sum()) / plain, 1.0)

    spectra, left, volume = [], np.full(len(penalties), plain * len(y)), np.zeros(len(penalties))
    for rows in own:
        x = features[rows] * root[rows, None].astype(np.float32)
        values, vectors = _spectrum(x)
        turned = x @ vectors.astype(np.float32)
        scores = (y[rows].astype(np.float32) @ turned).astype(np.float64)
        left -= (scores**2 / (values + penalties[:, None])).sum(axis=1)
        volume += np.log1p(values / penalties[:, None]).sum(axis=1)
        spectra.append((values, vectors, turned, scores))
    penalty = penalties[np.argmin(len(y) / excess * np.log(np.maximum(left, 1e-6 * plain * len(y))) + volume)]

    slopes, leverage = np.zeros((features.shape[1], task.n_arms)), np.zeros(len(y))
    for arm, (values, vectors, turned, scores) in enumerate(spectra):
        slopes[:, arm] = vectors @ (scores / (values + penalty))
        leverage[own[arm]] = np.square(turned, out=turned) @ (1 / (values + penalty)).astype(np.float32)
    held_out, taken = (
        (features @ slopes.astype(np.float32)).astype(np.float64),
        (np.arange(len(y)), task.arms),
    )
    held_out[taken] = task.y - (task.y - held_out[taken]) / np.maximum(1 - leverage, 1e-3)
    return Fitted(Linear(slopes, -centre @ slopes), held_out)


def _spectrum(x: Singles) -> tuple[Floats, Floats]:
    """The eigenvalues and eigenvectors of xᵀx that can differ from 0."""
    if len(x) < x.shape[1] // 2:
        _, singular, vectors = np.linalg.svd(x.astype(np.float64), full_matrices=False)
        return singular**2, vectors.T
    values, vectors = np.linalg.eigh((x.T @ x).astype(np.float64))
    return np.maximum(values, 0), vectors
