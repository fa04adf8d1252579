"""A sum of a few simple terms, averaged over which terms they are.

The prior is that of a sum of single effects (Wang et al. 2020): each of some slots is empty, or holds one term
of the dictionary. A term acts on every arm in its own way, or on one arm alone. Gibbs sampling redraws a slot
at a time, from sums that are taken over the rows once.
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
_SWEEPS, _WARM_UP = 60, 10
_SIZES = 0.02 * 2.0 ** np.arange(7)  # a term's prior standard deviation, in those of y
_MOST_LONE_ARMS = 16
_NEGLIGIBLE = 1e-3  # of the largest term
_LONE_SHARE = 0.5  # the prior probability that a term acts on one arm alone
_ONE_MORE = 0.7  # the prior odds of each further term


class Sparse(NamedTuple):
    columns: Annotated[Ints, Shape("terms", 2), Within(0, "d")]  # each term is a product of two factors
    shapes: Annotated[Ints, Shape("terms", 2), Within(0, N_SHAPES)]
    sizes: Annotated[Linear, Sizes(d="terms")]

    def __call__(self, z: Singles) -> Floats:
        terms = np.stack([self.columns, self.shapes], axis=2).reshape(-1, 4)
        return self.sizes(evaluate(terms, z).T)


def fit_sparse(task: RegressionTask, rng: np.random.Generator, slots: int) -> Fitted[Sparse]:
    singles = single_terms(task)
    products = product_terms(task, singles)
    terms, priors = np.vstack([singles.terms, products.terms]), np.append(singles.priors, products.priors)
    values, information, n = evaluate(terms, task.z), task.information, len(task)
    share = (information / information.sum()).astype(np.float32)
    centre = values @ share
    values -= centre[:, None]
    squares = np.square(values)
    spread, unit = squares @ share, np.sqrt(task.noise(task.y))
    # A term that lives where rewards are noisy must show more evidence.
    noise = squares @ (share * task.w * (task.y / unit) ** 2).astype(np.float32) / np.maximum(spread, 1e-9)
    log_priors, trust = np.where(spread > 1e-6, np.log(priors), -np.inf), 1 / np.maximum(noise, 1.0)
    del squares

    strengths, axes = task.components
    lone = axes if 2 <= len(strengths) <= _MOST_LONE_ARMS else axes[:0]
    pull = ((task.design @ axes) * (task.w * task.y / unit)[:, None]).astype(np.float32)

    folds = [slice(n * fold // _FOLDS, n * (fold + 1) // _FOLDS) for fold in range(_FOLDS)]
    rooted = [values[:, rows] * np.sqrt(information[rows], dtype=np.float32) for rows in folds]
    grams = np.array([part @ part.T for part in rooted], np.float64)
    scores = np.array([values[:, rows] @ pull[rows] for rows in folds], np.float64)
    del rooted

    def solve(left_out: int, sweeps: int) -> Floats:
        used = np.arange(_FOLDS) != left_out
        gram, weight = grams[used].sum(axis=0), information.sum() * used.mean()
        scale = np.sqrt(weight / np.maximum(gram.diagonal(), 1e-6 * weight))
        score = np.ascontiguousarray(scores[used].sum(axis=0).T * scale)
        mean = _sample(
            gram * scale * scale[:, None] / weight,
            score,
            weight * strengths,
            n * used.mean(),
            lone,
            log_priors.astype(np.float64),
            trust.astype(np.float64),
            slots,
            sweeps,
            rng,
        )
        return np.asarray(unit * (axes @ mean * scale).T)

    held_out = np.concatenate(
        [values[:, rows].T @ solve(fold, _SWEEPS).astype(np.float32) for fold, rows in enumerate(folds)]
    )
    sizes = solve(-1, 3 * _SWEEPS)
    reach = np.abs(sizes).max(axis=1) * np.sqrt(spread)
    kept = reach > _NEGLIGIBLE * reach.max()
    return Fitted(
        Sparse(terms[kept, ::2], terms[kept, 1::2], Linear(sizes[kept], -centre[kept] @ sizes[kept])),
        held_out.astype(np.float64),
    )


@inner
def _pick(chances: Floats, rng: np.random.Generator) -> int:
    """Turn log-odds into probabilities, in place, and draw one."""
    top, total = chances.max(), 0.0
    for j in range(len(chances)):
        chances[j] = np.exp(chances[j] - top) if chances[j] > top - 14 else 0.0
        total += chances[j]
    for j in range(len(chances)):
        chances[j] /= total
    return draw_slot(chances, rng)


@compiled
def _sample(
    gram: Floats,
    scores: Floats,
    strengths: Floats,
    n: float,
    lone: Floats,
    log_priors: Floats,
    trust: Floats,
    slots: int,
    sweeps: int,
    rng: np.random.Generator,
) -> Floats:
    """The posterior mean (R, p) of the terms' sizes, for a y with unit variance.

    `gram` (p, p) has a unit diagonal, `scores` is (R, p), `strengths` (R,) is each component's information, and
    `lone` (K, R) has the direction of each arm alone.
    """
    n_parts, p = scores.shape
    n_lone = len(lone)
    left, mean = scores.copy(), np.zeros((n_parts, p))  # `left` is the scores of what the slots leave over
    held, drawn, size_of = np.full(slots, -1), np.zeros((slots, n_parts)), np.zeros(slots, np.int64)
    chances, along, by_size = np.empty((n_lone + 1) * p + 1), np.zeros((n_lone, p)), np.empty(len(_SIZES))
    precision, noise = np.empty(n_parts + n_lone), 1.0
    for sweep in range(sweeps):
        for slot in range(slots):
            if held[slot] >= 0:
                for k in range(n_parts):
                    for j in range(p):
                        left[k, j] += strengths[k] * drawn[slot, k] * gram[held[slot], j]
            else:
                size_of[slot] = int(rng.random() * len(_SIZES))
            held[slot], filled, variance = -1, 0, _SIZES[size_of[slot]] ** 2
            for other in range(slots):
                filled += held[other] >= 0

            # Each choice's Bayes factor against an empty slot. The number of terms has a geometric prior.
            odds = np.log(_ONE_MORE * (filled + 1) / (slots - filled))
            base = odds + (np.log(1 - _LONE_SHARE) if n_lone else 0.0)
            chances[:] = 0
            for k in range(n_parts):
                precision[k] = strengths[k] + noise / variance
                base -= 0.5 * np.log(precision[k] * variance / noise)
                for j in range(p):
                    chances[j] += left[k, j] ** 2 * (0.5 / (noise * precision[k]))
            for j in range(p):
                chances[j] = trust[j] * chances[j] + base + log_priors[j]
            for a in range(n_lone):
                own = noise / (2 * variance)
                along[a] = 0
                for k in range(n_parts):
                    own += strengths[k] * lone[a, k] ** 2
                    for j in range(p):
                        along[a, j] += lone[a, k] * left[k, j]
                precision[n_parts + a] = own
                base = odds + np.log(_LONE_SHARE / n_lone) - 0.5 * np.log(own * 2 * variance / noise)
                for j in range(p):
                    chances[(a + 1) * p + j] = (
                        trust[j] * along[a, j] ** 2 * (0.5 / (noise * own)) + base + log_priors[j]
                    )
            choice = _pick(chances, rng)

            # The mean over this slot's choices is far steadier than the draw.
            for each in range(len(chances) - 1 if sweep >= _WARM_UP else 0):
                if chances[each] > 0:
                    a, j = each // p - 1, each % p
                    for k in range(n_parts):
                        size = (
                            left[k, j] / precision[k]
                            if a < 0
                            else lone[a, k] * along[a, j] / precision[n_parts + a]
                        )
                        mean[k, j] += chances[each] * size / (sweeps - _WARM_UP)
            if choice == len(chances) - 1:
                continue

            a, term = choice // p - 1, choice % p
            held[slot], square, count = term, 0.0, n_parts
            if a < 0:
                for k in range(n_parts):
                    drawn[slot, k] = left[k, term] / precision[k] + rng.standard_normal() * np.sqrt(
                        noise / precision[k]
                    )
                    square += drawn[slot, k] ** 2
            else:
                own = precision[n_parts + a]
                size = along[a, term] / own + rng.standard_normal() * np.sqrt(noise / own)
                square, count = size**2 / 2, 1
                for k in range(n_parts):
                    drawn[slot, k] = size * lone[a, k]
            for k in range(n_parts):
                for j in range(p):
                    left[k, j] -= strengths[k] * drawn[slot, k] * gram[term, j]
            for each in range(len(_SIZES)):
                by_size[each] = -count * np.log(_SIZES[each]) - square / (2 * _SIZES[each] ** 2)
            size_of[slot] = _pick(by_size, rng)

        explained = 0.0
        for slot in range(slots):
            for k in range(n_parts if held[slot] >= 0 else 0):
                explained += drawn[slot, k] * (scores[k, held[slot]] + left[k, held[slot]])
        noise = min(max(1 - explained / n, 0.02), 1.0)
    return mean
