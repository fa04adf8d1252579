"""What the logger did, as a policy q(a | x) and a weight for each row.

A log states only the probability p of the arm that was taken. Rows weighted by q / p look as if q had logged
them, whatever q is. So a poor q costs precision and brings no bias, and a good one leaves the weights near 1.
"""

from typing import Any

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints, Singles
from cbandit.learn.forest import fit_forest
from cbandit.learn.regression import Fitted, RegressionTask
from cbandit.learn.ridge import fit_kernel_ridge, ridge_by_arm
from cbandit.learn.stacking import FEWEST_ROWS, best_weights, stacked
from cbandit.models.uplift.rows import Rows

_TREES = 24
_EVEN = 0.05  # the standard deviation of log p within arms, below which the logger is taken to ignore x
_ROWS_TO_CLASSIFY = 100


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
    """Out-of-bag votes of extra trees, drawn towards the arms' shares as far as that predicts better."""
    n, taken = len(arms), np.eye(offered.shape[1])[arms]
    shares = _among(offered, taken.sum(axis=0) / np.maximum(offered.sum(axis=0), 1))
    if n < _ROWS_TO_CLASSIFY or not z.shape[1] or np.ptp(arms) == 0:
        return shares

    from sklearn.ensemble import ExtraTreesClassifier

    forest = ExtraTreesClassifier(
        40,
        min_samples_leaf=max(5, n // 1000),
        max_features=0.5,
        bootstrap=True,
        oob_score=True,
        random_state=int(rng.integers(2**31)),
    ).fit(z, arms)
    votes = np.zeros(offered.shape)
    votes[:, forest.classes_] = forest.oob_decision_function_
    step = _among(offered, votes + 1e-6 * shares) - shares
    return np.asarray(
        shares + step * np.clip(np.sum(step * (taken - shares)) / (np.sum(step**2) or 1), 0, 0.99)
    )
