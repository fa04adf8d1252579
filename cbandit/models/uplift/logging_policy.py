"""What the logger did, as a policy q(a | x) and a weight for each row.

A log states only the probability p of the arm that was taken. Rows weighted by q / p look as if q had logged
them, whatever q is. So a poor q costs precision and brings no bias, and a good one leaves the weights near 1.
"""

from typing import Any

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints, Singles
from cbandit.learn.forest import fit_forest
from cbandit.learn.nuisance.folds import assign_folds
from cbandit.learn.regression import Fitted, RegressionTask
from cbandit.learn.ridge import fit_kernel_ridge, ridge_by_arm
from cbandit.learn.stacking import FEWEST_ROWS, best_weights, stacked
from cbandit.models.uplift.rows import Rows

_TREES = 24
_EVEN = 0.05  # the standard deviation of log p within arms, below which the logger is taken to ignore x
_ROWS_TO_CLASSIFY = 100
_FOLDS = 3
_FLOORS = np.geomspace(
    0.01, 0.8, 20
).tolist()  # shares of uniform exploration, of which the likeliest is taken


def fit_logger(rows: Rows, z: Singles, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """q (n, K) and the weights (n,). Rows with no stated p are taken to depend on x alone, and weigh 1."""
    q, weights, chosen = rows.offered.astype(np.float64), np.ones(rows.size), rows.offered.sum(axis=1) > 1
    known, unknown = chosen & ~np.isnan(rows.propensities), chosen & np.isnan(rows.propensities)
    if known.any():
        own = rows.take(known)
        q[known] = stated = _from_propensities(own, z[known], rng)
        weights[known] = stated[np.arange(own.size), own.arms] / own.propensities
    if unknown.any():
        q[unknown] = _from_arms(rows.arms[unknown], rows.offered[unknown], z[unknown], rng)
    return q, weights


def _among(offered: Bools, odds: Floats) -> Floats:
    odds = np.where(offered, odds, 0.0)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _from_propensities(rows: Rows, z: Singles, rng: np.random.Generator) -> Floats:
    n, taken = rows.size, np.eye(rows.n_arms, dtype=bool)[rows.arms]
    if (rows.offered.sum(axis=1) <= 2).all():
        return _among(
            rows.offered, np.where(taken, rows.propensities[:, None], 1 - rows.propensities[:, None])
        )
    # Where fewer arms are open, each has more. That much is known without a model.
    counts, logs = taken.sum(axis=0), np.log(rows.propensities * rows.offered.sum(axis=1))
    levels = np.bincount(rows.arms, logs, rows.n_arms) / np.maximum(counts, 1)
    task = RegressionTask(z, rows.arms, np.zeros(taken.shape), logs - levels[rows.arms], np.ones(n))
    if task.y.std() > _EVEN and z.shape[1] and n >= FEWEST_ROWS:
        answers: list[Fitted[Any]] = [
            ridge_by_arm(task, task.z),
            fit_kernel_ridge(task, ridge_by_arm, rng),
            fit_forest(task, rng, _TREES),
        ]
        levels = stacked(task, answers, best_weights(task, answers), levels).held_out.clip(
            logs.min(), logs.max()
        )
    return _among(rows.offered & (counts > 0), np.exp(levels))


def _from_arms(arms: Ints, offered: Bools, z: Singles, rng: np.random.Generator) -> Floats:
    """The model of the logging policy that a log's estimates use, shared out among each row's available arms."""
    n_arms = offered.shape[1]
    chances = shares = np.bincount(arms, minlength=n_arms) / len(arms)
    if len(arms) >= _ROWS_TO_CLASSIFY and np.ptp(arms):
        from cbandit.learn.nuisance.models import Models  # here, since scikit-learn is slow to import

        folds = assign_folds(arms, None, _FOLDS, rng)
        if (found := Models(z.astype(float), arms, n_arms, None, folds).logger(rng).chances) is not None:
            # A classifier's chances fall towards 0 where a logger that explores has a floor.
            own = found[np.arange(len(arms)), arms]
            floor = max(_FLOORS, key=lambda floor: np.log(floor / n_arms + (1 - floor) * own).sum())
            chances = floor / n_arms * (shares > 0) + (1 - floor) * found
    # An arm that is seldom available is seldom taken, which says nothing of its chance where it is.
    return _among(offered, chances / np.maximum(offered.sum(axis=0), 1))
