"""A weighted sum of experts, with weights from their held-out loss."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Singles
from cbandit.core.state import Shape
from cbandit.learn.forest import Forest
from cbandit.learn.regression import Fitted, RegressionTask
from cbandit.learn.ridge import KernelRegression, Linear
from cbandit.learn.sparse import Sparse

FEWEST_ROWS = 30
"""With fewer, no expert is fitted."""
_DRAWS, _MOST_WEIGHT = 8000, 1.3


class Stack(NamedTuple):
    experts: Annotated[tuple[Sparse | Linear | KernelRegression | Forest, ...], Shape("experts")]
    weights: Annotated[Floats, Shape("experts")]
    levels: Annotated[Floats, Shape("K")]

    def __call__(self, z: Singles) -> Floats:
        g = np.tile(self.levels, (len(z), 1))
        for expert, weight in zip(self.experts, self.weights, strict=True):
            g += weight * expert(z)
        return g

    def without_rows(self, averages: Singles, rows: Singles) -> Stack:
        """The same stack, with any kernel's centres moved from training rows to these averages of them."""
        experts = tuple(
            own._replace(kernel=own.kernel.moved_to(averages * own.stretch, rows * own.stretch))
            if isinstance(own, KernelRegression)
            else own
            for own in self.experts
        )
        return self._replace(experts=experts)


def constant(levels: Floats) -> Stack:
    return Stack((), np.zeros(0), levels)


def stacked(
    task: RegressionTask, answers: Sequence[Fitted[Any]], weights: Floats, levels: Floats
) -> Fitted[Stack]:
    used = np.flatnonzero(weights).tolist()
    held_out = sum((weights[j] * answers[j].held_out for j in used), np.tile(levels, (len(task), 1)))
    return Fitted(Stack(tuple(answers[j].fitted for j in used), weights[used], levels), held_out)


def _moments(task: RegressionTask, answers: Sequence[Fitted[Any]]) -> tuple[Floats, Floats]:
    """H and s, where weights β have the held-out log-likelihood β·s - βᵀHβ / 2."""
    parts = np.array([task.explained(answer.held_out) for answer in answers])
    weighted = parts * task.w
    # Experts are loudest where rewards are noisiest, so the noise is measured there.
    loudness = (weighted * parts).sum(axis=0)
    noise = (loudness * task.w) @ task.y**2 / (loudness.sum() or 1.0) or 1.0
    return weighted @ parts.T / noise, weighted @ task.y / noise


def best_weights(task: RegressionTask, answers: Sequence[Fitted[Any]]) -> Floats:
    """Non-negative least squares, with a standard normal prior."""
    from scipy.optimize import nnls

    hessian, scores = _moments(task, answers)
    root = np.linalg.cholesky(hessian + np.eye(len(scores)))
    return np.asarray(nnls(root.T, np.linalg.solve(root, scores))[0])


def likely_weights(task: RegressionTask, answers: Sequence[Fitted[Any]], rng: np.random.Generator) -> Floats:
    """The weights' posterior mean, which is steadier than the best ones where the signal is weak.

    The prior is a Dirichlet over the experts and no expert at all. Experts shrink themselves, and may find
    different things, so their weights may add up to more than 1.
    """
    hessian, scores = _moments(task, answers)
    draws = _MOST_WEIGHT * rng.dirichlet(np.full(len(answers) + 1, 0.5), _DRAWS)[:, :-1]
    evidence = draws @ scores - np.einsum("dm,dm->d", draws @ hessian, draws) / 2
    return np.asarray(np.average(draws, axis=0, weights=np.exp(evidence - evidence.max())))
