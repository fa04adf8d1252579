"""Each arm's expected reward, from a log: a main effect, and a stack of experts on how the arms differ."""

from dataclasses import replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Singles
from cbandit.core.state import Shape, Sizes
from cbandit.learn.forest import fit_forest
from cbandit.learn.nystrom import group_averages
from cbandit.learn.regression import Fitted, RegressionTask
from cbandit.learn.ridge import fit_kernel_ridge, joint_ridge, ridge_by_arm
from cbandit.learn.scaling import NormalScores
from cbandit.learn.sparse import fit_sparse
from cbandit.learn.stacking import FEWEST_ROWS, Stack, best_weights, constant, likely_weights, stacked
from cbandit.learn.tails import drawn_in
from cbandit.models.uplift.residuals import Residuals, fit_levels, residuals
from cbandit.models.uplift.rows import Rows

_SLOTS, _TREES, _OFFSET_TREES = 10, 64, 12
_ROWS_FOR_OWN_CURVES = 100  # for each arm
_MOST_FROZEN_ROWS = 20_000  # that freezing looks at
_WORTHWHILE = 0.1
"""To personalise, the expected gain over the best single arm must be this many of its standard errors."""


class Uplift(NamedTuple):
    """reward = origin + unit × (main + effects - offset). The main effect is also a column for the effects."""

    inputs: NormalScores
    origin: float
    unit: float
    main: Annotated[Stack, Sizes(K=1)]
    main_scores: Annotated[NormalScores, Sizes(d=1)]
    effects: Annotated[Stack, Sizes(d="d + 1")]
    mix: Annotated[Floats, Shape("K")]  # the logger's share of each arm
    offset: Annotated[
        Stack, Sizes(K=1)
    ]  # what the logger's own choices add to the main effect, beyond those shares

    def predict(self, contexts: Floats) -> Floats:
        z = self.inputs(contexts)
        main = self.main(z)
        effects = self.effects(_beside(z, self.main_scores(main)))
        common = main - self.offset(z) - (effects @ self.mix)[:, None]
        return np.asarray(self.origin + self.unit * (common + effects))

    def without_rows(self, rows: Rows) -> Uplift:
        z = self.inputs(rows.contexts[:: len(rows.contexts) // _MOST_FROZEN_ROWS + 1])
        z = _beside(z, self.main_scores(self.main(z)))
        averages = group_averages(z).astype(np.float32)
        main = self.main.without_rows(averages[:, :-1], z[:, :-1])
        return self._replace(main=main, effects=self.effects.without_rows(averages, z))


def _beside(z: Singles, column: Singles) -> Singles:
    return np.concatenate([z, column], axis=1)


class CheckedUplift(NamedTuple):
    """A fit, and how well it predicts rows that it has not seen."""

    model: Uplift
    rows: Rows  # those that it learned from: a sample, if the log is long
    counts: Floats  # (n,): how many of the log's rows each stands for
    held_out: Floats  # (n,): each row's reward as predicted without that row
    held_out_without_effects: Floats  # the same, if the arms differed only by a constant


def learn_uplift(rows: Rows, rng: np.random.Generator) -> Uplift:
    return checked_uplift(rows, rng).model


def checked_uplift(rows: Rows, rng: np.random.Generator) -> CheckedUplift:
    left = residuals(rows, rng)
    main_scores = NormalScores.fit(left.main.held_out)
    # Effects often scale with the reward itself, as a discount's does with what a customer spends.
    z = _beside(left.task.z, main_scores(left.main.held_out))
    effects, held_out = _fit_effects(left, z, rng)

    task, g = left.task, effects(z)
    mix = np.average(task.q, axis=0, weights=task.w)
    offset = _fit_offset(RegressionTask.plain(task.z, np.einsum("nk,nk->n", task.q - mix, g), task.w), rng)
    origin = left.origin + left.unit * float(np.average(task.y, weights=task.w))
    model = Uplift(left.inputs, origin, left.unit, left.main.fitted, main_scores, effects, mix, offset)
    main = origin + left.unit * left.main.held_out[:, 0]
    with_effects, with_levels = left.unit * task.explained(held_out), left.unit * task.design @ left.levels
    return CheckedUplift(model, left.rows, left.counts, main + with_effects, main + with_levels)


def _fit_effects(left: Residuals, z: Singles, rng: np.random.Generator) -> Fitted[Stack]:
    """The experts see what the arms' levels leave, so that shrinking them leads to the best single arm."""
    whole, open_rows = left.task, left.task.information > 0
    only_levels = Fitted(constant(left.levels), np.tile(left.levels, (len(whole), 1)))
    if open_rows.sum() < FEWEST_ROWS or not np.ptp(whole.z, axis=0).any():
        return only_levels
    task = replace(whole, z=z, y=drawn_in(whole.y, left.tail)).take(open_rows)
    y = task.y - task.design @ fit_levels(task)
    task = task.with_target(y - np.average(y, weights=task.w))

    own_curves = len(task) >= _ROWS_FOR_OWN_CURVES * task.n_arms
    answers: list[Fitted[Any]] = [
        fit_sparse(task, rng, _SLOTS),
        joint_ridge(task, task.z),
        fit_kernel_ridge(task, ridge_by_arm if own_curves else joint_ridge, rng),
        fit_forest(task, rng, _TREES),
    ]
    effects = stacked(task, answers, likely_weights(task, answers, rng), left.levels)
    g = np.where(left.rows.offered[open_rows], effects.held_out, -np.inf)
    single = np.where(np.isfinite(g), left.levels, -np.inf).argmax(axis=1)
    gain = np.average(g.max(axis=1) - g[np.arange(len(g)), single], weights=left.counts[open_rows])
    # Each of two arms that are compared has about 1 / (K - 1) of the information.
    error = np.sqrt(2 * (task.n_arms - 1) * task.noise(task.y) / task.information.sum())
    if gain <= _WORTHWHILE * error:
        return only_levels
    held_out = only_levels.held_out
    held_out[open_rows] = effects.held_out
    return Fitted(effects.fitted, held_out)


def _fit_offset(task: RegressionTask, rng: np.random.Generator) -> Stack:
    level = np.array([np.average(task.y, weights=task.w)])
    if len(task) < FEWEST_ROWS or not task.z.shape[1] or task.y.std() < 1e-6:
        return constant(level)
    task = task.with_target(task.y - level)
    answers: list[Fitted[Any]] = [joint_ridge(task, task.z), fit_forest(task, rng, _OFFSET_TREES)]
    return stacked(task, answers, best_weights(task, answers), level).fitted
