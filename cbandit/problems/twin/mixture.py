"""The model of a twin's contexts: a mixture of vine copulas, one for each cluster of rows, with empirical margins.

A single vine cannot fit rows that lie in clusters, as those of different classes do. It draws rows in the gaps between
the clusters, and the bandit on those rows is harder than the real one.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from cbandit.copulas.vine import FEWEST_VINE_ROWS, Vine, require_vines
from cbandit.copulas.vine_settings import VineSettings
from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.problems.twin.variables import Variables

ROWS_IN_A_CLUSTER = 60  # on average
# A table is clustered SMALL_TABLE // rows times, at least once and at most MOST_CLUSTERINGS times. Keeping the
# clusters of all of these averages out chance boundaries in a small table.
SMALL_TABLE = 3200
MOST_CLUSTERINGS = 4
EDGES_IN_A_VINE = 120  # vines are truncated to about this many, so wider tables keep fewer trees
CLUSTERING_DIMENSIONS = 32  # the principal components that clustering uses
TIE_SWEEPS = 10  # of the sampler that breaks ties
TIE_RIDGE = 5  # in rows: shrinks that sampler's covariance towards independence
FAMILIES = ("indep", "gaussian", "tll")  # "tll" is nonparametric, and covers what other families would


@dataclass(frozen=True)
class VineMixture:
    """A mixture of vines. `width` and `uniforms` make it a `Copula`, and `contexts` applies its margins.

    A round's first uniform picks its cluster, in proportion to the clusters' sizes. The others are the variables'.
    """

    vines: tuple[Vine, ...]  # one for each cluster
    # (clusters, variables): the index j of the first variable with the same ranks, or ~j if they are reversed.
    leaders: Ints
    starts: Ints  # (clusters + 1,): each cluster's first row in `quantiles`, and then the number of rows
    quantiles: Floats  # (rows, features): each cluster's rows, with each variable sorted on its own
    owner: Ints  # (features,): the variable that each feature belongs to
    continuous: Bools  # (features,)

    @classmethod
    def fit(cls, contexts: Floats, classes: Ints, variables: Variables, rng: np.random.Generator) -> Self:
        """Cluster the rows, and fit a vine to the ranks in each cluster. A small cluster gets independence."""
        require_vines("environment.kind = twin: a twin draws its contexts from vines, and so")
        values = variables.values(contexts)
        d = values.shape[1]
        settings = VineSettings(FAMILIES, "mle", "aic", max(1, EDGES_IN_A_VINE // d))
        # Clusters are sorted along the first principal component, so that serial correlation or a shift in the first
        # uniform moves between similar clusters.
        trend = contexts @ variables.direction
        clusters = sorted(_clusters(values, classes, rng), key=lambda rows: trend[rows].mean())
        vines = []
        leaders = []
        quantiles = []
        for rows in clusters:
            order = _order_breaking_ties(values[rows], rng)
            u = (np.argsort(order, axis=0) + 1) / (len(rows) + 1)
            constant = np.ptp(values[rows], axis=0) == 0
            vines.append(
                Vine.fit(u, settings, constant) if len(rows) >= FEWEST_VINE_ROWS else Vine.independent(d)
            )
            leaders.append(_rank_leaders(order))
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
        """Return the cluster that each round's first uniform picks."""
        rows: Floats = uniforms[:, 0] * self.starts[-1]
        return np.searchsorted(self.starts[1:-1], rows, side="right")

    def uniforms(self, normals: Floats) -> Floats:
        u = ndtr(normals)
        clusters = self._cluster(u)
        for cluster in np.unique(clusters):
            rows = np.flatnonzero(clusters == cluster)
            drawn = self.vines[cluster].inverse_rosenblatt(u[rows, 1:])
            leaders = self.leaders[cluster]
            # Index j takes drawn[:, j], and index ~j, which counts from the end, takes 1 - drawn[:, j].
            u[rows, 1:] = np.c_[drawn, 1 - drawn[:, ::-1]][:, leaders]
        return u

    def contexts(self, uniforms: Floats) -> Floats:
        """Map uniforms to encoded contexts, by the empirical quantiles of each round's cluster.

        A continuous feature is interpolated. Any other takes the nearest value that was seen.
        """
        clusters = self._cluster(uniforms)
        start = self.starts[clusters, None]
        size = np.diff(self.starts)[clusters, None]
        position = start + np.clip(uniforms[:, 1:] * size - 0.5, 0, size - 1)
        nearest = np.rint(position).astype(np.int64)
        contexts = np.take_along_axis(self.quantiles, nearest[:, self.owner], axis=0)
        for feature in np.flatnonzero(self.continuous):
            column = self.quantiles[:, feature]
            contexts[:, feature] = np.interp(position[:, self.owner[feature]], np.arange(len(column)), column)
        return np.ascontiguousarray(contexts)


def _order_breaking_ties(values: Floats, rng: np.random.Generator) -> Ints:
    """Return the (n, d) indices that sort each variable, with ties broken, since a copula needs uniform margins.

    Leaving ties in the rows' order would invent dependence, and breaking them at random would hide some. So they start
    in a random order and are then reordered as in a Gibbs sampler. With P the precision matrix of the normal scores z,
    z[j] is redrawn given the others, from N(z[j] - z·P[j] / P[j, j], 1 / P[j, j]), and the draws order its ties.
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


def _rank_leaders(order: Ints) -> list[int]:
    """Return for each variable the index j of the first one with the same ranks, or ~j if they are reversed.

    A vine leaves out a variable that only repeats another's ranks, so its draws must be copied from that one.
    """
    first: dict[bytes, int] = {}
    for j, rows in enumerate(order.T):
        first.setdefault(rows.tobytes(), j)
        first.setdefault(rows[::-1].tobytes(), ~j)
    return [first[rows.tobytes()] for rows in order.T]


def _clusters(values: Floats, classes: Ints, rng: np.random.Generator) -> list[Ints]:
    """Return the rows of each cluster, from Gaussian mixtures on the rows' normal scores and one-hot classes.

    A small table is clustered several times, and each row is then in one cluster of each clustering.
    """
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
        labels = GaussianMixture(count, reg_covar=0.01, max_iter=30, random_state=seed).fit_predict(points)
        clusters += [np.flatnonzero(labels == cluster) for cluster in np.unique(labels)]
    return clusters
