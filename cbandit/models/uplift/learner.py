"""Each arm's expected reward, from a log."""

from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.state import require
from cbandit.models.uplift.rows import Rows


class Uplift(NamedTuple):
    slopes: Floats  # (d + 1, K)

    def predict(self, contexts: Floats) -> Floats:
        return np.asarray(contexts @ self.slopes[1:] + self.slopes[0])

    def check(self, n_features: int, n_arms: int) -> None:
        require(self.slopes.shape == (n_features + 1, n_arms))


def inverse_propensities(rows: Rows) -> Floats:
    shares = np.bincount(rows.arms)[rows.arms] / rows.size
    return 1 / np.where(np.isnan(rows.propensities), shares, rows.propensities)


def learn_uplift(rows: Rows, rng: np.random.Generator) -> Uplift:
    """Ridge regression for each arm, weighted by the inverse propensities."""
    x, weights = np.column_stack([np.ones(rows.size), rows.contexts]), inverse_propensities(rows)
    centre, slopes = rows.rewards.mean(), np.zeros((x.shape[1], rows.n_arms))
    penalty = np.diag([1e-6] + [100.0] * (x.shape[1] - 1))
    for arm in np.unique(rows.arms):
        own = rows.arms == arm
        weighted = x[own].T * weights[own]
        slopes[:, arm] = np.linalg.solve(weighted @ x[own] + penalty, weighted @ (rows.rewards[own] - centre))
    slopes[0] += centre
    return Uplift(slopes)
