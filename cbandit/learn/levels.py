"""Fits a shrunk effect for each level of a category, such as each of 300 stores, in time linear in the rows.

The model is hierarchical. Each level draws a variance τ² from a grid, and then its effect on each arm from N(0, τ²).
The grid's probabilities are estimated from the data, as in adaptive shrinkage (Stephens 2017). So a few levels may
stand out while the rest are shrunk to 0, and a category that tells nothing is shrunk away altogether.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.state import Shape, Within
from cbandit.learn.regression import Fitted, RegressionTask

_FOLDS = 10
_VARIANCES = np.append(0.0, 4.0 ** np.arange(-5, 2))  # the grid of τ², as multiples of the target's variance
_NULL_LEVELS = 3.0  # the prior on the grid counts as this many levels with τ² = 0
_EM_STEPS = 100
_WEIGHTS = np.linspace(0, 1.1, 23)  # the candidates for the factor on a category's effects


class LevelEffects(NamedTuple):
    """The effect of each level of one category on each of K outputs. An unseen level has none."""

    feature: Annotated[int, Within(0, "d")]  # the feature of the context that holds the codes
    effects: Annotated[Floats, Shape("codes", "K")]  # the last row is 0, and serves all higher codes

    def __call__(self, contexts: Floats) -> Floats:
        return self.effects.take(contexts[:, self.feature].astype(np.int64), axis=0, mode="clip")


def fit_level_effects(task: RegressionTask, codes: Mapping[int, Ints]) -> list[Fitted[LevelEffects]]:
    """Fit additive effects of several categories, each to the held-out residuals of the others.

    `codes` is what `Layout.codes` returns. If the task has several arms, only their differences within a level are
    fitted. A category whose effects do not predict held-out rows is left out of the result.
    """
    # A region is fitted before the stores within it, which are then shrunk towards their region.
    order = sorted(codes, key=lambda feature: codes[feature].max())
    fits: dict[int, Fitted[LevelEffects]] = {}
    residuals = task.y
    for sweep in range(2):
        # The second sweep sees less noise, which helps only if several categories matter.
        if sweep and (not fits or len(order) == 1):
            break
        for feature in order:
            if feature in fits:
                residuals = residuals + task.explained(fits.pop(feature).held_out)
            if fit := _fit_category(task, residuals, feature, codes[feature]):
                fits[feature] = fit
                residuals = residuals - task.explained(fit.held_out)
    return list(fits.values())


def held_out_residuals(task: RegressionTask, fits: list[Fitted[LevelEffects]]) -> RegressionTask:
    """Return the task of predicting what these effects leave unexplained."""
    return task.with_target(task.y - sum(task.explained(fit.held_out) for fit in fits)) if fits else task


def fit_shared_and_by_arm(
    codes: Mapping[int, Ints], arms: Ints, n_arms: int, y: Floats, w: Floats
) -> tuple[list[LevelEffects], Floats]:
    """Fit the levels' effects that all arms share, and then those on each arm. Also returns the held-out residuals."""
    shared_task = RegressionTask.plain(np.empty((len(y), 0), np.float32), y, w)
    shared = fit_level_effects(shared_task, codes)
    task = replace(held_out_residuals(shared_task, shared), arms=arms, q=np.zeros((len(y), n_arms)))
    by_arm = fit_level_effects(task, codes)
    return [fit.fitted for fit in shared + by_arm], held_out_residuals(task, by_arm).y


