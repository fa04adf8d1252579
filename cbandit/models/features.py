"""Defines the feature maps φ(x, a) of linear models and of simulated linear rewards, and their settings.

Each map takes (n, d) contexts. It returns (n, K, p) features if all arms share one parameter vector. If each arm has
its own, it returns (n, 1, p), which is φ = e_a ⊗ x without its zeros. Here e_a is arm a's one-hot vector.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Discriminator, PositiveInt, Tag, model_validator

from cbandit.core.arrays import Floats
from cbandit.core.cache import Cache
from cbandit.core.code import CodeSpec
from cbandit.core.errors import InputError
from cbandit.core.settings import DataFile, Spec, refuse
from cbandit.core.streams import Streams

FeatureMap = Callable[[Floats], Floats]


def _with_intercept(contexts: Floats, intercept: bool) -> Floats:
    return np.column_stack([contexts, np.ones(len(contexts))]) if intercept else contexts


def arms_alone() -> FeatureMap:
    """Return the context-free map φ = e_a, which gives each arm only an intercept."""
    return lambda contexts: np.ones((len(contexts), 1, 1))


def per_arm(intercept: bool) -> FeatureMap:
    """Return the map φ = e_a ⊗ x, which gives each arm its own weights on the context."""
    return lambda contexts: np.ascontiguousarray(_with_intercept(contexts, intercept)[:, None])


def arm_features_alone(arm_features: Floats) -> FeatureMap:
    """Return the map φ = a, where a is the arm's row of the (K, m) `arm_features`."""
    return lambda contexts: np.tile(arm_features, (len(contexts), 1, 1))


def interaction(arm_features: Floats, intercept: bool) -> FeatureMap:
    """Return the map φ = vec(a xᵀ): each of the arm's features times each of the context's."""

    def features(contexts: Floats) -> Floats:
        products = _with_intercept(contexts, intercept)[:, None, :, None] * arm_features[:, None]
        return products.reshape(len(contexts), len(arm_features), -1)

    return features


def from_function(function: Callable[[Floats, int], object], n_arms: int) -> FeatureMap:
    """Return the map that calls a user's φ(x, a) with each context and each arm's index."""

    def features(contexts: Floats) -> Floats:
        rows = [[np.array(function(x.copy(), arm), dtype=float) for arm in range(n_arms)] for x in contexts]
        shapes = {vector.shape for row in rows for vector in row}
        if len(shapes) > 1 or len(shapes.pop()) != 1 or not rows[0][0].size or not np.isfinite(rows).all():
            raise ValueError(
                "the feature function must return a list of finite numbers, always of one length"
            )
        return np.array(rows)

    return features


def read_arm_features(path: Path, arms: tuple[str, ...]) -> Floats:
    """Read the (K, m) features of the arms from a file that has a row for each."""
    from cbandit.tables.arm_features import read_arm_features

    return read_arm_features(path, arms).features


class FeatureFunctionSpec(CodeSpec):
    """Your own feature function, which takes a context and an arm and returns a list of numbers."""

    def preload(self, cache: Cache) -> None:
        self.check_call(cache, "context", "arm")


class RandomArmFeaturesSpec(Spec):
    """Features for the arms that are drawn at random."""

    random: PositiveInt
    """How many random features each arm gets."""


def _form(given: Any) -> str:
    """Return the tag by which pydantic tells the forms of a setting apart: mapping, list or word."""
    if isinstance(given, dict | Spec):
        return "mapping"
    return "list" if isinstance(given, list | tuple) else "word"


class FeaturesSpec(Spec):
    """The settings that choose a feature map."""

    features: Annotated[
        Annotated[Literal["per_arm", "arms", "arm_features", "interaction"], Tag("word")]
        | Annotated[FeatureFunctionSpec, Tag("mapping")],
        Discriminator(lambda given: "mapping" if _form(given) == "mapping" else "word"),
    ] = "per_arm"
    """What the reward is linear in. per_arm: the context, with separate weights for each arm. arms: the arm alone.
    arm_features: the arm's features. interaction: their products with the context. Or {python: "module:function"}."""
    arm_features: (
        Annotated[
            Annotated[tuple[tuple[float, ...], ...], Tag("list")]
            | Annotated[DataFile, Tag("word")]
            | Annotated[RandomArmFeaturesSpec, Tag("mapping")],
            Discriminator(_form),
        ]
        | None
    ) = None
    """The arms' features: a list of numbers for each arm, a file with a row for each, or {random: COUNT}."""
    intercept: bool = True
    """Add an intercept, by appending a 1 to the context."""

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

    def check_arms(self, arms: tuple[str, ...], cache: Cache) -> None:
        """Raise InputError unless any arm features that are given have a row for each of these arms."""
        if isinstance(self.arm_features, Path):
            self._read(self.arm_features, arms, cache)
        elif isinstance(self.arm_features, tuple) and len(self.arm_features) != len(arms):
            raise InputError(
                f"arm_features has {len(self.arm_features)} rows, and there are {len(arms)} arms."
            )

    @staticmethod
    def _read(path: Path, arms: tuple[str, ...], cache: Cache) -> Floats:
        return cache.once(("arm features", path, arms), lambda: read_arm_features(path, arms))

    def draw_arm_features(self, arms: tuple[str, ...], cache: Cache, streams: Streams) -> Floats | None:
        """Return the (K, m) arm features, whether listed, read from a file or drawn, or None if none are set."""
        if isinstance(self.arm_features, Path):
            return self._read(self.arm_features, arms, cache)
        if isinstance(self.arm_features, RandomArmFeaturesSpec):
            m = self.arm_features.random
            return streams("arm features").normal(0, m**-0.5, (len(arms), m))
        return None if self.arm_features is None else np.array(self.arm_features)

    def feature_map(self, n_arms: int, arm_features: Floats | None, cache: Cache) -> FeatureMap:
        if isinstance(self.features, FeatureFunctionSpec):
            return from_function(self.features.code(cache), n_arms)
        if self.features == "arms":
            return arms_alone()
        if self.features == "per_arm":
            return per_arm(self.intercept)
        assert arm_features is not None  # checked when the config is read
        if self.features == "arm_features":
            return arm_features_alone(arm_features)
        return interaction(arm_features, self.intercept)
