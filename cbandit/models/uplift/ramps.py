"""Chooses the terms of the linear model that tracks change: for each column, a few ramps between its quantiles."""

from itertools import pairwise
from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.growth import Growth
from cbandit.core.state import Shape, Within, require

_KNOTS = np.array([0.02, 0.25, 0.5, 0.75, 0.98])  # as quantiles
_TREND_HEIGHT = 2.0  # of the ramp over a column's whole range. The others have a height of 1
_MOST_WEIGHTS = 240  # terms × (arms + 1), since the tracker's time grows with the cube of that
_SPARE_SHARE = 0.25  # of those, kept for columns and levels that come later
_MOST_ROWS = 20_000  # that the terms are chosen from


class Ramps(NamedTuple):
    """An intercept, and then terms that each rise in a straight line from `lows` to `highs` of one feature.

    They are chosen once and then only added to, so that they mean the same in every refit.
    """

    considered: Annotated[Bools, Shape("d")]  # the features that have had their chance to get terms
    features: Annotated[Ints, Shape("ramps"), Within(0, "d")]
    lows: Annotated[Floats, Shape("ramps")]
    highs: Annotated[Floats, Shape("ramps")]
    slopes: Annotated[Floats, Shape("ramps")]
    centres: Annotated[Floats, Shape("ramps")]  # where each term is 0

    @classmethod
    def none(cls, n_features: int) -> Ramps:
        return cls(np.zeros(n_features, bool), np.zeros(0, np.int64), *np.zeros((4, 0)))

    def __call__(self, contexts: Floats) -> Floats:
        """Return the (n, ramps + 1) terms."""
        terms = np.ones((len(contexts), len(self.features) + 1))
        terms[:, 1:] = (contexts[:, self.features].clip(self.lows, self.highs) - self.centres) * self.slopes
        return terms

    def check(self) -> None:
        require((self.lows < self.highs).all())

    def _take(self, ramps: Ints | slice) -> Ramps:
        return Ramps._make([self.considered, *(field[ramps] for field in self[1:])])

    def widened(self, growth: Growth) -> Ramps:
        considered = np.zeros(len(growth.missing), bool)
        considered[growth.places] = self.considered
        return self._replace(considered=considered, features=growth.places[self.features])

    def extended(self, contexts: Floats, arms: Ints, rewards: Floats, n_arms: int, usable: Bools) -> Ramps:
        """Add terms for the `usable` features that vary for the first time in these rows, as far as there is room."""
        rows = slice(None, None, len(arms) // _MOST_ROWS + 1)
        contexts = contexts[rows]
        fresh = usable & ~self.considered & (np.ptp(contexts, axis=0) > 0)
        most_ramps = max(_MOST_WEIGHTS // (n_arms + 1) - 1, 0)
        room = (
            most_ramps - len(self.features) if self.considered.any() else int((1 - _SPARE_SHARE) * most_ramps)
        )
        ramps = self
        if fresh.any():
            candidates = _candidates(contexts, np.flatnonzero(fresh))
            strengths = _interaction_strengths(candidates(contexts)[:, 1:], arms[rows], rewards[rows])
            best = candidates._take(np.argsort(-strengths, kind="stable")[: max(room, 0)])
            ramps = Ramps._make([self.considered | fresh, *map(np.append, self[1:], best[1:], strict=True)])
        return ramps._take(slice(most_ramps))


def _candidates(contexts: Floats, features: Ints) -> Ramps:
    """Return, for each of these features, a ramp over its range and one between each pair of neighbouring knots."""
    found = []
    for feature in features:
        x = contexts[:, feature]
        knots = np.unique(np.quantile(x, _KNOTS, method="nearest"))
        if len(knots) == 1:  # a rare flag
            knots = np.array([x.min(), x.max()])
        spans = [(low, high, 1.0) for low, high in pairwise(knots)]
        if len(spans) > 1:
            spans.append((knots[0], knots[-1], _TREND_HEIGHT))
        found += [
            (feature, low, high, height / (high - low), x.clip(low, high).mean())
            for low, high, height in spans
        ]
    chosen, *rest = map(np.array, zip(*found, strict=True))
    return Ramps(np.zeros(contexts.shape[1], bool), chosen, *rest)


def _interaction_strengths(terms: Floats, arms: Ints, rewards: Floats) -> Floats:
    """Return, for each term, a χ² statistic for whether its slope differs between the arms, up to a common factor."""
    products = []
    squares = []
    for arm in np.unique(arms):
        x = terms[arms == arm] - terms[arms == arm].mean(axis=0)
        products.append(rewards[arms == arm] @ x)
        squares.append(np.square(x).sum(axis=0) + 1e-9)
    by_arm = (np.square(products) / squares).sum(axis=0)
    return np.asarray(by_arm - np.sum(products, axis=0) ** 2 / np.sum(squares, axis=0))
