"""The noise about a simulator's expected rewards."""

from typing import Annotated, Literal

import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat

from cbandit.core.arrays import Floats
from cbandit.core.errors import RunError
from cbandit.core.settings import Spec, default_kind


class GaussianNoiseSpec(Spec):
    kind: Literal["gaussian"] = "gaussian"
    """Gaussian noise."""
    sd: NonNegativeFloat = 0.1
    """Its standard deviation. With 0, each reward is its expected value."""

    def draw(self, expected: Floats, rng: np.random.Generator) -> Floats:
        return expected + self.sd * rng.standard_normal(expected.shape)


class StudentNoiseSpec(Spec):
    kind: Literal["student"] = "student"
    """Heavy-tailed noise, from Student's t."""
    sd: PositiveFloat = 0.1
    """The standard deviation that it is scaled to."""
    df: Annotated[float, Field(gt=2)] = 4.0
    """Degrees of freedom. Fewer give heavier tails."""

    def draw(self, expected: Floats, rng: np.random.Generator) -> Floats:
        scale: float = self.sd * np.sqrt(1 - 2 / self.df)
        return expected + scale * rng.standard_t(self.df, expected.shape)


class BetaNoiseSpec(Spec):
    kind: Literal["beta"] = "beta"
    """Each reward is a Beta draw, with the expected reward μ as its mean."""
    concentration: PositiveFloat = 10.0
    """The variance is μ (1 - μ) / (1 + concentration)."""

    def draw(self, expected: Floats, rng: np.random.Generator) -> Floats:
        if expected.min() < 0 or expected.max() > 1:
            raise RunError(
                "Beta noise needs expected rewards in [0, 1], and the reward function left that range."
            )
        mean = expected.clip(1e-12, 1 - 1e-12)
        return np.asarray(rng.beta(self.concentration * mean, self.concentration * (1 - mean)))


NoiseSpec = Annotated[
    GaussianNoiseSpec | StudentNoiseSpec | BetaNoiseSpec,
    Field(discriminator="kind"),
    default_kind("gaussian"),
    BeforeValidator(lambda given: {"sd": given} if isinstance(given, int | float) else given),
]
