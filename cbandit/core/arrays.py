"""Names for the array types that cross module boundaries, and the limit on what they hold."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
"""Single precision halves the time of large products, and is far finer than any reward's noise."""
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


LARGEST = 1e100
"""Of a reward or a context, since models square and sum them."""
SMALLEST_PROPENSITY = 1e-30


def rounding_error(n_terms: int) -> float:
    """How far from 1 a sum of probabilities may be, since thirds and the like are often rounded."""
    return 0.011 + 0.0005 * n_terms
