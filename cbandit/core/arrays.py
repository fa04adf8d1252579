"""Aliases for the array types that modules exchange, and limits on the numbers that they hold."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
"""Single precision halves the time of large products, and is far finer than any reward's noise."""
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


LARGEST = 1e100
"""The largest magnitude of a reward or a context value. Models square and sum them, which must not overflow."""
SMALLEST_PROPENSITY = 1e-30
"""The smallest propensity that is accepted, since estimators divide by it."""


def rounding_error(n_terms: int) -> float:
    """Return how far from 1 a user's probabilities may sum, since values such as 1/3 are often written rounded."""
    return 0.011 + 0.0005 * n_terms