def _fit_category(task: RegressionTask, y: Floats, feature: int, codes: Ints) -> Fitted[LevelEffects] | None:
    """Fit one category's effects on y, or return None if it seems to have none."""
    n_arms = task.n_arms
    shape = (int(codes.max()) + 2, n_arms)
    cells = codes * n_arms + task.arms
    w = task.w
    y = y - np.average(y, weights=w)
    variance = float(np.average(y**2, weights=w))
    if not variance:
        return None

    def sums(rows: slice) -> Floats:
        """Return Σ w, Σ w y and Σ w² over these rows of each level and arm, (3, codes, K)."""
        terms = (w[rows], w[rows] * y[rows], w[rows] ** 2)
        return np.array([np.bincount(cells[rows], term, np.prod(shape)).reshape(shape) for term in terms])

    totals = sums(slice(None))
    means = totals[1] / np.maximum(totals[0], 1e-300)
    spare_rows = len(y) - np.count_nonzero(totals[0])
    within = np.average((y - means.ravel()[cells]) ** 2, weights=w) * len(y)
    noise = (within + 5 * variance) / (spare_rows + 5)  # five rows' worth of prior, for cells of one row each
    grid = variance * _VARIANCES
    log_likelihoods, _ = _given_variances(totals, noise, grid)
    prior = _grid_probabilities(log_likelihoods[:, totals[0].any(axis=1)])
    grid, log_prior = grid[prior > 1e-4], np.log(prior[prior > 1e-4])
    if not grid.any():
        return None

    def effects(cell_sums: Floats) -> Floats:
        log_likelihoods, posterior_means = _given_variances(cell_sums, noise, grid)
        log_posterior = log_likelihoods + log_prior[:, None]
        posterior = np.exp(log_posterior - log_posterior.max(axis=0))
        return np.asarray(np.einsum("gl,glk->lk", posterior / posterior.sum(axis=0), posterior_means))

    held_out = np.empty((len(y), n_arms))
    for fold in range(_FOLDS):
        rows = slice(fold, None, _FOLDS)
        held_out[rows] = effects(totals - sums(rows))[codes[rows]]
    weight = _held_out_weight(task.explained(held_out), y, w)
    return Fitted(LevelEffects(feature, weight * effects(totals)), weight * held_out) if weight else None


def _given_variances(cell_sums: Floats, noise: float, grid: Floats) -> tuple[Floats, Floats]:
    """Return each level's log-likelihood, (G, codes), and posterior mean, (G, codes, K), for each τ² of the grid.

    With several arms, what they share in a level has a flat prior and is integrated out (restricted likelihood).
    """
    sum_w, sum_wy, sum_w2 = cell_sums
    filled = sum_w > 1e-9
    means = np.divide(sum_wy, sum_w, out=np.zeros_like(sum_w), where=filled)
    effective_rows = np.divide(sum_w**2, sum_w2, out=np.zeros_like(sum_w), where=filled & (sum_w2 > 0))
    variances = grid[:, None, None]
    precisions = effective_rows / (effective_rows * variances + noise)  # of each cell's mean, around 0
    twice_log = np.log(precisions + ~filled).sum(axis=2)
    if means.shape[1] > 1:
        total = precisions.sum(axis=2) + ~filled.any(axis=1)
        means = means - ((precisions * means).sum(axis=2) / total)[..., None]
        twice_log -= np.log(total)
    return (twice_log - (precisions * means**2).sum(axis=2)) / 2, variances * precisions * means


def _grid_probabilities(log_likelihoods: Floats) -> Floats:
    """Estimate the share of the levels that have each τ², by EM, given their (G, levels) log-likelihoods."""
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=0))
    prior = np.full(len(likelihoods), 1 / len(likelihoods))
    for _ in range(_EM_STEPS):
        prior *= likelihoods @ (1 / (prior @ likelihoods))
        prior[0] += _NULL_LEVELS
        prior /= prior.sum()
    return prior


def _held_out_weight(predictions: Floats, y: Floats, w: Floats) -> float:
    """Return the factor by which to scale a category's effects, given their held-out predictions of y.

    The likelihood above is Gaussian, and so takes a rare click for a large effect. This corrects for that. It is the
    posterior mean of the regression's slope, under a prior that is half on 0 and half uniform. It is 0 if the held-out
    predictions do more harm than good.
    """
    weighted = w * predictions
    score, curvature = weighted @ y, weighted @ predictions
    if score <= 0:
        return 0.0
    noise = np.square(weighted) @ np.square(y - predictions) / curvature or 1e-12  # a sandwich estimate
    log_likelihood = (_WEIGHTS * score - _WEIGHTS**2 * curvature / 2) / noise
    posterior = np.exp(log_likelihood - log_likelihood.max())
    posterior[0] *= len(_WEIGHTS)
    return float(np.average(_WEIGHTS, weights=posterior))
