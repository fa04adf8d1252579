"""A batch model of fixed arms, where the arms are items. It goes by ids, and knows only its first catalogue's."""

from dataclasses import replace

import numpy as np

from cbandit.core.arrays import Ints
from cbandit.core.offers import NO_ARM, Logged, Offers
from cbandit.core.prediction import Needs, Prediction
from cbandit.models.uplift.model import BatchModel


class ListedItems(BatchModel):
    """A new item scores what the known ones do on average, and its outcomes are not learned."""

    def _places(self, offers: Offers) -> Ints:
        own = [self.catalogue.places.get(name, NO_ARM) for name in offers.catalogue.ids]
        return np.asarray(np.append(own, NO_ARM)[offers.arms])

    def _known(self, logged: Logged) -> Logged:
        logged = logged[self._places(logged.offers)[np.arange(len(logged)), logged.slots] != NO_ARM]
        return replace(logged, offers=Offers(logged.contexts, self.catalogue, self._places(logged.offers)))

    def fit(self, logged: Logged) -> None:
        super().fit(self._known(logged))

    def update(self, logged: Logged) -> None:
        super().update(self._known(logged))

    def predict(self, offers: Offers, needs: Needs) -> Prediction:
        every = super().predict(Offers(offers.contexts, self.catalogue), needs).mean
        mean = np.take_along_axis(np.column_stack([every, every.mean(axis=1)]), self._places(offers), axis=1)
        return Prediction(mean, np.zeros(mean.shape))
