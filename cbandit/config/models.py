"""The models of the expected reward."""

from abc import abstractmethod
from dataclasses import dataclass
from math import ceil, log
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from cbandit.config.environment import Outline
from cbandit.config.features import FeaturesSpec, RandomArmFeaturesSpec
from cbandit.config.shelf import Shelf
from cbandit.config.spec import Spec

if TYPE_CHECKING:
    from cbandit.policies.base import Problem
    from cbandit.policies.composed import Model
    from cbandit.policies.models.kernels import Kernel
    from cbandit.streams import Streams

Mean = float | Literal["zero", "pooled"]
DEFAULT_NUGGET = 0.1
SMALLEST_NUGGET = 1e-8  # with less, duplicate rows would break the factorisation
FORGOTTEN_WEIGHT = 0.01


@dataclass(frozen=True)
class Workshop:
    """What a policy is built from."""

    problem: "Problem"
    arms: tuple[str, ...]
    shelf: Shelf
    streams: "Streams"


def _mean(mean: Mean) -> float | None:
    return None if mean == "pooled" else 0.0 if mean == "zero" else mean


def _number(value: float | str) -> float | None:
    return None if isinstance(value, str) else value


class ModelBase(Spec):
    window: Annotated[int, Field(ge=2)] | None = None
    discount: Annotated[float, Field(gt=0, le=1)] = 1.0

    costly: ClassVar[bool] = True
    """Whether frozen policies should share its predictions. Rules can ask more of the cheap linear ones."""

    @abstractmethod
    def model(self, workshop: Workshop) -> "Model": ...

    @abstractmethod
    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        """Bytes at the peak, with this many rewards learned in play after this many training rounds."""

    def check(self, outline: Outline, shelf: Shelf) -> None:
        """Raise InputError if the model does not suit the environment."""

    @property
    def sample_rows(self) -> int:
        """How many of the first contexts it needs to see, if that is more than usual."""
        return 0

    @property
    def refit_growth(self) -> tuple[float, int] | None:
        """For a model that needs refits: by what share, and by how many at least, rewards grow between them."""
        return None

    @property
    def remembered(self) -> int | None:
        """How many rewards it keeps, if it forgets."""
        faded = ceil(log(FORGOTTEN_WEIGHT) / log(self.discount)) if self.discount < 1 else None
        return min(filter(None, (self.window, faded)), default=None)

    def build(self, workshop: Workshop) -> "Model":
        from cbandit.policies.models.refitting import Refitted, Schedule

        model = self.model(workshop)
        if self.refit_growth is None and self.remembered is None:
            return model
        growth, fewest = self.refit_growth or (0.0, 1)
        if self.remembered:
            fewest = max(fewest, self.remembered // 16)
        return Refitted(model, Schedule(growth, fewest, self.remembered, self.discount))


class _OnFeatures(ModelBase, FeaturesSpec):
    costly: ClassVar[bool] = False

    def check(self, outline: Outline, shelf: Shelf) -> None:
        self.check_arms(outline.arms, shelf)

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        n_arms, p = len(outline.arms), len(outline.features) + 1
        if self.features == "per_arm":
            return 8.0 * n_arms * (p + 2) * (p + 256)
        if self.features == "interaction" and isinstance(self.arm_features, RandomArmFeaturesSpec):
            p *= self.arm_features.random
        return 8.0 * p * (p + 64 * n_arms) if self.features == "interaction" else 0.0

    def _linear(
        self, workshop: Workshop, ridge: float, mean: float | None, variance: float | None
    ) -> "Model":
        from cbandit.policies.models.linear import LinearModel, plain_design

        problem = workshop.problem
        own = self.draw_arm_features(workshop.arms, workshop.shelf, workshop.streams)
        features = self.feature_map(
            problem.n_arms, problem.arm_features if own is None else own, workshop.shelf
        )
        return LinearModel(
            problem, plain_design(features), ridge, mean, variance, isinstance(self, LogisticSpec)
        )


class LinearSpec(_OnFeatures):
    kind: Literal["linear"] = "linear"
    ridge: NonNegativeFloat = 1.0
    mean: Mean = "zero"
    variance: PositiveFloat | Literal["pooled"] = 1.0

    def model(self, workshop: Workshop) -> "Model":
        return self._linear(workshop, self.ridge, _mean(self.mean), _number(self.variance))


class LogisticSpec(_OnFeatures):
    kind: Literal["logistic"] = "logistic"
    ridge: Annotated[float, Field(ge=1e-3)] = 1.0

    def check(self, outline: Outline, shelf: Shelf) -> None:
        super().check(outline, shelf)
        outline.require_binary("the logistic model")

    def model(self, workshop: Workshop) -> "Model":
        return self._linear(workshop, self.ridge, 0.0, 1.0)


class _OnKernel(ModelBase):
    kernel: Literal["rbf", "matern32", "matern52"] = "matern32"
    mean: Mean = "pooled"

    def _kernel(self, problem: "Problem", lengthscale: float | str, nugget: float | str) -> "Kernel":
        import numpy as np

        from cbandit.policies.models import kernels

        length = _number(lengthscale) or kernels.natural_lengthscale(problem.sample)
        return kernels.Kernel(
            getattr(kernels, self.kernel),
            np.full(problem.n_features, length),
            DEFAULT_NUGGET if isinstance(nugget, str) else max(nugget, SMALLEST_NUGGET),
            problem.sample.mean(axis=0),
        )


class GPSpec(_OnKernel):
    kind: Literal["gp"] = "gp"
    lengthscale: PositiveFloat | Literal["auto", "learn"] = "auto"
    nugget: NonNegativeFloat | Literal["learn"] = DEFAULT_NUGGET
    variance: PositiveFloat | Literal["pooled", "profile"] = "pooled"
    per_feature: bool = False
    per_arm: bool = False

    @property
    def _learns(self) -> bool:
        return "learn" in (self.lengthscale, self.nugget)

    def unused_keys(self) -> dict[str, str]:
        unused = {} if self.lengthscale == "learn" else {"per_feature": "it needs `lengthscale: learn`."}
        return unused | (
            {} if self._learns else {"per_arm": "it needs `lengthscale: learn` or `nugget: learn`."}
        )

    @property
    def refit_growth(self) -> tuple[float, int] | None:
        return (1.0, 50) if self._learns else None

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        n_arms = len(outline.arms)
        rewards = min(rewards, self.remembered or rewards)
        # At worst one arm gets every pull. A refit holds the whole kernel matrix beside the triangles.
        refits = 4 if self.remembered or self._learns else 1
        factors = 4.0 * refits * (trained + rewards) ** 2 + 4.0 * trained**2 * (2 + n_arms * self.per_arm)
        return factors + 8.0 * 256 * (n_arms * (256 + trained) + rewards)

    def model(self, workshop: Workshop) -> "Model":
        from cbandit.policies.models.gp import GaussianProcess
        from cbandit.policies.models.hyperparameters import Learning

        learning = Learning(
            self.lengthscale == "learn", self.nugget == "learn", self.per_feature, self.per_arm
        )
        return GaussianProcess(
            workshop.problem.n_arms,
            self._kernel(workshop.problem, self.lengthscale, self.nugget),
            _mean(self.mean),
            _number(self.variance),
            self.variance == "profile",
            learning if self._learns else None,
        )


class SparseGPSpec(_OnKernel):
    kind: Literal["sparse_gp"] = "sparse_gp"
    inducing: Annotated[int, Field(ge=1)] = 128
    lengthscale: PositiveFloat | Literal["auto"] = "auto"
    nugget: NonNegativeFloat = DEFAULT_NUGGET
    variance: PositiveFloat | Literal["pooled"] = "pooled"

    @property
    def sample_rows(self) -> int:
        return 8 * self.inducing

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        m = min(self.inducing, outline.rounds)
        return 8.0 * (len(outline.arms) + 3) * m * (m + 256)

    def model(self, workshop: Workshop) -> "Model":
        from cbandit.policies.models.linear import LinearModel
        from cbandit.policies.models.sparse_gp import inducing_design, inducing_points

        problem = workshop.problem
        points = inducing_points(problem.sample, self.inducing, workshop.streams("inducing points"))
        design = inducing_design(self._kernel(problem, self.lengthscale, self.nugget), points)
        return LinearModel(problem, design, 1.0, _mean(self.mean), _number(self.variance))
