"""The twin's rewards once they are fitted: a Surface, and the kinds of Noise."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.problems.twin.models import Predictor


def calibrate(scores: Floats, floor: float, power: float) -> Floats:
    """Class probabilities in proportion to (score + floor) ** power."""
    p = np.maximum(scores, 0) + floor
    p = (p / p.max(axis=1, keepdims=True)) ** power
    return np.asarray(p / p.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class ClassSurface:
    model: Predictor
    floor: float
    power: float

    def __call__(self, uniforms: Floats, contexts: Floats) -> Floats:
        return calibrate(self.model(contexts), self.floor, self.power)


@dataclass(frozen=True)
class MeanSurface:
    """offsets + model(x), kept within the rewards that were seen."""

    offsets: Floats  # (K,)
    model: Predictor | Callable[[Floats], Floats]
    low: float
    high: float

    def __call__(self, uniforms: Floats, contexts: Floats) -> Floats:
        return np.clip(self.offsets + self.model(contexts), self.low, self.high)


@dataclass(frozen=True)
class OneClass:
    """Exactly one arm pays 1."""

    def __call__(self, expected: Floats, rng: np.random.Generator) -> Floats:
        below = np.cumsum(expected[:, :-1], axis=1) <= rng.random((len(expected), 1))
        return np.asarray(below.sum(axis=1, keepdims=True) == np.arange(expected.shape[1]), dtype=np.float64)


@dataclass(frozen=True)
class TwoValues:
    """Each arm pays `low` or `high`, independently."""

    low: float
    high: float

    def __call__(self, expected: Floats, rng: np.random.Generator) -> Floats:
        chance = (expected - self.low) / (self.high - self.low)
        return np.where(rng.random(expected.shape) < chance, self.high, self.low)


@dataclass(frozen=True)
class Residuals:
    """The errors of a row that the surface had not seen."""

    errors: Floats  # (n, K), with mean zero for each arm

    def __call__(self, expected: Floats, rng: np.random.Generator) -> Floats:
        return expected + self.errors[(rng.random(len(expected)) * len(self.errors)).astype(np.int64)]


@dataclass(frozen=True)
class Rewards[Fitted: ClassSurface | MeanSurface]:
    surface: Fitted
    noise: OneClass | TwoValues | Residuals
