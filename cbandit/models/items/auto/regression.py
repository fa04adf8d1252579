"""Fits a Bayesian linear regression on a basis, with a random effect for each id and a prior variance for each group.

A weight in a group of basis functions has the prior N(0, σ² v / s). Here σ² is the noise variance and s is the total
variance of the group's features, so that v is the group's signal-to-noise ratio. Each v maximises the marginal
likelihood, by MacKay's (1992) fixed point v = s |θ|² / (σ² γ), where θ is the group's weights and γ is the effective
number of them that the data determine. So a group that explains nothing is shrunk away, and causes no exploration.

Rewards that take only two values get a logistic link, by Laplace's approximation.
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
from cbandit.models.items.auto.bases import INTERCEPT, N_GROUPS, OPTION, Basis, Points
from cbandit.models.items.effects import (
    Effects,
    add_errors,
    effects_at,
    new_effects,
    prior_variance,
    with_capacity,
)

# The prior guess at each group's v, in the order of the groups in bases.py.
_PRIOR_VARIANCES = np.array([10, 0.1, 0.01, 0.01, 0.3, 0.01, 0.2, 0.04, 0.3])
_PRIOR_STRENGTH = 0.08  # that guess counts as much as this many weights that the data determine
_STEPS = 3  # the fixed-point steps in a refit. Few are needed, as it starts from the last refit's variances
_FEWEST_WINSORISED = 30  # with fewer rows than this, no error is winsorised
_LONGEST_STEP = 2.0  # in log-odds. Newton's steps overshoot where the likelihood has little curvature
_LEAST_CURVATURE = 1e-3  # the floor on the logistic likelihood's curvature, which keeps its targets finite
_ROWS_AT_ONCE = 4096


class Regression(NamedTuple):
    """A Gaussian posterior over the weights of p basis functions, and the ids' effects."""

    basis: Basis
    # Subtracted from the features, so that the intercept alone carries the mean reward.
    centre: Annotated[Singles, Shape("p")]
    weights: Annotated[Floats, Shape("p")]  # the posterior mean
    covariance: Annotated[Floats, Shape("p", "p")]  # divided by the noise variance
    variances: Annotated[Floats, Shape(N_GROUPS)]  # each group's v
    noise: float  # the noise variance σ², which is 1 for a logistic link
    reach: float  # the bound to which errors are winsorised, or 0 if they are not
    effects: Effects
    logistic: bool

    def link(self, predictor: Floats) -> Floats:
        """Convert a linear predictor to an expected reward."""
        return expit(predictor) if self.logistic else predictor

    def check(self) -> None:
        require(len(self.basis.groups) == len(self.weights))

    def without_rows(self, averages: Floats, rows: Singles) -> Regression:
        """Replace the kernels' centres, which are training rows, with some of these averages of rows.

        Predictions change as little as possible near `rows`. A row of either array is a context and then an option.
        """
        basis = self.basis
        d = len(basis.left)
        context_smooth = basis.context_smooth.without_rows(averages[:, :d], rows[:, :d])
        smooth = basis.smooth.without_rows(averages, rows)
        return self._replace(basis=basis._replace(context_smooth=context_smooth, smooth=smooth))


class Estimates(NamedTuple):
    """A regression's estimates for some options, and the centred features that they came from.

    `context_features` has a row for each round, and every other array has one for each option.
    """

    context_features: Singles
    option_features: Singles
    predictor: Floats  # the expected reward, or its log-odds for a logistic link
    baseline: Floats  # the part of the predictor that comes from the context alone and from the id
    id_effect: Floats  # the id's part of the baseline
    id_variance: Floats  # the posterior variance of the id's effect


def estimate(regression: Regression, points: Points, keys: Ints) -> Estimates:
    """Evaluate the regression at every option of these rounds. `keys` has the key of each option's id."""
    context_features = regression.basis.context_features(points.contexts)
    option_features = regression.basis.option_features(points)
    n_context = context_features.shape[1]
    context_features -= regression.centre[:n_context]
    option_features -= regression.centre[n_context:]
    weights = regression.weights.astype(np.float32)
    id_effect, id_variance = effects_at(regression.effects, keys)
    baseline = np.repeat(context_features @ weights[:n_context], points.options.shape[1]) + id_effect
    predictor = baseline + option_features @ weights[n_context:]
    return Estimates(context_features, option_features, predictor, baseline, id_effect, id_variance)


