"""Describes how a policy's arms and features have grown, so that a larger model can take over from a smaller one."""

from dataclasses import dataclass, replace

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.core.errors import InputError
from cbandit.core.offers import Catalogue, Logged


class CannotGrow(InputError):
    """A model cannot carry what it has learned over to more arms or features. The message says why."""


@dataclass(frozen=True)
class Growth:
    """A step from d features to D. Old arms keep their places, and any new ones come after them."""

    catalogue: Catalogue  # of all the arms, old and new
    places: Ints  # (d,): each old feature's index among the D
    # (D,): the new features' values in earlier rows, which is how a missing value is encoded. 0 at the old features.
    missing: Floats

    @property
    def added(self) -> Ints:
        """The indices of the new features."""
        return np.setdiff1d(np.arange(len(self.missing)), self.places)

    def contexts(self, old: Floats) -> Floats:
        """Widen (n, d) contexts to (n, D)."""
        contexts = np.tile(self.missing, (len(old), 1))
        contexts[:, self.places] = old
        return contexts

    def logged(self, old: Logged) -> Logged:
        """Widen the contexts of logged rows. Fixed arms are moved to the new catalogue, and items keep their own."""
        offers = replace(old.offers, contexts=self.contexts(old.contexts))
        if not self.catalogue.items:
            offers = replace(offers, catalogue=self.catalogue)
        return replace(old, offers=offers)

    def weight_maps(self, intercept: bool) -> tuple[Floats, Floats]:
        """Return the matrices A and B that give a linear model's weights on the D features as A θ + B w.

        θ holds the old weights, and w the weights of the new features. An intercept comes last, and is lowered by
        w · missing, so that predictions for earlier rows stay as they were.
        """
        identity = np.eye(len(self.missing) + intercept)
        from_new = identity[:, self.added]
        if not intercept:
            return identity[:, self.places], from_new
        from_new[-1] = -self.missing[self.added]
        return identity[:, [*self.places, -1]], from_new
