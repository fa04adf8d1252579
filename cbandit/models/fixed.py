"""Defines the model of the baselines that learn nothing, such as `random` and `always:ARM`."""

from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.blocks import Block
from cbandit.core.growth import Growth
from cbandit.core.offers import Catalogue, Logged, Offers
from cbandit.core.prediction import Needs, Prediction, Rule
from cbandit.core.state import Shape
from cbandit.models.base import Model


class Preferences(NamedTuple):
    by_arm: Annotated[Floats, Shape("K")]


class FixedModel(Model):
    """Predicts a fixed preference for each arm, whatever the context. The preferences only rank the arms."""

    block_size = 1 << 20
    estimates_rewards = False
    state: Preferences

    def __init__(self, catalogue: Catalogue, preferences: Floats) -> None:
        super().__init__(catalogue)
        self.state = Preferences(preferences)

    def fit(self, logged: Logged) -> None:
        """It learns nothing."""

    def update(self, logged: Logged) -> None:
        """It learns nothing."""

    def inherit(self, smaller: Model, growth: Growth) -> None:
        """It has learned nothing."""

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        by_arm = self.state.by_arm
        if offers.catalogue.items and offers.catalogue is not self.catalogue:  # a new item has no preference
            places = [self.catalogue.places.get(name, -1) for name in offers.catalogue.ids]
            by_arm = np.append(by_arm, 0.0)[places]
        mean = by_arm[offers.arms]
        return Prediction(np.ascontiguousarray(mean), np.zeros(mean.shape))

    def play(self, offers: Offers, block: Block, rule: Rule) -> None:
        self.choose(offers, block, rule)
