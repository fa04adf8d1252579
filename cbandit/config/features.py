"""The feature map that linear models and linear rewards share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Discriminator, PositiveInt, Tag, model_validator

from cbandit.config.code import CodeSpec
from cbandit.config.shelf import Shelf
from cbandit.config.spec import DataFile, Spec, refuse
from cbandit.errors import InputError

if TYPE_CHECKING:
    from cbandit.arrays import Floats
    from cbandit.contexts.features import FeatureMap
    from cbandit.streams import Streams


class FeatureFunctionSpec(CodeSpec):
    def stock(self, shelf: Shelf) -> None:
        self.check_call(shelf, "context", "arm")


class RandomArmFeaturesSpec(Spec):
    random: PositiveInt  # how many features each arm gets


def _form(given: Any) -> str:
    return (
        "mapping" if isinstance(given, dict | Spec) else "list" if isinstance(given, list | tuple) else "word"
    )


class FeaturesSpec(Spec):
    features: Annotated[
        Annotated[Literal["per_arm", "arms", "arm_features", "interaction"], Tag("word")]
        | Annotated[FeatureFunctionSpec, Tag("mapping")],
        Discriminator(lambda given: "mapping" if _form(given) == "mapping" else "word"),
    ] = "per_arm"
    arm_features: (
        Annotated[
            Annotated[tuple[tuple[float, ...], ...], Tag("list")]
            | Annotated[DataFile, Tag("word")]
            | Annotated[RandomArmFeaturesSpec, Tag("mapping")],
            Discriminator(_form),
        ]
        | None
    ) = None
    intercept: bool = True

    @property
    def uses_arm_features(self) -> bool:
        return self.features in ("arm_features", "interaction")

    def unused_keys(self) -> dict[str, str]:
        reason = "only `features: arm_features` and `features: interaction` use them."
        return {} if self.uses_arm_features else {"arm_features": reason}

    @model_validator(mode="after")
    def _check_arm_features(self) -> Self:
        given = self.arm_features
        if isinstance(given, tuple) and (len({len(row) for row in given}) != 1 or not given[0]):
            raise refuse("arm_features", "give a list of numbers for each arm, all of one length.")
        return self

    def check_arms(self, arms: tuple[str, ...], shelf: Shelf) -> None:
        if isinstance(self.arm_features, Path):
            self._read(self.arm_features, arms, shelf)
        elif isinstance(self.arm_features, tuple) and len(self.arm_features) != len(arms):
            raise InputError(
                f"arm_features has {len(self.arm_features)} rows, and there are {len(arms)} arms."
            )

    @staticmethod
    def _read(path: Path, arms: tuple[str, ...], shelf: Shelf) -> "Floats":
        from cbandit.contexts.features import read_arm_features

        return shelf.once(("arm features", path, arms), lambda: read_arm_features(path, arms))

    def draw_arm_features(self, arms: tuple[str, ...], shelf: Shelf, streams: "Streams") -> "Floats | None":
        import numpy as np

        if isinstance(self.arm_features, Path):
            return self._read(self.arm_features, arms, shelf)
        if isinstance(self.arm_features, RandomArmFeaturesSpec):
            m = self.arm_features.random
            return streams("arm features").normal(0, m**-0.5, (len(arms), m))
        return None if self.arm_features is None else np.array(self.arm_features)

    def feature_map(self, n_arms: int, arm_features: "Floats | None", shelf: Shelf) -> "FeatureMap":
        from cbandit.contexts import features

        if isinstance(self.features, FeatureFunctionSpec):
            return features.from_function(self.features.code(shelf), n_arms)
        if self.features == "arms":
            return features.arms_alone()
        if self.features == "per_arm":
            return features.per_arm(self.intercept)
        assert arm_features is not None  # checked when the config is read
        if self.features == "arm_features":
            return features.arm_features_alone(arm_features)
        return features.interaction(arm_features, self.intercept)
