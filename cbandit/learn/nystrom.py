"""Approximates a Gaussian process by Nyström features, which are built from a row's correlations with a few centres.

The centres start as training rows. A frozen policy must hold no training row, so `group_averages` and
`KernelMap.moved_to` replace the centres with averages of several rows.
"""

from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.state import Shape, require
from cbandit.learn.cholesky import factorise
from cbandit.learn.kernels import PROFILES

Points = Floats | Singles
"""Rows in units of the kernel's length scale. Calculations keep their precision, single or double."""

FEWEST_AVERAGED = 3
"""The fewest training rows that `group_averages` puts into one average."""
_MOST_AVERAGED_ROWS = 6000  # grouping takes quadratic time, so more rows than this are sampled
_MOST_PROBES = 3000  # the most rows that `probes_near` samples
_PROBE_SHIFT = 0.25  # a shifted probe lies this fraction of the way from one row to another


def squared_distances(a: Points, b: Points) -> Any:
    r2 = a @ (-2 * b.T)
    r2 += np.einsum("ij,ij->i", a, a)[:, None]
    r2 += np.einsum("ij,ij->i", b, b)
    return r2


def correlations(profile: str, a: Points, b: Points) -> Any:
    """Return the (len(a), len(b)) kernel matrix. `profile` is a key of `kernels.PROFILES`."""
    matrix = squared_distances(a, b)
    PROFILES[profile](matrix.reshape(-1))
    return matrix


class KernelMap(NamedTuple):
    """The function z ↦ k(z, centres) @ weights. Its outputs are Nyström features, or a regression's predictions."""

    profile: str
    centres: Annotated[Points, Shape("centres", "D")]
    weights: Annotated[Points, Shape("centres", "outputs")]

    def check(self) -> None:
        require(self.profile in PROFILES)

    def __call__(self, z: Points) -> Any:
        return correlations(self.profile, z, self.centres) @ self.weights

    def moved_to(self, averages: Points, rows: Points) -> Self:
        """Return an approximation of this map whose centres are taken from `averages`.

        Each centre moves to a nearby average. The weights are refitted to reproduce this map's outputs near `rows`.
        """
        centres = _cast_like(self.centres, nearest_distinct(self.centres, averages))
        probes = probes_near(rows)
        target = correlations(self.profile, probes, self.centres.astype(float)) @ self.weights
        weights = least_squares(correlations(self.profile, probes, centres.astype(float)), target)
        return self._replace(centres=centres, weights=_cast_like(self.weights, weights))


def nystrom_features(profile: str, centres: Points, jitter: float) -> KernelMap:
    """Return the Nyström feature map φ for these centres Z (Williams and Seeger 2001).

    φ(z) = L⁻¹ k(Z, z), where L Lᵀ = k(Z, Z) + jitter I. Then φ(z) · φ(z') ≈ k(z, z').
    """
    if not len(centres):
        return KernelMap(profile, centres, _cast_like(centres, np.zeros((0, 0))))
    exact = centres.astype(float)
    lower = factorise(correlations(profile, exact, exact) + jitter * np.eye(len(centres)))
    return KernelMap(profile, centres, _cast_like(centres, lapack.dtrtri(lower.T, lower=0)[0]))


def group_averages(rows: Points, counts: Ints | None = None) -> Floats:
    """Return the means of small disjoint groups of neighbouring rows (microaggregation).

    `counts` says how many training rows each row stands for, by default one. Each group stands for at least
    FEWEST_AVERAGED, and the last rows are dropped if they are too few to make a group.
    """
    order = np.random.default_rng(0).permutation(len(rows))[:_MOST_AVERAGED_ROWS]
    points = rows[order].astype(float)
    weights = np.ones(len(order)) if counts is None else counts[order]
    is_free = np.ones(len(points), bool)
    averages = []
    squared_norms = np.einsum("ij,ij->i", points, points)
    for seed in np.argsort(weights, kind="stable"):
        if is_free[seed] and weights[is_free].sum() >= FEWEST_AVERAGED:
            free = np.flatnonzero(is_free)
            nearest = free[np.argsort((squared_norms - 2 * points @ points[seed])[free])[:FEWEST_AVERAGED]]
            group = nearest[: weights[nearest].cumsum().searchsorted(FEWEST_AVERAGED) + 1]
            averages.append(np.average(points[group], axis=0, weights=weights[group]))
            is_free[group] = False
    return np.reshape(averages, (len(averages), rows.shape[1]))


def nearest_distinct(centres: Points, averages: Points) -> Floats:
    """Give each centre in turn the nearest average that is not yet taken, until either runs out. Returns those."""
    distances = squared_distances(centres.astype(float), averages.astype(float))
    taken = []
    for row in distances[: len(averages)]:
        taken.append(int(row.argmin()))
        distances[:, taken[-1]] = np.inf
    return averages[np.array(taken, np.int64)].astype(float)


def probes_near(rows: Points) -> Floats:
    """Return points at which to compare two fits.

    They are a sample of the rows, and as many points between rows, which stand for new contexts.
    """
    rng = np.random.default_rng(0)
    sample = rows[rng.permutation(len(rows))[:_MOST_PROBES]].astype(float)
    return np.vstack([sample, sample + _PROBE_SHIFT * (rng.permutation(sample) - sample)])


def least_squares(design: Floats, target: Floats) -> Floats:
    """Solve a least-squares problem. A slight ridge keeps the weights small enough to round to single precision."""
    gram = design.T @ design
    ridge = 1e-8 * (gram.trace() / max(len(gram), 1) or 1.0)
    return np.asarray(np.linalg.solve(gram + ridge * np.eye(len(gram)), design.T @ target))


def _cast_like(pattern: Points, values: Floats) -> Any:
    """Return the values as a contiguous array with the dtype of `pattern`."""
    return np.ascontiguousarray(values, pattern.dtype)
