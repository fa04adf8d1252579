"""Fits a Bayesian sparse regression: a sum of a few simple terms, averaged over which terms they are.

The prior is a sum of single effects, as in SuSiE (Wang et al. 2020). There is a fixed number of *slots*, and each is
empty or holds one term from the dictionary in `terms.py`. A term either has a coefficient for every arm, or acts on a
single arm. A Gibbs sampler redraws one slot at a time. It works from sufficient statistics, so it never reads the rows.
"""

from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.compiling import compiled, inner
from cbandit.core.draws import draw_slot
from cbandit.core.state import Shape, Sizes, Within
from cbandit.learn.regression import Fitted, RegressionTask
from cbandit.learn.ridge import Linear
from cbandit.learn.terms import N_SHAPES, evaluate, product_terms, single_terms

_FOLDS = 5
_NO_FOLD = -1
_SWEEPS = 60  # Gibbs sweeps for each fold's fit. The fit to all the rows gets three times as many
_WARM_UP = 10  # the first sweeps, which are left out of the posterior mean
_PRIOR_SDS = 0.02 * 2.0 ** np.arange(7)  # the choices for a coefficient's prior sd, relative to the sd of y
_MOST_COMPONENTS = 16  # a task with more components than this gets no single-arm terms
_NEGLIGIBLE = 1e-3  # a term is dropped if its effect is under this share of the largest term's
_SINGLE_ARM_SHARE = 0.5  # the prior probability that a term acts on a single arm
_ODDS_OF_ONE_MORE = 0.7  # the prior probability of k + 1 terms, divided by that of k terms
_EMPTY = -1  # in place of a slot's term


class Sparse(NamedTuple):
    """A linear model of a few terms, each of which is a product of two factors. See `terms.py`."""

    columns: Annotated[Ints, Shape("terms", 2), Within(0, "d")]  # the column of each factor
    shapes: Annotated[Ints, Shape("terms", 2), Within(0, N_SHAPES)]  # the shape of each factor
    sizes: Annotated[Linear, Sizes(d="terms")]  # the terms' coefficients, and the intercepts

    def __call__(self, z: Singles) -> Floats:
        terms = np.stack([self.columns, self.shapes], axis=2).reshape(-1, 4)
        return self.sizes(evaluate(terms, z).T)


