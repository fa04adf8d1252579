"""Change over time: serial correlation, contexts that shift, and rewards that drift."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
import scipy  # it loads scipy.signal on first use
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from scipy.special import ndtr, ndtri

from cbandit.core.arrays import Floats, Ints
from cbandit.core.settings import OneOrMore, Spec, count_of, default_kind, refuse
from cbandit.problems.base import CHUNK

Phase = Callable[[Ints], Floats]
"""Maps rounds, counted from 0, to the number of changes so far. The number is fractional during a gradual change."""


@dataclass(frozen=True)
class Change:
    """How a simulator's contexts and rewards change over the rounds. By default they do not."""

    serial: float = 0.0  # ρ, the lag-one correlation of the normals behind the contexts
    shift: Phase | None = None  # when the contexts change
    shift_size: float = 1.0
    drift: Phase | None = None  # when the rewards change

    def normals(self, n_rounds: int, width: int, rng: np.random.Generator) -> Iterator[Floats]:
        """Yield (n, width) chunks of the AR(1) process z(t) = ρ z(t-1) + √(1 - ρ²) e(t), for standard normal e(t).

        Each row is standard normal whatever ρ is, so every round has the same copula.
        """
        rho = self.serial
        previous = rng.standard_normal((1, width))
        for start in range(0, n_rounds, CHUNK):
            z = rng.standard_normal((min(CHUNK, n_rounds - start), width))
            if rho:
                z = np.ascontiguousarray(
                    scipy.signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], z, 0, zi=rho * previous)[0]
                )
                previous = z[-1:].copy()
            yield z

    def shifted(self, uniforms: Floats, rounds: Ints) -> Floats:
        """Shift the uniforms: each change adds `shift_size` to their normal scores, which keeps ranges and ranks."""
        if self.shift is None:
            return uniforms
        return ndtr(ndtri(uniforms) + self.shift_size * self.shift(rounds)[:, None])

    def drifted(self, expected: Floats, rounds: Ints) -> Floats:
        """Rotate the (n, K) expected rewards among the arms: at each change, arm k takes over those of arm k + 1.

        So the best arm changes in every context. A gradual change interpolates linearly between the two.
        """
        if self.drift is None:
            return expected
        fraction, completed = np.modf(self.drift(rounds)[:, None])
        n_arms = expected.shape[1]
        before = np.take_along_axis(expected, (np.arange(n_arms) + completed.astype(int)) % n_arms, axis=1)
        return np.asarray(before + fraction * (np.roll(before, -1, axis=1) - before))


class RandomWalk:
    """An array of parameters, each of which takes a Gaussian step of standard deviation `sd` after every round."""

    def __init__(self, start: Floats, sd: float, rng: np.random.Generator) -> None:
        self._current = start
        self._sd = sd
        self._rng = rng

    def next(self, n_rounds: int) -> Floats:
        """Advance the walk, and return the parameters in each of the next rounds, with shape (n_rounds, ...)."""
        if not self._sd:
            return np.repeat(self._current[None], n_rounds, axis=0)
        steps = self._rng.normal(0, self._sd, (n_rounds, *self._current.shape))
        path = np.concatenate([self._current[None], steps]).cumsum(axis=0)
        self._current = path[-1]
        return path[:-1]


class SwitchSpec(Spec):
    """Sudden changes, at given points in the run."""

    kind: Literal["switch"] = "switch"
    at: Annotated[OneOrMore[PositiveFloat], Field(min_length=1)] = (0.5,)
    """When the changes happen. A number below 1 is a share of the run, and any other is a round."""

    def phase(self, n_rounds: int) -> Phase:
        points = sorted(count_of(point, n_rounds) for point in self.at)
        return lambda rounds: np.searchsorted(points, rounds, side="right").astype(float)


class GradualSpec(Spec):
    """Gradual change, at a constant rate."""

    kind: Literal["gradual"] = "gradual"
    period: PositiveInt | None = None
    """The number of rounds that one change is spread over. By default, the whole run."""

    def phase(self, n_rounds: int) -> Phase:
        return lambda rounds: rounds / (self.period or n_rounds)


class SwitchShiftSpec(SwitchSpec):
    """Sudden shifts of the contexts, at given points in the run."""

    size: float = 1.0
    """How far each change moves every feature, in normal scores (standard deviations on the normal scale)."""


class GradualShiftSpec(GradualSpec):
    """A gradual shift of the contexts, at a constant rate."""

    size: float = 1.0
    """How far each change moves every feature, in normal scores (standard deviations on the normal scale)."""


class ChangeSpec(Spec):
    """The settings that the simulator and the twin share: the number of rounds, and change over time."""

    T: Annotated[int, Field(ge=1, le=10**12)] = 1000
    """The number of rounds."""
    serial: Annotated[float, Field(gt=-1, lt=1)] = 0.0
    """The lag-one correlation of the normals behind the contexts. Each round keeps the same copula."""
    shift: (
        Annotated[SwitchShiftSpec | GradualShiftSpec, Field(discriminator="kind"), default_kind("switch")]
        | None
    ) = None
    """When the contexts shift: at each change, every feature moves up."""
    drift: Annotated[SwitchSpec | GradualSpec, Field(discriminator="kind"), default_kind("switch")] | None = (
        None
    )
    """When the rewards drift: at each change, every arm takes over the next arm's expected reward."""

    @model_validator(mode="after")
    def _check_change_points(self) -> Self:
        for key, timing in (("shift", self.shift), ("drift", self.drift)):
            if isinstance(timing, SwitchSpec) and max(timing.at) >= self.T:
                raise refuse(f"{key}.at", f"give shares below 1, or rounds below T, which is {self.T}.")
        return self

    def change(self) -> Change:
        drift = self.drift.phase(self.T) if self.drift else None
        if self.shift is None:
            return Change(self.serial, drift=drift)
        return Change(self.serial, self.shift.phase(self.T), self.shift.size, drift)