def posterior_sd(regression: Regression, estimates: Estimates) -> Floats:
    """Return the standard deviation of the part of each estimate that comes from the option's features and id.

    The context's part is left out, since it is the same for all of a round's options and no choice depends on it.
    For a logistic link, the result is how far the mean rises if its log-odds rise by one standard deviation.
    """
    features = estimates.option_features
    n_context = estimates.context_features.shape[1]
    covariance = regression.covariance[n_context:, n_context:].astype(np.float32)
    relative_variance = np.einsum("ij,ij->i", features @ covariance, features)
    sd = np.sqrt(regression.noise * relative_variance.clip(0) + estimates.id_variance)
    return regression.link(estimates.predictor + sd) - regression.link(estimates.predictor)


def _linearised(log_odds: Floats, rewards: Floats) -> tuple[Floats, Floats]:
    """Return the Gaussian targets and precisions that match the likelihood of 0/1 rewards near these log-odds.

    They are the working responses and weights of iteratively reweighted least squares.
    """
    probabilities = expit(log_odds)
    precisions = np.maximum(probabilities * (1 - probabilities), _LEAST_CURVATURE)
    return log_odds + (rewards.clip(0, 1) - probabilities) / precisions, precisions


def kalman_update(
    regression: Regression, estimates: Estimates, keys: Ints, rewards: Floats, importance: Floats
) -> Regression:
    """Learn a few rewards by one Kalman step, which takes the weights and the ids' effects as independent.

    `estimates` must be this regression's, for the chosen options. Its arrays are changed in place, but use the
    regression that is returned, because the table of effects may have been replaced by a larger one.
    """
    if regression.logistic:
        targets, curvatures = _linearised(estimates.predictor, rewards)
        precisions = curvatures * importance
    else:
        targets, precisions = rewards, importance
    errors = targets - estimates.predictor
    # The gain is (Φ C Φᵀ + R)⁻¹ Φ C, for features Φ and covariance C. R holds the noise's and the ids' variances.
    phi = np.hstack([estimates.context_features, estimates.option_features], dtype=float)
    phi_c = phi @ regression.covariance
    phi_c_phi = phi_c @ phi.T
    r = np.diag(1 / precisions + estimates.id_variance / regression.noise)
    gain = np.linalg.inv(phi_c_phi + r) @ phi_c
    effects = with_capacity(regression.effects, len(keys))
    add_errors(effects, keys, errors + estimates.id_effect, 1 / precisions + phi_c_phi.diagonal())
    regression.weights[:] += errors @ gain
    # C -= gainᵀ Φ C, in place.
    blas.dgemm(-1.0, phi_c.T, gain.T, beta=1.0, c=regression.covariance.T, trans_b=1, overwrite_c=1)
    return regression._replace(effects=effects)


