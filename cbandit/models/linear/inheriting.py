"""Carries a linear model's posterior over to more arms and features, which start at the prior."""

import numpy as np

from cbandit.core.growth import Growth
from cbandit.models.linear.potter import RIDGE, Posterior


def inherit_posterior(larger: Posterior, smaller: Posterior, growth: Growth) -> None:
    """Copy a posterior into a larger one that is still at its prior.

    If the number of weights has grown, the features must be the context's, and then perhaps an intercept. The result
    is what the larger model would have learned from the same rows, had their new features been 0.
    """
    old_p, old_groups, _ = smaller.roots.shape
    p = len(larger.roots)
    roots = larger.roots[:, :old_groups]
    if p == old_p:
        roots[:] = smaller.roots
    else:
        from_old, from_new = growth.weight_maps(intercept=p > len(growth.missing))
        moved = np.tensordot(from_old, smaller.roots, 1)
        roots[..., :old_p] = moved[..., :old_p]
        roots[..., old_p:p] = from_new[:, None] / np.sqrt(smaller.ellipsoid[RIDGE])
        roots[..., p:] = moved[..., old_p:]
    larger.prior[:] = smaller.prior
    larger.ellipsoid[:] = smaller.ellipsoid
    if n_rows := len(smaller.tally):  # a row for each arm, and a last one for all arms together
        larger.tally[: n_rows - 1] = smaller.tally[:-1]
        larger.tally[-1] = smaller.tally[-1]
