"""The simulator's settings, and how its parts are put together for one replication."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from pydantic_core import PydanticCustomError

from cbandit.copulas.base import Copula
from cbandit.copulas.elliptical import BlockSpec, EllipticalSpec, IndependenceCopula
from cbandit.copulas.margins import MarginSpec, apply_margins
from cbandit.copulas.vine import FEWEST_VINE_ROWS, Vine, require_vines
from cbandit.copulas.vine_dependence import VineSpec
from cbandit.copulas.vine_settings import VineFitSpec
from cbandit.core.arrays import Floats
from cbandit.core.cache import Cache
from cbandit.core.errors import InputError
from cbandit.core.offers import MAX_ITEMS, Catalogue
from cbandit.core.outline import Outline
from cbandit.core.settings import OneOrMore, default_kind, refusals_under, refuse
from cbandit.core.streams import Streams
from cbandit.models.features import FeaturesSpec
from cbandit.problems.base import Environment, PlayedSpec
from cbandit.problems.simulator.change import ChangeSpec
from cbandit.problems.simulator.fitted import FittedSpec
from cbandit.problems.simulator.items import ItemsSpec, check_reward, item_chunks
from cbandit.problems.simulator.rewards import BetaRewardSpec, RewardInputs, RewardSpec, WheelRewardSpec
from cbandit.problems.simulator.rounds import Simulator
from cbandit.problems.simulator.tasks import RelatedRewardSpec, TasksSpec
from cbandit.problems.simulator.world import WorldSpec

DependenceSpec = Annotated[
    EllipticalSpec | VineSpec | FittedSpec, Field(discriminator="kind"), default_kind("block")
]

_MOST_FIXED_ARMS = 100_000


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
    K: Annotated[int, Field(ge=2, le=MAX_ITEMS)] = 10
    """The number of arms, or of live items. They are named from 0."""
    d: Annotated[int, Field(ge=0, le=100_000)] | None = 15
    """The number of features. 0 gives a bandit with no context. A fitted dependence has its data's, unasked."""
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
    items: ItemsSpec | None = None
    """Arms that have features and change every round: `catalogue`, or `fresh`."""
    tasks: TasksSpec | None = None
    """Cut the rounds into related tasks, which are played one after another."""
    world: WorldSpec | None = None
    """Your own class, which draws the contexts and the rewards in place of the copula and `reward`."""

    @model_validator(mode="before")
    @classmethod
    def _count_given_means(cls, given: Any) -> Any:
        reward = given.get("reward") if isinstance(given, dict) else None
        means = reward.get("means") if isinstance(reward, dict) else None
        return {"K": len(means)} | given if isinstance(means, list | tuple) and len(means) > 1 else given

    @model_validator(mode="before")
    @classmethod
    def _leave_d_to_data(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("d") is not None:
            return given
        dependence = given.get("dependence")
        if isinstance(dependence, dict) and dependence.get("kind") == "fitted":
            return given | {"d": None}
        return {key: value for key, value in given.items() if key != "d"}

    @model_validator(mode="before")
    @classmethod
    def _reward_for_items_and_tasks(cls, given: Any) -> Any:
        needs_one = isinstance(given, dict) and (given.get("items") or given.get("tasks") is not None)
        return {"reward": "linear"} | given if needs_one else given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.items is None and self.K > _MOST_FIXED_ARMS:
            raise refuse("K", f"without `items` it should be at most {_MOST_FIXED_ARMS:,}.")
        if self.world:
            return self
        if self.tasks and not isinstance(self.reward, RelatedRewardSpec):
            raise refuse(
                "reward", "tasks need a reward that is drawn at random. Allowed: linear, logistic, gp."
            )
        if self.tasks and self.tasks.count > self.T:
            raise refuse("tasks.count", f"the tasks share the T rounds, and T is {self.T}.")
        if self.d is not None:
            self._check_size(self.d)
        if self.rosenblatt and self.T < FEWEST_VINE_ROWS:
            raise refuse(
                "T",
                f"`rosenblatt` fits a vine to the sample, which needs at least {FEWEST_VINE_ROWS} rounds.",
            )
        return self

    def preload(self, cache: Cache) -> None:
        if self.rosenblatt:
            require_vines("environment.rosenblatt: the transform")

    def _check_size(self, d: int) -> None:
        if d:
            with refusals_under("dependence"):
                self.dependence.check(d)
        if self.items:
            with refusals_under("items"):
                self.items.check(self.K, self.T)
        with refusals_under("reward"):
            if self.items:
                check_reward(self.reward)
            else:
                self.reward.check(self.K, d)
        if self.reward.kind == "beta" and d < self.K:
            reason = (
                f"the Beta reward gives each arm a feature of its own, so K may be at most d, which is {d}."
            )
            raise refuse("K", f"{reason} The other rewards allow any K.")
        if len(self.margins) not in (1, d):
            raise refuse("margins", f"give one margin for all features, or {d}: one for each.")

    def _size(self, cache: Cache) -> int:
        """d, which under a fitted dependence is known only once the data is read."""
        if not isinstance(self.dependence, FittedSpec):
            return self.d or 0
        d, data = len(self.dependence.columns(cache).names), self.dependence.data_name
        if self.d not in (None, d):
            reason = f"{data} gives {d} features. Leave d out, or list columns under dependence.drop."
            raise InputError(f"environment.d = {self.d}: {reason}")
        try:
            self._check_size(d)
        except PydanticCustomError as error:
            raise InputError(f"environment.{(error.context or {})['key']}: {error.message()}") from None
        return d

    def unused_keys(self) -> dict[str, str]:
        of_contexts = ("dependence", "margins", "rosenblatt", "vine", "serial", "shift")
        if self.world:
            return dict.fromkeys(
                ("items", "tasks", *of_contexts, "reward", "drift"), "`world` draws the contexts and rewards."
            )
        unused = {"drift": "items have no next arm to take over from."} if self.items else {}
        if self.items:
            unused["tasks"] = "the simulator has no tasks for items. A long table can have them."
        if self.d == 0:
            return unused | dict.fromkeys(of_contexts, "with d: 0 there are no features.")
        reason = "these settings are for `rosenblatt: true`. To draw from a vine, see `dependence`."
        unused |= {} if self.rosenblatt else {"vine": reason}
        if isinstance(self.reward, WheelRewardSpec):
            unused["margins"] = "the wheel's contexts lie on the unit disc."
        return unused

    @property
    def _arms(self) -> tuple[str, ...]:
        return tuple(map(str, range(self.K)))

    def outline(self, cache: Cache) -> Outline:
        features, binary = _feature_names(self._size(cache)), (self.world or self.reward).binary
        notes = self.dependence.fit(cache).notes if isinstance(self.dependence, FittedSpec) else ()
        if self.items:
            items = self.items.outline(self.K, self.T)
            return Outline(self.T, items.tallied, features, binary, notes, items=items)
        if isinstance(self.reward, FeaturesSpec):
            self.reward.check_arms(self._arms, cache)
            self.reward.given_theta(self._reward_inputs(cache, Streams(0, 0)))
        return Outline(self.T, self._arms, features, binary, notes, has_tasks=bool(self.tasks))

    def _reward_inputs(self, cache: Cache, streams: Streams) -> RewardInputs:
        arm_features = None
        if isinstance(self.reward, FeaturesSpec):
            arm_features = self.reward.draw_arm_features(self._arms, cache, streams)
        return RewardInputs(self.K, self._size(cache), arm_features, cache, streams("surface"))

    def open(self, cache: Cache, streams: Streams, raw: bool = False) -> Environment:
        d, decode = self._size(cache), _named if raw else None
        if self.world:
            return Environment(self.world.chunks(self.outline(cache), cache, streams("world"), decode))
        copula: Copula = self.dependence.build(d, cache) if d else IndependenceCopula(0)
        change, fitted = self.change(), {}
        if self.rosenblatt:
            # The vine is fitted to the first chunk of the very sample that will be drawn.
            sample = copula.uniforms(next(change.normals(self.T, copula.width, streams("contexts"))))
            vine = Vine.fit(sample, self.vine.settings())
            copula, fitted = _TransformedCopula(copula, vine), {"vine": vine.to_json()}
        if self.items:
            margins_alone, items = partial(apply_margins, self.margins), self.items.outline(self.K, self.T)
            unpaid = Simulator(copula, margins_alone, lambda _, x: np.zeros((len(x), 1)), None, change)
            contexts = (chunk.offers for chunk in unpaid.chunks(self.T, streams, Catalogue(("",)), decode))
            offering = self.items.offering(items, self.K, streams)
            return Environment(item_chunks(contexts, offering, items, self.reward, cache, streams), fitted)
        inputs, on_disc = self._reward_inputs(cache, streams), isinstance(self.reward, WheelRewardSpec)
        margins = WheelRewardSpec.contexts if on_disc else partial(apply_margins, self.margins)
        if self.tasks:
            assert isinstance(self.reward, RelatedRewardSpec)
            expected, starts = (
                self.tasks.reward_function(self.reward, inputs, self.T),
                self.tasks.starts(self.T),
            )
        else:
            expected, starts = self.reward.reward_function(inputs), np.zeros(0, np.int64)
        simulator = Simulator(copula, margins, expected, self.reward.sampler(), change)
        catalogue = Catalogue(self._arms, inputs.arm_features)
        return Environment(simulator.chunks(self.T, streams, catalogue, decode), fitted, starts)


def _feature_names(d: int) -> tuple[str, ...]:
    return tuple(f"x{j + 1}" for j in range(d))


def _named(contexts: Floats) -> object:
    names = _feature_names(contexts.shape[1])
    return np.array([dict(zip(names, row, strict=True)) for row in contexts.tolist()], dtype=object)
