"""The twin's contexts: a mixture of vines, each with margins of its own.

One vine cannot follow a table whose rows lie in clumps, as those of different classes do. It draws rows in
the gaps between them, and the bandit on those rows is harder than the real one.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from cbandit.copulas.vine import FEWEST_VINE_ROWS, Vine, require_vines
from cbandit.copulas.vine_settings import VineSettings
from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.problems.twin.variables import Variables

ROWS_IN_A_CLUSTER = 60
SMALL_TABLE = 3200  # rows; a smaller one is clustered several times over, to average out chance boundaries
MOST_CLUSTERINGS = 4
EDGES_IN_A_VINE = 120  # wider tables keep fewer trees
CLUSTERING_DIMENSIONS = 32
TIE_SWEEPS = 10
TIE_RIDGE = 5  # in rows
FAMILIES = ("indep", "gaussian", "tll")  # the nonparametric one covers what other families would


@dataclass(frozen=True)
class VineMixture:
    """A Dependence, and with `contexts` its Margins. The first uniform of a round picks its cluster."""

    vines: tuple[Vine, ...]
    leaders: Ints  # (clusters, variables): the first variable with the same ranks, or ~ it if reversed
    starts: Ints  # (clusters + 1,): each cluster's first row in `quantiles`, and then their number
    quantiles: Floats  # (rows, features): each cluster's rows, with each variable sorted on its own
    owner: Ints  # (features,): the variable that each feature belongs to
    continuous: Bools  # (features,)

    @classmethod
    def fit(cls, contexts: Floats, classes: Ints, variables: Variables, rng: np.random.Generator) -> Self:
        require_vines("environment.kind = twin: a twin draws its contexts from vines, and so")
        values = variables.values(contexts)
        d = values.shape[1]
        settings = VineSettings(FAMILIES, "mle", "aic", max(1, EDGES_IN_A_VINE // d))
        # In this order, a serial correlation or a shift in the first uniform moves between like clusters.
        trend = contexts @ variables.direction
        clusters = sorted(_clusters(values, classes, rng), key=lambda rows: trend[rows].mean())
        vines, leaders, quantiles = [], [], []
        for rows in clusters:
            order = _order_ties(values[rows], rng)
            u = (np.argsort(order, axis=0) + 1) / (len(rows) + 1)
            constant = np.ptp(values[rows], axis=0) == 0
            vines.append(
                Vine.fit(u, settings, constant) if len(rows) >= FEWEST_VINE_ROWS else Vine.independent(d)
            )
            leaders.append(_leaders(order))
            quantiles.append(np.take_along_axis(contexts[rows], order[:, variables.owner], axis=0))
        starts = np.cumsum([0, *map(len, clusters)])
        return cls(
            tuple(vines),
            np.array(leaders),
            starts,
            np.vstack(quantiles),
            variables.owner,
            variables.continuous,
        )

    @property
    def width(self) -> int:
        return 1 + self.vines[0].dimension

    def _cluster(self, uniforms: Floats) -> Ints:
        rows: Floats = uniforms[:, 0] * self.starts[-1]
        return np.searchsorted(self.starts[1:-1], rows, side="right")

    def uniforms(self, normals: Floats) -> Floats:
        u = ndtr(normals)
        clusters = self._cluster(u)
        for cluster in np.unique(clusters):
            rows = np.flatnonzero(clusters == cluster)
            drawn, leaders = self.vines[cluster].inverse_rosenblatt(u[rows, 1:]), self.leaders[cluster]
            u[rows, 1:] = np.c_[drawn, 1 - drawn[:, ::-1]][:, leaders]
        return u

    def contexts(self, uniforms: Floats) -> Floats:
        """Quantiles within each round's cluster: interpolated if continuous, else values that were seen."""
        clusters = self._cluster(uniforms)
        start, size = self.starts[clusters, None], np.diff(self.starts)[clusters, None]
        place = start + np.clip(uniforms[:, 1:] * size - 0.5, 0, size - 1)
        contexts = np.take_along_axis(self.quantiles, np.rint(place).astype(np.int64)[:, self.owner], axis=0)
        for feature in np.flatnonzero(self.continuous):
            column = self.quantiles[:, feature]
            contexts[:, feature] = np.interp(place[:, self.owner[feature]], np.arange(len(column)), column)
        return np.ascontiguousarray(contexts)


def _order_ties(values: Floats, rng: np.random.Generator) -> Ints:
    """For each variable, the rows in its order, with no ties: a copula needs uniform margins.

    Ties left standing would invent dependence, and ties broken blindly would hide some. So they start at
    random, and are then redrawn from each normal score's regression on the others, as in a Gibbs sampler.
    """
    n, d = values.shape
    order = np.lexsort((rng.random((n, d)), values), axis=0)
    grid = ndtri(np.arange(1, n + 1) / (n + 1))
    z = grid[np.argsort(order, axis=0)]
    tied = [j for j in range(d) if 1 < len(np.unique(values[:, j])) < n]
    for _ in range(TIE_SWEEPS):
        P = np.linalg.inv((z.T @ z + TIE_RIDGE * np.eye(d)) / n)
        for j in tied:
            redrawn = z[:, j] - z @ P[j] / P[j, j] + rng.standard_normal(n) / np.sqrt(P[j, j])
            order[:, j] = np.lexsort((redrawn, values[:, j]))
            z[order[:, j], j] = grid
    return order


def _leaders(order: Ints) -> list[int]:
    """A vine leaves out a variable that only repeats another's ranks, so it must follow that one."""
    first: dict[bytes, int] = {}
    for j, rows in enumerate(order.T):
        first.setdefault(rows.tobytes(), j)
        first.setdefault(rows[::-1].tobytes(), ~j)
    return [first[rows.tobytes()] for rows in order.T]


def _clusters(values: Floats, classes: Ints, rng: np.random.Generator) -> list[Ints]:
    """The rows of each cluster, from a Gaussian mixture on their normal scores and their classes."""
    from scipy.stats import rankdata
    from sklearn.mixture import GaussianMixture

    count = min(round(len(values) / ROWS_IN_A_CLUSTER), len(np.unique(values, axis=0)))
    if count < 2:
        return [np.arange(len(values))]
    scores = ndtri(rankdata(values, axis=0) / (len(values) + 1))
    points = np.c_[scores, classes[:, None] == np.unique(classes)]
    points = points @ np.linalg.eigh(np.cov(points.T)).eigenvectors[:, -CLUSTERING_DIMENSIONS:]
    clusters = []
    for seed in rng.integers(2**31, size=np.clip(SMALL_TABLE // len(values), 1, MOST_CLUSTERINGS)):
        found = GaussianMixture(count, reg_covar=0.01, max_iter=30, random_state=seed).fit_predict(points)
        clusters += [np.flatnonzero(found == cluster) for cluster in np.unique(found)]
    return clusters
