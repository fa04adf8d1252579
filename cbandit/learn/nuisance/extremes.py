"""Decides whether a feature's extreme values are real, so that the reward model can extrapolate to them.

A customer who spent a thousand times the median last month will spend much this month too, and a model that
winsorises the figure throws that away. But a code such as 999999 for an unknown age must not be extrapolated to.
"""

from collections.abc import Mapping

import numpy as np

from cbandit.core.arrays import Floats

_MOST_SDS = 6
"""Unless they are shown to be real, a feature's values are winsorised at this many standard deviations."""
_LEAST_IMPROVEMENT = 2
"""Extreme values count as real if using them divides the squared error in their rows by this."""


def standardised(contexts: Floats) -> Floats:
    """Return the standardised features, winsorised so that no outlier gets an outlying prediction."""
    sds = contexts.std(axis=0)
    x = (contexts - contexts.mean(axis=0)) / np.where(sds > 1e-12, sds, 1)
    return np.asarray(np.clip(x, -_MOST_SDS, _MOST_SDS, out=x))


def with_real_extremes(contexts: Floats, originals: Mapping[int, Floats], rewards: Floats) -> Floats:
    """Return the standardised features, winsorised except where the rewards bear the extreme values out.

    `originals` holds the values before encoding, on the encoded scale, of any feature that the encoder winsorised. For
    each feature with extremes, a line is fitted to the other rows, and the version of the feature with which that
    line best predicts the extreme rows is kept. The choice never sees the actions, so it cannot favour an arm.
    """
    x = standardised(contexts)
    for feature in sorted({*np.flatnonzero(np.abs(x).max(axis=0) >= _MOST_SDS).tolist(), *originals}):
        encoded = contexts[:, feature]
        winsorised = x[:, feature].copy()
        versions = [
            (values - encoded.mean()) / (encoded.std() or 1.0)
            for values in (encoded, originals.get(feature, encoded))
        ]
        extreme = np.abs(versions[-1] - winsorised) > 1e-6
        if extreme.mean() in (0, 1) or np.ptp(winsorised[~extreme]) == 0:  # as for a rare flag
            continue
        slope, intercept = np.polyfit(winsorised[~extreme], rewards[~extreme], 1)
        errors = [
            np.sum((intercept + slope * values[extreme] - rewards[extreme]) ** 2)
            for values in (winsorised, *versions)
        ]
        if min(errors) * _LEAST_IMPROVEMENT < errors[0]:
            x[:, feature] = versions[int(np.argmin(errors[1:]))]
    return x
