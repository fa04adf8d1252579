"""The reward that a row would have whatever its arm. The more of it is known, the less noise hides the effects."""

from typing import Any

import numpy as np

from cbandit.core.arrays import Floats, Singles
from cbandit.learn.regression import Fitted, RegressionTask
from cbandit.learn.ridge import joint_ridge
from cbandit.learn.sparse import fit_sparse
from cbandit.learn.stacking import FEWEST_ROWS, Stack, best_weights, constant, stacked

_SLOTS = 30
_STRONG = 0.3  # the share of the variance, beyond which the terms found may have hidden weaker ones


def fit_main_effect(z: Singles, y: Floats, w: Floats, rng: np.random.Generator) -> Fitted[Stack]:
    """Fit a stack of a sparse regression and a ridge regression. Forests and kernels add nothing to it."""
    level = np.array([np.average(y, weights=w)])
    if len(y) < FEWEST_ROWS or not np.ptp(z, axis=0).any() or not np.ptp(y):
        return Fitted(constant(level), np.tile(level, (len(y), 1)))
    task = RegressionTask.plain(z, y - level, w)
    answers: list[Fitted[Any]] = [fit_sparse(task, rng, _SLOTS), joint_ridge(task, task.z)]

    def blend() -> Fitted[Stack]:
        return stacked(task, answers, best_weights(task, answers), level)

    rest = task.with_target(y - blend().held_out[:, 0])
    if rest.y.var() < (1 - _STRONG) * y.var():
        answers.append(fit_sparse(rest, rng, _SLOTS))
    return blend()
