"""From a log to the task of learning effects: what is left of each reward once its row's own level is known."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.learn.regression import Fitted, RegressionTask
from cbandit.learn.scaling import NormalScores
from cbandit.learn.shrinkage import shrinkage_factors
from cbandit.learn.stacking import Stack
from cbandit.learn.tails import huberised, steadied, tail_size, tamed
from cbandit.models.uplift.logging_policy import fit_logger
from cbandit.models.uplift.main_effect import fit_main_effect
from cbandit.models.uplift.rows import Rows

MOST_ROWS = 200_000
_MOST_VALUES = 30_000_000  # rows × (features + 3 × arms)
_LEAST_PENALTY = 0.01  # in rows. It bounds the level of an arm about which the log says next to nothing
_FEWEST_TO_POOL = 4  # arms. With fewer, shrinking their levels together does not pay (Stein)


class Residuals(NamedTuple):
    """reward = origin + unit × (main effect + (e_a - q) · levels + task.y), but for tails that are cut."""

    rows: Rows  # those that are learned from, shuffled
    counts: Floats  # (n,): how many of the log's rows each stands for
    inputs: NormalScores
    origin: float
    unit: float
    main: Fitted[Stack]
    levels: Floats  # (K,)
    task: RegressionTask
    tail: int  # see `tail_size`


def residuals(rows: Rows, rng: np.random.Generator) -> Residuals:
    """Take the main effect and the arms' levels out of the rewards."""
    rows, counts = _sample(_opened(rows), rng)
    inputs = NormalScores.fit(rows.contexts)
    z, tail, origin = (
        inputs(rows.contexts),
        tail_size(rows.rewards, rows.arms),
        float(np.median(rows.rewards)),
    )
    q, w = fit_logger(rows, z, rng)
    w = counts * np.minimum(w, np.sqrt(rows.size))  # truncated as by Ionides (2008)
    # Each arm's cost is taken out first, or it could pass for the extent of the rewards.
    medians = np.zeros(rows.n_arms)
    for arm in np.unique(rows.arms):
        medians[arm] = np.median(rows.rewards[rows.arms == arm])
    tame = medians[rows.arms] + tamed(rows.rewards - medians[rows.arms], tail) - origin
    unit = float(np.abs(tame).mean()) or 1.0
    task = RegressionTask(z, rows.arms, q, tame / unit, w / w.mean())

    levels = fit_levels(task.with_target(task.y - np.average(task.y, weights=w)))
    main = fit_main_effect(z, task.y - task.design @ levels, task.w, rng)
    left = (rows.rewards - origin) / unit - task.design @ levels - main.held_out[:, 0]
    if (steady := huberised(left, tail)) is not None:
        before = main.held_out[:, 0]
        main = fit_main_effect(z, before + steady, task.w, rng)
        left += before - main.held_out[:, 0]

    y = steadied(left, rows.arms, tail) + task.design @ levels
    levels = fit_levels(task.with_target(y))
    return Residuals(
        rows, counts, inputs, origin, unit, main, levels, replace(task, y=y - task.design @ levels), tail
    )


def fit_levels(task: RegressionTask) -> Floats:
    """(K,): the constant g that fits best. Among many arms it is shrunk, so that a rare arm's luck does not win."""
    strengths, axes = np.linalg.eigh((task.design.T * task.w) @ task.design)
    strengths, axes = strengths[kept := strengths > 1e-6], axes[:, kept]
    scores = (task.w * task.y) @ task.design @ axes
    levels = np.asarray(axes @ (scores / (strengths + _LEAST_PENALTY)))
    if len(strengths) + 1 < _FEWEST_TO_POOL:
        return levels
    noise = max(task.noise(task.y - task.design @ levels), task.noise(task.y) / len(task))
    priors = noise / np.geomspace(_LEAST_PENALTY, 10 * np.median(strengths) + _LEAST_PENALTY, 40)
    estimates = scores / strengths
    flat_in_spread = np.sqrt(priors)
    factors = shrinkage_factors(estimates, noise / strengths, priors, flat_in_spread)
    return np.asarray(axes @ (factors * estimates))


def _opened(rows: Rows) -> Rows:
    """The logged arm was open, and an arm that was certain was the only one."""
    taken = np.eye(rows.n_arms, dtype=bool)[rows.arms]
    return rows._replace(offered=taken | (rows.offered & ~(rows.propensities >= 1)[:, None]))


def most_rows(n_features: int, n_arms: int) -> int:
    return min(MOST_ROWS, _MOST_VALUES // (n_features + 3 * n_arms))


def _sample(rows: Rows, rng: np.random.Generator) -> tuple[Rows, Floats]:
    """Of a long log, a sample that favours rare arms and unusual rewards, with the inverse of each row's chance."""
    most = most_rows(rows.contexts.shape[1], rows.n_arms)
    chances = np.ones(rows.size)
    if rows.size > most:
        unusual, rare = np.abs(rows.rewards - np.median(rows.rewards)), 1 / rows.propensities
        unusual = tamed(unusual, tail_size(rows.rewards, rows.arms))
        if not np.isnan(rare).any():  # or else the sample must show the logger as it was
            chances += unusual / (unusual.mean() or 1.0)
            chances *= np.sqrt(rare)
        for _ in range(5):
            chances = np.minimum(chances * (most / chances.sum()), 1)
    kept = rng.permutation(np.flatnonzero(rng.random(rows.size) < chances))
    return rows.take(kept), 1 / chances[kept]
