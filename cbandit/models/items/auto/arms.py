"""`auto` for fixed arms that have features.

The features may say everything or nothing. So the model that shares through them is stacked with the one that
learns each arm apart.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated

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
from cbandit.learn.mixture import Mixture, leading_weights, reweigh
from cbandit.models.base import Model, Setup
from cbandit.models.items.auto.batches import Batched

_MOST_SCORED = 2048  # of the rows given to `fit`
_WARM_UP = 8  # earlier errors tell only of the rewards' origin
_CAUTION = 0.5


@dataclass
class StackState:
    mixture: Mixture
    contexts: Annotated[Floats, Shape("n", "d")]  # of the batch so far
    arms: Annotated[Ints, Shape("n"), Within(0, "K")]
    rewards: Annotated[Floats, Shape("n")]
    learned: int = 0


class StackedModels(Batched):
    state: StackState

    def __init__(self, setup: Setup, models: list[Model]) -> None:
        super().__init__(setup.catalogue, d=setup.n_features, experts=len(models))
        self._models = models
        self._start(setup.n_features)

    def _start(self, d: int) -> None:
        k = len(self._models)
        mixture = Mixture(np.full(k, 1 / k), np.zeros((k, k)), np.ones(k), _CAUTION)
        self.state = StackState(mixture, np.empty((0, d)), np.empty(0, np.int64), np.empty(0))

    def fit(self, logged: Logged) -> None:
        """The last rows are taken in batches, which scores the models on rows that they have not seen."""
        self._start(self.state.contexts.shape[1])
        every_arm = replace(logged, offers=Offers(logged.contexts, self.catalogue), slots=logged.arms)
        n = self.state.learned = len(logged) - min(len(logged) // 4, _MOST_SCORED)
        for model in self._models:
            model.fit(every_arm[:n])
        self.update(every_arm[n:])

    @property
    def until_batch_ends(self) -> int:
        return self.batch_size(self.state.learned) - len(self.state.arms)

    def hold(self, logged: Logged) -> None:
        state = self.state
        state.contexts = np.vstack([state.contexts, logged.contexts])
        state.arms, state.rewards = (
            np.append(state.arms, logged.arms),
            np.append(state.rewards, logged.rewards),
        )

    def learn_batch(self) -> None:
        state, n = self.state, len(self.state.arms)
        products, prior = state.mixture.products, state.mixture.prior
        logged = Logged(Offers(state.contexts, self.catalogue), state.arms, state.rewards)
        if state.learned >= _WARM_UP:
            chosen = logged.chosen().offers
            errors = state.rewards[:, None] - np.hstack(
                [m.predict(chosen, Needs()).mean for m in self._models]
            )
            products *= 1 - n / state.learned  # a row counts in proportion to how late it came
            prior[:] = 8 * (products.trace() + np.sum(errors**2)) / state.learned or 1.0
            for row in errors:
                reweigh(state.mixture, row)
        for model in self._models:
            model.update(logged)
        self._forget_batch()
        state.learned += n

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        # An arm's score does not depend on which others are open.
        offers = replace(
            offers, average=Offers(offers.contexts[:1], self.catalogue).mean_option.repeat(len(offers), 0)
        )
        parts = [
            weight * np.array(model.predict(offers, Needs(needs.sd))[:2])
            for weight, model in zip(leading_weights(self.state.mixture), self._models, strict=True)
            if weight
        ]
        return Prediction(*np.sum(parts, axis=0))

    @property
    def parts(self) -> Mapping[str, Stateful]:
        return {f"model {place}": model for place, model in enumerate(self._models)}

    def adopt(self, state: StackState) -> None:
        require(len(state.arms) < self.batch_size(state.learned))
        self.state = state

    def freeze(self) -> None:
        super().freeze()
        self._forget_batch()

    def _forget_batch(self) -> None:
        state = self.state
        state.contexts, state.arms, state.rewards = state.contexts[:0], state.arms[:0], state.rewards[:0]
