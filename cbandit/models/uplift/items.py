"""`uplift` where the arms are items: a main effect, and a stack of experts on pairs of context and option.

reward = main(x) + x W a + experts(x, a) + each id's own level and, where it has many rows, its own slopes.
Every part is weighted by how well it predicts rows that it has not seen. A new item has the parts that go by a.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.offers import NO_ARM, Offers
from cbandit.core.state import Shape, Sizes, Within, require
from cbandit.learn.forest import fit_forest
from cbandit.learn.nystrom import group_averages
from cbandit.learn.regression import Fitted, RegressionTask
from cbandit.learn.ridge import fit_kernel_ridge, joint_ridge, ridge_by_arm
from cbandit.learn.scaling import NormalScores
from cbandit.learn.shrinkage import shrinkage_factors
from cbandit.learn.sparse import fit_sparse
from cbandit.learn.stacking import FEWEST_ROWS, Stack, best_weights, constant, stacked
from cbandit.learn.tails import tail_size, tamed
from cbandit.models.items.keys import keys_of, with_flags
from cbandit.models.uplift.main_effect import fit_main_effect
from cbandit.models.uplift.residuals import MOST_ROWS
from cbandit.models.uplift.rows import ItemRows

_SLOTS, _TREES = 12, 24
_MOST_PRODUCTS, _MOST_VALUES = 600, 30_000_000
_ROWS_FOR_SLOPES, _MOST_SLOPED = 40, 200
_PRIOR_ROWS = np.logspace(-1, 4, 16)  # the candidates for how many rows an id's prior is worth
_PAIRS_AT_ONCE = 1 << 15


class ItemUplift(NamedTuple):
    contexts: NormalScores
    options: Annotated[NormalScores, Sizes(d="m")]
    origin: float
    unit: float
    main: Annotated[Stack, Sizes(K=1)]
    products: Annotated[Floats, Shape("d", "m")]  # W
    pairs: Annotated[Stack, Sizes(d="d + m", K=1)]
    keys: Annotated[Ints, Shape("ids")]  # in order
    levels: Annotated[Floats, Shape("ids")]
    sloped: Annotated[
        Ints, Shape("ids"), Within(0, "sloped")
    ]  # each id's row of `slopes`. The last row is 0, and is for the rest
    slopes: Annotated[Floats, Shape("sloped", "d")]

    def predict(self, contexts: Floats, options: Floats, keys: Ints) -> Floats:
        """(n, width), from (n, d) contexts, (n, width, m) options and their (n, width) keys."""
        z, (n, width, m) = self.contexts(contexts), options.shape
        a = self.options(options.reshape(n * width, m))
        g = self.main(z) + np.einsum("nm,nwm->nw", z @ self.products, a.reshape(options.shape))
        g += self.pairs(np.hstack([np.repeat(z, width, axis=0), a])).reshape(n, width)
        places = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        own = self.levels[places] + np.take_along_axis(z @ self.slopes.T, self.sloped[places], axis=1)
        return np.asarray(self.origin + self.unit * (g + own * (self.keys[places] == keys)))

    def without_rows(self, rows: ItemRows) -> ItemUplift:
        pairs = np.hstack([self.contexts(rows.contexts), self.options(rows.options)])
        averages, d = group_averages(pairs).astype(np.float32), rows.contexts.shape[1]
        main = self.main.without_rows(averages[:, :d], pairs[:, :d])
        return self._replace(main=main, pairs=self.pairs.without_rows(averages, pairs))

    def check(self) -> None:
        require(len(self.keys))


def learn_item_uplift(rows: ItemRows, rng: np.random.Generator, thorough: bool = True) -> ItemUplift:
    """Unless it is `thorough`, it has no forest and no curves, and is far quicker to ask."""
    d, m = rows.contexts.shape[1], rows.options.shape[1]
    most = min(MOST_ROWS, _MOST_VALUES // (d + m + min(d * m, _MOST_PRODUCTS) + 1))
    rows = rows.take(rng.permutation(rows.size)[:most])
    contexts, options = NormalScores.fit(rows.contexts), NormalScores.fit(rows.options)
    z, a, w = contexts(rows.contexts), options(rows.options), _weights(rows.propensities)
    origin = float(np.median(rows.rewards))
    y = tamed(rows.rewards - origin, tail_size(rows.rewards, np.zeros(len(w), np.int64)))
    unit = float(np.abs(y).mean()) or 1.0
    main = fit_main_effect(z, y / unit, w, rng)
    left = y / unit - main.held_out[:, 0]

    products, pairs = np.zeros((d, m)), constant(np.zeros(1))
    if len(y) >= FEWEST_ROWS and np.ptp(left) and np.ptp(a, axis=0).any():
        products, pairs, held_out = _fit_features(
            RegressionTask.plain(np.hstack([z, a]), left, w), d, rng, thorough
        )
        left = left - held_out
    keys, ids = np.unique(rows.keys, return_inverse=True)
    levels, held_out = _fit_levels(ids, left, w)
    sloped, slopes, intercepts = _fit_slopes(z, ids, left - held_out, w)
    levels += intercepts[sloped]
    return ItemUplift(
        contexts, options, origin, unit, main.fitted, products, pairs, keys, levels, sloped, slopes
    )


def _weights(propensities: Floats) -> Floats:
    """1 / p, with a mean of 1, flattened until it leaves a quarter of the rows' worth (Shimodaira 2000)."""
    known, weights = ~np.isnan(propensities), np.ones(len(propensities))
    if known.any():
        weights[known] = 1 / propensities[known] / np.mean(1 / propensities[known])
    for power in (1, 0.75, 0.5, 0.25):
        w = np.minimum(weights, np.sqrt(len(weights))) ** power
        if w.mean() ** 2 > np.square(w).mean() / 4:
            break
    return np.asarray(w / w.mean())


