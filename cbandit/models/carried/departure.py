"""Models how one task departs from what the earlier tasks predict, by a Bayesian regression of each arm's residuals.

    residual = slopes · z + intercept + level + noise
    slopes ~ N(0, σ² a I),   intercept ~ N(0, σ² b),   level ~ N(0, σ² c)

z is the context, standardised and divided by √d. All arms share the level, so that a task which only pays more than
the others need not try every arm again. The prior variances a, b and c, called the spreads, are picked on a grid by
marginal likelihood (empirical Bayes), over the earlier tasks and this one. They come out near 0 where tasks are
alike, and large where they are not. A cost is -2 times the log of a likelihood or of a prior.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.offers import Logged, Offers
from cbandit.core.prediction import Needs, Prediction
from cbandit.core.state import (
    Shape,
    Stateful,
    Within,
    require,
)
from cbandit.learn.scaling import Scaler
from cbandit.models.base import Setup
from cbandit.models.linear.model import LinearSpec

FADING = 0.7
"""The factor by which earlier tasks' evidence is discounted when a task ends.

The first tasks were predicted from little data, so they make tasks seem less alike than they are.
"""
SPREADS = 2.0 ** np.arange(-9, 11)  # the grid for a and for b
LEVEL_SPREADS = 16.0 ** np.arange(-2, 6)  # the grid for c
_LOG_NORMAL_COSTS = np.log(SPREADS) ** 2 / 16  # a wide log-normal prior on a or b
# The prior's cost at each (a, b, c).
_PRIOR_COSTS = _LOG_NORMAL_COSTS[:, None, None] + _LOG_NORMAL_COSTS[:, None] + np.log(LEVEL_SPREADS) ** 2 / 64
# The most that the prior and earlier tasks can count against any spreads, since a task may be unlike the others.
_UNLIKE_COST = 14.0
_NOISE_ROWS = 4.0  # the weight, in rows, of the last task's noise variance as a prior
_GROWTH = 0.7  # the share by which the rows grow between refits
_NEEDS_SD = Needs(sd=True)


@dataclass
class DepartureState:
    scaler: Scaler
    # Each arm's Σ v vᵀ in this task, with v = (z, 1, residual).
    moments: Annotated[Floats, Shape("K", "d + 2", "d + 2")]
    # For each (a, b, c): the earlier tasks' -2 log likelihood, discounted by FADING.
    costs: Annotated[Floats, Shape(*_PRIOR_COSTS.shape)]
    scales: Annotated[Floats, Shape("d + 1")]  # √a for each slope, then √b
    last_noise: Annotated[float, Within(0)] = 0.0  # σ² in the last task, or 0 if no task has shown any
    noise: float = 1.0  # σ² in this task
    level: float = 0.0  # the level's posterior mean in this task
    until_refit: int = 1  # the rewards still to come before the spreads are picked again

    def check(self) -> None:
        require(self.noise > 0)


class Evidence(NamedTuple):
    """One task's marginal likelihood and estimates. Each array has an entry for each (a, b, c) of the grid."""

    costs: Floats  # -2 log likelihood, up to a constant, at the likeliest σ²
    noise: Floats  # that σ²
    level: Floats  # the level's posterior mean


def evidence(moments: Floats, last_noise: float) -> Evidence:
    """Compute a task's marginal likelihood at every point of the grid, from `DepartureState.moments`.

    The slopes are integrated out first, through the eigenvectors of ZᵀZ, then the intercepts, and then the level.
    """
    d = moments.shape[1] - 2
    values, vectors = np.linalg.eigh(moments[:, :d, :d])
    projected = vectors.mT @ moments[:, :d, d:]
    values = values.clip(0) * SPREADS[:, None, None]
    # For each a and each arm: the 2 × 2 moments of (1, residual), with the slopes integrated out.
    reduced = moments[:, d:, d:] - np.einsum(
        "akj,kju,kjv->akuv", SPREADS[:, None, None] / (1 + values), projected, projected
    )
    ones = reduced[:, None, :, 0, 0].clip(0)
    cross = reduced[:, None, :, 0, 1]
    squares = reduced[:, None, :, 1, 1]
    b, c = SPREADS[:, None], LEVEL_SPREADS
    by_arm = (
        np.log1p(b * ones),
        squares - b * cross**2 / (1 + b * ones),
        cross / (1 + b * ones),
        ones / (1 + b * ones),
    )
    log_det, squares, cross, ones = (part.sum(axis=2, keepdims=True) for part in by_arm)
    log_det = log_det + np.log1p(values).sum(axis=(1, 2))[:, None, None] + np.log1p(c * ones)
    level = c * cross / (1 + c * ones)
    n_rows = moments[:, d, d].sum() + _NOISE_ROWS
    noise = ((squares - level * cross).clip(0) + _NOISE_ROWS * last_noise) / n_rows
    noise = np.where(noise > 0, noise, 1.0)  # while all rewards are equal they have no scale
    return Evidence(n_rows * np.log(noise) + log_det, noise, level)


