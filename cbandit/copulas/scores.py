"""Turns a table's values into ranks and normal scores, which copulas are fitted to."""

import numpy as np
from scipy.special import ndtri

from cbandit.copulas.margins import TAIL
from cbandit.core.arrays import Floats

LOG_ROOT_2PI = 0.5 * float(np.log(2 * np.pi))
_GIBBS_SWEEPS = 20  # passes over the columns when drawing missing values


def normal_scores(u: Floats) -> Floats:
    """Return Φ⁻¹(u), with u clipped so that the result is finite."""
    return ndtri(np.clip(u, TAIL, 1 - TAIL))


def random_ranks(values: Floats, rng: np.random.Generator) -> Floats:
    """Return each column's ranks divided by n + 1, which are a copula's pseudo-observations.

    Ties are broken at random, since a fit would take them for dependence. A missing value is drawn given the rest
    of its row, under a Gaussian copula (stochastic EM). Filling them all with one value would invent dependence
    between columns that go missing together.
    """
    u = rng.random(values.shape)
    missing = np.isnan(values)
    for column, known in enumerate(~missing.T):
        order = np.lexsort((u[known, column], values[known, column]))
        u[known, column] = (order.argsort() + 1) / (len(order) + 1)
    if not missing.any():
        return u
    z = normal_scores(u)
    for _ in range(_GIBBS_SWEEPS):
        P = np.linalg.inv(shrunk_correlation(z))
        for j in np.flatnonzero(missing.any(axis=0)):
            rows = missing[:, j]
            # Given the other columns, z_j is normal with mean z_j - (P z)_j / P_jj and variance 1 / P_jj.
            z[rows, j] += rng.standard_normal(rows.sum()) / np.sqrt(P[j, j]) - z[rows] @ P[j] / P[j, j]
    return random_ranks(z, rng)


def correlation_root(z: Floats) -> Floats:
    """Return the lower Cholesky factor of `shrunk_correlation(z)`."""
    return np.asarray(np.linalg.cholesky(shrunk_correlation(z)), dtype=np.float64)


def shrunk_correlation(z: Floats) -> Floats:
    """Return the correlation matrix of (n, d) normal scores, shrunk towards the identity.

    The identity counts as one more row, so the result is positive definite however few the rows.
    """
    scatter = z.T @ z + np.eye(z.shape[1])
    scale = np.sqrt(scatter.diagonal())
    return np.asarray(scatter / scale / scale[:, None])
