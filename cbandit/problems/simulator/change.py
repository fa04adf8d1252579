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
"""Rounds, counted from 0, to how many changes have happened by then: a fraction while one is under way."""


@dataclass(frozen=True)
class Change:
    serial: float = 0.0
    shift: Phase | None = None
    shift_size: float = 1.0
    drift: Phase | None = None

    def normals(self, n_rounds: int, width: int, rng: np.random.Generator) -> Iterator[Floats]:
        """Chunks of z(t) = ρ z(t-1) + √(1 - ρ²) e(t). Each row is standard normal, so the copula holds."""
        previous = rng.standard_normal((1, width))
        for start in range(0, n_rounds, CHUNK):
            z = rng.standard_normal((min(CHUNK, n_rounds - start), width))
            if rho := self.serial:
                z = np.ascontiguousarray(
                    scipy.signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], z, 0, zi=rho * previous)[0]
                )
                previous = z[-1:].copy()
            yield z

    def shifted(self, uniforms: Floats, rounds: Ints) -> Floats:
        """Each change moves every feature by `shift_size` normal scores, which keeps ranges and ranks."""
        if self.shift is None:
            return uniforms
        return ndtr(ndtri(uniforms) + self.shift_size * self.shift(rounds)[:, None])

    def drifted(self, expected: Floats, rounds: Ints) -> Floats:
        """Each change hands every arm the reward function of the next, so the best arm changes everywhere."""
        if self.drift is None:
            return expected
        part, whole = np.modf(self.drift(rounds)[:, None])
        n_arms = expected.shape[1]
        before = np.take_along_axis(expected, (np.arange(n_arms) + whole.astype(int)) % n_arms, axis=1)
        return np.asarray(before + part * (np.roll(before, -1, axis=1) - before))


class RandomWalk:
    """Parameters that each take a Gaussian step after every round."""

    def __init__(self, start: Floats, sd: float, rng: np.random.Generator) -> None:
        self._now, self._sd, self._rng = start, sd, rng

    def next(self, n_rounds: int) -> Floats:
        """(n_rounds, ...): their values in the next rounds."""
        if not self._sd:
            return np.repeat(self._now[None], n_rounds, axis=0)
        steps = self._rng.normal(0, self._sd, (n_rounds, *self._now.shape))
        path = np.concatenate([self._now[None], steps]).cumsum(axis=0)
        self._now = path[-1]
        return path[:-1]


class SwitchSpec(Spec):
    kind: Literal["switch"] = "switch"
    """Sudden changes."""
    at: Annotated[OneOrMore[PositiveFloat], Field(min_length=1)] = (0.5,)
    """When they happen: shares of the run below 1, or rounds."""

    def phase(self, n_rounds: int) -> Phase:
        points = sorted(count_of(point, n_rounds) for point in self.at)
        return lambda rounds: np.searchsorted(points, rounds, side="right").astype(float)


class GradualSpec(Spec):
    kind: Literal["gradual"] = "gradual"
    """Steady change."""
    period: PositiveInt | None = None
    """The rounds that one change is spread over. By default, the whole run."""

    def phase(self, n_rounds: int) -> Phase:
        return lambda rounds: rounds / (self.period or n_rounds)


class SwitchShiftSpec(SwitchSpec):
    size: float = 1.0
    """How many normal scores each change moves every feature by."""


class GradualShiftSpec(GradualSpec):
    size: float = 1.0
    """How many normal scores each change moves every feature by."""


class ChangeSpec(Spec):
    """The keys that the copula and the twin share."""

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
