"""Fits a network with a Bayesian last layer: the neural-linear model of Riquelme, Tucker and Snoek (2018)."""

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
from cbandit.models.base import Model, Setup, fast_chooser
from cbandit.models.linear.model import Basis, LinearModel
from cbandit.models.linear.potter import play_block
from cbandit.models.prior import new_prior
from cbandit.models.refitting import ForgettingSpec
from cbandit.models.tally import new_tally

BATCH = 64  # the rows in one step of gradient descent
STEPS_AT_ONCE = 16  # fixed, so that the batches always have one shape and JAX compiles only once
MOST_STEPS = 10_000  # at one refit
FEWEST_NEW_REWARDS = 16  # between refits
NOISE_ROWS = 1000  # the noise variance is estimated from the network's errors on this many of the latest rows
PRIOR_ROWS = 10  # the weight, in rows, of the prior on an arm's noise variance
LEAST_SHARE = 0.25  # the noise variance is at least this share of its unweighted mean over the arms


class NeuralSpec(ForgettingSpec):
    """One network for all arms, with a Bayesian linear regression for each on its last hidden layer."""

    kind: Literal["neural"] = "neural"
    hidden: Annotated[OneOrMore[Annotated[int, Field(ge=1, le=4096)]], Field(min_length=1, max_length=8)] = (
        256,
        128,
    )
    """The number of units in each hidden layer."""
    ridge: PositiveFloat = 1.0
    """The ridge penalty λ on the last layer's weights."""
    growth: PositiveFloat = 0.05
    """Train the network further, and refit the last layer, when the number of rewards has grown by this share."""
    steps: Annotated[float, Field(gt=0, le=1000)] = 2.0
    """The number of training steps (AdamW) for each new reward. Each step samples 64 of all the rewards so far."""
    learning_rate: Annotated[float, Field(gt=0, le=0.1)] = 0.001
    """The learning rate of the optimiser, AdamW."""
    weight_decay: Annotated[float, Field(ge=0, le=10)] = 1.0
    """The weight decay of AdamW: each step shrinks the weights by this times the learning rate."""

    if_too_large: ClassVar[str] = "Use smaller hidden layers or a window, or leave it out with --policy."

    @property
    def refit_growth(self) -> tuple[float, int]:
        return self.growth, FEWEST_NEW_REWARDS

    def check(self, outline: Outline, cache: Cache) -> None:
        require_extra("a network")

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        d = len(outline.features)
        n_arms = len(outline.arms)
        p = self.hidden[-1] + 1
        rows = min(rewards + trained * n_arms, self.remembered or math.inf)
        weights = np.dot([d, *self.hidden], [*self.hidden, n_arms])
        return float(3e8 + 48 * weights + 8 * n_arms * p * (p + 256) + 32 * rows * (d + 3))

    def plain_model(self, setup: Setup, rng: np.random.Generator) -> Model:
        return NeuralModel(self, setup)


class NeuralState(NamedTuple):
    scaling: RobustScaler
    network: Descent
    seed: Annotated[int, Within(0)]  # together with the count of the network's steps, it seeds the batches
    trained_on: int  # the most rows that a fit has had


def _loss(xp: Any, weights: tuple[Array, ...], x: Array, arms: Array, y: Array) -> Array:
    """Return the mean squared error of the pulled arms' outputs. `xp` is the array module to compute with."""
    outputs = last_hidden_layer(xp, weights, x) @ weights[-2] + weights[-1]
    pulled = arms[:, None] == xp.arange(outputs.shape[1])
    return xp.mean(pulled * (outputs - y[:, None]) ** 2) * outputs.shape[1]


class _LastLayer(LinearModel):
    """A linear model that keeps the guards of models/tally.py under every rule, and not only Thompson sampling.

    A network fits an arm that always pays the same exactly, and would otherwise settle on it for good. The guards act
    when a rule needs joint draws, which cost nothing more where each arm has weights of its own.
    """

    def __init__(self, setup: Setup, basis: Basis, ridge: float, prior: Floats) -> None:
        super().__init__(setup, basis, ridge, prior)
        self.state = self.state._replace(tally=new_tally(setup.n_arms))
        self.sizes["tallied"] = len(self.state.tally)

    def _guarded(self, needs: Needs) -> Needs:
        return needs if self._shared else needs._replace(joint=needs.sd)

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        return super().predict(offers, self._guarded(needs))

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        if chooser := fast_chooser(offers, block, rule):
            chooser = chooser._replace(needs=self._guarded(chooser.needs))
            play_block(self.state, self._basis(offers.contexts), block, self._look_ahead, chooser)
        else:
            super().play(offers, block, rule)


