"""Margins: quantile functions that turn a copula's uniforms into contexts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtri

from cbandit.arrays import Floats

TAIL = 1e-12
"""Uniforms stay this far from 0 and 1, where most quantile functions are infinite."""

Quantile = Callable[[Floats], Floats]


def _uniform(u: Floats, loc: float = 0.0, scale: float = 1.0) -> Floats:
    return loc + scale * u


def _normal(u: Floats, loc: float = 0.0, scale: float = 1.0) -> Floats:
    return loc + scale * ndtri(u)


_COMMON: dict[str, Callable[..., Floats]] = {"uniform": _uniform, "norm": _normal}


def quantile_function(name: str, params: Mapping[str, float]) -> Quantile:
    """That of a scipy.stats distribution. The two common ones are spared the second that it takes to load."""
    if name in _COMMON:
        return partial(_COMMON[name], **params)
    from scipy import stats

    return partial(getattr(stats, name).ppf, **params)


@dataclass(frozen=True)
class Quantiles:
    """One quantile function for all columns, or one for each."""

    functions: Sequence[Quantile]

    def __call__(self, uniforms: Floats) -> Floats:
        u = np.clip(uniforms, TAIL, 1 - TAIL)
        if len(self.functions) == 1:
            return np.ascontiguousarray(self.functions[0](u), dtype=np.float64)
        for function, column in zip(self.functions, u.T, strict=True):
            column[:] = function(column)
        return np.ascontiguousarray(u)
