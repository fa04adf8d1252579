"""The simulator's rewards, and their noise."""

from functools import partial
from math import inf
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, model_validator

from cbandit.config.code import CodeSpec
from cbandit.config.features import FeaturesSpec
from cbandit.config.shelf import Shelf
from cbandit.config.spec import Spec, default_kind, refuse

if TYPE_CHECKING:
    from cbandit.arrays import Floats
    from cbandit.environments.parts import Noise, Surface
    from cbandit.streams import Streams

SMOOTHNESS = {"rbf": inf, "matern32": 1.5, "matern52": 2.5}


class GaussianNoiseSpec(Spec):
    kind: Literal["gaussian"] = "gaussian"
    sd: NonNegativeFloat = 0.1

    def build(self) -> "Noise | None":
        from cbandit.environments.rewards import gaussian_noise

        return gaussian_noise(self.sd) if self.sd else None


class StudentNoiseSpec(Spec):
    kind: Literal["student"] = "student"
    sd: PositiveFloat = 0.1
    df: Annotated[float, Field(gt=2)] = 4.0

    def build(self) -> "Noise":
        from cbandit.environments.rewards import student_noise

        return student_noise(self.sd, self.df)


class BetaNoiseSpec(Spec):
    kind: Literal["beta"] = "beta"
    concentration: PositiveFloat = 10.0

    def build(self) -> "Noise":
        from cbandit.environments.rewards import beta_noise

        return beta_noise(self.concentration)


NoiseSpec = Annotated[
    GaussianNoiseSpec | StudentNoiseSpec | BetaNoiseSpec,
    Field(discriminator="kind"),
    default_kind("gaussian"),
    BeforeValidator(lambda given: {"sd": given} if isinstance(given, int | float) else given),
]


class Setting(NamedTuple):
    """What a reward surface is built for."""

    n_arms: int
    d: int
    arm_features: "Floats | None"
    shelf: Shelf
    streams: "Streams"


class _Noisy(Spec):
    noise: NoiseSpec = Field(default_factory=GaussianNoiseSpec)

    def draw(self) -> "Noise | None":
        return self.noise.build()


class _Unbounded(_Noisy):
    @model_validator(mode="after")
    def _check_noise(self) -> Self:
        if self.noise.kind == "beta":
            raise refuse("noise", "Beta noise needs rewards in [0, 1]. Allowed here: gaussian, student.")
        return self


class BetaRewardSpec(_Noisy):
    kind: Literal["beta"] = "beta"
    alpha: PositiveFloat = 2.0
    beta: PositiveFloat = 5.0
    noise: NoiseSpec = Field(default_factory=lambda: GaussianNoiseSpec(sd=0))

    def surface(self, setting: Setting) -> "Surface":
        from cbandit.environments.rewards import beta_surface

        return beta_surface(setting.n_arms, self.alpha, self.beta)


class _Linear(FeaturesSpec):
    intercept: bool = False

    @model_validator(mode="after")
    def _needs_arm_features(self) -> Self:
        if self.uses_arm_features and self.arm_features is None:
            raise refuse("arm_features", "give a list for each arm, a CSV file, or {random: COUNT}.")
        return self

    def surface(self, setting: Setting) -> "Surface":
        from cbandit.environments.rewards import linear_surface

        features = self.feature_map(setting.n_arms, setting.arm_features, setting.shelf)
        return linear_surface(features, setting.n_arms, setting.d, setting.streams("surface"))


class LinearRewardSpec(_Linear, _Unbounded):
    kind: Literal["linear"] = "linear"


class LogisticRewardSpec(_Linear):
    kind: Literal["logistic"] = "logistic"
    offset: float = -1.0
    scale: NonNegativeFloat = 2.0

    def surface(self, setting: Setting) -> "Surface":
        from cbandit.environments.rewards import logistic_surface

        return logistic_surface(super().surface(setting), self.offset, self.scale)

    def draw(self) -> "Noise":
        from cbandit.environments.rewards import clicks

        return clicks


class GPRewardSpec(_Unbounded):
    kind: Literal["gp"] = "gp"
    kernel: Literal["rbf", "matern32", "matern52"] = "rbf"
    lengthscale: PositiveFloat = 1.0

    def surface(self, setting: Setting) -> "Surface":
        from cbandit.environments.rewards import gp_surface

        rng = setting.streams("surface")
        return gp_surface(setting.n_arms, setting.d, SMOOTHNESS[self.kernel], self.lengthscale, rng)


class PythonRewardSpec(CodeSpec, _Noisy):
    kind: Literal["python"] = "python"
    params: dict[str, Any] = Field(default_factory=dict)

    def stock(self, shelf: Shelf) -> None:
        self.check_call(shelf, "contexts", **self.params)

    def surface(self, setting: Setting) -> "Surface":
        from cbandit.environments.rewards import function_surface

        return function_surface(partial(self.code(setting.shelf), **self.params), self.python, setting.n_arms)


RewardSpec = Annotated[
    BetaRewardSpec | LinearRewardSpec | LogisticRewardSpec | GPRewardSpec | PythonRewardSpec,
    Field(discriminator="kind"),
    default_kind("beta"),
]
