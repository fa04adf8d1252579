"""A twin's fitted rewards: a surface, which maps contexts to expected rewards, and the noise around it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cbandit.core.arrays import Floats
from cbandit.problems.twin.models import Predictor


def calibrate(scores: Floats, floor: float, power: float) -> Floats:
    """Return class probabilities in proportion to (max(score, 0) + floor) ** power."""
    p = np.maximum(scores, 0) + floor
    p = (p / p.max(axis=1, keepdims=True)) ** power
    return np.asarray(p / p.sum(axis=1, keepdims=True))


@dataclass(frozen=True)
class ClassSurface:
    """Expected rewards for a table of classes: the model's scores, calibrated into class probabilities."""

    model: Predictor
    floor: float
    power: float

    def __call__(self, uniforms: Floats, contexts: Floats) -> Floats:
        return calibrate(self.model(contexts), self.floor, self.power)


@dataclass(frozen=True)
class MeanSurface:
    """Expected rewards of offsets + model(x), clipped to the range of the rewards in the data."""

    offsets: Floats  # (K,)
    model: Predictor | Callable[[Floats], Floats]
    low: float
    high: float

    def __call__(self, uniforms: Floats, contexts: Floats) -> Floats:
        return np.clip(self.offsets + self.model(contexts), self.low, self.high)


@dataclass(frozen=True)
class OneClass:
    """Noise for classes: one class is drawn with the expected rewards as probabilities, and only its arm pays 1."""

    def __call__(self, expected: Floats, rng: np.random.Generator) -> Floats:
        below = np.cumsum(expected[:, :-1], axis=1) <= rng.random((len(expected), 1))
        return np.asarray(below.sum(axis=1, keepdims=True) == np.arange(expected.shape[1]), dtype=np.float64)


@dataclass(frozen=True)
class TwoValues:
    """Noise for two-valued rewards: each arm independently pays `low` or `high`, with the expected reward as mean."""

    low: float
    high: float

    def __call__(self, expected: Floats, rng: np.random.Generator) -> Floats:
        probability = (expected - self.low) / (self.high - self.low)
        return np.where(rng.random(expected.shape) < probability, self.high, self.low)


@dataclass(frozen=True)
class Residuals:
    """Noise by resampling residuals: each round adds a random row of the surface's held-out errors."""

    errors: Floats  # (n, K), with mean zero for each arm

    def __call__(self, expected: Floats, rng: np.random.Generator) -> Floats:
        return expected + self.errors[(rng.random(len(expected)) * len(self.errors)).astype(np.int64)]


@dataclass(frozen=True)
class Rewards[Fitted: ClassSurface | MeanSurface]:
    """A twin's reward model: the expected rewards, and the noise around them."""

    surface: Fitted
    noise: OneClass | TwoValues | Residuals
