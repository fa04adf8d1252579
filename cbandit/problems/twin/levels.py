"""How well each arm of a log does overall, told apart from its luck."""

from dataclasses import replace

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.problems.base import CHUNK
from cbandit.problems.twin.rewards import MeanSurface


def settle_levels(surface: MeanSurface, X: Floats, actions: Ints, rewards: Floats) -> MeanSurface:
    """Set the offsets by all these rows, which show every arm, though the models may have seen a sample."""
    totals, errors = np.zeros(len(surface.offsets)), np.empty(len(X))
    for start in range(0, len(X), CHUNK):
        rows = slice(start, start + CHUNK)
        means = surface.unclipped(X[rows])
        totals += means.sum(axis=0)
        errors[rows] = rewards[rows] - means[np.arange(len(means)), actions[rows]]
    counts, fitted = np.bincount(actions), totals / len(X)
    bias = np.bincount(actions, errors) / counts
    levels = pooled(fitted + bias, np.var(errors - bias[actions]) / counts)
    return replace(surface, offsets=surface.offsets + levels - fitted)


def pooled(y: Floats, variances: Floats) -> Floats:
    """The posterior means of θ, where y ~ N(θ, variances) and θ ~ N(μ, τ²), with flat priors on μ and τ.

    Otherwise an arm that was lucky in its few rows would be the twin's best for ever. Arms with many rows
    barely move. Two arms say nothing about τ, and are left alone.
    """
    if len(y) < 3 or np.sqrt(variances.max()) <= 1e-9 * np.ptp(y) or np.ptp(y) == 0:
        return y
    tau = np.linspace(0, 5 * (np.ptp(y) + np.sqrt(variances.min())), 4000)[:, None]
    w = 1 / (variances + tau**2)
    precision = w.sum(axis=1, keepdims=True)
    mu = (w * y).sum(axis=1, keepdims=True) / precision
    log_p = ((np.log(w) - w * (y - mu) ** 2).sum(axis=1) - np.log(precision[:, 0])) / 2
    return np.asarray(np.average(y - w * variances * (y - mu), axis=0, weights=np.exp(log_p - log_p.max())))
