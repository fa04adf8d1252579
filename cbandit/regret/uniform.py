"""Uniform play, the yardstick of scores. Its regret is worked out, so no policy has to play it."""

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.core.offers import NO_ARM, Rounds


def uniform_regret(rounds: Rounds) -> Floats:
    """Its mean and variance over these rounds. It is pseudo-regret where expected rewards are known."""
    gaps = rounds.best_expected[:, None] - (rounds.rewards if rounds.expected is None else rounds.expected)
    if rounds.offers.offered is not None:
        gaps[rounds.offers.offered == NO_ARM] = 0
    counts = rounds.offers.counts
    means, squares = np.einsum("ij->i", gaps) / counts, np.einsum("ij,ij->i", gaps, gaps) / counts
    return np.array([means.sum(), max((squares - means**2).sum(), 0)])
