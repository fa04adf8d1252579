"""Says which arms a log supports in a given context: those that the logging policy could have given there.

Saved policies hold a `Support`, so it consists of arrays only.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.state import NOT_FINITE, Shape, Within

_CELLS = 2**21
"""About how many values (rows times conditions) are compared at once, to bound memory."""


@dataclass(frozen=True)
class Support:
    """R regions of the context space, in each of which one arm is unsupported because it was never given there.

    A region is D conditions of the form low < x[column] ≤ high. The first d columns are the features. The S columns
    after them are weighted sums of the features, for rules whose edge is not parallel to an axis.
    """

    tried: Annotated[Bools, Shape("logged_arms")]  # false for an arm with only a few stray rows
    closes: Annotated[Bools, Shape("R", "logged_arms")]  # one-hot: the arm that is unsupported in each region
    columns: Annotated[Ints, Shape("R", "D"), Within(0, "d + S")]
    lows: Annotated[Floats, Shape("R", "D"), NOT_FINITE]
    highs: Annotated[Floats, Shape("R", "D"), NOT_FINITE]
    scores: Annotated[Floats, Shape("d", "S")]  # the weights of the sums

    @classmethod
    def anywhere(cls, tried: Bools, n_features: int) -> Self:
        """Return a support with no regions, in which every tried arm is supported in every context."""
        edges = np.empty((0, 0))
        closes = np.empty((0, len(tried)), bool)
        return cls(tried, closes, edges.astype(np.int64), edges, edges, np.empty((n_features, 0)))

    @property
    def binds(self) -> bool:
        """Whether any arm is unsupported anywhere."""
        return bool(len(self.closes) or not self.tried.all())

    def unsupported(self, contexts: Floats) -> Bools:
        """Mark the unsupported arms in each row, (n, K)."""
        step = _CELLS // (self.columns.size + len(self.scores) + 1) + 1
        if len(contexts) > step:
            return np.concatenate(
                [self.unsupported(contexts[i : i + step]) for i in range(0, len(contexts), step)]
            )
        values = np.concatenate([contexts, contexts @ self.scores], axis=1)[:, self.columns]
        inside = ((values > self.lows) & (values <= self.highs)).all(axis=2)
        return np.asarray((inside @ self.closes) | ~self.tried)

    def unsupported_at(self, contexts: Floats, arms: Ints) -> Bools:
        """Mark which of these arms, (n, width), are unsupported in their row.

        An arm numbered K or higher is new since the log, and is never marked. Nor is an empty slot.
        """
        if not len(self.closes):
            return self.untried(arms)
        known = (arms >= 0) & (arms < len(self.tried))
        return np.asarray(known & np.take_along_axis(self.unsupported(contexts), arms * known, axis=1))

    def untried(self, arms: Ints) -> Bools:
        """Mark which of these arms had only a few stray rows in the log, and so are unsupported everywhere."""
        known = (arms >= 0) & (arms < len(self.tried))
        return np.asarray(known & ~self.tried[arms * known])
