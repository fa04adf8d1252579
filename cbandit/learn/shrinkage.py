"""Shrinks noisy estimates of many effects towards zero, by as much as their spread suggests."""

import numpy as np

from cbandit.core.arrays import Floats


def shrinkage_factors(
    estimates: Floats, variances: Floats, priors: Floats, beliefs: Floats | float = 1.0
) -> Floats:
    """What to multiply each estimate by, for estimate ~ N(effect, variance) and effect ~ N(0, τ²).

    It is τ² / (τ² + variance), averaged over τ²'s posterior. `priors` are the candidates for τ², and `beliefs`
    their prior weights.
    """
    totals = priors[:, None] + variances
    evidence = -(np.log(totals) + estimates**2 / totals).sum(axis=1) / 2
    posterior = beliefs * np.exp(evidence - evidence.max())
    return np.asarray(posterior @ (priors[:, None] / totals) / posterior.sum())
