"""The simulator's settings, and how its parts are put together for one replication."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from cbandit.copulas.base import Copula
from cbandit.copulas.elliptical import BlockSpec, EllipticalSpec, IndependenceCopula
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
from cbandit.problems.simulator.rewards import BetaRewardSpec, RewardInputs, RewardSpec, WheelRewardSpec
from cbandit.problems.simulator.rounds import Simulator
from cbandit.problems.simulator.world import WorldSpec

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
    d: Annotated[int, Field(ge=0, le=100_000)] = 15
    """The number of features. 0 gives a bandit with no context."""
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
    world: WorldSpec | None = None
    """Your own class, which draws the contexts and the rewards in place of the copula and `reward`."""

    @model_validator(mode="before")
    @classmethod
    def _count_given_means(cls, given: Any) -> Any:
        reward = given.get("reward") if isinstance(given, dict) else None
        means = reward.get("means") if isinstance(reward, dict) else None
        return {"K": len(means)} | given if isinstance(means, list | tuple) and len(means) > 1 else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.world:
            return self
        if self.d:
            with refusals_under("dependence"):
                self.dependence.check(self.d)
        with refusals_under("reward"):
            self.reward.check(self.K, self.d)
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
        of_contexts = ("dependence", "margins", "rosenblatt", "vine", "serial", "shift")
        if self.world:
            return dict.fromkeys((*of_contexts, "reward", "drift"), "`world` draws the contexts and rewards.")
        if not self.d:
            return dict.fromkeys(of_contexts, "with d: 0 there are no features.")
        reason = "these settings are for `rosenblatt: true`. To draw from a vine, see `dependence`."
        unused = {} if self.rosenblatt else {"vine": reason}
        if isinstance(self.reward, WheelRewardSpec):
            unused["margins"] = "the wheel's contexts lie on the unit disc."
        return unused

    @property
    def _arms(self) -> tuple[str, ...]:
        return tuple(map(str, range(self.K)))

    @property
    def _features(self) -> tuple[str, ...]:
        return tuple(f"x{j + 1}" for j in range(self.d))

    def outline(self, cache: Cache) -> Outline:
        if isinstance(self.reward, FeaturesSpec):
            self.reward.check_arms(self._arms, cache)
            self.reward.given_theta(self._reward_inputs(cache, Streams(0, 0)))
        return Outline(self.T, self._arms, self._features, binary=(self.world or self.reward).binary)

    def _reward_inputs(self, cache: Cache, streams: Streams) -> RewardInputs:
        arm_features = None
        if isinstance(self.reward, FeaturesSpec):
            arm_features = self.reward.draw_arm_features(self._arms, cache, streams)
        return RewardInputs(self.K, self.d, arm_features, cache, streams("surface"))

    def open(self, cache: Cache, streams: Streams, raw: bool = False) -> Environment:
        decode = self._named if raw else None
        if self.world:
            return Environment(self.world.chunks(self.outline(cache), cache, streams("world"), decode))
        copula: Copula = self.dependence.build(self.d, cache) if self.d else IndependenceCopula(0)
        change, fitted = self.change(), {}
        if self.rosenblatt:
            # The vine is fitted to the first chunk of the very sample that will be drawn.
            sample = copula.uniforms(next(change.normals(self.T, copula.width, streams("contexts"))))
            vine = Vine.fit(sample, self.vine.settings())
            copula, fitted = _TransformedCopula(copula, vine), {"vine": vine.to_json()}
        inputs, on_disc = self._reward_inputs(cache, streams), isinstance(self.reward, WheelRewardSpec)
        margins = WheelRewardSpec.contexts if on_disc else partial(apply_margins, self.margins)
        simulator = Simulator(
            copula, margins, self.reward.reward_function(inputs), self.reward.sampler(), change
        )
        catalogue = Catalogue(self._arms, inputs.arm_features)
        return Environment(simulator.chunks(self.T, streams, catalogue, decode), fitted)

    def _named(self, contexts: Floats) -> object:
        names = self._features
        return np.array([dict(zip(names, row, strict=True)) for row in contexts.tolist()], dtype=object)
