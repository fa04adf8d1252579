"""Adjusts the nuisance models for factors: categorical columns with many levels, such as a store's id or the day."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from cbandit.core.arrays import Bools, Floats, Ints

_SWEEPS = 12  # of backfitting. With a single factor, one sweep is exact


def fixed_effects(factors: Sequence[Ints], values: Floats, counts: Floats, train: Bools) -> Floats:
    """Fit an additive effect of each factor's levels to each column of `values`, by backfitting.

    `values` is (training rows, m), and `counts` weights the rows. Returns the sum of the effects for every row, (n, m).
    The effects are not shrunk, since that would leave part of a confounder's influence in the residuals, as bias.
    """
    fitted = np.zeros((len(train), values.shape[1]))
    averagers = []  # for each factor, the matrix that takes the weighted mean of each level's training rows
    for levels in factors:
        sizes = np.bincount(levels[train], counts[train], minlength=levels.max() + 1)
        entries = (counts[train] / sizes[levels[train]], (levels[train], np.arange(len(values))))
        averagers.append(sparse.csr_array(entries, shape=(len(sizes), len(values))))
    for _ in range(_SWEEPS if len(factors) > 1 else 1):
        for levels, averager in zip(factors, averagers, strict=True):
            fitted += np.asarray(averager @ (values - fitted[train]))[levels]
    return fitted


def others_in_group(residuals: Floats, groups: Ints, counts: Floats, shrink: bool) -> Floats:
    """Predict each row's residual from the other rows of its group, or as 0 if there are none.

    The prediction is their mean. With `shrink` it is the posterior mean of a random effect for the group, whose
    variance is estimated by one-way analysis of variance.
    """
    sizes = np.bincount(groups, counts)
    totals = np.bincount(groups, counts * residuals)
    rows_worth = 0.0  # how many rows the prior of the group's effect is worth
    if shrink:
        within = float(counts @ (residuals - (totals / sizes)[groups]) ** 2) / max(
            counts.sum() - len(sizes), 1
        )
        between = float(np.average(residuals**2, weights=counts)) - within
        rows_worth = within / between if between > 0 else np.inf
    others = sizes[groups] - counts
    return np.asarray(
        (totals[groups] - counts * residuals) / np.where(others > 0, others + rows_worth, np.inf)
    )


def encode_by_arm_shares(
    levels: Ints, actions: Ints, n_arms: int, counts: Floats, folds: Ints, train: Bools
) -> Floats:
    """Target-encode a factor for a classifier of the actions.

    Returns log(each arm's share in the row's level / its share overall), (n, K). A level's shares are counted in the
    training rows outside the row's fold, so that they do not reveal its action. They are smoothed by adding two rows'
    worth of the overall shares.
    """
    overall = (np.bincount(actions[train], counts[train], n_arms) + 1) / (counts[train].sum() + n_arms)
    log_ratios = np.empty((len(levels), n_arms))
    for fold in np.unique(folds):
        in_fold = folds == fold
        others = train & ~in_fold
        table = np.bincount(
            levels[others] * n_arms + actions[others], counts[others], (levels.max() + 1) * n_arms
        )
        smoothed = table.reshape(-1, n_arms)[levels[in_fold]] + 2 * overall
        log_ratios[in_fold] = np.log(smoothed / smoothed.sum(axis=1, keepdims=True) / overall)
    return log_ratios
