"""Change over time: serial correlation, contexts that shift, and rewards that drift."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from cbandit.arrays import Floats, Ints
from cbandit.environments.base import CHUNK

Phase = Callable[[Ints], Floats]
"""Rounds, counted from 0, to how many changes have happened by then: a fraction while one is under way."""


def switches(after: list[int]) -> Phase:
    return lambda rounds: np.searchsorted(sorted(after), rounds, side="right").astype(float)


def gradual(period: float) -> Phase:
    return lambda rounds: rounds / period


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
                from scipy.signal import lfilter

                z = np.ascontiguousarray(
                    lfilter([np.sqrt(1 - rho**2)], [1, -rho], z, 0, zi=rho * previous)[0]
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