def _axes(z: Singles, most: int) -> Singles:
    """(columns, at most `most`): the principal axes."""
    if z.shape[1] <= most:
        return np.eye(z.shape[1], dtype=np.float32)
    return np.asarray(np.linalg.eigh(np.cov(z.T))[1][:, -most:], np.float32)


def _fit_features(
    task: RegressionTask, d: int, rng: np.random.Generator, thorough: bool
) -> tuple[Floats, Stack, Floats]:
    """W, the other experts, and their held-out sum. The task's columns are the context's d, then the option's."""
    z, a = np.split(task.z, [d], axis=1)
    by_a = _axes(a, max(_MOST_PRODUCTS // max(d, 1), int(_MOST_PRODUCTS**0.5)))
    by_z = _axes(z, _MOST_PRODUCTS // by_a.shape[1])
    lines = joint_ridge(task, task.z)
    rest = task.with_target(task.y - lines.held_out[:, 0])
    linear, crossed = [lines], np.zeros((d, a.shape[1]))
    if np.ptp(z, axis=0).any():
        linear.append(joint_ridge(rest, ((z @ by_z)[:, :, None] * (a @ by_a)[:, None]).reshape(len(z), -1)))
        crossed = by_z @ linear[1].fitted.slopes.reshape(by_z.shape[1], -1) @ by_a.T
        rest = rest.with_target(rest.y - linear[1].held_out[:, 0])
    answers: list[Fitted[Any]] = [lines]
    if thorough:
        answers += [fit_sparse(task, rng, _SLOTS), fit_sparse(rest, rng, _SLOTS)]
        answers += [fit_kernel_ridge(rest, joint_ridge, rng), fit_forest(rest, rng, _TREES)]
    weights = best_weights(task, [*answers, *linear[1:]])
    share, level, held_out = 0.0, np.zeros(1), 0.0
    if len(linear) > 1:
        share = weights[-1]
        level, held_out = share * linear[1].fitted.intercepts, share * linear[1].held_out[:, 0]
    pairs = stacked(task, answers, weights[: len(answers)], np.zeros(1))
    return share * crossed, pairs.fitted._replace(levels=level), pairs.held_out[:, 0] + held_out


def _fit_levels(ids: Ints, y: Floats, w: Floats) -> tuple[Floats, Floats]:
    """Each id's shrunk mean, averaged over the prior's strength by its likelihood, and each row's without it."""
    mass, squares, sums = (np.bincount(ids, part) for part in (w, w**2, w * y))
    rows, noise = mass**2 / squares, float(np.average(y**2, weights=w)) or 1.0
    kept = shrinkage_factors(sums / mass, noise / rows, noise / _PRIOR_ROWS)
    total = mass / kept
    return sums / total, (sums[ids] - w * y) / np.maximum(total[ids] - w, 1e-9)


def _fit_slopes(z: Singles, ids: Ints, y: Floats, w: Floats) -> tuple[Ints, Floats, Floats]:
    """Each id's row, and the rows of slopes and intercepts, for how the commonest answer the context."""
    sizes = np.bincount(ids)
    common = np.argsort(-sizes, kind="stable")[: min((sizes >= _ROWS_FOR_SLOPES).sum(), _MOST_SLOPED)]
    sloped = np.full(len(sizes), len(common))
    sloped[common] = np.arange(len(common))
    slopes, intercepts = np.zeros((len(common) + 1, z.shape[1])), np.zeros(len(common) + 1)
    if (own := sloped[ids] < len(common)).any() and np.ptp(z[own], axis=0).any() and np.ptp(y[own]):
        task = RegressionTask(z[own], sloped[ids[own]], np.zeros((own.sum(), len(common))), y[own], w[own])
        answer = ridge_by_arm(task, task.z)
        (share,) = best_weights(task, [answer])
        slopes[:-1], intercepts[:-1] = share * answer.fitted.slopes.T, share * answer.fitted.intercepts
    return sloped, slopes, intercepts


def expected_rewards(fit: ItemUplift, offers: Offers, flagged: Ints) -> Floats:
    """(n, width). What an empty slot holds means nothing."""
    mean, step = np.empty((len(offers), offers.width)), _PAIRS_AT_ONCE // offers.width + 1
    for start in range(0, len(offers), step):
        part = offers[start : start + step]
        keys = np.where(part.arms == NO_ARM, 0, keys_of(part.catalogue)[part.arms])
        mean[start : start + step] = fit.predict(part.contexts, with_flags(part, flagged), keys)
    return mean
