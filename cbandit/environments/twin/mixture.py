"""The twin's contexts: a mixture of vines, each with margins of its own.

One vine cannot follow a table whose rows lie in clumps, as those of different classes do. It draws rows in
the gaps between them, and the bandit on those rows is harder than the real one.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from cbandit.arrays import Bools, Floats, Ints
from cbandit.contexts import FEWEST_VINE_ROWS
from cbandit.contexts.vine import Vine, VineSettings
from cbandit.environments.twin.variables import Variables

ROWS_IN_A_CLUSTER = 100
EDGES_IN_A_VINE = 120  # wider tables keep fewer trees
CLUSTERING_DIMENSIONS = 24


@dataclass(frozen=True)
class Mixture:
    """A Dependence, and with `contexts` its Margins. The first uniform of a round picks its cluster."""

    vines: tuple[Vine, ...]
    starts: Ints  # (clusters + 1,): each cluster's first row in `quantiles`, and then their number
    quantiles: Floats  # (rows, features): each cluster's rows, with each variable sorted on its own
    owner: Ints  # (features,): the variable that each feature belongs to
    continuous: Bools  # (features,)

    @classmethod
    def fit(cls, contexts: Floats, classes: Ints, variables: Variables, rng: np.random.Generator) -> Self:
        values = variables.values(contexts)
        d = values.shape[1]
        settings = VineSettings(("indep", "gaussian", "tll"), "mle", "aic", max(1, EDGES_IN_A_VINE // d))
        # In this order, a serial correlation or a shift in the first uniform moves between like clusters.
        trend = contexts @ variables.direction
        clusters = sorted(_clusters(values, classes, rng), key=lambda rows: trend[rows].mean())
        vines, quantiles = [], []
        for rows in clusters:
            # Breaking ties at random makes discrete variables uniform, and invents no dependence.
            order = np.lexsort((rng.random((len(rows), d)), values[rows]), axis=0)
            u = (np.argsort(order, axis=0) + 1) / (len(rows) + 1)
            constant = np.ptp(values[rows], axis=0) == 0
            vines.append(
                Vine.fit(u, settings, constant) if len(rows) >= FEWEST_VINE_ROWS else Vine.independent(d)
            )
            quantiles.append(np.take_along_axis(contexts[rows], order[:, variables.owner], axis=0))
        starts = np.cumsum([0, *map(len, clusters)])
        return cls(tuple(vines), starts, np.vstack(quantiles), variables.owner, variables.continuous)

    @property
    def width(self) -> int:
        return 1 + self.vines[0].dimension

    def _cluster(self, uniforms: Floats) -> Ints:
        return np.searchsorted(self.starts[1:-1], uniforms[:, 0] * self.starts[-1], side="right")

    def uniforms(self, normals: Floats) -> Floats:
        u = ndtr(normals)
        clusters = self._cluster(u)
        for cluster in np.unique(clusters):
            rows = np.flatnonzero(clusters == cluster)
            u[rows, 1:] = self.vines[cluster].inverse_rosenblatt(u[rows, 1:])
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


def _clusters(values: Floats, classes: Ints, rng: np.random.Generator) -> list[Ints]:
    """The rows of each cluster, found within each class by a Gaussian mixture on the normal scores."""
    from scipy.stats import rankdata
    from sklearn.mixture import GaussianMixture

    scores = ndtri(rankdata(values, axis=0) / (len(values) + 1))
    if scores.shape[1] > CLUSTERING_DIMENSIONS:
        scores = scores @ np.linalg.eigh(np.cov(scores.T)).eigenvectors[:, -CLUSTERING_DIMENSIONS:]
    clusters = []
    for label in np.unique(classes):
        rows = np.flatnonzero(classes == label)
        count = min(round(len(rows) / ROWS_IN_A_CLUSTER), len(np.unique(values[rows], axis=0)))
        found = np.zeros(len(rows))
        if count > 1:
            model = GaussianMixture(count, reg_covar=0.01, max_iter=30, random_state=rng.integers(2**31))
            found = model.fit_predict(scores[rows])
        clusters += [rows[found == cluster] for cluster in np.unique(found)]
    return clusters
