"""Margins: quantile functions that turn a copula's uniforms into contexts."""

from collections.abc import Callable, Sequence
from math import isfinite
from typing import Any, Self

import numpy as np
import scipy  # it loads scipy.stats on first use
from pydantic import Field, model_validator
from scipy.special import ndtri

from cbandit.core.arrays import LARGEST, Floats
from cbandit.core.errors import suggest
from cbandit.core.settings import Spec, refuse, spell_out

TAIL = 1e-12
"""Uniforms stay this far from 0 and 1, where most quantile functions are infinite."""


_COMMON: dict[str, Callable[[Floats], Floats]] = {"uniform": lambda u: u, "norm": ndtri}
"""Standard quantile functions that spare a run the second that scipy.stats takes to load."""


class MarginSpec(Spec):
    """A scipy.stats distribution, by its name and its keyword arguments."""

    kind: str = "uniform"
    """The name of a scipy.stats distribution of one variable, continuous or discrete."""
    params: dict[str, float] = Field(default_factory=dict)
    """Its keyword arguments, such as `loc`, `scale` and its shapes."""

    @model_validator(mode="before")
    @classmethod
    def _spell_out(cls, given: Any) -> Any:
        return spell_out(given)

    @model_validator(mode="after")
    def _check(self) -> Self:
        common = self.kind in _COMMON
        shapes, optional = ([], ["loc", "scale"]) if common else _parameters(self.kind)
        if unknown := [name for name in self.params if name not in shapes + optional]:
            raise refuse(
                f"params.{unknown[0]}", f"unknown parameter. {suggest(unknown[0], shapes + optional)}"
            )
        if missing := [name for name in shapes if name not in self.params]:
            raise refuse("params", f"{self.kind} needs a value for {' and '.join(missing)} under `params`.")
        if self.params.get("scale", 1) <= 0:
            raise refuse("params.scale", "it must be above 0.")
        extremes = list(self.params.values()) if common else self._extremes()
        if not all(isfinite(value) and abs(value) < LARGEST for value in extremes):
            reason = f"with these parameters {self.kind} is not defined, or reaches beyond {LARGEST:g}"
            raise refuse("params", f"{reason}. See scipy.stats.{self.kind} for their ranges.")
        return self

    def quantiles(self, u: Floats) -> Floats:
        if self.kind in _COMMON:
            return self.params.get("loc", 0.0) + self.params.get("scale", 1.0) * _COMMON[self.kind](u)
        return np.asarray(getattr(scipy.stats, self.kind).ppf(u, **self.params))

    def _extremes(self) -> list[float]:
        try:
            with np.errstate(all="ignore"):
                return list(apply_margins([self], np.array([[0.0], [1.0]])).ravel())
        except ArithmeticError, RuntimeError, TypeError, ValueError:
            return [np.nan]


def _parameters(name: str) -> tuple[list[str], list[str]]:
    """The required and the optional parameters of a scipy.stats distribution."""
    stats = scipy.stats
    known = {k: v for k, v in vars(stats).items() if isinstance(v, stats.rv_continuous | stats.rv_discrete)}
    if name not in known:
        raise refuse(
            "kind", f"scipy.stats has no such distribution of one variable. {suggest(name, sorted(known))}"
        )
    optional = ["loc", "scale"] if isinstance(known[name], stats.rv_continuous) else ["loc"]
    return (known[name].shapes or "").replace(",", " ").split(), optional


def apply_margins(margins: Sequence[MarginSpec], uniforms: Floats) -> Floats:
    """(n, d) uniforms to contexts, under one margin for all columns or one for each."""
    u = np.clip(uniforms, TAIL, 1 - TAIL)
    if len(margins) == 1:
        return np.ascontiguousarray(margins[0].quantiles(u), dtype=np.float64)
    for margin, column in zip(margins, u.T, strict=True):
        column[:] = margin.quantiles(column)
    return np.ascontiguousarray(u)
