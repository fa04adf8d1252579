"""The arms that a log can speak for in a given context. Saved policies hold this, so it is arrays only."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.state import NOT_FINITE, Shape, Within

_CELLS = 2**21  # rows times conditions that are compared at once


@dataclass(frozen=True)
class Support:
    """R regions, in each of which one arm was never given. A region is D conditions: low < x[column] ≤ high.

    Columns from d on are scores, each a weighted sum of the features, for a rule with a slanting edge.
    """

    tried: Annotated[Bools, Shape("logged_arms")]  # false for an arm with only a few stray rows
    closes: Annotated[Bools, Shape("R", "logged_arms")]  # each region's arm
    columns: Annotated[Ints, Shape("R", "D"), Within(0, "d + S")]
    lows: Annotated[Floats, Shape("R", "D"), NOT_FINITE]
    highs: Annotated[Floats, Shape("R", "D"), NOT_FINITE]
    scores: Annotated[Floats, Shape("d", "S")]

    @classmethod
    def anywhere(cls, tried: Bools, n_features: int) -> Self:
        """With no regions."""
        edges = np.empty((0, 0))
        closes = np.empty((0, len(tried)), bool)
        return cls(tried, closes, edges.astype(np.int64), edges, edges, np.empty((n_features, 0)))

    @property
    def binds(self) -> bool:
        return bool(len(self.closes) or not self.tried.all())

    def closed(self, contexts: Floats) -> Bools:
        """(n, K): the arms that cannot be judged in each row."""
        step = _CELLS // (self.columns.size + len(self.scores) + 1) + 1
        if len(contexts) > step:
            return np.concatenate(
                [self.closed(contexts[i : i + step]) for i in range(0, len(contexts), step)]
            )
        values = np.concatenate([contexts, contexts @ self.scores], axis=1)[:, self.columns]
        inside = ((values > self.lows) & (values <= self.highs)).all(axis=2)
        return np.asarray((inside @ self.closes) | ~self.tried)

    def closed_at(self, contexts: Floats, arms: Ints) -> Bools:
        """(n, width): the same for these arms alone. One from K on is new to the log, and never closed."""
        if not len(self.closes):
            return self.untried(arms)
        known = (arms >= 0) & (arms < len(self.tried))
        return np.asarray(known & np.take_along_axis(self.closed(contexts), arms * known, axis=1))

    def untried(self, arms: Ints) -> Bools:
        known = (arms >= 0) & (arms < len(self.tried))
        return np.asarray(known & ~self.tried[arms * known])