def fit_sparse(task: RegressionTask, rng: np.random.Generator, slots: int) -> Fitted[Sparse]:
    """Fit the posterior mean of a sum of at most `slots` terms.

    The held-out predictions come from folds of consecutive rows, so the rows should be in random order.
    """
    singles = single_terms(task)
    products = product_terms(task, singles)
    terms = np.vstack([singles.terms, products.terms])
    priors = np.append(singles.priors, products.priors)
    n = len(task)
    information = task.information
    row_shares = (information / information.sum()).astype(np.float32)
    values = evaluate(terms, task.z)
    centre = values @ row_shares
    values -= centre[:, None]
    squares = np.square(values)
    variances = squares @ row_shares
    log_priors = np.where(variances > 1e-6, np.log(priors), -np.inf)
    # A term that is large in the rows with noisy rewards fits more by luck, so its evidence is tempered.
    noise_sd = np.sqrt(task.noise(task.y))
    row_noise = (row_shares * task.w * (task.y / noise_sd) ** 2).astype(np.float32)
    relative_noise = squares @ row_noise / np.maximum(variances, 1e-9)
    tempering = 1 / np.maximum(relative_noise, 1.0)
    del squares

    eigenvalues, axes = task.components
    arm_directions = axes if 2 <= len(eigenvalues) <= _MOST_COMPONENTS else axes[:0]
    row_scores = ((task.design @ axes) * (task.w * task.y / noise_sd)[:, None]).astype(np.float32)

    folds = [slice(n * fold // _FOLDS, n * (fold + 1) // _FOLDS) for fold in range(_FOLDS)]
    weighted = [values[:, rows] * np.sqrt(information[rows], dtype=np.float32) for rows in folds]
    grams = np.array([fold_values @ fold_values.T for fold_values in weighted], np.float64)
    scores = np.array([values[:, rows] @ row_scores[rows] for rows in folds], np.float64)
    del weighted

    def solve(held_out_fold: int, sweeps: int) -> Floats:
        """Return the (p, K) coefficients from the other folds. The sampler sees terms and y with unit variance."""
        used = np.arange(_FOLDS) != held_out_fold
        gram = grams[used].sum(axis=0)
        total_information = information.sum() * used.mean()
        scale = np.sqrt(total_information / np.maximum(gram.diagonal(), 1e-6 * total_information))
        mean = _gibbs_posterior_mean(
            gram * scale * scale[:, None] / total_information,
            np.ascontiguousarray(scores[used].sum(axis=0).T * scale),
            total_information * eigenvalues,
            n * used.mean(),
            arm_directions,
            log_priors.astype(np.float64),
            tempering.astype(np.float64),
            slots,
            sweeps,
            rng,
        )
        return np.asarray(noise_sd * (axes @ mean * scale).T)

    held_out = np.concatenate(
        [values[:, rows].T @ solve(fold, _SWEEPS).astype(np.float32) for fold, rows in enumerate(folds)]
    )
    coefficients = solve(_NO_FOLD, 3 * _SWEEPS)
    effect_sizes = np.abs(coefficients).max(axis=1) * np.sqrt(variances)
    kept = effect_sizes > _NEGLIGIBLE * effect_sizes.max()
    linear = Linear(coefficients[kept], -centre[kept] @ coefficients[kept])
    return Fitted(Sparse(terms[kept, ::2], terms[kept, 1::2], linear), held_out.astype(np.float64))


@inner
def _draw_from_log_odds(odds: Floats, rng: np.random.Generator) -> int:
    """Overwrite log-odds with their probabilities, and draw an index. Odds under e⁻¹⁴ of the largest become 0."""
    largest = odds.max()
    total = 0.0
    for j in range(len(odds)):
        odds[j] = np.exp(odds[j] - largest) if odds[j] > largest - 14 else 0.0
        total += odds[j]
    for j in range(len(odds)):
        odds[j] /= total
    return draw_slot(odds, rng)


@compiled
def _gibbs_posterior_mean(
    gram: Floats,
    scores: Floats,
    information: Floats,
    n: float,
    arm_directions: Floats,
    log_priors: Floats,
    tempering: Floats,
    slots: int,
    sweeps: int,
    rng: np.random.Generator,
) -> Floats:
    """Return the (R, p) posterior mean of p terms' coefficients in R components, for n rows of a y with unit variance.

    `gram` (p, p) is the terms' correlation matrix, `scores` (R, p) holds their inner products with y, and
    `information` (R,) is each component's total. `arm_directions` (K, R) expresses each arm in the components, and has
    no rows if single-arm terms are not allowed. `tempering` (p,) multiplies each term's gain in log-likelihood.

    A slot has (K + 1) p + 1 choices. Choice j is term j on every arm, choice (a + 1) p + j is term j on arm a alone,
    and the last is to stay empty. A single-arm coefficient has twice the prior variance of the others.
    """
    n_components, p = scores.shape
    n_arms = len(arm_directions)
    residual_scores = scores.copy()  # the scores of y minus the terms in the slots
    mean = np.zeros((n_components, p))
    slot_terms = np.full(slots, _EMPTY)
    coefficients = np.zeros((slots, n_components))
    slot_sds = np.zeros(slots, np.int64)  # indices into _PRIOR_SDS
    choices = np.empty((n_arms + 1) * p + 1)  # each choice's log-odds, and then its probability
    arm_scores = np.zeros((n_arms, p))  # the residual scores along each arm's direction
    sd_log_odds = np.empty(len(_PRIOR_SDS))
    precision = np.empty(n_components + n_arms)  # posterior precision × noise, by component and then by arm
    noise = 1.0
    for sweep in range(sweeps):
        for slot in range(slots):
            # Take the slot's term out of the fit. If it has none, redraw its prior sd uniformly.
            if slot_terms[slot] >= 0:
                for k in range(n_components):
                    for j in range(p):
                        residual_scores[k, j] += (
                            information[k] * coefficients[slot, k] * gram[slot_terms[slot], j]
                        )
            else:
                slot_sds[slot] = int(rng.random() * len(_PRIOR_SDS))
            slot_terms[slot] = _EMPTY
            variance = _PRIOR_SDS[slot_sds[slot]] ** 2
            n_filled = 0
            for other in range(slots):
                n_filled += slot_terms[other] >= 0

            # Each choice's log-odds against an empty slot are its log Bayes factor plus its prior log-odds.
            # The number of terms has a geometric prior.
            log_odds_filled = np.log(_ODDS_OF_ONE_MORE * (n_filled + 1) / (slots - n_filled))
            base = log_odds_filled + (np.log(1 - _SINGLE_ARM_SHARE) if n_arms else 0.0)
            choices[:] = 0
            for k in range(n_components):
                precision[k] = information[k] + noise / variance
                base -= 0.5 * np.log(precision[k] * variance / noise)
                for j in range(p):
                    choices[j] += residual_scores[k, j] ** 2 * (0.5 / (noise * precision[k]))
            for j in range(p):
                choices[j] = tempering[j] * choices[j] + base + log_priors[j]
            for a in range(n_arms):
                arm_precision = noise / (2 * variance)
                arm_scores[a] = 0
                for k in range(n_components):
                    arm_precision += information[k] * arm_directions[a, k] ** 2
                    for j in range(p):
                        arm_scores[a, j] += arm_directions[a, k] * residual_scores[k, j]
                precision[n_components + a] = arm_precision
                base = (
                    log_odds_filled
                    + np.log(_SINGLE_ARM_SHARE / n_arms)
                    - 0.5 * np.log(arm_precision * 2 * variance / noise)
                )
                for j in range(p):
                    gain = tempering[j] * arm_scores[a, j] ** 2 * (0.5 / (noise * arm_precision))
                    choices[(a + 1) * p + j] = gain + base + log_priors[j]
            choice = _draw_from_log_odds(choices, rng)

            # Average over all the slot's choices (Rao-Blackwellisation), which is far less noisy than using the draw.
            if sweep >= _WARM_UP:
                for c in range(len(choices) - 1):
                    if choices[c] > 0:
                        a, j = c // p - 1, c % p
                        for k in range(n_components):
                            if a < 0:
                                expected = residual_scores[k, j] / precision[k]
                            else:
                                expected = (
                                    arm_directions[a, k] * arm_scores[a, j] / precision[n_components + a]
                                )
                            mean[k, j] += choices[c] * expected / (sweeps - _WARM_UP)
            if choice == len(choices) - 1:
                continue

            # Fill the slot: draw the chosen term's coefficients, and then their prior sd.
            a, term = choice // p - 1, choice % p
            slot_terms[slot] = term
            if a < 0:
                n_coefficients = n_components
                sum_of_squares = 0.0
                for k in range(n_components):
                    expected = residual_scores[k, term] / precision[k]
                    coefficients[slot, k] = expected + rng.standard_normal() * np.sqrt(noise / precision[k])
                    sum_of_squares += coefficients[slot, k] ** 2
            else:
                arm_precision = precision[n_components + a]
                expected = arm_scores[a, term] / arm_precision
                coefficient = expected + rng.standard_normal() * np.sqrt(noise / arm_precision)
                n_coefficients = 1
                sum_of_squares = coefficient**2 / 2
                for k in range(n_components):
                    coefficients[slot, k] = coefficient * arm_directions[a, k]
            for k in range(n_components):
                for j in range(p):
                    residual_scores[k, j] -= information[k] * coefficients[slot, k] * gram[term, j]
            for s in range(len(_PRIOR_SDS)):
                sd = _PRIOR_SDS[s]
                sd_log_odds[s] = -n_coefficients * np.log(sd) - sum_of_squares / (2 * sd**2)
            slot_sds[slot] = _draw_from_log_odds(sd_log_odds, rng)

        # The noise variance is not sampled. It is set to the share of y's variance that the slots leave unexplained.
        explained = 0.0
        for slot in range(slots):
            term = slot_terms[slot]
            if term >= 0:
                for k in range(n_components):
                    explained += coefficients[slot, k] * (scores[k, term] + residual_scores[k, term])
        noise = min(max(1 - explained / n, 0.02), 1.0)
    return mean
