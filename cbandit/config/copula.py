"""The simulator: contexts from a copula, and rewards from a known surface."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cbandit.config.change import ChangeSpec
from cbandit.config.dependence import BlockSpec, DependenceSpec, MarginSpec, build_margins
from cbandit.config.environment import EnvironmentSpec, Outline
from cbandit.config.features import FeaturesSpec
from cbandit.config.rewards import BetaRewardSpec, RewardSpec, Setting
from cbandit.config.shelf import Shelf
from cbandit.config.spec import OneOrMore, default_kind, refusals_under, refuse
from cbandit.config.vine import VineFitSpec
from cbandit.contexts import FEWEST_VINE_ROWS

if TYPE_CHECKING:
    from cbandit.environments.base import Environment
    from cbandit.streams import Streams


class CopulaSpec(ChangeSpec, EnvironmentSpec):
    kind: Literal["copula"] = "copula"
    K: Annotated[int, Field(ge=2, le=100_000)] = 10
    d: Annotated[int, Field(ge=1, le=100_000)] = 15
    dependence: Annotated[DependenceSpec, default_kind("block")] = Field(default_factory=BlockSpec)
    margins: OneOrMore[MarginSpec] = Field(default_factory=lambda: (MarginSpec(),))
    rosenblatt: bool = False
    vine: VineFitSpec = Field(default_factory=VineFitSpec)
    reward: RewardSpec = Field(default_factory=BetaRewardSpec)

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

    def outline(self, shelf: Shelf) -> Outline:
        if isinstance(self.reward, FeaturesSpec):
            self.reward.check_arms(self._arms, shelf)
        features = tuple(f"x{j + 1}" for j in range(self.d))
        return Outline(self.T, self._arms, features, binary=self.reward.kind == "logistic")

    def open(self, shelf: Shelf, streams: "Streams") -> "Environment":
        from cbandit.environments.base import Environment
        from cbandit.environments.simulator import Rosenblatt, Simulator

        dependence, change = self.dependence.build(self.d, shelf), self.change()
        fitted: dict[str, Any] = {}
        if self.rosenblatt:
            dependence = transformed = Rosenblatt.fit(
                dependence, self.vine.settings(), change, self.T, streams
            )
            fitted["vine"] = transformed.vine.to_json()
        arm_features = None
        if isinstance(self.reward, FeaturesSpec):
            arm_features = self.reward.draw_arm_features(self._arms, shelf, streams)
        surface = self.reward.surface(Setting(self.K, self.d, arm_features, shelf, streams))
        simulator = Simulator(dependence, build_margins(self.margins), surface, self.reward.draw(), change)
        return Environment(simulator.chunks(self.T, streams), arm_features, fitted)