class Departure(Stateful):
    """The regression of one task's residuals, with what earlier tasks showed of the spreads.

    Between refits the spreads and the level are fixed, and a ridge regression on features scaled by √a and √b learns
    each reward.
    """

    state: DepartureState

    def __init__(self, setup: Setup, contextual: bool, rng: np.random.Generator) -> None:
        self._d = d = setup.n_features if contextual else 0
        self.sizes = {"K": setup.n_arms, "d": d}
        self._ridge = LinearSpec(intercept=False).build(replace(setup, sample=np.zeros((1, d + 1))), rng)
        self.state = DepartureState(
            Scaler.fit(setup.sample[:, :d]),
            np.zeros((setup.n_arms, d + 2, d + 2)),
            np.zeros_like(_PRIOR_COSTS),
            np.ones(d + 1),
        )

    def features(self, contexts: Floats) -> Floats:
        """Return the (n, d + 1) features of these contexts: z, and then a 1."""
        features = np.ones((len(contexts), self._d + 1))
        features[:, :-1] = self.state.scaler(contexts[:, : self._d]) / max(self._d, 1) ** 0.5
        return features

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        """Return the (n, K) means and standard deviations of the expected residuals."""
        scaled = features * self.state.scales
        prediction: Prediction = (
            self._ridge.predict_row(scaled[0], _NEEDS_SD)
            if len(scaled) == 1
            else self._ridge.predict(Offers(scaled, self._ridge.catalogue), _NEEDS_SD)
        )
        return prediction.mean + self.state.level, prediction.sd * self.state.noise**0.5

    def tally(self, features: Floats, arms: Ints, residuals: Floats) -> None:
        """Add rows to the moments without fitting them. This is for a task with no prior, which is not predicted."""
        rows = np.column_stack([features, residuals])
        for arm in np.unique(arms):
            self.state.moments[arm] += rows[arms == arm].T @ rows[arms == arm]

    def update(self, features: Floats, arm: int, residual: float) -> None:
        """Learn one residual, and pick the spreads again if a refit is due."""
        v = np.concatenate([features, [residual]])
        self.state.moments[arm] += v[:, None] * v
        self.state.until_refit -= 1
        if self.state.until_refit > 0:
            self._ridge.update_row(features * self.state.scales, arm, residual - self.state.level)
        else:
            self._refit()

    def next_task(self, predicted: bool) -> None:
        """End the task: keep its evidence about the noise and the spreads, and clear its rows.

        A task that was not `predicted` from earlier ones says something about the noise, but not about the spreads.
        """
        state = self.state
        if state.moments.any():
            costs, noise, _ = evidence(state.moments, state.last_noise)
            if state.last_noise or state.moments[:, -1, -1].any():
                state.last_noise = float(noise[self._likeliest(costs)])
            if predicted:
                state.costs = FADING * state.costs + costs - costs.min()
        state.moments[:] = 0
        self._refit()

    def _likeliest(self, costs: Floats) -> tuple[int, ...]:
        """Return the grid index of the most probable (a, b, c), given this task's costs and the earlier tasks'."""
        earlier = self.state.costs + _PRIOR_COSTS
        best = (np.minimum(earlier - earlier.min(), _UNLIKE_COST) + costs).argmin()
        return tuple(map(int, np.unravel_index(best, costs.shape)))

    def _refit(self) -> None:
        """Pick the spreads, the noise and the level, and refit the ridge regression under them."""
        state = self.state
        n_arms, p, _ = state.moments.shape
        task_evidence = evidence(state.moments, state.last_noise)
        best = self._likeliest(task_evidence.costs)
        state.scales[:-1] = SPREADS[best[0]] ** 0.5
        state.scales[-1] = SPREADS[best[1]] ** 0.5
        state.noise = task_evidence.noise.item(best)
        state.level = task_evidence.level.item(best)
        state.until_refit = int(_GROWTH * state.moments[:, -2, -2].sum()) + 1
        # A square root of an arm's moments gives p pseudo-rows with the same fit as all of its real rows. The
        # residuals are put in units of the noise first, or rounding would lose either them or the features.
        units = np.append(np.ones(p - 1), state.noise**0.5)
        values, vectors = np.linalg.eigh(state.moments / units / units[:, None])
        rows = (vectors.mT * np.sqrt(values.clip(0))[:, :, None]).reshape(-1, p) * units
        offers = Offers(rows[:, :-1] * state.scales, self._ridge.catalogue)
        self._ridge.fit(Logged(offers, np.arange(n_arms).repeat(p), rows[:, -1] - state.level * rows[:, -2]))

    @property
    def parts(self) -> Mapping[str, Stateful]:
        return {"ridge": self._ridge}
