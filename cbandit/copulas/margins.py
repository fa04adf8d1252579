"""Turns a copula's uniforms into contexts, through each feature's quantile function."""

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


_BUILT_IN: dict[str, Callable[[Floats], Floats]] = {"uniform": lambda u: u, "norm": ndtri}
"""The quantile functions of the commonest margins. They avoid scipy.stats, which takes a second to import."""


class MarginSpec(Spec):
    """A scipy.stats distribution, by its name and its keyword arguments."""

    kind: str = "uniform"
    """The name of a scipy.stats distribution of one variable, continuous or discrete."""
    params: dict[str, float] = Field(default_factory=dict)
    """The distribution's keyword arguments: `loc`, `scale` and any shape parameters."""

    @model_validator(mode="before")
    @classmethod
    def _spell_out(cls, given: Any) -> Any:
        return spell_out(given)

    @model_validator(mode="after")
    def _check(self) -> Self:
        is_built_in = self.kind in _BUILT_IN
        shapes, optional = ([], ["loc", "scale"]) if is_built_in else _parameter_names(self.kind)
        if unknown := [name for name in self.params if name not in shapes + optional]:
            raise refuse(
                f"params.{unknown[0]}", f"unknown parameter. {suggest(unknown[0], shapes + optional)}"
            )
        if missing := [name for name in shapes if name not in self.params]:
            raise refuse("params", f"{self.kind} needs a value for {' and '.join(missing)} under `params`.")
        if self.params.get("scale", 1) <= 0:
            raise refuse("params.scale", "it must be above 0.")
        extremes = list(self.params.values()) if is_built_in else self._extremes()
        if not all(isfinite(value) and abs(value) < LARGEST for value in extremes):
            reason = f"with these parameters {self.kind} is not defined, or reaches beyond {LARGEST:g}"
            raise refuse("params", f"{reason}. See scipy.stats.{self.kind} for their ranges.")
        return self

    def quantiles(self, u: Floats) -> Floats:
        """Apply the distribution's quantile function to probabilities."""
        if self.kind in _BUILT_IN:
            return self.params.get("loc", 0.0) + self.params.get("scale", 1.0) * _BUILT_IN[self.kind](u)
        return np.asarray(getattr(scipy.stats, self.kind).ppf(u, **self.params))

    def _extremes(self) -> list[float]:
        """Return the lowest and the highest value that can be drawn, or NaN if scipy.stats cannot compute them."""
        try:
            with np.errstate(all="ignore"):
                return list(apply_margins([self], np.array([[0.0], [1.0]])).ravel())
        except ArithmeticError, RuntimeError, TypeError, ValueError:
            return [np.nan]


def _parameter_names(name: str) -> tuple[list[str], list[str]]:
    """Return the names of a scipy.stats distribution's required and optional parameters."""
    stats = scipy.stats
    known = {k: v for k, v in vars(stats).items() if isinstance(v, stats.rv_continuous | stats.rv_discrete)}
    if name not in known:
        raise refuse(
            "kind", f"scipy.stats has no such distribution of one variable. {suggest(name, sorted(known))}"
        )
    optional = ["loc", "scale"] if isinstance(known[name], stats.rv_continuous) else ["loc"]
    return (known[name].shapes or "").replace(",", " ").split(), optional


def apply_margins(margins: Sequence[MarginSpec], uniforms: Floats) -> Floats:
    """Map (n, d) uniforms to contexts. `margins` holds one margin for all the columns, or one for each."""
    u = np.clip(uniforms, TAIL, 1 - TAIL)
    if len(margins) == 1:
        return np.ascontiguousarray(margins[0].quantiles(u), dtype=np.float64)
    for margin, column in zip(margins, u.T, strict=True):
        column[:] = margin.quantiles(column)
    return np.ascontiguousarray(u)
