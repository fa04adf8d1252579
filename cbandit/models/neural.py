"""A network with a Bayesian last layer: the neural-linear model of Riquelme, Tucker and Snoek (2018)."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field, PositiveFloat

from cbandit.core.arrays import Floats
from cbandit.core.blocks import Block
from cbandit.core.cache import Cache
from cbandit.core.descent import (
    Array,
    Descent,
    descend,
    initial_weights,
    last_hidden_layer,
    require_extra,
    require_training,
)
from cbandit.core.offers import Logged, Offers
from cbandit.core.outline import Outline
from cbandit.core.prediction import Needs, Prediction, Rule
from cbandit.core.settings import OneOrMore
from cbandit.core.state import (
    Stateful,
    Within,
    require,
)
from cbandit.learn.scaling import RobustScaler
from cbandit.models.base import Model, Setup
from cbandit.models.linear.model import Basis, LinearModel
from cbandit.models.prior import new_prior
from cbandit.models.refitting import ForgettingSpec

BATCH = 64
STEPS_AT_ONCE = 16  # one shape of batches, so one compilation
MOST_STEPS = 10_000  # at one refit
FEWEST_NEW_REWARDS = 16
NOISE_ROWS = 1000  # the latest, for the network's errors
PRIOR_ROWS = 10
LEAST_SHARE = 0.25


class NeuralSpec(ForgettingSpec):
    """One network for all arms, with a Bayesian linear regression for each on its last hidden layer."""

    kind: Literal["neural"] = "neural"
    hidden: Annotated[OneOrMore[Annotated[int, Field(ge=1, le=4096)]], Field(min_length=1, max_length=8)] = (
        256,
        128,
    )
    """The units in each hidden layer."""
    ridge: PositiveFloat = 1.0
    """λ, the penalty on the last layer's weights."""
    growth: PositiveFloat = 0.05
    """Train further, and refit the last layer, when the rewards have grown by this share."""
    steps: Annotated[float, Field(gt=0, le=1000)] = 2.0
    """Steps of AdamW for each new reward. Each takes 64 of all the rewards so far."""
    learning_rate: Annotated[float, Field(gt=0, le=0.1)] = 0.001
    """AdamW's."""
    weight_decay: Annotated[float, Field(ge=0, le=10)] = 1.0
    """AdamW's: each step shrinks the weights by this times the learning rate."""

    if_too_large: ClassVar[str] = "Use smaller hidden layers or a window, or leave it out with --policy."

    @property
    def refit_growth(self) -> tuple[float, int]:
        return self.growth, FEWEST_NEW_REWARDS

    def check(self, outline: Outline, cache: Cache) -> None:
        require_extra("a network")

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        d, n_arms, p = len(outline.features), len(outline.arms), self.hidden[-1] + 1
        rows = min(rewards + trained * n_arms, self.remembered or math.inf)
        weights = np.dot([d, *self.hidden], [*self.hidden, n_arms])
        return float(3e8 + 48 * weights + 8 * n_arms * p * (p + 256) + 32 * rows * (d + 3))

    def plain_model(self, setup: Setup, rng: np.random.Generator) -> Model:
        return NeuralModel(self, setup)


class NeuralState(NamedTuple):
    scaling: RobustScaler
    network: Descent
    seed: Annotated[int, Within(0)]  # with the network's steps, it gives the batches
    trained_on: int  # the most rows that a fit has had


def _loss(xp: Any, weights: tuple[Array, ...], x: Array, arms: Array, y: Array) -> Array:
    """The squared error of the pulled arm's output."""
    outputs = last_hidden_layer(xp, weights, x) @ weights[-2] + weights[-1]
    pulled = arms[:, None] == xp.arange(outputs.shape[1])
    return xp.mean(pulled * (outputs - y[:, None]) ** 2) * outputs.shape[1]


