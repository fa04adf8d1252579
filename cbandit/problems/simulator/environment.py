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
from cbandit.core.offers import MAX_ITEMS, MAX_OFFERED, Catalogue
from cbandit.core.outline import ItemsOutline, Outline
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

_MOST_FIXED_ARMS = 100_000  # arms that are not items


@dataclass(frozen=True)
class _TransformedCopula:
    """The paper's contexts: a copula's draws, after the Rosenblatt transform of a vine that was fitted to them."""

    source: Copula
    vine: Vine

    @property
    def width(self) -> int:
        return self.source.width

    def uniforms(self, normals: Floats) -> Floats:
        return self.vine.rosenblatt(self.source.uniforms(normals))


class CopulaSpec(ChangeSpec, PlayedSpec):
    """The simulator: contexts from a copula, and rewards whose expected values are known."""

    kind: Literal["copula"] = "copula"
    K: Annotated[int, Field(ge=2, le=MAX_ITEMS)] = 10
    """The number of arms, or of live items. They are named from 0."""
    d: Annotated[int, Field(ge=0, le=100_000)] | None = 15
    """The number of features. 0 gives a bandit with no context. With a fitted dependence, the data sets it."""
    dependence: DependenceSpec = Field(default_factory=BlockSpec)
    """The copula, which sets how the features depend on each other."""
    margins: OneOrMore[MarginSpec] = Field(default_factory=lambda: (MarginSpec(),))
    """The features' marginal distribution: one for all features, or a list with one for each."""
    rosenblatt: bool = False
    """Remove the features' dependence as the paper does, by the Rosenblatt transform of a vine fitted to the sample."""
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
        """Default K to the length of `reward.means`, if that is a list."""
        reward = given.get("reward") if isinstance(given, dict) else None
        means = reward.get("means") if isinstance(reward, dict) else None
        return {"K": len(means)} | given if isinstance(means, list | tuple) and len(means) > 1 else given

    @model_validator(mode="before")
    @classmethod
    def _leave_d_to_data(cls, given: Any) -> Any:
        """Leave an unset d to the data under a fitted dependence. Elsewhere, `d: null` means the default."""
        if not isinstance(given, dict) or given.get("d") is not None:
            return given
        dependence = given.get("dependence")
        if isinstance(dependence, dict) and dependence.get("kind") == "fitted":
            return given | {"d": None}
        return {key: value for key, value in given.items() if key != "d"}

    @model_validator(mode="before")
    @classmethod
    def _reward_for_items_and_tasks(cls, given: Any) -> Any:
        """Default to the linear reward with items or tasks, since the Beta reward suits neither."""
        has_items_or_tasks = isinstance(given, dict) and (
            given.get("items") or given.get("tasks") is not None
        )
        return {"reward": "linear"} | given if has_items_or_tasks else given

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
        """Refuse a dependence, items, a reward or margins that do not suit K arms and d features."""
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

    def _n_features(self, cache: Cache) -> int:
        """Return d. Under a fitted dependence it comes from the data, so the checks that need it are made here."""
        if not isinstance(self.dependence, FittedSpec):
            return self.d or 0
        d = len(self.dependence.columns(cache).names)
        data = self.dependence.data_name
        if self.d not in (None, d):
            reason = f"{data} gives {d} features. Leave d out, or list columns under dependence.drop."
            raise InputError(f"environment.d = {self.d}: {reason}")
        try:
            self._check_size(d)
        except PydanticCustomError as error:
            raise InputError(f"environment.{(error.context or {})['key']}: {error.message()}") from None
        return d

    def unused_keys(self) -> dict[str, str]:
        context_keys = ("dependence", "margins", "rosenblatt", "vine", "serial", "shift")
        if self.world:
            return dict.fromkeys(
                ("items", "tasks", *context_keys, "reward", "drift"),
                "`world` draws the contexts and rewards.",
            )
        unused = {}
        if self.items:
            unused["drift"] = "items have no next arm to take over from."
            unused["tasks"] = "the simulator has no tasks for items. A long table can have them."
        if self.d == 0:
            return unused | dict.fromkeys(context_keys, "with d: 0 there are no features.")
        if not self.rosenblatt:
            unused["vine"] = (
                "these settings are for `rosenblatt: true`. To draw from a vine, see `dependence`."
            )
        if isinstance(self.reward, WheelRewardSpec):
            unused["margins"] = "the wheel's contexts lie on the unit disc."
        return unused

    @property
    def _arms(self) -> tuple[str, ...]:
        return tuple(map(str, range(self.K)))

    def outline(self, cache: Cache) -> Outline:
        features = _feature_names(self._n_features(cache))
        binary = (self.world or self.reward).binary
        notes = self.dependence.fit(cache).notes if isinstance(self.dependence, FittedSpec) else ()
        if self.world and self.world.has_arm_features(self.K, len(features), self.T, cache):
            if self.K > MAX_OFFERED:
                raise InputError(
                    f"environment.K: arms that have their own features number at most {MAX_OFFERED:,}."
                )
            options = ItemsOutline(self._arms, features, self.K, anonymous=True)
            return Outline(self.T, options.tallied, (), binary, items=options)
        if self.items:
            items = self.items.outline(self.K, self.T)
            return Outline(self.T, items.tallied, features, binary, notes, items=items)
        if isinstance(self.reward, FeaturesSpec):
            self.reward.check_arms(self._arms, cache)
            # This is called only to refuse a θ of the wrong shape before the run starts.
            self.reward.given_theta(self._reward_inputs(cache, Streams(0, 0)))
        return Outline(self.T, self._arms, features, binary, notes, has_tasks=bool(self.tasks))

    def _reward_inputs(self, cache: Cache, streams: Streams) -> RewardInputs:
        arm_features = None
        if isinstance(self.reward, FeaturesSpec):
            arm_features = self.reward.draw_arm_features(self._arms, cache, streams)
        return RewardInputs(self.K, self._n_features(cache), arm_features, cache, streams("surface"))

    def open(self, cache: Cache, streams: Streams, raw: bool = False, test: int = 0) -> Environment:
        d = self._n_features(cache)
        decode = _as_dicts if raw else None
        if self.world:
            world = self.world.instance(self.K, d, self.T, cache, streams("world"))
            return Environment(self.world.chunks(world, self.outline(cache), test, decode), world=world)
        copula: Copula = self.dependence.build(d, cache) if d else IndependenceCopula(0)
        change = self.change()
        fitted = {}
        if self.rosenblatt:
            # The stream repeats, so the vine is fitted to the first chunk of the very sample that will be played.
            sample = copula.uniforms(next(change.normals(self.T, copula.width, streams("contexts"))))
            vine = Vine.fit(sample, self.vine.settings())
            copula = _TransformedCopula(copula, vine)
            fitted = {"vine": vine.to_json()}
        if self.items:
            items = self.items.outline(self.K, self.T)
            # A simulator with one dummy arm draws the contexts. The options and their rewards are added to those.
            contexts_only = Simulator(
                copula, partial(apply_margins, self.margins), lambda _, x: np.zeros((len(x), 1)), None, change
            )
            contexts = (
                chunk.offers
                for chunk in contexts_only.chunks(self.T, streams, Catalogue(("",)), decode, test)
            )
            draw_options = self.items.option_sampler(items, self.K, streams)
            return Environment(
                item_chunks(contexts, draw_options, items, self.reward, cache, streams, self.T), fitted
            )
        inputs = self._reward_inputs(cache, streams)
        on_disc = isinstance(self.reward, WheelRewardSpec)
        margins = WheelRewardSpec.contexts if on_disc else partial(apply_margins, self.margins)
        if self.tasks:
            assert isinstance(self.reward, RelatedRewardSpec)
            expected = self.tasks.reward_function(self.reward, inputs, self.T)
            starts = self.tasks.starts(self.T)
        else:
            expected = self.reward.reward_function(inputs)
            starts = np.zeros(0, np.int64)
        simulator = Simulator(copula, margins, expected, self.reward.sampler(), change)
        catalogue = Catalogue(self._arms, inputs.arm_features)
        return Environment(simulator.chunks(self.T, streams, catalogue, decode, test), fitted, starts)


def _feature_names(d: int) -> tuple[str, ...]:
    return tuple(f"x{j + 1}" for j in range(d))


def _as_dicts(contexts: Floats) -> object:
    """Return the contexts as an array of dicts from feature name to value, for a policy that wants raw rows."""
    names = _feature_names(contexts.shape[1])
    return np.array([dict(zip(names, row, strict=True)) for row in contexts.tolist()], dtype=object)
