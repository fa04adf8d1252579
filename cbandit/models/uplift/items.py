"""Learns the `uplift` model where the arms are items, which it knows by their features and their ids.

For a context x and an item with features a,

    reward = main(x) + x W a + pairs(x, a) + the id's level + the id's slopes · x,

where `pairs` is a stack of experts, and only ids with many rows have slopes. Each part is shrunk or weighted by how
well it predicts rows that it has not seen. An item that is not in the log gets the first three parts.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.features import NUMBERS, Layout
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
from cbandit.learn.tails import clip_outliers, tail_size
from cbandit.models.items.keys import NO_KEY, keys_of, with_flags
from cbandit.models.uplift.main_effect import fit_main_effect
from cbandit.models.uplift.residuals import MOST_ROWS
from cbandit.models.uplift.rows import ItemRows

_SLOTS = 12  # the most terms in each sparse regression
_TREES = 24
_MOST_PRODUCTS = 600  # if x ⊗ a would have more entries, x and a are first reduced to principal components
_MOST_VALUES = 30_000_000  # a log with more rows × columns than this, products included, is sampled
_ROWS_FOR_SLOPES = 40  # an id with fewer rows gets no slopes
_MOST_IDS_WITH_SLOPES = 200
_PRIOR_ROWS = np.logspace(-1, 4, 16)  # the candidates for how many rows the prior on an id's level is worth
_PAIRS_AT_ONCE = 1 << 15  # the pairs of context and option in one batch of predictions


class ItemUplift(NamedTuple):
    """A fitted `uplift` model for items. It predicts origin + unit × the sum above."""

    contexts: NormalScores  # scales the contexts
    options: Annotated[NormalScores, Sizes(d="m")]  # scales the items' features
    origin: float
    unit: float
    main: Annotated[Stack, Sizes(K=1)]
    products: Annotated[Floats, Shape("d", "m")]  # W
    pairs: Annotated[Stack, Sizes(d="d + m", K=1)]
    keys: Annotated[Ints, Shape("ids")]  # the hashes of the log's ids, sorted
    levels: Annotated[Floats, Shape("ids")]  # each id's constant effect
    # Each id's row of `slopes`. The last row is all 0, and is shared by the ids that have no slopes.
    sloped: Annotated[Ints, Shape("ids"), Within(0, "sloped")]
    slopes: Annotated[Floats, Shape("sloped", "d")]

    def predict(self, contexts: Floats, options: Floats, keys: Ints) -> Floats:
        """Return (n, width) expected rewards, for (n, d) contexts, (n, width, m) options and their (n, width) keys."""
        n, width, m = options.shape
        z = self.contexts(contexts)
        a = self.options(options.reshape(n * width, m))
        g = self.main(z, contexts) + np.einsum("nm,nwm->nw", z @ self.products, a.reshape(options.shape))
        g += self.pairs(np.hstack([np.repeat(z, width, axis=0), a])).reshape(n, width)
        ids = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        is_known = self.keys[ids] == keys
        id_effects = self.levels[ids] + np.take_along_axis(z @ self.slopes.T, self.sloped[ids], axis=1)
        return np.asarray(self.origin + self.unit * (g + id_effects * is_known))

    def main_effect(self, contexts: Floats) -> Floats:
        """Return the (n,) part of the expected reward that does not depend on the item."""
        return np.asarray(self.origin + self.unit * self.main(self.contexts(contexts), contexts)[:, 0])

    def without_rows(self, rows: ItemRows) -> ItemUplift:
        """Return nearly the same model with no training row in it, by moving its kernels' centres to averages."""
        d = rows.contexts.shape[1]
        pairs = np.hstack([self.contexts(rows.contexts), self.options(rows.options)])
        averages = group_averages(pairs).astype(np.float32)
        main = self.main.without_rows(averages[:, :d], pairs[:, :d])
        return self._replace(main=main, pairs=self.pairs.without_rows(averages, pairs))

    def check(self) -> None:
        require(len(self.keys))


