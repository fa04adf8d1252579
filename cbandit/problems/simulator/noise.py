"""The noise about a simulator's expected rewards."""

from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import BeforeValidator, Discriminator, Field, NonNegativeFloat, PositiveFloat, Tag

from cbandit.core.arrays import Floats
from cbandit.core.errors import RunError
from cbandit.core.settings import Spec, default_kind


class _Added(Spec):
    """Noise of mean 0, which is added to the expected reward."""

    bounded: ClassVar[bool] = False

    sd: Annotated[
        Annotated[NonNegativeFloat, Tag("number")] | Annotated[tuple[NonNegativeFloat, ...], Tag("list")],
        Discriminator(lambda given: "list" if isinstance(given, list | tuple) else "number"),
    ] = 0.1
    """Its standard deviation: one for all arms, or a list with one for each. 0 is no noise."""


class GaussianNoiseSpec(_Added):
    kind: Literal["gaussian"] = "gaussian"
    """Gaussian noise."""

    def draw(self, expected: Floats, rng: np.random.Generator) -> Floats:
        return np.asarray(expected + np.asarray(self.sd) * rng.standard_normal(expected.shape))


class StudentNoiseSpec(_Added):
    kind: Literal["student"] = "student"
    """Heavy-tailed noise, from Student's t."""
    df: Annotated[float, Field(gt=2)] = 4.0
    """Degrees of freedom. Fewer give heavier tails."""

    def draw(self, expected: Floats, rng: np.random.Generator) -> Floats:
        scale: Floats = np.asarray(self.sd) * np.sqrt(1 - 2 / self.df)
        return expected + scale * rng.standard_t(self.df, expected.shape)


class LognormalNoiseSpec(_Added):
    kind: Literal["lognormal"] = "lognormal"
    """Skewed noise: a lognormal draw, less its mean."""
    sigma: Annotated[float, Field(ge=1e-6, le=10)] = 1.0
    """The standard deviation of its logarithm. A higher one gives a longer upper tail."""

    def draw(self, expected: Floats, rng: np.random.Generator) -> Floats:
        σ = self.sigma
        centred: Floats = np.expm1(σ * rng.standard_normal(expected.shape) - σ**2 / 2)
        return np.asarray(expected + np.asarray(self.sd) * centred / np.sqrt(np.expm1(σ**2)))


class _Bounded(Spec):
    """Draws from 0 to 1, whose mean is the expected reward."""

    bounded: ClassVar[bool] = True

    @staticmethod
    def _require_range(expected: Floats, name: str) -> None:
        if expected.min() < 0 or expected.max() > 1:
            raise RunError(
                f"{name} noise needs expected rewards in [0, 1], and the reward function left that range."
            )


class BetaNoiseSpec(_Bounded):
    kind: Literal["beta"] = "beta"
    """Each reward is a Beta draw, with the expected reward μ as its mean."""
    concentration: PositiveFloat = 10.0
    """The variance is μ (1 - μ) / (1 + concentration)."""

    def draw(self, expected: Floats, rng: np.random.Generator) -> Floats:
        self._require_range(expected, "Beta")
        mean = expected.clip(1e-12, 1 - 1e-12)
        return np.asarray(rng.beta(self.concentration * mean, self.concentration * (1 - mean)))


class BernoulliNoiseSpec(_Bounded):
    kind: Literal["bernoulli"] = "bernoulli"
    """Each reward is 1 with the expected reward as its chance, and otherwise 0."""

    def draw(self, expected: Floats, rng: np.random.Generator) -> Floats:
        self._require_range(expected, "Bernoulli")
        return (rng.random(expected.shape) < expected).astype(float)


NoiseSpec = Annotated[
    GaussianNoiseSpec | StudentNoiseSpec | LognormalNoiseSpec | BetaNoiseSpec | BernoulliNoiseSpec,
    Field(discriminator="kind"),
    default_kind("gaussian"),
    BeforeValidator(lambda given: {"sd": given} if isinstance(given, int | float | list | tuple) else given),
]
