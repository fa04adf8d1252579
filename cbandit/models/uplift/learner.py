"""Learns the `uplift` model, which predicts each arm's expected reward from a log.

It is an R-learner (Nie and Wager 2021). `residuals` removes the main effect, which the arms share, and each arm's
constant effect, its *level*. A stack of four experts then learns how the arms' effects vary with the context.
A category with many levels is no input to those experts. It gets a shrunk effect for each of its levels and each arm.
"""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Singles
from cbandit.core.features import NUMBERS, Layout
from cbandit.core.state import Shape, Sizes
from cbandit.learn.forest import fit_forest
from cbandit.learn.nystrom import group_averages
from cbandit.learn.regression import Fitted, RegressionTask
from cbandit.learn.ridge import fit_kernel_ridge, joint_ridge, ridge_by_arm
from cbandit.learn.scaling import NormalScores
from cbandit.learn.sparse import fit_sparse
from cbandit.learn.stacking import (
    FEWEST_ROWS,
    Stack,
    around_level_effects,
    best_weights,
    constant,
    posterior_mean_weights,
    stacked,
)
from cbandit.learn.tails import winsorise
from cbandit.models.uplift.residuals import Residuals, fit_levels, residuals
from cbandit.models.uplift.rows import Rows

_SLOTS = 10  # the most terms in the sparse regression
_TREES = 64
_OFFSET_TREES = 12
_ROWS_FOR_SEPARATE_GPS = 100  # with this many rows per arm, each arm gets a separate Gaussian process
_MOST_FROZEN_ROWS = 20_000  # the most rows that `without_rows` looks at
_LEAST_GAIN = 0.1
"""The model personalises only if its expected gain over the best single arm is over this many standard errors."""
_CLEAR_VARIATION = 3.0
"""It also keeps effects that predict held-out rows with this z-score, since budgets and costs need their sizes."""


