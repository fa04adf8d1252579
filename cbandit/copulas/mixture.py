"""Gaussian mixtures for normal scores, fitted by variational Bayes. The Gaussian is the simplest."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri, softmax
from threadpoolctl import threadpool_limits

from cbandit.copulas.margins import TAIL
from cbandit.copulas.scores import LOG_ROOT_2PI, correlation_root, normal_scores, shrunk_correlation
from cbandit.core.arrays import Floats

STARTS = 8
PRIOR_ROWS = (1, 4)  # for each column: what the prior on a component's covariance is worth
MOST_COMPONENTS = 64
_ITERATIONS = 25  # averaging gains more from further starts than from converged ones
_VALUES_AT_ONCE = 1 << 20
_SCORES = np.linspace(-5, 5, 101)


@dataclass(frozen=True, eq=False)
class Mixture:
    """g(x) = Σ π_k N(x; μ_k, L_k L_kᵀ)."""

    shares: Floats  # π: (K,)
    means: Floats  # μ: (K, d)
    roots: Floats  # L: (K, d, d), lower triangular

    @classmethod
    def gaussian(cls, z: Floats) -> Self:
        return cls(np.ones(1), np.zeros((1, z.shape[1])), correlation_root(z)[None])

    @classmethod
    def variational(cls, z: Floats, components: int, prior_rows: float, rng: np.random.Generator) -> Self:
        """scikit-learn's default prior is worth so little that small components collapse."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import BayesianGaussianMixture

        strength = prior_rows * z.shape[1]
        estimator = BayesianGaussianMixture(
            n_components=components,
            weight_concentration_prior_type="dirichlet_distribution",
            degrees_of_freedom_prior=strength,
            covariance_prior=strength * shrunk_correlation(z) / 2,
            max_iter=_ITERATIONS,
            tol=1e-3 * len(z),  # its bound is a sum over the rows
            random_state=int(rng.integers(2**31)),
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            estimator.fit(z)
        used = estimator.weights_ > 0.5 / len(z)
        shares = estimator.weights_[used] / estimator.weights_[used].sum()
        return cls(shares, estimator.means_[used], np.linalg.cholesky(estimator.covariances_[used]))

    @classmethod
    def average(cls, parts: list[Self]) -> Self:
        shares, means = np.concatenate([p.shares for p in parts]), np.concatenate([p.means for p in parts])
        return cls(shares / len(parts), means, np.concatenate([p.roots for p in parts]))

    @property
    def width(self) -> int:
        return int(self.means.shape[1]) + 1

    def draw(self, normals: Floats) -> Floats:
        """The last normal picks the component."""
        picked = np.cumsum(self.shares)[:-1].searchsorted(ndtr(normals[:, -1]))
        x = np.empty((len(normals), self.width - 1))
        for k in np.unique(picked):
            rows = np.flatnonzero(picked == k)
            x[rows] = normals[rows, :-1] @ self.roots[k].T + self.means[k]
        return x

    @cached_property
    def _whitening(self) -> tuple[Floats, Floats]:
        """A (d, d K) matrix and (d, K) offsets, which give L_k⁻¹ (x - μ_k) for all components at once."""
        inverses = np.tril(np.linalg.inv(self.roots))
        matrix = inverses.transpose(2, 1, 0).reshape(self.means.shape[1], -1)
        return matrix, np.einsum("kij,kj->ik", inverses, self.means)

    @cached_property
    def _sds(self) -> Floats:
        """(d, K): of each column given the earlier ones."""
        return np.ascontiguousarray(self.roots.diagonal(axis1=1, axis2=2).T)

    def _in_parts(self, x: Floats) -> list[Floats]:
        return np.array_split(x, len(x) * self.means.size // _VALUES_AT_ONCE + 1)

    def _residuals(self, x: Floats) -> tuple[Floats, Floats]:
        """(n, d, K) each: a column's standardised residual given the earlier ones, and its log density."""
        matrix, offsets = self._whitening
        e = (x @ matrix).reshape(len(x), *offsets.shape) - offsets
        return e, -e * e / 2 - (np.log(self._sds) + LOG_ROOT_2PI)

    def log_density(self, x: Floats) -> Floats:
        joint = (self._residuals(part)[1].sum(axis=1) + np.log(self.shares) for part in self._in_parts(x))
        return np.concatenate([logsumexp(part, axis=1) for part in joint])

    def rosenblatt(self, x: Floats) -> Floats:
        """w_j = Σ P(k | x_1 … x_{j-1}) Φ(e_jk)."""
        w = []
        for e, logs in map(self._residuals, self._in_parts(x)):
            posterior = softmax(logs.cumsum(axis=1) - logs + np.log(self.shares), axis=2)
            w.append(np.einsum("njk,njk->nj", posterior, ndtr(e)))
        return np.asarray(np.concatenate(w).clip(TAIL, 1 - TAIL))

    def inverse_rosenblatt(self, w: Floats) -> Floats:
        return np.concatenate([self._invert(part) for part in self._in_parts(w)])

    def _invert(self, w: Floats) -> Floats:
        x, e = np.empty(w.shape), np.zeros((len(w), *self.means.shape))
        logs = np.tile(np.log(self.shares), (len(w), 1))
        for j, sds in enumerate(self._sds):
            means = self.means[:, j] + np.einsum("nki,ki->nk", e, self.roots[:, j])
            x[:, j] = _quantiles(w[:, j], softmax(logs, axis=1), means, sds)
            e[..., j] = (x[:, j, None] - means) / sds
            logs -= e[..., j] ** 2 / 2 + np.log(sds)
        return x

    def margins(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """(m,) normal scores, and each column's (d, m) quantiles at them."""
        sds, reach = np.linalg.norm(self.roots, axis=2), np.linspace(-1, 1, 400)
        quantiles = []
        for means, own in zip(self.means.T, sds.T, strict=True):
            x = reach * (np.abs(means) + (_SCORES[-1] + 1) * own).max()
            below = ndtr((x[:, None] - means) / own) @ self.shares
            quantiles.append(np.interp(_SCORES, normal_scores(below), x))
        return _SCORES, np.array(quantiles)


def _quantiles(p: Floats, shares: Floats, means: Floats, sds: Floats) -> Floats:
    """Of n mixtures in one dimension, with (n, K) shares and means. Each lies among its components' own."""
    from scipy.optimize.elementwise import find_root

    def excess(x: Floats, rows: Floats) -> Floats:
        own = rows.astype(np.int64)
        return np.asarray((shares[own] * ndtr((x[:, None] - means[own]) / sds)).sum(axis=1) - p[own])

    p = np.clip(p, TAIL, 1 - TAIL)
    each = means + sds * ndtri(p)[:, None]
    bracket = each.min(axis=1) - sds.max(), each.max(axis=1) + sds.max()
    return np.asarray(find_root(excess, bracket, args=(np.arange(len(p)),)).x)


def fit_mixture(z: Floats, rng: np.random.Generator) -> Mixture:
    """Double the components for as long as a fifth of the rows approves, then average several starts."""
    import sklearn.mixture  # noqa: F401  # the limit reaches only libraries that are loaded

    check, trial = np.split(rng.permutation(z), [len(z) // 5])
    best, chosen = Mixture.gaussian(trial).log_density(check).mean(), None
    components, misses = 2, 0
    with threadpool_limits(1):  # so that a seed gives the same bytes whatever the cores
        while misses < 2 and components <= min(MOST_COMPONENTS, len(trial) / z.shape[1] / 2):
            misses += 1
            for prior_rows in PRIOR_ROWS:
                score = Mixture.variational(trial, components, prior_rows, rng).log_density(check).mean()
                if score > best:
                    best, chosen, misses = score, (components, prior_rows), 0
            components *= 2
        if chosen is None:
            return Mixture.gaussian(z)
        return Mixture.average([Mixture.variational(z, *chosen, rng) for _ in range(STARTS)])
