"""From a table's values to ranks and normal scores, which copulas are fitted to."""

import numpy as np
from scipy.special import ndtri

from cbandit.copulas.margins import TAIL
from cbandit.core.arrays import Floats

LOG_ROOT_2PI = 0.5 * float(np.log(2 * np.pi))
_GIBBS_SWEEPS = 20


def normal_scores(u: Floats) -> Floats:
    return ndtri(np.clip(u, TAIL, 1 - TAIL))


def random_ranks(values: Floats, rng: np.random.Generator) -> Floats:
    """Each column's ranks over n + 1. Ties are broken at random, as they would be taken for dependence.

    A missing value is drawn given the rest of its row, under a Gaussian copula (stochastic EM). One filler
    for all would invent dependence between columns that go missing together.
    """
    u, missing = rng.random(values.shape), np.isnan(values)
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
            z[rows, j] += rng.standard_normal(rows.sum()) / np.sqrt(P[j, j]) - z[rows] @ P[j] / P[j, j]
    return random_ranks(z, rng)


def correlation_root(z: Floats) -> Floats:
    return np.asarray(np.linalg.cholesky(shrunk_correlation(z)), dtype=np.float64)


def shrunk_correlation(z: Floats) -> Floats:
    """With the identity as a prior worth one row, so that it is positive definite however few the rows."""
    scatter = z.T @ z + np.eye(z.shape[1])
    scale = np.sqrt(scatter.diagonal())
    return np.asarray(scatter / scale / scale[:, None])
