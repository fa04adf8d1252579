"""Bayesian linear regression on a basis, with an effect for each id and a prior variance for each group.

The variances follow MacKay's fixed point for the marginal likelihood, v = |θ|² / (σ² γ), where γ is how many
of the group's weights the data determine. So a group that explains nothing fades, and costs no exploring.
Rewards with two values get a logistic link, by Laplace's approximation.
"""

from typing import Annotated, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack
from scipy.sparse import csr_array
from scipy.special import expit

from cbandit.core.arrays import Floats, Ints, Singles
from cbandit.core.state import Shape, require
from cbandit.learn.cholesky import factorise
from cbandit.learn.tails import reward_bounds
from cbandit.models.items.auto.bases import LEVEL, N_GROUPS, OPTION, Basis, Points
from cbandit.models.items.effects import (
    Effects,
    add_errors,
    effects_at,
    new_effects,
    prior_variance,
    with_capacity,
)

_USUAL = np.array(
    [10, 0.1, 0.01, 0.01, 0.3, 0.01, 0.1, 0.01, 0.1]
)  # each group's signal over the noise, a priori
_USUAL_WEIGHT = 0.2  # in determined weights
_STEPS = 3  # at each refit, which starts from the last one's variances
_FEWEST_CLIPPED = 30
_LONGEST_STEP = 2.0  # in log-odds. Newton's steps overshoot where the curvature is slight
_LEAST_CURVATURE = 1e-3


class Regression(NamedTuple):
    basis: Basis
    centre: Annotated[
        Singles, Shape("p")
    ]  # taken from the features, so that the level alone carries the mean
    weights: Annotated[Floats, Shape("p")]
    covariance: Annotated[Floats, Shape("p", "p")]  # over the noise's variance
    variances: Annotated[Floats, Shape(N_GROUPS)]
    noise: float  # its variance
    reach: float  # errors beyond this are drawn in to it. 0 for no bound
    effects: Effects
    logistic: bool

    def link(self, predictor: Floats) -> Floats:
        return expit(predictor) if self.logistic else predictor

    def check(self) -> None:
        require(len(self.basis.groups) == len(self.weights))

    def without_rows(self, averages: Floats, rows: Singles) -> Regression:
        """With the kernels' centres moved to these averages of the rows, each of which is a context and an option."""
        basis, d = self.basis, len(self.basis.left)
        context_smooth = basis.context_smooth.without_rows(averages[:, :d], rows[:, :d])
        smooth = basis.smooth.without_rows(averages, rows)
        return self._replace(basis=basis._replace(context_smooth=context_smooth, smooth=smooth))


class Opinion(NamedTuple):
    """Of some options, in rows."""

    context_features: Singles  # with a row for each round
    features: Singles
    predictor: Floats  # the mean, or for a logistic link its log-odds
    shared: Floats  # the part of it that the option's features have no say in
    own: Floats  # the id's effect, which is part of that
    own_variance: Floats


def opinion(regression: Regression, points: Points, keys: Ints) -> Opinion:
    of_context, features = regression.basis.shared(points.contexts), regression.basis.own(points)
    first, weights = of_context.shape[1], regression.weights.astype(np.float32)
    of_context -= regression.centre[:first]
    features -= regression.centre[first:]
    own, own_variance = effects_at(regression.effects, keys)
    shared = np.repeat(of_context @ weights[:first], points.options.shape[1]) + own
    return Opinion(of_context, features, shared + features @ weights[first:], shared, own, own_variance)


def sd_of(regression: Regression, held: Opinion) -> Floats:
    """Of what tells options apart, since no choice depends on the rest.

    For a logistic link, it is how far the mean rises with one standard deviation in its log-odds.
    """
    first = held.context_features.shape[1]
    covariance = regression.covariance[first:, first:].astype(np.float32)
    spread = np.einsum("ij,ij->i", held.features @ covariance, held.features)
    sd = np.sqrt(regression.noise * spread.clip(0) + held.own_variance)
    return regression.link(held.predictor + sd) - regression.link(held.predictor)


def _linearised(log_odds: Floats, rewards: Floats) -> tuple[Floats, Floats]:
    """The Gaussian targets and precisions that match the likelihood of clicks near these log-odds."""
    chances = expit(log_odds)
    precisions = np.maximum(chances * (1 - chances), _LEAST_CURVATURE)
    return log_odds + (rewards.clip(0, 1) - chances) / precisions, precisions


