"""How one task departs from what the earlier ones predict: a Bayesian regression of the residuals, for each arm.

    residual = slopes · z + intercept + level + noise
    slopes ~ N(0, σ² a I),   intercept ~ N(0, σ² b),   level ~ N(0, σ² c)

z is the context, standardised and over √d. All arms share the level, so that a task which only pays more than the
others need not try every arm again. The spreads a, b and c are picked on a grid by marginal likelihood, over
the earlier tasks and this one. They come out near 0 where tasks are alike, and large where they are not.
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
"""The share of the evidence that survives a task. The first tasks were predicted from little, so seem less alike."""
SPREADS = 2.0 ** np.arange(-9, 11)
LEVEL_SPREADS = 16.0 ** np.arange(-2, 6)
_COSTS = np.log(SPREADS) ** 2 / 16  # a wide log-normal prior, as -2 log p
_SPREAD_COSTS = _COSTS[:, None, None] + _COSTS[:, None] + np.log(LEVEL_SPREADS) ** 2 / 64
_UNLIKE_COST = 14.0  # likewise, of a task whose spreads are not those of the others
_NOISE_ROWS = 4.0  # what the last task's noise is worth, as a prior
_GROWTH = 0.7  # the share by which the rows grow between refits
_SD = Needs(sd=True)


@dataclass
class DepartureState:
    scaler: Scaler
    moments: Annotated[
        Floats, Shape("K", "d + 2", "d + 2")
    ]  # each arm's Σ v vᵀ in this task, with v = (z, 1, residual)
    costs: Annotated[
        Floats, Shape(*_SPREAD_COSTS.shape)
    ]  # for each a, b and c: the earlier tasks' -2 log likelihood, faded
    scales: Annotated[Floats, Shape("d + 1")]  # √a for each slope, then √b
    last_noise: Annotated[float, Within(0)] = 0.0  # σ² in the last task, or 0 if no task has shown any
    noise: float = 1.0
    level: float = 0.0
    until_refit: int = 1

    def check(self) -> None:
        require(self.noise > 0)


class Evidence(NamedTuple):
    """One task's, for each a, b and c."""

    costs: Floats  # -2 log likelihood, up to a constant, at the likeliest σ²
    noise: Floats  # that σ²
    level: Floats  # the posterior mean


def evidence(moments: Floats, last_noise: float) -> Evidence:
    """Eliminates the slopes, through the eigenvectors of ZᵀZ, then the intercepts, and then the level."""
    d = moments.shape[1] - 2
    values, vectors = np.linalg.eigh(moments[:, :d, :d])
    along, values = vectors.mT @ moments[:, :d, d:], values.clip(0) * SPREADS[:, None, None]
    left = moments[:, d:, d:] - np.einsum(
        "akj,kju,kjv->akuv", SPREADS[:, None, None] / (1 + values), along, along
    )
    ones, cross, squares = left[:, None, :, 0, 0].clip(0), left[:, None, :, 0, 1], left[:, None, :, 1, 1]
    b, c = SPREADS[:, None], LEVEL_SPREADS
    by_arm = (
        np.log1p(b * ones),
        squares - b * cross**2 / (1 + b * ones),
        cross / (1 + b * ones),
        ones / (1 + b * ones),
    )
    log_det, squares, cross, ones = (part.sum(axis=2, keepdims=True) for part in by_arm)
    log_det = log_det + np.log1p(values).sum(axis=(1, 2))[:, None, None] + np.log1p(c * ones)
    level, rows = c * cross / (1 + c * ones), moments[:, d, d].sum() + _NOISE_ROWS
    noise = ((squares - level * cross).clip(0) + _NOISE_ROWS * last_noise) / rows
    noise = np.where(noise > 0, noise, 1.0)  # while all rewards are equal they have no scale
    return Evidence(rows * np.log(noise) + log_det, noise, level)


class Departure(Stateful):
    state: DepartureState

    def __init__(self, setup: Setup, contextual: bool, rng: np.random.Generator) -> None:
        self._d = d = setup.n_features * contextual
        self.sizes = {"K": setup.n_arms, "d": d}
        self._ridge = LinearSpec(intercept=False).build(replace(setup, sample=np.zeros((1, d + 1))), rng)
        self.state = DepartureState(
            Scaler.fit(setup.sample[:, :d]),
            np.zeros((setup.n_arms, d + 2, d + 2)),
            np.zeros_like(_SPREAD_COSTS),
            np.ones(d + 1),
        )

    def features(self, contexts: Floats) -> Floats:
        """(n, d + 1): z, then 1."""
        features = np.ones((len(contexts), self._d + 1))
        features[:, :-1] = self.state.scaler(contexts[:, : self._d]) / max(self._d, 1) ** 0.5
        return features

    def predict(self, features: Floats) -> tuple[Floats, Floats]:
        """(n, K) means and standard deviations."""
        scaled = features * self.state.scales
        own: Prediction = (
            self._ridge.predict_row(scaled[0], _SD)
            if len(scaled) == 1
            else self._ridge.predict(Offers(scaled, self._ridge.catalogue), _SD)
        )
        return own.mean + self.state.level, own.sd * self.state.noise**0.5

    def tally(self, features: Floats, arms: Ints, residuals: Floats) -> None:
        """Count rows of a task that had no prior, and so needs no predictions."""
        rows = np.column_stack([features, residuals])
        for arm in np.unique(arms):
            self.state.moments[arm] += rows[arms == arm].T @ rows[arms == arm]

    def update(self, features: Floats, arm: int, residual: float) -> None:
        v = np.concatenate([features, [residual]])
        self.state.moments[arm] += v[:, None] * v
        self.state.until_refit -= 1
        if self.state.until_refit > 0:
            self._ridge.update_row(features * self.state.scales, arm, residual - self.state.level)
        else:
            self._refit()

    def next_task(self, predicted: bool) -> None:
        """A task that was not `predicted` from earlier ones tells of the noise, but not of the spreads."""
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
        earlier = self.state.costs + _SPREAD_COSTS
        best = (np.minimum(earlier - earlier.min(), _UNLIKE_COST) + costs).argmin()
        return tuple(map(int, np.unravel_index(best, costs.shape)))

    def _refit(self) -> None:
        state, (n_arms, p, _) = self.state, self.state.moments.shape
        found = evidence(state.moments, state.last_noise)
        best = self._likeliest(found.costs)
        state.scales[:-1], state.scales[-1] = SPREADS[best[0]] ** 0.5, SPREADS[best[1]] ** 0.5
        state.noise, state.level = found.noise.item(best), found.level.item(best)
        state.until_refit = int(_GROWTH * state.moments[:, -2, -2].sum()) + 1
        # A square root of an arm's moments is p rows that stand for all of its own. The residuals are put
        # in units of the noise, or rounding would lose either them or the features.
        units = np.append(np.ones(p - 1), state.noise**0.5)
        values, vectors = np.linalg.eigh(state.moments / units / units[:, None])
        rows = (vectors.mT * np.sqrt(values.clip(0))[:, :, None]).reshape(-1, p) * units
        offers = Offers(rows[:, :-1] * state.scales, self._ridge.catalogue)
        self._ridge.fit(Logged(offers, np.arange(n_arms).repeat(p), rows[:, -1] - state.level * rows[:, -2]))

    @property
    def parts(self) -> Mapping[str, Stateful]:
        return {"ridge": self._ridge}