class NeuralModel(Model):
    """A network whose last hidden layer supplies the features of a Bayesian linear regression for each arm.

    The regression learns each reward at once. Unlike other models' `fit`, this one trains the network further from
    its current weights, and never starts it anew.
    """

    state: NeuralState

    def __init__(self, spec: NeuralSpec, setup: Setup) -> None:
        super().__init__(setup.catalogue, d=setup.n_features)
        self._spec = spec
        rng = setup.streams("network")
        network = Descent.start(initial_weights([setup.n_features, *spec.hidden, setup.n_arms], rng))
        self._set_state(NeuralState(RobustScaler.fit(setup.sample), network, int(rng.integers(2**63)), 0))
        self._new_last_layer = partial(_LastLayer, setup, Basis(self._features), spec.ridge)
        self._last_layer = self._new_last_layer(new_prior(None, None))
        self.block_size = min(self._last_layer.block_size, 2048)

    def _set_state(self, state: NeuralState) -> None:
        # In single precision a row's prediction would depend on the rows that it is asked about with.
        self.state = state
        self._weights = tuple(part.astype(np.float64) for part in state.network.weights)

    def _features(self, contexts: Floats) -> Floats:
        """Return the (n, 1, p) inputs of the last layer: the last hidden layer's activations, and then a 1."""
        features = np.ones((len(contexts), 1, self._spec.hidden[-1] + 1))
        features[:, 0, :-1] = last_hidden_layer(np, self._weights, self.state.scaling(contexts))
        return features

    def fit(self, logged: Logged) -> None:
        if len(logged) and np.ptp(logged.rewards) > 0:
            self._train(logged)
            self._last_layer = self._new_last_layer(new_prior(None, self._noise_variance(logged)))
        self._last_layer.fit(logged)

    def _train(self, logged: Logged) -> None:
        """Train the network further on standardised rewards, for a number of steps in proportion to the new rows."""
        spec = self._spec
        state = self.state
        n = len(logged)
        x = state.scaling(logged.contexts).astype(np.float32)
        arms = logged.arms.astype(np.int32)
        y = ((logged.rewards - logged.rewards.mean()) / logged.rewards.std()).astype(np.float32)
        # Once a window is full n stops growing, though its rows are still being replaced.
        n_new = max(n - state.trained_on, spec.growth * n)
        network = state.network
        rng = np.random.default_rng([state.seed, state.network.steps])
        n_calls = math.ceil(min(spec.steps * n_new, MOST_STEPS) / STEPS_AT_ONCE)
        for rows in rng.choice(n, (n_calls, STEPS_AT_ONCE, BATCH), p=logged.weights / logged.weights.sum()):
            network = descend(
                _loss, network, (x[rows], arms[rows], y[rows]), spec.learning_rate, spec.weight_decay
            )
        self._set_state(state._replace(network=network, trained_on=max(n, state.trained_on)))

    def _noise_variance(self, logged: Logged) -> float:
        """Estimate the noise variance from the network's mean squared error on each arm's latest rows.

        The network fits a few rows exactly, so each arm's estimate has the variance of its rewards as a prior. The
        result is the mean of the estimates weighted by pulls, but at least `LEAST_SHARE` of their unweighted mean.
        Without that floor, an arm that always pays the same would drive it to zero and end all exploring.
        """
        recent = logged[-NOISE_ROWS:]
        hidden = last_hidden_layer(np, self._weights, self.state.scaling(recent.contexts))
        outputs = (
            np.einsum("nh,hn->n", hidden, self._weights[-2][:, recent.arms]) + self._weights[-1][recent.arms]
        )
        centred = logged.rewards - logged.rewards.mean()
        errors = centred[-NOISE_ROWS:] - centred.std() * outputs
        sum_by_arm = partial(np.bincount, minlength=len(self.catalogue))
        pulls = sum_by_arm(logged.arms)
        means, squares = (sum_by_arm(logged.arms, centred**power) / np.maximum(pulls, 1) for power in (1, 2))
        prior = np.maximum(squares - means**2, 0) + squares / np.maximum(pulls, 1)
        arm_variances = (PRIOR_ROWS * prior + sum_by_arm(recent.arms, errors**2)) / (
            PRIOR_ROWS + sum_by_arm(recent.arms)
        )
        return float(
            max(np.average(arm_variances, weights=pulls), LEAST_SHARE * arm_variances[pulls > 0].mean())
        )

    def update(self, logged: Logged) -> None:
        require_training()  # fail here, and not halfway through a refit that these rows may trigger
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
        # The first three fields are the weights and AdamW's two moments, which all have the same shapes.
        require(
            state.network.steps >= 0
            and all([layer.shape for layer in layers] == shapes for layers in state.network[:3])
        )
        # A trained network's last layer has a fixed variance. The 1.0 holds its place until the layer is restored.
        self._last_layer = self._new_last_layer(new_prior(None, 1.0 if state.network.steps else None))
        self._set_state(state)
