"""Fits Gaussian mixtures to normal scores by variational Bayes. A single Gaussian is a mixture of one."""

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

STARTS = 8  # fits from different random starts, which are averaged
PRIOR_ROWS = (1, 4)  # the strengths to try for the prior on a component's covariance, in rows per column
MOST_COMPONENTS = 64
_ITERATIONS = (
    25  # of each fit. The average gains more from extra starts than from running each to convergence
)
_VALUES_AT_ONCE = 1 << 20  # the size of a chunk: rows × columns × components
_SCORES = np.linspace(-5, 5, 101)  # the normal scores at which the margins' quantiles are tabulated


@dataclass(frozen=True, eq=False)
class Mixture:
    """A mixture of K Gaussians in d dimensions: g(x) = Σ π_k N(x; μ_k, L_k L_kᵀ)."""

    shares: Floats  # π: (K,)
    means: Floats  # μ: (K, d)
    roots: Floats  # L: (K, d, d), lower triangular

    @classmethod
    def gaussian(cls, z: Floats) -> Self:
        """Fit a single Gaussian, with zero mean and the correlation of the normal scores z."""
        return cls(np.ones(1), np.zeros((1, z.shape[1])), correlation_root(z)[None])

    @classmethod
    def variational(cls, z: Floats, components: int, prior_rows: float, rng: np.random.Generator) -> Self:
        """Fit a mixture by variational Bayes from one random start, and drop components with under half a row.

        The prior on each covariance is worth `prior_rows` rows per column. scikit-learn's default prior is so weak
        that small components collapse.
        """
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import BayesianGaussianMixture

        strength = prior_rows * z.shape[1]
        estimator = BayesianGaussianMixture(
            n_components=components,
            weight_concentration_prior_type="dirichlet_distribution",
            degrees_of_freedom_prior=strength,
            covariance_prior=strength * shrunk_correlation(z) / 2,
            max_iter=_ITERATIONS,
            tol=1e-3 * len(z),  # the evidence lower bound is a sum over the rows
            random_state=int(rng.integers(2**31)),
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            estimator.fit(z)
        used = estimator.weights_ > 0.5 / len(z)
        shares = estimator.weights_[used] / estimator.weights_[used].sum()
        return cls(shares, estimator.means_[used], np.linalg.cholesky(estimator.covariances_[used]))

    @classmethod
    def average(cls, parts: list[Self]) -> Self:
        """Pool several mixtures into one, giving each the same weight."""
        shares = np.concatenate([p.shares for p in parts])
        means = np.concatenate([p.means for p in parts])
        return cls(shares / len(parts), means, np.concatenate([p.roots for p in parts]))

    @property
    def width(self) -> int:
        """The number of standard normals that one draw takes: d + 1."""
        return int(self.means.shape[1]) + 1

    def draw(self, normals: Floats) -> Floats:
        """Map (n, d + 1) independent standard normals to (n, d) draws. The last normal picks the component."""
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
    def _conditional_sds(self) -> Floats:
        """(d, K): each column's standard deviation given the earlier columns, in each component."""
        return np.ascontiguousarray(self.roots.diagonal(axis1=1, axis2=2).T)

    def _row_chunks(self, x: Floats) -> list[Floats]:
        return np.array_split(x, len(x) * self.means.size // _VALUES_AT_ONCE + 1)

    def _residuals(self, x: Floats) -> tuple[Floats, Floats]:
        """Return each column's standardised residual e given the earlier columns, and its conditional log density.

        Both are (n, d, K), with a value for each component.
        """
        matrix, offsets = self._whitening
        e = (x @ matrix).reshape(len(x), *offsets.shape) - offsets
        return e, -e * e / 2 - (np.log(self._conditional_sds) + LOG_ROOT_2PI)

    def log_density(self, x: Floats) -> Floats:
        joint = (self._residuals(part)[1].sum(axis=1) + np.log(self.shares) for part in self._row_chunks(x))
        return np.concatenate([logsumexp(part, axis=1) for part in joint])

    def rosenblatt(self, x: Floats) -> Floats:
        """Map (n, d) draws from the mixture to independent uniforms: w_j = Σ_k P(k | x_1 … x_{j-1}) Φ(e_jk)."""
        w = []
        for e, log_densities in map(self._residuals, self._row_chunks(x)):
            posterior = softmax(log_densities.cumsum(axis=1) - log_densities + np.log(self.shares), axis=2)
            w.append(np.einsum("njk,njk->nj", posterior, ndtr(e)))
        return np.asarray(np.concatenate(w).clip(TAIL, 1 - TAIL))

    def inverse_rosenblatt(self, w: Floats) -> Floats:
        """Map (n, d) independent uniforms to draws from the mixture."""
        return np.concatenate([self._invert(part) for part in self._row_chunks(w)])

    def _invert(self, w: Floats) -> Floats:
        """Solve for x column by column. Given the earlier columns, each is a Gaussian mixture in one dimension."""
        x = np.empty(w.shape)
        e = np.zeros((len(w), *self.means.shape))
        log_posterior = np.tile(np.log(self.shares), (len(w), 1))
        for j, sds in enumerate(self._conditional_sds):
            means = self.means[:, j] + np.einsum("nki,ki->nk", e, self.roots[:, j])
            x[:, j] = _mixture_quantiles(w[:, j], softmax(log_posterior, axis=1), means, sds)
            e[..., j] = (x[:, j, None] - means) / sds
            log_posterior -= e[..., j] ** 2 / 2 + np.log(sds)
        return x

    def margins(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Tabulate each column's quantile function. Returns (m,) normal scores, and the (d, m) quantiles at them."""
        marginal_sds = np.linalg.norm(self.roots, axis=2)
        unit_grid = np.linspace(-1, 1, 400)
        quantiles = []
        for means, sds in zip(self.means.T, marginal_sds.T, strict=True):
            x = unit_grid * (np.abs(means) + (_SCORES[-1] + 1) * sds).max()
            cdf = ndtr((x[:, None] - means) / sds) @ self.shares
            quantiles.append(np.interp(_SCORES, normal_scores(cdf), x))
        return _SCORES, np.array(quantiles)


def _mixture_quantiles(p: Floats, shares: Floats, means: Floats, sds: Floats) -> Floats:
    """Return the p-quantile of each of n Gaussian mixtures in one dimension, by root finding.

    `shares` and `means` are (n, K), and `sds` is (K,). A mixture's quantile lies between the lowest and the highest
    of its components' quantiles, which gives the bracket.
    """
    from scipy.optimize.elementwise import find_root

    def cdf_minus_p(x: Floats, rows: Floats) -> Floats:
        i = rows.astype(np.int64)
        return np.asarray((shares[i] * ndtr((x[:, None] - means[i]) / sds)).sum(axis=1) - p[i])

    p = np.clip(p, TAIL, 1 - TAIL)
    by_component = means + sds * ndtri(p)[:, None]
    bracket = by_component.min(axis=1) - sds.max(), by_component.max(axis=1) + sds.max()
    return np.asarray(find_root(cdf_minus_p, bracket, args=(np.arange(len(p)),)).x)


def fit_mixture(z: Floats, rng: np.random.Generator) -> Mixture:
    """Fit a mixture to (n, d) normal scores, choosing its size and prior by likelihood on a fifth of the rows.

    The number of components doubles until two sizes in a row bring no gain. The result is the average of STARTS
    fits to all the rows, or a single Gaussian if no mixture beat that.
    """
    import sklearn.mixture  # noqa: F401  # threadpool_limits affects only libraries that are already loaded

    validation, train = np.split(rng.permutation(z), [len(z) // 5])
    best_score = Mixture.gaussian(train).log_density(validation).mean()
    chosen = None
    components = 2
    sizes_without_gain = 0
    with threadpool_limits(1):  # so that a seed gives the same fit, to the bit, on any number of cores
        while sizes_without_gain < 2 and components <= min(MOST_COMPONENTS, len(train) / z.shape[1] / 2):
            sizes_without_gain += 1
            for prior_rows in PRIOR_ROWS:
                score = Mixture.variational(train, components, prior_rows, rng).log_density(validation).mean()
                if score > best_score:
                    best_score = score
                    chosen = (components, prior_rows)
                    sizes_without_gain = 0
            components *= 2
        if chosen is None:
            return Mixture.gaussian(z)
        return Mixture.average([Mixture.variational(z, *chosen, rng) for _ in range(STARTS)])
