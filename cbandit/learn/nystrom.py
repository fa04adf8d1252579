"""Nyström features: a kernel's correlations with a few centres stand in for a whole Gaussian process.

Centres start as training rows. `group_averages` and `KernelMap.moved_to` replace them with averages of rows, so that
a frozen policy holds none.
"""

from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.state import Shape, require
from cbandit.learn.cholesky import factorise
from cbandit.learn.kernels import PROFILES

Points = Floats | Singles
"""Rows in units of the kernel's length scale. They are computed with in their own precision."""

FEWEST_AVERAGED = 3
"""An average stands for at least this many rows."""
_MOST_AVERAGED_ROWS = 6000
_MOST_PROBES = 3000
_BLUR = 0.25  # the share of the way to another row by which each further probe is moved


def squared_distances(a: Points, b: Points) -> Any:
    r2 = a @ (-2 * b.T)
    r2 += np.einsum("ij,ij->i", a, a)[:, None]
    r2 += np.einsum("ij,ij->i", b, b)
    return r2


def correlations(profile: str, a: Points, b: Points) -> Any:
    """The (len(a), len(b)) kernel matrix."""
    matrix = squared_distances(a, b)
    PROFILES[profile](matrix.reshape(-1))
    return matrix


class KernelMap(NamedTuple):
    """z ↦ k(z, centres) @ weights."""

    profile: str
    centres: Annotated[Points, Shape("centres", "D")]
    weights: Annotated[Points, Shape("centres", "outputs")]

    def check(self) -> None:
        require(self.profile in PROFILES)

    def __call__(self, z: Points) -> Any:
        return correlations(self.profile, z, self.centres) @ self.weights

    def moved_to(self, averages: Points, rows: Points) -> Self:
        """The map through some of these averages that is closest to this one near these rows."""
        centres = _like(self.centres, nearest_distinct(self.centres, averages))
        probes = probes_near(rows)
        target = correlations(self.profile, probes, self.centres.astype(float)) @ self.weights
        weights = least_squares(correlations(self.profile, probes, centres.astype(float)), target)
        return self._replace(centres=centres, weights=_like(self.weights, weights))


def nystrom_features(profile: str, centres: Points, jitter: float) -> KernelMap:
    """φ(z) = L⁻¹ k(Z, z), where L Lᵀ = k(Z, Z) + jitter I (Williams and Seeger 2001). Then φ(z) · φ(z') ≈ k(z, z')."""
    if not len(centres):
        return KernelMap(profile, centres, _like(centres, np.zeros((0, 0))))
    exact = centres.astype(float)
    lower = factorise(correlations(profile, exact, exact) + jitter * np.eye(len(centres)))
    return KernelMap(profile, centres, _like(centres, lapack.dtrtri(lower.T, lower=0)[0]))


def group_averages(rows: Points, counts: Ints | None = None) -> Floats:
    """The means of disjoint groups of neighbouring rows (microaggregation). `counts` says how many each stands for."""
    order = np.random.default_rng(0).permutation(len(rows))[:_MOST_AVERAGED_ROWS]
    points = rows[order].astype(float)
    weights = np.ones(len(order)) if counts is None else counts[order]
    is_free, averages = np.ones(len(points), bool), []
    squares = np.einsum("ij,ij->i", points, points)
    for seed in np.argsort(weights, kind="stable"):
        if is_free[seed] and weights[is_free].sum() >= FEWEST_AVERAGED:
            free = np.flatnonzero(is_free)
            nearest = free[np.argsort((squares - 2 * points @ points[seed])[free])[:FEWEST_AVERAGED]]
            group = nearest[: weights[nearest].cumsum().searchsorted(FEWEST_AVERAGED) + 1]
            averages.append(np.average(points[group], axis=0, weights=weights[group]))
            is_free[group] = False
    return np.reshape(averages, (len(averages), rows.shape[1]))


def nearest_distinct(centres: Points, averages: Points) -> Floats:
    """For each centre in turn, the nearest of the averages that is left, until either runs out."""
    distances, taken = squared_distances(centres.astype(float), averages.astype(float)), []
    for row in distances[: len(averages)]:
        taken.append(int(row.argmin()))
        distances[:, taken[-1]] = np.inf
    return averages[np.array(taken, np.int64)].astype(float)


def probes_near(rows: Points) -> Floats:
    """Some of the rows, and as many points between rows, which stand for new contexts."""
    rng = np.random.default_rng(0)
    some = rows[rng.permutation(len(rows))[:_MOST_PROBES]].astype(float)
    return np.vstack([some, some + _BLUR * (rng.permutation(some) - some)])


def least_squares(design: Floats, target: Floats) -> Floats:
    """With a slight ridge, so that single precision does not magnify the weights' rounding."""
    gram = design.T @ design
    ridge = 1e-8 * (gram.trace() / max(len(gram), 1) or 1.0)
    return np.asarray(np.linalg.solve(gram + ridge * np.eye(len(gram)), design.T @ target))


def _like(pattern: Points, values: Floats) -> Any:
    """The values in the pattern's precision."""
    return np.ascontiguousarray(values, pattern.dtype)