class Uplift(NamedTuple):
    """A fitted `uplift` model.

    Arm a's expected reward is origin + unit × (main + g_a - q · g), where g holds the arms' effects and q is the
    logging policy. q is not kept, so q · g is computed as mix · g + offset.
    """

    inputs: NormalScores  # scales the contexts
    origin: float
    unit: float
    main: Annotated[Stack, Sizes(K=1)]  # the expected reward under the logging policy
    main_scores: Annotated[NormalScores, Sizes(d=1)]  # scales the main effect, as a feature for `effects`
    effects: Annotated[Stack, Sizes(d="d + 1")]  # g
    mix: Annotated[Floats, Shape("K")]  # the mean of q: each arm's overall share in the log
    # A model of (q - mix) · g, which is what the logging policy adds to the main effect by using the context.
    offset: Annotated[Stack, Sizes(K=1)]

    def predict(self, contexts: Floats) -> Floats:
        """Return each arm's expected reward, (n, K)."""
        z = self.inputs(contexts)
        main = self.main(z, contexts)
        effects = self.effects(_with_column(z, self.main_scores(main)), contexts)
        common = main - self.offset(z) - (effects @ self.mix)[:, None]
        return np.asarray(self.origin + self.unit * (common + effects))

    def without_rows(self, rows: Rows) -> Uplift:
        """Return nearly the same model with no training row in it, by moving its kernels' centres to averages."""
        contexts = rows.contexts[:: len(rows.contexts) // _MOST_FROZEN_ROWS + 1]
        z = self.inputs(contexts)
        z = _with_column(z, self.main_scores(self.main(z, contexts)))
        averages = group_averages(z).astype(np.float32)
        main = self.main.without_rows(averages[:, :-1], z[:, :-1])
        return self._replace(main=main, effects=self.effects.without_rows(averages, z))


def _with_column(z: Singles, column: Singles) -> Singles:
    return np.concatenate([z, column], axis=1)


class UpliftWithHeldOut(NamedTuple):
    """A fitted model, and its held-out predictions of the logged rewards."""

    model: Uplift
    rows: Rows  # the rows that it learned from, which are shuffled, and are a sample if the log is long
    counts: Floats  # (n,): how many of the log's rows each stands for
    held_out: Floats  # (n,): each row's reward, as predicted without that row
    held_out_without_effects: Floats  # (n,): the same, if the arms differed only by their levels


def learn_uplift(rows: Rows, rng: np.random.Generator, layout: Layout = NUMBERS) -> Uplift:
    return learn_uplift_with_held_out(rows, rng, layout).model


def learn_uplift_with_held_out(
    rows: Rows, rng: np.random.Generator, layout: Layout = NUMBERS
) -> UpliftWithHeldOut:
    """Fit the model to a log, and return it with its held-out predictions."""
    log = residuals(rows, rng, layout)
    task = log.task
    # The main effect becomes a feature, since effects often scale with the reward itself. For example, a discount's
    # effect grows with what a customer spends.
    main_scores = NormalScores.fit(log.main.held_out)
    z = _with_column(task.z, main_scores(log.main.held_out))
    effects, held_out_effects = _fit_effects(log, z, layout, rng)

    mix = np.average(task.q, axis=0, weights=task.w)
    offsets = np.einsum("nk,nk->n", task.q - mix, effects(z, log.rows.contexts))
    offset = _fit_offset(RegressionTask.plain(task.z, offsets, task.w), rng)
    origin = log.origin + log.unit * float(np.average(task.y, weights=task.w))
    model = Uplift(log.inputs, origin, log.unit, log.main.fitted, main_scores, effects, mix, offset)
    main = origin + log.unit * log.main.held_out[:, 0]
    with_effects = main + log.unit * task.explained(held_out_effects)
    with_levels = main + log.unit * task.design @ log.levels
    return UpliftWithHeldOut(model, log.rows, log.counts, with_effects, with_levels)


def _fit_effects(log: Residuals, z: Singles, layout: Layout, rng: np.random.Generator) -> Fitted[Stack]:
    """Fit the arms' effects g on the features z. If they barely vary, g is just the levels.

    The experts are fitted to the residuals of the levels. So the more they are shrunk, the closer the policy comes to
    giving every row the best single arm.
    """
    had_choice = log.task.information > 0  # the other rows say nothing about how the arms differ
    only_levels = Fitted(constant(log.levels), np.tile(log.levels, (len(log.task), 1)))
    if had_choice.sum() < FEWEST_ROWS or not np.ptp(log.rows.contexts, axis=0).any():
        return only_levels
    task = replace(log.task, z=z, y=winsorise(log.task.y, log.tail_size)).take(had_choice)
    # Winsorising moves each arm's mean, so the target is centred again.
    y = task.y - task.design @ fit_levels(task)
    task = task.with_target(y - np.average(y, weights=task.w))

    codes = layout.codes(log.rows.contexts[had_choice])
    effects = around_level_effects(task, codes, partial(_fit_experts, levels=log.levels, rng=rng))
    g = np.where(log.rows.offered[had_choice], effects.held_out, -np.inf)
    best_by_level = np.where(np.isfinite(g), log.levels, -np.inf).argmax(axis=1)
    gain = np.average(g.max(axis=1) - g[np.arange(len(g)), best_by_level], weights=log.counts[had_choice])
    # This is for the difference between two arms, each of which has about 1 / (K - 1) of the information.
    standard_error = np.sqrt(2 * (task.n_arms - 1) * task.noise(task.y) / task.information.sum())
    agreement = task.w * task.y * task.explained(effects.held_out - log.levels)
    clearly_vary = agreement.sum() > _CLEAR_VARIATION * np.linalg.norm(agreement)
    if gain <= _LEAST_GAIN * standard_error and not clearly_vary:
        return only_levels
    held_out = only_levels.held_out
    held_out[had_choice] = effects.held_out
    return Fitted(effects.fitted, held_out)


def _fit_experts(task: RegressionTask, levels: Floats, rng: np.random.Generator) -> Fitted[Stack]:
    """Stack a sparse regression, a ridge regression, a Gaussian process and a forest, on top of the arms' levels."""
    if not np.ptp(task.z, axis=0).any():
        return stacked(task, [], np.zeros(0), levels)
    gp_solver = ridge_by_arm if len(task) >= _ROWS_FOR_SEPARATE_GPS * task.n_arms else joint_ridge
    experts: list[Fitted[Any]] = [
        fit_sparse(task, rng, _SLOTS),
        joint_ridge(task, task.z),
        fit_kernel_ridge(task, gp_solver, rng),
        fit_forest(task, rng, _TREES),
    ]
    return stacked(task, experts, posterior_mean_weights(task, experts, rng), levels)


def _fit_offset(task: RegressionTask, rng: np.random.Generator) -> Stack:
    """Fit `Uplift.offset`, as a stack of a ridge regression and a forest."""
    level = np.array([np.average(task.y, weights=task.w)])
    if len(task) < FEWEST_ROWS or not task.z.shape[1] or task.y.std() < 1e-6:
        return constant(level)
    task = task.with_target(task.y - level)
    experts: list[Fitted[Any]] = [joint_ridge(task, task.z), fit_forest(task, rng, _OFFSET_TREES)]
    return stacked(task, experts, best_weights(task, experts), level).fitted