def updated(
    regression: Regression, held: Opinion, keys: Ints, rewards: Floats, weights: Floats
) -> Regression:
    """A Kalman step for a few rows, which takes the weights and the ids' effects as independent."""
    targets, precisions = _linearised(held.predictor, rewards) if regression.logistic else (rewards, 1.0)
    precisions = precisions * weights
    features, errors = (
        np.hstack([held.context_features, held.features], dtype=float),
        targets - held.predictor,
    )
    spread = features @ regression.covariance
    between = spread @ features.T
    gain = np.linalg.inv(between + np.diag(1 / precisions + held.own_variance / regression.noise)) @ spread
    effects = with_capacity(regression.effects, len(keys))
    add_errors(effects, keys, errors + held.own, 1 / precisions + between.diagonal())
    regression.weights[:] += errors @ gain
    blas.dgemm(
        -1.0, spread.T, gain.T, beta=1.0, c=regression.covariance.T, trans_b=1, overwrite_c=1
    )  # in place
    return regression._replace(effects=effects)


class _Ids:
    """Integrates the ids' effects out of weighted sums over rows, so that no matrix grows with the ids."""

    def __init__(self, places: Ints, variance: float, precisions: Floats) -> None:
        self._places, self._precisions = places, precisions
        self._variances = variance / (1 + variance * np.bincount(places, precisions))

    def gram(self, features: Singles) -> Floats:
        """In double precision, or rounding could make it indefinite."""
        total, roots, n = np.zeros((features.shape[1],) * 2), np.sqrt(self._precisions), len(features)
        for start in range(0, n, 4096):
            rows = features[start : start + 4096] * roots[start : start + 4096, None]
            total += rows.T @ rows
        if self._variances.any():
            weights = self._precisions * np.sqrt(self._variances)[self._places]
            sums = csr_array((weights, (self._places, np.arange(n)))) @ features
            total -= sums.T @ sums
        return total

    def effects(self, errors: Floats) -> Floats:
        return np.asarray(
            (self._variances * np.bincount(self._places, self._precisions * errors))[self._places]
        )


class Sample(NamedTuple):
    """What a refit learns from."""

    rows: Points  # the chosen options
    keys: Ints
    rewards: Floats
    importance: Floats  # each row's weight, with a mean near 1
    two_valued: bool  # then the rewards are 0 and 1
    offered: Points  # some options, chosen or not, on which each group is scaled to a variance of 1


def fitted(basis: Basis, sample: Sample, old: Regression | None) -> tuple[Regression, Floats]:
    """And what is left of each reward for the option's features to explain, with wild ones drawn in."""
    rows, keys, rewards, importance, logistic, offered = sample
    old = old if old and old.logistic == logistic else None
    features, typical, groups, n = basis(rows), basis(offered), basis.groups, len(rewards)
    centre = typical.mean(axis=0) * (groups != LEVEL)
    features -= centre
    spreads = np.bincount(groups, typical.var(axis=0) + (groups == LEVEL), N_GROUPS).clip(0.1)
    distinct, places = np.unique(keys, return_inverse=True)
    id_variance = prior_variance(old.effects if old else new_effects(logistic)) * keys.any()
    variances, targets, precisions, reach = old.variances if old else _USUAL, rewards, importance, 0.0
    predictor = opinion(old, rows, keys).predictor if old and logistic else np.zeros(n)
    for step in range(_STEPS):
        if logistic:
            targets, curvatures = _linearised(predictor, rewards)
            precisions = importance * curvatures
        elif step and n >= _FEWEST_CLIPPED:
            reach = max(*map(abs, reward_bounds(rewards - predictor)), 1e-3)
            targets = predictor + (rewards - predictor).clip(-reach, reach)
        if logistic or not step:
            ids = _Ids(places, id_variance, precisions)
            gram = ids.gram(features)
        ridges, left = (spreads / variances)[groups], precisions * (targets - ids.effects(targets))
        root = lapack.dtrtri(factorise(gram + np.diag(ridges)).T, lower=0)[0]
        moments = left.astype(np.float32) @ features
        weights = root @ (moments @ root)
        noise = 1.0 if logistic else (max(float(targets @ left - moments @ weights), 0) + 1) / (n + 1)
        determined = np.bincount(groups, 1 - ridges * np.einsum("ij,ij->i", root, root), N_GROUPS)
        signal = np.bincount(groups, weights**2, N_GROUPS) * spreads / noise
        variances = ((signal + _USUAL_WEIGHT * _USUAL) / (determined + _USUAL_WEIGHT)).clip(1e-5, 1e4)
        variances[LEVEL] = _USUAL[LEVEL]
        fits = features @ weights.astype(np.float32)
        move = fits + ids.effects(targets - fits) - predictor
        predictor = predictor + (move.clip(-_LONGEST_STEP, _LONGEST_STEP) if logistic else move)
    effects = with_capacity(new_effects(logistic), len(distinct))
    add_errors(effects, keys, targets - fits, 1 / precisions)
    regression = Regression(basis, centre, weights, root @ root.T, variances, noise, reach, effects, logistic)
    shared = features @ (weights * (groups < OPTION)).astype(np.float32) + effects_at(effects, keys)[0]
    return regression, (rewards if logistic else targets) - regression.link(shared)
