"""Stacks experts that were fitted to one `RegressionTask`, with weights chosen by their held-out loss."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.state import Shape
from cbandit.learn.forest import Forest
from cbandit.learn.levels import LevelEffects, fit_level_effects, held_out_residuals
from cbandit.learn.regression import Fitted, RegressionTask
from cbandit.learn.ridge import KernelRegression, Linear
from cbandit.learn.sparse import Sparse

FEWEST_ROWS = 30
"""With fewer rows than this, callers fit a constant and no expert."""
_PRIOR_DRAWS = 8000  # the size of the importance sample in `posterior_mean_weights`
_MOST_TOTAL_WEIGHT = 1.3  # under its prior, the experts' weights sum to at most this


class Stack(NamedTuple):
    """The function g(z) = levels + Σ weight × expert(z), with K outputs."""

    experts: Annotated[
        tuple[Sparse | Linear | KernelRegression | Forest | LevelEffects, ...], Shape("experts")
    ]
    weights: Annotated[Floats, Shape("experts")]
    levels: Annotated[Floats, Shape("K")]  # the intercept of each output

    def __call__(self, z: Singles, contexts: Floats | None = None) -> Floats:
        """Evaluate g. A stack with `LevelEffects` also needs the `contexts` that z was scaled from, for their codes."""
        g = np.tile(self.levels, (len(z), 1))
        for expert, weight in zip(self.experts, self.weights, strict=True):
            if isinstance(expert, LevelEffects):
                assert contexts is not None
                g += weight * expert(contexts)
            else:
                g += weight * expert(z)
        return g

    def without_rows(self, averages: Singles, rows: Singles) -> Stack:
        """Return nearly the same stack, with any kernel's centres moved from the training `rows` to their averages."""
        experts = []
        for expert in self.experts:
            if isinstance(expert, KernelRegression):
                kernel = expert.kernel.moved_to(averages * expert.stretch, rows * expert.stretch)
                expert = expert._replace(kernel=kernel)
            experts.append(expert)
        return self._replace(experts=tuple(experts))


def constant(levels: Floats) -> Stack:
    """Return a stack with no experts, which always predicts `levels`."""
    return Stack((), np.zeros(0), levels)


def stacked(
    task: RegressionTask, experts: Sequence[Fitted[Any]], weights: Floats, levels: Floats
) -> Fitted[Stack]:
    """Combine fitted experts, and their held-out predictions, into a stack. Experts of weight 0 are dropped."""
    used = np.flatnonzero(weights).tolist()
    held_out = sum((weights[j] * experts[j].held_out for j in used), np.tile(levels, (len(task), 1)))
    return Fitted(Stack(tuple(experts[j].fitted for j in used), weights[used], levels), held_out)


def with_level_effects(stack: Fitted[Stack], fits: Sequence[Fitted[LevelEffects]]) -> Fitted[Stack]:
    """Add categories' effects to a stack, each with a weight of 1."""
    experts, weights, levels = stack.fitted
    experts += tuple(fit.fitted for fit in fits)
    held_out = sum((fit.held_out for fit in fits), stack.held_out)
    return Fitted(Stack(experts, np.append(weights, np.ones(len(fits))), levels), held_out)


def around_level_effects(
    task: RegressionTask, codes: Mapping[int, Ints], fit_stack: Callable[[RegressionTask], Fitted[Stack]]
) -> Fitted[Stack]:
    """Fit the effects of many-levelled categories, and a stack to what they leave, by backfitting.

    `fit_stack` fits a task on its features z, which tell nothing of the categories. `codes` is as in `Layout.codes`.
    """
    stack = fit_stack(held_out_residuals(task, fit_level_effects(task, codes)))
    if not codes:
        return stack
    # The intercepts are not part of the task's target.
    rest = task.with_target(task.y - task.explained(stack.held_out - stack.fitted.levels))
    return with_level_effects(stack, fit_level_effects(rest, codes))


def _quadratic_likelihood(task: RegressionTask, experts: Sequence[Fitted[Any]]) -> tuple[Floats, Floats]:
    """Return H and s such that the held-out log-likelihood of weights β is β·s - βᵀHβ / 2, up to a constant."""
    predictions = np.array([task.explained(expert.held_out) for expert in experts])
    weighted = predictions * task.w
    # The experts' predictions are largest where rewards are noisiest, so the noise is measured mostly in those rows.
    influence = (weighted * predictions).sum(axis=0)
    noise = (influence * task.w) @ task.y**2 / (influence.sum() or 1.0) or 1.0
    return weighted @ predictions.T / noise, weighted @ task.y / noise


def best_weights(task: RegressionTask, experts: Sequence[Fitted[Any]]) -> Floats:
    """Return the weights' posterior mode: non-negative least squares, with a standard normal prior."""
    from scipy.optimize import nnls

    hessian, scores = _quadratic_likelihood(task, experts)
    root = np.linalg.cholesky(hessian + np.eye(len(scores)))
    return np.asarray(nnls(root.T, np.linalg.solve(root, scores))[0])


def posterior_mean_weights(
    task: RegressionTask, experts: Sequence[Fitted[Any]], rng: np.random.Generator
) -> Floats:
    """Return the weights' posterior mean, which varies less than `best_weights` where the signal is weak.

    It is computed by importance sampling from the prior. That is a Dirichlet over the experts and one more, which
    predicts 0. The prior is scaled up so that the weights can sum to more than 1, because each expert already shrinks
    its predictions, and different experts may find different effects.
    """
    hessian, scores = _quadratic_likelihood(task, experts)
    draws = _MOST_TOTAL_WEIGHT * rng.dirichlet(np.full(len(experts) + 1, 0.5), _PRIOR_DRAWS)[:, :-1]
    log_likelihood = draws @ scores - np.einsum("dm,dm->d", draws @ hessian, draws) / 2
    return np.asarray(np.average(draws, axis=0, weights=np.exp(log_likelihood - log_likelihood.max())))
