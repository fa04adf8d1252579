"""Stacks experts online: it tracks the convex mixture of them that has best predicted the rewards so far.

Each error comes from a prediction that was made before the reward was shown, so an expert gains nothing by overfitting.
"""

from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.compiling import compiled
from cbandit.core.state import Shape

_LEAST_WEIGHT = 0.1  # an expert with less weight is not worth the time that its predictions take


class Mixture(NamedTuple):
    """The experts' weights, which sum to 1, and the record of errors from which they are fitted."""

    weights: Annotated[Floats, Shape("experts")]
    products: Annotated[
        Floats, Shape("experts", "experts")
    ]  # Σ e eᵀ, where e holds the experts' errors in a round
    # A ridge penalty, added to the diagonal of `products`. With no errors, it gives weights in proportion to 1 / prior.
    prior: Annotated[Floats, Shape("experts")]
    caution: float = 0.0  # how much each expert's separate squared error counts, relative to the mixture's


def leading_weights(mixture: Mixture) -> Floats:
    """Return the weights, with the small ones set to 0 and the rest rescaled to sum to 1.

    The mixture is not changed, so an expert that is left out keeps its record and can regain its weight.
    """
    weights = np.where(mixture.weights < _LEAST_WEIGHT, 0, mixture.weights)
    return np.asarray(weights / weights.sum())


@compiled
def reweigh(mixture: Mixture, errors: Floats) -> None:
    """Record one round's errors e, and update the weights w in place.

    The weights move towards the minimum of wᵀ (Σ e eᵀ + diag(prior)) w + caution × w · Σ e². The last term is
    Q-aggregation (Dai, Rigollet and Zhang 2012). Without it, an expert that only fits noise keeps a small weight by
    luck, and that is enough to swamp small differences between arms.

    Each step shifts weight between two experts, by an exact line search. One sweep over the pairs is enough, since the
    optimum moves slowly.
    """
    w, products, prior, caution = mixture
    for i in range(len(w)):
        for j in range(len(w)):
            products[i, j] += errors[i] * errors[j]
    for i in range(len(w)):
        for j in range(i):
            slope = prior[i] * w[i] - prior[j] * w[j] + caution * (products[i, i] - products[j, j]) / 2
            for k in range(len(w)):
                slope += (products[i, k] - products[j, k]) * w[k]
            curvature = max(products[i, i] + products[j, j] - 2 * products[i, j], 0.0) + prior[i] + prior[j]
            step = min(max(-slope / curvature, -w[i]), w[j])
            w[i] += step
            w[j] -= step