class NeuralModel(Model):
    """The last layer takes in each reward at once. `fit` trains the network further, and so never starts it anew."""

    state: NeuralState

    def __init__(self, spec: NeuralSpec, setup: Setup) -> None:
        super().__init__(setup.catalogue, d=setup.n_features)
        self._spec, rng = spec, setup.streams("network")
        network = Descent.start(initial_weights([setup.n_features, *spec.hidden, setup.n_arms], rng))
        self._use(NeuralState(RobustScaler.fit(setup.sample), network, int(rng.integers(2**63)), 0))
        self._new_last_layer = partial(LinearModel, setup, Basis(self._features), spec.ridge)
        self._last_layer = self._new_last_layer(new_prior(None, None))
        self.block_size = min(self._last_layer.block_size, 2048)

    def _use(self, state: NeuralState) -> None:
        # In single precision a row's prediction would depend on the rows that it is asked about with.
        self.state, self._weights = state, tuple(part.astype(np.float64) for part in state.network.weights)

    def _features(self, contexts: Floats) -> Floats:
        features = np.ones((len(contexts), 1, self._spec.hidden[-1] + 1))
        features[:, 0, :-1] = last_hidden_layer(np, self._weights, self.state.scaling(contexts))
        return features

    def fit(self, logged: Logged) -> None:
        if len(logged) and np.ptp(logged.rewards) > 0:
            self._train(logged)
            self._last_layer = self._new_last_layer(new_prior(None, self._noise_variance(logged)))
        self._last_layer.fit(logged)

    def _train(self, logged: Logged) -> None:
        spec, state, n = self._spec, self.state, len(logged)
        x, arms = state.scaling(logged.contexts).astype(np.float32), logged.arms.astype(np.int32)
        y = ((logged.rewards - logged.rewards.mean()) / logged.rewards.std()).astype(np.float32)
        new = max(n - state.trained_on, spec.growth * n)  # a full window grows no more
        network, rng = state.network, np.random.default_rng([state.seed, state.network.steps])
        calls = math.ceil(min(spec.steps * new, MOST_STEPS) / STEPS_AT_ONCE)
        for rows in rng.choice(n, (calls, STEPS_AT_ONCE, BATCH), p=logged.weights / logged.weights.sum()):
            network = descend(
                _loss, network, (x[rows], arms[rows], y[rows]), spec.learning_rate, spec.weight_decay
            )
        self._use(state._replace(network=network, trained_on=max(n, state.trained_on)))

    def _noise_variance(self, logged: Logged) -> float:
        """The network's mean squared error, and at least a share of its mean over the arms.

        Without that floor, an arm that always pays the same would drive it to zero and end all exploring.
        The network fits a few rows exactly, so the variance of an arm's rewards serves as a prior.
        """
        recent = logged[-NOISE_ROWS:]
        hidden = last_hidden_layer(np, self._weights, self.state.scaling(recent.contexts))
        outputs = (
            np.einsum("nh,hn->n", hidden, self._weights[-2][:, recent.arms]) + self._weights[-1][recent.arms]
        )
        centred = logged.rewards - logged.rewards.mean()
        errors = centred[-NOISE_ROWS:] - centred.std() * outputs
        total = partial(np.bincount, minlength=len(self.catalogue))
        pulls = total(logged.arms)
        means, squares = (total(logged.arms, centred**power) / np.maximum(pulls, 1) for power in (1, 2))
        prior = np.maximum(squares - means**2, 0) + squares / np.maximum(pulls, 1)
        own = (PRIOR_ROWS * prior + total(recent.arms, errors**2)) / (PRIOR_ROWS + total(recent.arms))
        return float(max(np.average(own, weights=pulls), LEAST_SHARE * own[pulls > 0].mean()))

    def update(self, logged: Logged) -> None:
        require_training()  # now, and not halfway through the refit that these rows may bring
        self._last_layer.update(logged)

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        return self._last_layer.predict(offers, needs)

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        self._last_layer.play(offers, block, rule)

    @property
    def parts(self) -> Mapping[str, Stateful]:
        return {"last_layer": self._last_layer}

    def adopt(self, state: NeuralState) -> None:
        shapes = [layer.shape for layer in self.state.network.weights]
        require(
            state.network.steps >= 0
            and all([layer.shape for layer in own] == shapes for own in state.network[:3])
        )
        # Once the network is trained the variance is fixed, at a value that the saved layer brings with it.
        self._last_layer = self._new_last_layer(new_prior(None, 1.0 if state.network.steps else None))
        self._use(state)
