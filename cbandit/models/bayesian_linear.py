"""Fits a Bayesian linear regression for each arm, in which the arm's noise variance is unknown too."""

import math
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat

from cbandit.core.arrays import Floats, Ints
from cbandit.core.blocks import Block, record
from cbandit.core.compiling import compiled, inlined
from cbandit.core.growth import Growth
from cbandit.core.offers import Logged, Offers
from cbandit.core.outline import Outline
from cbandit.core.prediction import Beliefs, Chooser, Needs, Prediction, Rule, choose
from cbandit.core.state import Shape, require
from cbandit.models.base import Model, Setup, fast_chooser
from cbandit.models.features import per_arm
from cbandit.models.linear.inheriting import inherit_posterior
from cbandit.models.linear.model import LinearSpec
from cbandit.models.linear.potter import Posterior, potter_update, project_row
from cbandit.models.prior import new_prior
from cbandit.models.refitting import ForgettingSpec

DEGREES_OF_FREEDOM = 0
"""The only column of `Beliefs.statistics`: the degrees of freedom of an arm's Student's t posterior."""


class BayesianLinearSpec(ForgettingSpec):
    """Linear regression under a normal-inverse-gamma prior. The defaults are Riquelme, Tucker and Snoek's."""

    kind: Literal["bayesian_linear"] = "bayesian_linear"
    ridge: Annotated[float, Field(ge=1e-12)] = 0.25
    """The ridge penalty λ. Each weight's prior variance is the noise variance divided by λ."""
    a0: Annotated[float, Field(gt=1)] = 6.0
    """The shape of the noise variance's inverse-gamma prior."""
    b0: PositiveFloat = 6.0
    """The scale of the noise variance's inverse-gamma prior."""

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        return LinearSpec().memory(outline, rewards, trained)

    def plain_model(self, setup: Setup, rng: np.random.Generator) -> Model:
        return BayesianLinearModel(setup, self)


class NormalInverseGamma(NamedTuple):
    """Each arm's posterior: a Gaussian over its weights, and IG(a, b) over its noise variance."""

    weights: Posterior  # given a noise variance of 1
    a: Annotated[Floats, Shape("K")]
    b: Annotated[Floats, Shape("K")]

    def check(self) -> None:
        require((self.a > 1).all() and (self.b > 0).all())


@inlined
def _learn(
    state: NormalInverseGamma,
    features: Floats,
    row: int,
    arm: int,
    reward: float,
    weight: float,
    f: Floats,
    u: Floats,
) -> None:
    """Update an arm's posterior with one reward. `f` and `u` are scratch arrays of length p + 2.

    At a weight of 1, a += 1/2 and b += error² / (2 (1 + xᵀV⁻¹x)).
    The steps in b add up to the textbook's (yᵀy - θᵀVθ) / 2.
    """
    project_row(state.weights.roots, arm, features, row, 0, f)
    error = reward - f[-2]
    growth = potter_update(state.weights, arm, f, reward, 1.0, weight, u)
    state.a[arm] += weight / 2
    state.b[arm] += weight * error**2 / (2 * growth)


@inlined
def _predict_arms(
    state: NormalInverseGamma, features: Floats, row: int, f: Floats, mean: Floats, sd: Floats
) -> None:
    """Write each arm's mean and standard deviation for one row. The variance is xᵀV⁻¹x b / (a - 1)."""
    for arm in range(len(mean)):
        project_row(state.weights.roots, arm, features, row, 0, f)
        unit_variance = 0.0
        for j in range(len(f) - 2):
            unit_variance += f[j] * f[j]
        mean[arm] = f[-2]
        sd[arm] = math.sqrt(unit_variance * state.b[arm] / (state.a[arm] - 1))


@compiled
def _learn_rows(
    state: NormalInverseGamma, features: Floats, arms: Ints, rewards: Floats, weights: Floats
) -> None:
    f, u = np.empty(features.shape[2] + 2), np.empty(features.shape[2] + 2)
    for row in range(len(arms)):
        _learn(state, features, row, arms[row], rewards[row], weights[row], f, u)


@compiled
def _predict_rows(state: NormalInverseGamma, features: Floats, mean: Floats, sd: Floats) -> None:
    f = np.empty(features.shape[2] + 2)
    for row in range(len(features)):
        _predict_arms(state, features, row, f, mean[row], sd[row])


@compiled
def _play(state: NormalInverseGamma, features: Floats, block: Block, chooser: Chooser) -> None:
    n_arms = len(state.a)
    fill = len(block.probabilities) > 0
    f, u = np.empty(features.shape[2] + 2), np.empty(features.shape[2] + 2)
    mean = np.empty(n_arms)
    sd = np.empty(n_arms)
    p = np.empty(n_arms)
    statistics = np.empty((n_arms, 1))
    beliefs = Beliefs(mean, sd, np.zeros((0, 0)), state.weights.ellipsoid, statistics)
    for event in block.events:
        if event >= 0:
            _predict_arms(state, features, event, f, mean, sd)
            for arm in range(len(statistics)):
                statistics[arm, DEGREES_OF_FREEDOM] = 2 * state.a[arm]
            record(block, event, choose(chooser, beliefs, block.rounds[event], p, fill), p)
            continue
        row = ~event
        reward = block.rewards[row, block.slots[row]]
        if not math.isnan(reward):
            _learn(state, features, row, block.slots[row], reward, 1.0, f, u)


_features = per_arm(intercept=True)


class BayesianLinearModel(Model):
    """The conjugate regression for each arm: σ² ~ IG(a, b) and θ | σ² ~ N(V⁻¹ Σ x r, σ² V⁻¹).

    Here V = λ I + Σ x xᵀ. The expected reward xᵀθ then has Student's t distribution, with 2a degrees of freedom.
    """

    state: NormalInverseGamma

    def __init__(self, setup: Setup, spec: BayesianLinearSpec) -> None:
        super().__init__(setup.catalogue, p=setup.n_features + 1, groups=setup.n_arms, tallied=0)
        self._spec = spec
        self._p = setup.n_features + 1
        self._reset()

    def _reset(self) -> None:
        spec = self._spec
        p = self._p
        n_arms = len(self.catalogue)
        roots = np.repeat(np.eye(p, p + 2)[:, None] / math.sqrt(spec.ridge), n_arms, axis=1)
        weights = Posterior(roots, new_prior(0.0, 1.0), np.array([spec.ridge, 0.0]), False)
        self.state = NormalInverseGamma(weights, np.full(n_arms, spec.a0), np.full(n_arms, spec.b0))

    def fit(self, logged: Logged) -> None:
        self._reset()
        self.update(logged)

    def update(self, logged: Logged) -> None:
        _learn_rows(self.state, _features(logged.contexts), logged.arms, logged.rewards, logged.weights)

    def inherit(self, smaller: Self, growth: Growth) -> None:
        weights, a, b = smaller.state
        inherit_posterior(self.state.weights, weights, growth)
        self.state.a[: len(a)] = a
        self.state.b[: len(b)] = b

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        mean, sd = np.empty((2, len(offers), len(self.catalogue)))
        _predict_rows(self.state, _features(offers.contexts), mean, sd)
        statistics = (2 * self.state.a[:, None]).take(offers.arms, axis=0)
        return Prediction(offers.by_slot(mean), offers.by_slot(sd), statistics=statistics)

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        if chooser := fast_chooser(offers, block, rule):
            _play(self.state, _features(offers.contexts), block, chooser)
        else:
            super().play(offers, block, rule)
