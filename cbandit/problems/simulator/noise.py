"""The simulator's kinds of noise. Each one's `draw` turns expected rewards into random rewards with those means."""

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
    """The noise's standard deviation: one for all arms, or a list with one for each. 0 is no noise."""


class GaussianNoiseSpec(_Added):
    """Gaussian noise."""

    kind: Literal["gaussian"] = "gaussian"

    def draw(self, expected: Floats, rng: np.random.Generator) -> Floats:
        return np.asarray(expected + np.asarray(self.sd) * rng.standard_normal(expected.shape))


class StudentNoiseSpec(_Added):
    """Heavy-tailed noise, from Student's t distribution."""

    kind: Literal["student"] = "student"
    df: Annotated[float, Field(gt=2)] = 4.0
    """Degrees of freedom. Fewer give heavier tails."""

    def draw(self, expected: Floats, rng: np.random.Generator) -> Floats:
        # Student's t has a variance of df / (df - 2).
        scale: Floats = np.asarray(self.sd) * np.sqrt(1 - 2 / self.df)
        return expected + scale * rng.standard_t(self.df, expected.shape)


class LognormalNoiseSpec(_Added):
    """Skewed noise: a lognormal draw, minus its mean."""

    kind: Literal["lognormal"] = "lognormal"
    sigma: Annotated[float, Field(ge=1e-6, le=10)] = 1.0
    """The standard deviation of the draw's logarithm. A higher one gives a longer upper tail."""

    def draw(self, expected: Floats, rng: np.random.Generator) -> Floats:
        σ = self.sigma
        # exp(σ z - σ² / 2) has a mean of 1 and a variance of exp(σ²) - 1.
        centred: Floats = np.expm1(σ * rng.standard_normal(expected.shape) - σ**2 / 2)
        return np.asarray(expected + np.asarray(self.sd) * centred / np.sqrt(np.expm1(σ**2)))


class _Bounded(Spec):
    """Noise that keeps rewards in [0, 1], with the expected reward as their mean."""

    bounded: ClassVar[bool] = True

    @staticmethod
    def _require_range(expected: Floats, name: str) -> None:
        if expected.min() < 0 or expected.max() > 1:
            raise RunError(
                f"{name} noise needs expected rewards in [0, 1], and the reward function left that range."
            )


class BetaNoiseSpec(_Bounded):
    """Each reward is a Beta draw, with the expected reward μ as its mean."""

    kind: Literal["beta"] = "beta"
    concentration: PositiveFloat = 10.0
    """A higher concentration gives less noise: the variance is μ (1 - μ) / (1 + concentration)."""

    def draw(self, expected: Floats, rng: np.random.Generator) -> Floats:
        self._require_range(expected, "Beta")
        mean = expected.clip(1e-12, 1 - 1e-12)
        return np.asarray(rng.beta(self.concentration * mean, self.concentration * (1 - mean)))


class BernoulliNoiseSpec(_Bounded):
    """Each reward is 1 with the expected reward as its probability, and otherwise 0."""

    kind: Literal["bernoulli"] = "bernoulli"

    def draw(self, expected: Floats, rng: np.random.Generator) -> Floats:
        self._require_range(expected, "Bernoulli")
        return (rng.random(expected.shape) < expected).astype(float)


NoiseSpec = Annotated[
    GaussianNoiseSpec | StudentNoiseSpec | LognormalNoiseSpec | BetaNoiseSpec | BernoulliNoiseSpec,
    Field(discriminator="kind"),
    default_kind("gaussian"),
    BeforeValidator(lambda given: {"sd": given} if isinstance(given, int | float | list | tuple) else given),
]
