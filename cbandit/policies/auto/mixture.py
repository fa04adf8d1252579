"""Stacking: the convex mixture of the experts that would have best predicted each payoff before it came."""

from typing import NamedTuple

from cbandit.arrays import Floats
from cbandit.compiled import compiled


class Mixture(NamedTuple):
    weights: Floats  # (experts,)
    errors: Floats  # (experts, experts): Σ e eᵀ, for the experts' errors e
    prior: Floats  # (experts,): added to that diagonal


@compiled
def reweigh(mixture: Mixture, errors: Floats) -> None:
    """One sweep of exact line searches between pairs of weights, towards the least wᵀ (Σ e eᵀ + prior) w."""
    w, gram, prior = mixture
    for i in range(len(w)):
        for j in range(len(w)):
            gram[i, j] += errors[i] * errors[j]
    for i in range(len(w)):
        for j in range(i):
            slope = prior[i] * w[i] - prior[j] * w[j]
            for k in range(len(w)):
                slope += (gram[i, k] - gram[j, k]) * w[k]
            curvature = gram[i, i] + gram[j, j] - 2 * gram[i, j] + prior[i] + prior[j]
            step = min(max(-slope / curvature, -w[i]), w[j])
            w[i] += step
            w[j] -= step
