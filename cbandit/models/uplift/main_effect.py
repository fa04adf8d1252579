"""Fits the main effect: the part of the reward that depends on the context but not on the arm.

The more of it is predicted and taken out, the less noise there is to hide the arms' effects.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.learn.regression import Fitted, RegressionTask
from cbandit.learn.ridge import joint_ridge
from cbandit.learn.sparse import fit_sparse
from cbandit.learn.stacking import FEWEST_ROWS, Stack, around_level_effects, best_weights, constant, stacked

_SLOTS = 30  # the most terms in each sparse regression
# If the first fit explains more than this share of the variance, its strong terms may have hidden weaker ones.
# A second sparse regression then looks for those in its residuals.
_STRONG_FIT = 0.3


def fit_main_effect(
    z: Singles, y: Floats, w: Floats, rng: np.random.Generator, codes: Mapping[int, Ints] | None = None
) -> Fitted[Stack]:
    """Regress y on z with weights w, and on the many-levelled categories whose `codes` are given."""
    level = np.array([np.average(y, weights=w)])
    if len(y) < FEWEST_ROWS or not np.ptp(y):
        return Fitted(constant(level), np.tile(level, (len(y), 1)))
    task = RegressionTask.plain(z, y - level, w)
    return around_level_effects(task, codes or {}, partial(_fit_stack, level=level, rng=rng))


def _fit_stack(task: RegressionTask, level: Floats, rng: np.random.Generator) -> Fitted[Stack]:
    """Stack a sparse and a ridge regression, and add the intercept `level`. Forests and kernels add nothing."""
    if not np.ptp(task.z, axis=0).any():
        return stacked(task, [], np.zeros(0), level)
    y = task.y + level
    experts: list[Fitted[Any]] = [fit_sparse(task, rng, _SLOTS), joint_ridge(task, task.z)]

    def stack_experts() -> Fitted[Stack]:
        return stacked(task, experts, best_weights(task, experts), level)

    residual_task = task.with_target(y - stack_experts().held_out[:, 0])
    if residual_task.y.var() < (1 - _STRONG_FIT) * y.var():
        experts.append(fit_sparse(residual_task, rng, _SLOTS))
    return stack_experts()
