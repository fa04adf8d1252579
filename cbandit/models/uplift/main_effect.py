"""The reward that a row would have whatever its arm. The more of it is known, the less noise hides the effects."""

from typing import Any

import numpy as np

from cbandit.core.arrays import Floats, Singles
from cbandit.models.uplift.forest import fit_forest
from cbandit.models.uplift.ridge import fit_bumps, fit_lines, joint_ridge
from cbandit.models.uplift.sparse import fit_sparse
from cbandit.models.uplift.stack import FEWEST_ROWS, Stack, best_weights, constant, stacked
from cbandit.models.uplift.task import Answer, Task

_SLOTS, _TREES = 30, 24
_STRONG = 0.3  # the share of the variance, beyond which the terms found may have hidden weaker ones


def fit_main_effect(
    z: Singles, y: Floats, w: Floats, rng: np.random.Generator, thorough: bool
) -> Answer[Stack]:
    """Simple terms and lines first. Then, if `thorough`, a forest and a Gaussian process on what they leave."""
    level = np.array([np.average(y, weights=w)])
    if len(y) < FEWEST_ROWS or not np.ptp(z, axis=0).any() or not np.ptp(y):
        return Answer(constant(level), np.tile(level, (len(y), 1)))
    task = Task.plain(z, y - level, w)
    answers: list[Answer[Any]] = [fit_sparse(task, rng, _SLOTS), fit_lines(task, joint_ridge)]

    def blend() -> Answer[Stack]:
        return stacked(task, answers, best_weights(task, answers), level)

    rest = task.with_target(y - blend().held_out[:, 0])
    if rest.y.var() < (1 - _STRONG) * y.var():
        answers.append(fit_sparse(rest, rng, _SLOTS))
        rest = task.with_target(y - blend().held_out[:, 0])
    if thorough:
        answers += [fit_forest(rest, rng, _TREES), fit_bumps(rest, joint_ridge, rng)]
    return blend()
