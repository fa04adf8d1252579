"""Shrinks noisy estimates of many effects towards zero, by a hierarchical normal model."""

import numpy as np

from cbandit.core.arrays import Floats


def shrinkage_factors(
    estimates: Floats, variances: Floats, prior_variances: Floats, prior_weights: Floats | float = 1.0
) -> Floats:
    """Return the factor that turns each estimate into the posterior mean of its effect.

    The model is estimate ~ N(effect, variance) and effect ~ N(0, τ²). The factor is τ² / (τ² + variance), averaged
    over the posterior of τ². `prior_variances` is a grid of values for τ², and `prior_weights` is the prior on it.
    """
    totals = prior_variances[:, None] + variances
    log_evidence = -(np.log(totals) + estimates**2 / totals).sum(axis=1) / 2
    posterior = prior_weights * np.exp(log_evidence - log_evidence.max())
    return np.asarray(posterior @ (prior_variances[:, None] / totals) / posterior.sum())
