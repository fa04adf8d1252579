"""The simulator's settings, and how its parts are put together for one replication."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from cbandit.copulas.base import Copula
from cbandit.copulas.elliptical import BlockSpec, EllipticalSpec
from cbandit.copulas.margins import MarginSpec, apply_margins
from cbandit.copulas.vine import FEWEST_VINE_ROWS, Vine
from cbandit.copulas.vine_dependence import VineSpec
from cbandit.copulas.vine_settings import VineFitSpec
from cbandit.core.arrays import Floats
from cbandit.core.cache import Cache
from cbandit.core.offers import Catalogue
from cbandit.core.outline import Outline
from cbandit.core.settings import OneOrMore, default_kind, refusals_under, refuse
from cbandit.core.streams import Streams
from cbandit.models.features import FeaturesSpec
from cbandit.problems.base import Environment, PlayedSpec
from cbandit.problems.simulator.change import ChangeSpec
from cbandit.problems.simulator.rewards import BetaRewardSpec, RewardInputs, RewardSpec
from cbandit.problems.simulator.rounds import Simulator

DependenceSpec = Annotated[EllipticalSpec | VineSpec, Field(discriminator="kind"), default_kind("block")]


@dataclass(frozen=True)
class _TransformedCopula:
    """The paper's contexts: a copula's draws, after the Rosenblatt transform of a vine fitted to them."""

    source: Copula
    vine: Vine

    @property
    def width(self) -> int:
        return self.source.width

    def uniforms(self, normals: Floats) -> Floats:
        return self.vine.rosenblatt(self.source.uniforms(normals))


class CopulaSpec(ChangeSpec, PlayedSpec):
    kind: Literal["copula"] = "copula"
    """The simulator: contexts from a copula, and rewards whose expected values are known."""
    K: Annotated[int, Field(ge=2, le=100_000)] = 10
    """The number of arms. They are named from 0."""
    d: Annotated[int, Field(ge=1, le=100_000)] = 15
    """The number of features."""
    dependence: DependenceSpec = Field(default_factory=BlockSpec)
    """The copula that joins the features."""
    margins: OneOrMore[MarginSpec] = Field(default_factory=lambda: (MarginSpec(),))
    """The features' distribution: one for all, or a list with one for each."""
    rosenblatt: bool = False
    """As in the paper, fit a vine to the sample and transform the sample under it, removing dependence."""
    vine: VineFitSpec = Field(default_factory=VineFitSpec)
    """How the vine of `rosenblatt` is fitted."""
    reward: RewardSpec = Field(default_factory=BetaRewardSpec)
    """How rewards depend on the context and the arm."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        with refusals_under("dependence"):
            self.dependence.check(self.d)
        if self.reward.kind == "beta" and self.d < self.K:
            reason = f"the Beta reward gives each arm a feature of its own, so K may be at most d, which is {self.d}."
            raise refuse("K", f"{reason} The other rewards allow any K.")
        if len(self.margins) not in (1, self.d):
            raise refuse("margins", f"give one margin for all features, or {self.d}: one for each.")
        if self.rosenblatt and self.T < FEWEST_VINE_ROWS:
            raise refuse(
                "T",
                f"`rosenblatt` fits a vine to the sample, which needs at least {FEWEST_VINE_ROWS} rounds.",
            )
        return self

    def unused_keys(self) -> dict[str, str]:
        reason = "these settings are for `rosenblatt: true`. To draw from a vine, see `dependence`."
        return {} if self.rosenblatt else {"vine": reason}

    @property
    def _arms(self) -> tuple[str, ...]:
        return tuple(map(str, range(self.K)))

    @property
    def _features(self) -> tuple[str, ...]:
        return tuple(f"x{j + 1}" for j in range(self.d))

    def outline(self, cache: Cache) -> Outline:
        if isinstance(self.reward, FeaturesSpec):
            self.reward.check_arms(self._arms, cache)
        return Outline(self.T, self._arms, self._features, binary=self.reward.kind == "logistic")

    def open(self, cache: Cache, streams: Streams, raw: bool = False) -> Environment:
        copula: Copula = self.dependence.build(self.d, cache)
        change, fitted = self.change(), {}
        if self.rosenblatt:
            # The vine is fitted to the first chunk of the very sample that will be drawn.
            sample = copula.uniforms(next(change.normals(self.T, copula.width, streams("contexts"))))
            vine = Vine.fit(sample, self.vine.settings())
            copula, fitted = _TransformedCopula(copula, vine), {"vine": vine.to_json()}
        arm_features = None
        if isinstance(self.reward, FeaturesSpec):
            arm_features = self.reward.draw_arm_features(self._arms, cache, streams)
        inputs = RewardInputs(self.K, self.d, arm_features, cache, streams("surface"))
        margins = partial(apply_margins, self.margins)
        simulator = Simulator(
            copula, margins, self.reward.reward_function(inputs), self.reward.sampler(), change
        )
        catalogue, decode = Catalogue(self._arms, arm_features), self._named if raw else None
        return Environment(simulator.chunks(self.T, streams, catalogue, decode), fitted)

    def _named(self, contexts: Floats) -> object:
        names = self._features
        return np.array([dict(zip(names, row, strict=True)) for row in contexts.tolist()], dtype=object)
