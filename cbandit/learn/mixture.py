"""Stacking: the convex mixture of the experts that best predicted the payoffs before they were shown."""

from typing import Annotated, NamedTuple

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.compiling import compiled
from cbandit.core.state import Shape

_LEAST_WEIGHT = 0.1


class Mixture(NamedTuple):
    weights: Annotated[Floats, Shape("experts")]
    products: Annotated[Floats, Shape("experts", "experts")]  # Σ e eᵀ, for the experts' errors e
    prior: Annotated[
        Floats, Shape("experts")
    ]  # added to that diagonal. Alone, it gives weights in proportion to 1 / prior
    caution: float = 0.0  # how much each expert's own squared error counts, beside the mixture's


def leading_weights(mixture: Mixture) -> Floats:
    """With 0 for an expert that has too little to be worth asking. Its record goes on."""
    weights = np.where(mixture.weights < _LEAST_WEIGHT, 0, mixture.weights)
    return np.asarray(weights / weights.sum())


@compiled
def reweigh(mixture: Mixture, errors: Floats) -> None:
    """Add one round's errors, and move towards the least wᵀ (Σ e eᵀ + prior) w + caution × w · Σ e².

    The last term is Q-aggregation (Dai, Rigollet and Zhang, 2012). Without it, an expert that only fits noise
    keeps a small weight by luck, and that is enough to swamp small differences between arms.
    One sweep of exact line searches between pairs of weights is enough, as the optimum moves slowly.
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