class _MarginalisedIds:
    """Integrates the ids' effects out of weighted least squares, so that no matrix grows with the number of ids.

    With those effects counted as noise, the rows have the covariance V = P⁻¹ + τ² Z Zᵀ, where P holds their
    precisions, τ² is the effects' prior variance and Z marks each row's id. By Woodbury's identity,
    V⁻¹ = P - P Z D Zᵀ P, where the diagonal D holds the posterior variance of each id's effect.
    """

    def __init__(self, id_indices: Ints, id_variance: float, precisions: Floats) -> None:
        """`id_indices` gives each row's id as a number from 0, and `id_variance` is τ²."""
        self._id_indices = id_indices
        self._precisions = precisions
        self._posterior_variances = id_variance / (1 + id_variance * np.bincount(id_indices, precisions))

    def gram(self, features: Singles) -> Floats:
        """Return Φᵀ V⁻¹ Φ for the features Φ. It needs double precision, or rounding could make it indefinite."""
        n, p = features.shape
        total = np.zeros((p, p))
        root_precisions = np.sqrt(self._precisions)
        for start in range(0, n, _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            weighted = features[rows] * root_precisions[rows, None]
            total += weighted.T @ weighted
        if self._posterior_variances.any():
            weights = self._precisions * np.sqrt(self._posterior_variances)[self._id_indices]
            sums_by_id = csr_array((weights, (self._id_indices, np.arange(n)))) @ features
            total -= sums_by_id.T @ sums_by_id
        return total

    def effects(self, errors: Floats) -> Floats:
        """Return the posterior mean of the effect of each row's id, Z D Zᵀ P e, given the rows' errors e."""
        by_id = self._posterior_variances * np.bincount(self._id_indices, self._precisions * errors)
        return np.asarray(by_id[self._id_indices])


class Sample(NamedTuple):
    """The data that a refit learns from."""

    chosen: Points  # the chosen option of each round
    keys: Ints  # the key of each chosen option's id
    rewards: Floats
    importance: Floats  # each row's weight, with a mean near 1
    two_valued: bool  # if so, the rewards are 0 and 1
    offered: Points  # some options, chosen or not, on which each group's mean and variance are measured


def fit_regression(basis: Basis, sample: Sample, previous: Regression | None) -> tuple[Regression, Floats]:
    """Fit a regression on this basis, starting from the previous fit's variances if it had the same link.

    Also returns the residuals that are left for the options' features to explain: each winsorised reward, minus what
    the context and the id alone predict.
    """
    chosen, keys, rewards, importance, logistic, offered = sample
    if previous and previous.logistic != logistic:
        previous = None
    n = len(rewards)
    groups = basis.groups
    features = basis(chosen)
    offered_features = basis(offered)
    centre = offered_features.mean(axis=0) * (groups != INTERCEPT)
    features -= centre
    # Each group's s. The intercept has no variance, and is given an s of 1.
    scales = np.bincount(groups, offered_features.var(axis=0) + (groups == INTERCEPT), N_GROUPS).clip(0.1)
    distinct_keys, id_indices = np.unique(keys, return_inverse=True)
    id_variance = 0.0
    if keys.any():
        id_variance = prior_variance(previous.effects if previous else new_effects(logistic))

    variances = previous.variances if previous else _PRIOR_VARIANCES
    predictor = estimate(previous, chosen, keys).predictor if previous and logistic else np.zeros(n)
    targets, precisions = rewards, importance
    noise = 1.0
    error_bound = 0.0
    for step in range(_STEPS):
        if logistic:
            targets, curvatures = _linearised(predictor, rewards)
            precisions = importance * curvatures
        elif step > 0 and n >= _FEWEST_WINSORISED:
            error_bound = max(*map(abs, reward_bounds(rewards - predictor)), 1e-3)
            targets = predictor + (rewards - predictor).clip(-error_bound, error_bound)
        if logistic or step == 0:  # otherwise the precisions have not changed
            ids = _MarginalisedIds(id_indices, id_variance, precisions)
            gram = ids.gram(features)

        # The posterior, given the variances. Its covariance is σ² root rootᵀ.
        ridges = (scales / variances)[groups]
        root = lapack.dtrtri(factorise(gram + np.diag(ridges)).T, lower=0)[0]
        weighted_targets = precisions * (targets - ids.effects(targets))  # V⁻¹ times the targets
        moments = weighted_targets.astype(np.float32) @ features
        weights = root @ (moments @ root)
        if not logistic:  # the prior on σ² counts as one more row, with a squared error of 1
            noise = (max(float(targets @ weighted_targets - moments @ weights), 0) + 1) / (n + 1)

        # MacKay's step, shrunk towards the prior guess. The intercept's prior stays wide.
        gamma = np.bincount(groups, 1 - ridges * np.einsum("ij,ij->i", root, root), N_GROUPS)
        signal = np.bincount(groups, weights**2, N_GROUPS) * scales / noise
        variances = (signal + _PRIOR_STRENGTH * _PRIOR_VARIANCES) / (gamma + _PRIOR_STRENGTH)
        variances = variances.clip(1e-5, 1e4)
        variances[INTERCEPT] = _PRIOR_VARIANCES[INTERCEPT]

        from_features = features @ weights.astype(np.float32)
        change = from_features + ids.effects(targets - from_features) - predictor
        predictor = predictor + (change.clip(-_LONGEST_STEP, _LONGEST_STEP) if logistic else change)

    effects = with_capacity(new_effects(logistic), len(distinct_keys))
    add_errors(effects, keys, targets - from_features, 1 / precisions)
    covariance = root @ root.T
    regression = Regression(
        basis, centre, weights, covariance, variances, noise, error_bound, effects, logistic
    )
    baseline = features @ (weights * (groups < OPTION)).astype(np.float32) + effects_at(effects, keys)[0]
    return regression, (rewards if logistic else targets) - regression.link(baseline)
