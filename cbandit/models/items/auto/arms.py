"""Implements `auto` for fixed arms that have features.

The arms' features may explain all of their differences, or none. So the model for items, which shares what it learns
between arms through their features, is stacked with the ordinary `auto`, which learns each arm separately.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.offers import Logged, Offers
from cbandit.core.prediction import Needs, Prediction
from cbandit.core.state import Shape, Stateful, Within, require
from cbandit.learn.mixture import Mixture, leading_weights, reweigh
from cbandit.models.base import Model, Setup
from cbandit.models.items.auto.batches import Batched

_MOST_SCORED = 2048  # the most rows that `fit` holds back to score the models on
# The first rewards are not scored, because errors on them show only how far the rewards' level is from a model's prior.
_WARM_UP = 8
_PRIOR_ROWS = 8  # the strength of the mixture's prior, roughly in rows of a typical squared error
_CAUTION = 0.5  # the weight of the Q-aggregation term: see `reweigh`


@dataclass
class StackState:
    """The models' weights, and the rows of the current batch."""

    mixture: Mixture
    contexts: Annotated[Floats, Shape("n", "d")]
    arms: Annotated[Ints, Shape("n"), Within(0, "K")]
    rewards: Annotated[Floats, Shape("n")]
    learned: int = 0  # the number of rewards that the models have learned


class StackedModels(Batched):
    """A weighted average of models, whose weights follow how well each predicted rewards before learning them."""

    state: StackState

    def __init__(self, setup: Setup, models: list[Model]) -> None:
        super().__init__(setup.catalogue, d=setup.n_features, experts=len(models))
        self._models = models
        self._reset(setup.n_features)

    def _reset(self, d: int) -> None:
        """Start with equal weights and an empty batch. The models themselves are left as they are."""
        k = len(self._models)
        mixture = Mixture(np.full(k, 1 / k), np.zeros((k, k)), np.ones(k), _CAUTION)
        self.state = StackState(mixture, np.empty((0, d)), np.empty(0, np.int64), np.empty(0))

    def fit(self, logged: Logged) -> None:
        """Fit the models to the earlier rows, and learn the last in batches, which scores the models on unseen rows."""
        self._reset(self.state.contexts.shape[1])
        every_arm = replace(logged, offers=Offers(logged.contexts, self.catalogue), slots=logged.arms)
        n_fitted = len(logged) - min(len(logged) // 4, _MOST_SCORED)
        self.state.learned = n_fitted
        for model in self._models:
            model.fit(every_arm[:n_fitted])
        self.update(every_arm[n_fitted:])

    @property
    def until_batch_ends(self) -> int:
        return self.batch_size(self.state.learned) - len(self.state.arms)

    def add_to_batch(self, logged: Logged) -> None:
        state = self.state
        state.contexts = np.vstack([state.contexts, logged.contexts])
        state.arms = np.append(state.arms, logged.arms)
        state.rewards = np.append(state.rewards, logged.rewards)

    def learn_batch(self) -> None:
        """Reweigh the models by their errors on the batch, and then let them learn it."""
        state = self.state
        mixture = state.mixture
        n = len(state.arms)
        logged = Logged(Offers(state.contexts, self.catalogue), state.arms, state.rewards)
        if state.learned >= _WARM_UP:
            chosen = logged.chosen().offers
            means = np.hstack([model.predict(chosen, Needs()).mean for model in self._models])
            errors = state.rewards[:, None] - means
            # Discount the earlier errors, so that the t-th row's weight is proportional to t.
            mixture.products[:] *= 1 - n / state.learned
            squared_errors = mixture.products.trace() + np.sum(errors**2)
            mixture.prior[:] = _PRIOR_ROWS * squared_errors / state.learned or 1.0
            for row_errors in errors:
                reweigh(mixture, row_errors)
        for model in self._models:
            model.update(logged)
        self._clear_batch()
        state.learned += n

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        # Take the mean option over all the arms, so that an arm's score does not depend on which others are offered.
        mean_option = Offers(offers.contexts[:1], self.catalogue).mean_option
        offers = replace(offers, average=mean_option.repeat(len(offers), 0))
        weighted_means_and_sds = [
            weight * np.array(model.predict(offers, Needs(needs.sd))[:2])
            for weight, model in zip(leading_weights(self.state.mixture), self._models, strict=True)
            if weight
        ]
        return Prediction(*np.sum(weighted_means_and_sds, axis=0))

    @property
    def parts(self) -> Mapping[str, Stateful]:
        return {f"model {place}": model for place, model in enumerate(self._models)}

    def adopt(self, state: StackState) -> None:
        require(len(state.arms) < self.batch_size(state.learned))
        self.state = state

    def freeze(self) -> None:
        super().freeze()
        self._clear_batch()

    def _clear_batch(self) -> None:
        state = self.state
        state.contexts = state.contexts[:0]
        state.arms = state.arms[:0]
        state.rewards = state.rewards[:0]