def learn_item_uplift(
    rows: ItemRows,
    rng: np.random.Generator,
    thorough: bool = True,
    layout: Layout = NUMBERS,
    item_layout: Layout = NUMBERS,
) -> ItemUplift:
    """Fit the model's parts in turn, each to the held-out residuals of those before it.

    Unless `thorough`, `pairs` is only a linear model, which predicts far more quickly.
    """
    d, m = rows.contexts.shape[1], rows.options.shape[1]
    limit = min(MOST_ROWS, _MOST_VALUES // (d + m + min(d * m, _MOST_PRODUCTS) + 1))
    rows = rows.take(rng.permutation(rows.size)[:limit])
    contexts = NormalScores.fit(rows.contexts, layout)
    options = NormalScores.fit(rows.options, item_layout)
    z = contexts(rows.contexts)
    a = options(rows.options)
    w = _importance_weights(rows.propensities)
    if rows.relevance is not None:
        w *= rows.relevance / np.mean(w * rows.relevance)
    origin = float(np.median(rows.rewards))
    y = clip_outliers(rows.rewards - origin, tail_size(rows.rewards, np.zeros(len(w), np.int64)))
    unit = float(np.abs(y).mean()) or 1.0
    main = fit_main_effect(z, y / unit, w, rng, layout.codes(rows.contexts))
    residuals = y / unit - main.held_out[:, 0]

    products = np.zeros((d, m))
    pairs = constant(np.zeros(1))
    if len(y) >= FEWEST_ROWS and np.ptp(residuals) and np.ptp(a, axis=0).any():
        task = RegressionTask.plain(np.hstack([z, a]), residuals, w)
        products, pairs, held_out = _fit_feature_effects(task, d, rng, thorough)
        residuals = residuals - held_out
    keys, ids = np.unique(rows.keys, return_inverse=True)
    levels, held_out = _fit_id_levels(ids, residuals, w)
    slope_rows, slopes, intercepts = _fit_id_slopes(z, ids, residuals - held_out, w)
    levels += intercepts[slope_rows]
    return ItemUplift(
        contexts, options, origin, unit, main.fitted, products, pairs, keys, levels, slope_rows, slopes
    )


def _importance_weights(propensities: Floats) -> Floats:
    """Return flattened inverse propensity weights (Shimodaira 2000), with a mean of 1.

    The weights 1 / p are normalised and truncated at √n. They are then raised to a power, which is lowered from 1 to
    as little as 1/4 until the effective sample size is over n / 4. A row with no propensity gets the mean weight.
    """
    known = ~np.isnan(propensities)
    weights = np.ones(len(propensities))
    if known.any():
        weights[known] = 1 / propensities[known] / np.mean(1 / propensities[known])
    for power in (1, 0.75, 0.5, 0.25):
        w = np.minimum(weights, np.sqrt(len(weights))) ** power
        if w.mean() ** 2 > np.square(w).mean() / 4:
            break
    return np.asarray(w / w.mean())


def _principal_axes(z: Singles, most: int) -> Singles:
    """Return z's `most` leading principal axes as columns, or the identity if z has no more columns than that."""
    if z.shape[1] <= most:
        return np.eye(z.shape[1], dtype=np.float32)
    return np.asarray(np.linalg.eigh(np.cov(z.T))[1][:, -most:], np.float32)


def _fit_feature_effects(
    task: RegressionTask, d: int, rng: np.random.Generator, thorough: bool
) -> tuple[Floats, Stack, Floats]:
    """Fit x W a + pairs(x, a). Returns W, the stack `pairs`, and the (n,) held-out predictions of their sum.

    The task's first d columns are the context, and the rest are the item's features.
    """
    z, a = np.split(task.z, [d], axis=1)
    a_axes = _principal_axes(a, max(_MOST_PRODUCTS // max(d, 1), int(_MOST_PRODUCTS**0.5)))
    z_axes = _principal_axes(z, _MOST_PRODUCTS // a_axes.shape[1])
    linear = joint_ridge(task, task.z)
    rest = task.with_target(task.y - linear.held_out[:, 0])
    bilinear = None
    if np.ptp(z, axis=0).any():
        bilinear = joint_ridge(rest, ((z @ z_axes)[:, :, None] * (a @ a_axes)[:, None]).reshape(len(z), -1))
        rest = rest.with_target(rest.y - bilinear.held_out[:, 0])
    experts: list[Fitted[Any]] = [linear]
    if thorough:
        experts += [fit_sparse(task, rng, _SLOTS), fit_sparse(rest, rng, _SLOTS)]
        experts += [fit_kernel_ridge(rest, joint_ridge, rng), fit_forest(rest, rng, _TREES)]
    weights = best_weights(task, experts if bilinear is None else [*experts, bilinear])
    pairs, held_out = stacked(task, experts, weights[: len(experts)], np.zeros(1))
    if bilinear is None:
        return np.zeros((d, a.shape[1])), pairs, held_out[:, 0]
    # The bilinear expert reads the products and not (x, a), so it is kept outside the stack, but for its intercept.
    weight = weights[-1]
    products = z_axes @ bilinear.fitted.slopes.reshape(z_axes.shape[1], -1) @ a_axes.T
    pairs = pairs._replace(levels=weight * bilinear.fitted.intercepts)
    return weight * products, pairs, held_out[:, 0] + weight * bilinear.held_out[:, 0]


def _fit_id_levels(ids: Ints, y: Floats, w: Floats) -> tuple[Floats, Floats]:
    """Return each id's mean of y, shrunk towards 0, and each row's leave-one-out value of it.

    The shrinkage is averaged over the prior's strength, in proportion to its marginal likelihood.
    """
    sum_w = np.bincount(ids, w)
    sum_wy = np.bincount(ids, w * y)
    effective_rows = sum_w**2 / np.bincount(ids, w**2)
    noise = float(np.average(y**2, weights=w)) or 1.0
    factors = shrinkage_factors(sum_wy / sum_w, noise / effective_rows, noise / _PRIOR_ROWS)
    total_weight = sum_w / factors  # of the id's rows and its prior together
    return sum_wy / total_weight, (sum_wy[ids] - w * y) / np.maximum(total_weight[ids] - w, 1e-9)


def _fit_id_slopes(z: Singles, ids: Ints, y: Floats, w: Floats) -> tuple[Ints, Floats, Floats]:
    """Fit a ridge regression of y on the context for each of the commonest ids.

    Returns each id's row in the other two arrays, the slopes, and the intercepts. The other ids share a last row of 0.
    """
    counts = np.bincount(ids)
    n_common = min(int((counts >= _ROWS_FOR_SLOPES).sum()), _MOST_IDS_WITH_SLOPES)
    common_ids = np.argsort(-counts, kind="stable")[:n_common]
    slope_rows = np.full(len(counts), n_common)
    slope_rows[common_ids] = np.arange(n_common)
    slopes = np.zeros((n_common + 1, z.shape[1]))
    intercepts = np.zeros(n_common + 1)
    used = slope_rows[ids] < n_common
    if used.any() and np.ptp(z[used], axis=0).any() and np.ptp(y[used]):
        q = np.zeros((used.sum(), n_common))
        task = RegressionTask(z[used], slope_rows[ids[used]], q, y[used], w[used])
        ridge = ridge_by_arm(task, task.z)
        (weight,) = best_weights(task, [ridge])
        slopes[:-1] = weight * ridge.fitted.slopes.T
        intercepts[:-1] = weight * ridge.fitted.intercepts
    return slope_rows, slopes, intercepts


def expected_rewards(fit: ItemUplift, offers: Offers, flagged: Ints) -> Floats:
    """Predict the reward of each offered item, (n, width). The values in empty slots are meaningless.

    `flagged` holds the keys of the ids that had a one-hot feature in training.
    """
    mean = np.empty((len(offers), offers.width))
    step = _PAIRS_AT_ONCE // offers.width + 1
    for start in range(0, len(offers), step):
        batch = offers[start : start + step]
        keys = np.where(batch.arms == NO_ARM, NO_KEY, keys_of(batch.catalogue)[batch.arms])
        mean[start : start + step] = fit.predict(batch.contexts, with_flags(batch, flagged), keys)
    return mean
