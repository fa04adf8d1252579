"""Random actions for a share of a list's rows, with the true probability of each action."""

import numpy as np

from cbandit.arrays import Floats, Ints


def explore(arms: Ints, probabilities: Floats, share: float, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """A policy's arms and (n, K) probabilities p, as actions and their propensities (1 - share) p + share / K."""
    n, n_arms = probabilities.shape
    actions = np.where(rng.random(n) < share, rng.integers(n_arms, size=n), arms)
    own = (1 - share) * probabilities[np.arange(n), actions] if share < 1 else np.zeros(n)
    return actions, own + share / n_arms
