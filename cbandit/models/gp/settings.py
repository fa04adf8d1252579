"""Defines the settings that the exact and the sparse Gaussian process share."""

from typing import Literal

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.learn.kernels import Kernel, natural_lengthscale
from cbandit.models.prior import PriorMean, fixed
from cbandit.models.refitting import ForgettingSpec

DEFAULT_NUGGET = 0.1  # the noise variance divided by the signal variance
_SMALLEST_NUGGET = 1e-8  # with less, duplicate rows would break the factorisation


class KernelSpec(ForgettingSpec):
    kernel: Literal["rbf", "matern32", "matern52"] = "matern32"
    """The kernel, which says how the correlation between two contexts' rewards falls with their distance."""
    mean: PriorMean = "pooled"
    """The prior mean of the rewards: zero, a number, or pooled to estimate it from all arms."""

    def first_kernel(self, sample: Floats, lengthscale: float | str, nugget: float | str) -> Kernel:
        """Return the kernel before any learning. A setting that is not a number gets its default for this sample."""
        length = fixed(lengthscale) or natural_lengthscale(sample)
        nugget = DEFAULT_NUGGET if isinstance(nugget, str) else max(nugget, _SMALLEST_NUGGET)
        return Kernel(self.kernel, np.full(sample.shape[1], length), nugget, sample.mean(axis=0))
