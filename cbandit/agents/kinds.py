"""The settings of each kind of policy: a model with a rule, a baseline, or a user's class."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from cbandit.agents.agent import Agent, ModelAgent
from cbandit.agents.initial_pulls import InitialPulls
from cbandit.agents.leaves import leaf_table
from cbandit.agents.oracle import OracleAgent
from cbandit.agents.protocol import RoundCount
from cbandit.agents.rules.basic import (
    DecayingEpsilonSpec,
    EpsilonGreedySpec,
    GreedySpec,
    SoftmaxSpec,
    SquareCBSpec,
    ThompsonSpec,
    UCBSpec,
    Uniform,
    generators_from,
)
from cbandit.agents.rules.classic import BetaThompsonSpec, Exp3Spec, KLUCBSpec, StudentThompsonSpec
from cbandit.agents.transforms import PlainTransformSpec, TransformSpec
from cbandit.agents.user_code.counting import CountingAgent
from cbandit.agents.user_code.parts import UserModelSpec, UserRuleSpec
from cbandit.agents.user_code.policy import UserAgent, check_class
from cbandit.core.cache import Cache
from cbandit.core.code import CodeSpec, fill_in_kind, signature_of
from cbandit.core.errors import InputError, suggest
from cbandit.core.features import Layout
from cbandit.core.offers import Rounds
from cbandit.core.outline import Outline
from cbandit.core.settings import Spec, refuse
from cbandit.models.auto.model import AutoSpec
from cbandit.models.average import AverageSpec
from cbandit.models.base import Model, Setup
from cbandit.models.bayesian_linear import BayesianLinearSpec
from cbandit.models.carried.model import CarriedModel
from cbandit.models.fixed import FixedModel
from cbandit.models.gp.exact import GPSpec
from cbandit.models.gp.sparse import SparseGPSpec
from cbandit.models.items.building import build_model, check_model, model_memory
from cbandit.models.linear.model import LinearSpec, LogisticSpec
from cbandit.models.neural import NeuralSpec
from cbandit.models.refitting import ForgettingSpec
from cbandit.models.sklearn import SklearnSpec
from cbandit.models.uplift.batch import BatchModel
from cbandit.models.uplift.model import TreeSpec, UpliftSpec
from cbandit.tables.encoding.encoder import Encoder

AnyModelSpec = Annotated[
    AutoSpec
    | GPSpec
    | SparseGPSpec
    | LinearSpec
    | LogisticSpec
    | NeuralSpec
    | SklearnSpec
    | AverageSpec
    | BayesianLinearSpec
    | UpliftSpec
    | TreeSpec
    | UserModelSpec,
    Field(discriminator="kind"),
    BeforeValidator(fill_in_kind),
]
RuleSpec = Annotated[
    GreedySpec
    | EpsilonGreedySpec
    | DecayingEpsilonSpec
    | ThompsonSpec
    | UCBSpec
    | SoftmaxSpec
    | SquareCBSpec
    | KLUCBSpec
    | BetaThompsonSpec
    | Exp3Spec
    | StudentThompsonSpec
    | UserRuleSpec,
    Field(discriminator="kind"),
    BeforeValidator(fill_in_kind),
]


class PolicyBase(Spec):
    """The settings and methods that every kind of policy has."""

    transform: TransformSpec = Field(default_factory=PlainTransformSpec)
    """How the contexts are transformed before the policy sees them."""
    initial_pulls: RoundCount = 0
    """Try every arm this many times before the policy chooses. Rewards from training count."""
    carry: Literal["none", "all", "learned"] = "none"
    """What the policy takes into the next task: nothing, all that it knows, or a prior learned from earlier tasks."""

    @abstractmethod
    def build(self, setup: Setup, rng: np.random.Generator) -> Agent:
        """Build an untrained agent, whose transform the caller sets. `setup.sample` is already transformed."""

    def reads_codes(self, on_items: bool) -> bool:
        """Whether its agent takes a many-levelled category as a code. If not, its transform starts with `OneHot`."""
        return not self.contextual

    def features_seen(self, features: tuple[str, ...], on_items: bool) -> tuple[str, ...]:
        """Return the names of the features that its agent is built on, given those of the encoded contexts."""
        return features if self.reads_codes(on_items) else Layout.of(features).one_hot_names

    def _with_initial_pulls(self, agent: Agent) -> Agent:
        return InitialPulls(agent, self.initial_pulls) if self.initial_pulls else agent

    def to_play(self, rounds: Rounds) -> Rounds:
        """Return the rounds to give the driver. The driver shows an agent only `rewards`, and never `expected`."""
        return rounds

    def check(self, outline: Outline, cache: Cache) -> None:
        """Raise InputError if the policy does not suit the problem. The message starts with the key at fault."""

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        """Estimate the peak memory in bytes, for `trained` training rounds and then `rewards` rewards in play."""
        return 0.0

    def wants_raw(self, cache: Cache) -> bool:
        """Whether its offers must carry their values from before encoding."""
        return False

    def rules(self, agent: Agent, encoder: Encoder, arms: Sequence[Any]) -> list[dict[str, Any]] | None:
        """Return a trained tree's leaves as readable rules (see `leaf_table`), or None for any other policy."""
        return None

    @property
    def learns(self) -> bool:
        """Whether it learns from rewards, which the fixed baselines do not."""
        return True

    @property
    def explores(self) -> bool:
        """Whether it tries an arm that it knows nothing about, without being told to explore."""
        return not self.batch

    @property
    def batch(self) -> bool:
        """Whether it learns from a whole log at once, and so cannot start cold or play round by round."""
        return False

    @property
    def is_tree(self) -> bool:
        """Whether it is a policy tree, which has `rules`. Its leaves can name only the arms that it was trained on."""
        return False

    @property
    def is_uplift(self) -> bool:
        """Whether it is the preset `uplift`, which wins on a log unless another policy is shown to beat it."""
        return False

    @property
    def is_oracle(self) -> bool:
        """Whether it is an oracle baseline, which is shown for reference but left out of verdicts, scores and wins."""
        return False

    @property
    def forgets(self) -> bool:
        """Whether it forgets old rewards, and so must be trained on the oldest rows first."""
        return False

    @property
    def contextual(self) -> bool:
        """Whether its choice can depend on the context."""
        return True

    @property
    def sample_rows(self) -> int:
        """How many of the first contexts its model needs to see, or 0 if the usual sample is enough."""
        return 0


class ComposedSpec(PolicyBase):
    """A policy made of a reward model and a decision rule."""

    model: AnyModelSpec
    """The model that estimates each arm's reward."""
    rule: RuleSpec
    """The rule that turns the estimates into a choice."""

    def unused_keys(self) -> dict[str, str]:
        if not self.batch:
            return {}
        return {
            "transform": "this policy looks only at the order of each column's values.",
            "initial_pulls": "this policy never explores.",
            "carry": "this policy learns from a whole log at once.",
        }

    @model_validator(mode="after")
    def _check_pair(self) -> Self:
        """Refuse a rule that needs something which the model does not give."""
        if self.batch and self.rule.kind in ("ucb", "thompson"):
            raise refuse(
                "rule", f"{self.rule.kind} needs standard deviations, which {self.model.kind} does not give."
            )
        if self.rule.only_model not in (None, self.model.kind):
            raise refuse("rule", f"{self.rule.kind} needs the model `{self.rule.only_model}`.")
        importance_weighted = self.model.kind == "average" and self.model.importance_weighted
        if (self.rule.kind == "exp3") != importance_weighted:
            reason = "the rule exp3 and `importance_weighted: true` go together. The preset exp3 has both."
            raise refuse("model.importance_weighted", reason)
        if self.rule.kind == "ucb" and self.rule.alpha == "ellipsoid":
            model = self.model
            if model.kind != "linear":
                raise refuse(
                    "rule.alpha", "only the linear model has an ellipsoid. Allowed: a number, or log."
                )
            if not model.ridge or "pooled" in (model.mean, model.variance) or model.variance != 1:
                reason = "the ellipsoid's bound needs a positive ridge, a fixed mean and a variance of 1."
                raise refuse("rule.alpha", reason)
        return self

    @model_validator(mode="after")
    def _check_carry(self) -> Self:
        if self.carry != "learned":
            return self
        if self.model.kind == "average":
            raise refuse("carry", "plain averages take no prior. Use `all`, or the preset context_free.")
        if self.rule.only_model or getattr(self.rule, "alpha", None) == "ellipsoid":
            reason = "this rule reads one model's own statistics, and `learned` mixes several."
            raise refuse("carry", f"{reason} Use `all`, or another rule.")
        return self

    def build(self, setup: Setup, rng: np.random.Generator) -> Agent:
        new_model = partial(build_model, self.model, setup, rng)
        model = (
            CarriedModel(new_model, setup, self.contextual, rng) if self.carry == "learned" else new_model()
        )
        return self.with_model(model, setup, rng)

    def with_model(self, model: Model, setup: Setup, rng: np.random.Generator) -> Agent:
        """Build the agent around a model that already exists, which other agents may share."""
        generators = generators_from(rng)
        if isinstance(self.rule, UserRuleSpec):
            user_rule = self.rule.build_for(setup, generators)
            kind = CountingAgent if user_rule.wants_counts else ModelAgent
            agent = kind(model, user_rule, generators)
        else:
            trained_spec = self.rule.after_training()
            trained_rule = None if trained_spec is self.rule else trained_spec.build(generators)
            agent = ModelAgent(model, self.rule.build(generators), generators, trained_rule)
        agent.subtracts_costs = self.contextual and not self.is_tree  # a tree must do just what its rules say
        return self._with_initial_pulls(agent)

    def check(self, outline: Outline, cache: Cache) -> None:
        if self.carry == "learned" and outline.items:
            raise InputError("carry = learned: its prior is for fixed arms, and these are items. Use `all`.")
        try:
            check_model(self.model, outline, cache)
            if needs_binary := self.model.binary(cache):
                outline.require_binary(needs_binary)
        except InputError as error:
            raise InputError(f"model = {self.model.kind}: {error}") from error

    def reads_codes(self, on_items: bool) -> bool:
        goes_straight_to_model = self.transform.kind == "none" and self.carry != "learned"
        return goes_straight_to_model and (not self.contextual or self.model.reads_codes(on_items))

    def memory(self, outline: Outline, rewards: int, trained: int) -> float:
        outline = replace(outline, features=self.features_seen(outline.features, bool(outline.items)))
        size = model_memory(self.model, outline, rewards, trained)
        return CarriedModel.memory(size, outline) if self.carry == "learned" else size

    def rules(self, agent: Agent, encoder: Encoder, arms: Sequence[Any]) -> list[dict[str, Any]] | None:
        model = agent.model if isinstance(agent, ModelAgent) else None
        if self.is_tree and isinstance(model, BatchModel):
            return leaf_table(model.fitted, encoder, arms)
        return None

    @property
    def batch(self) -> bool:
        return self.model.is_batch

    @property
    def is_tree(self) -> bool:
        return self.model.kind == "tree"

    @property
    def is_uplift(self) -> bool:
        return self.model.kind == "uplift" and self.rule.kind == "greedy"

    @property
    def forgets(self) -> bool:
        return isinstance(self.model, ForgettingSpec) and self.model.remembered is not None

    @property
    def contextual(self) -> bool:
        return self.model.kind != "average" and getattr(self.model, "features", None) != "arms"

    @property
    def sample_rows(self) -> int:
        return self.model.sample_rows


class _Baseline(PolicyBase):
    """A policy that neither learns nor looks at the context."""

    def unused_keys(self) -> dict[str, str]:
        return {
            "transform": "this policy does not look at the context.",
            "carry": "this policy learns nothing.",
        }

    @property
    def learns(self) -> bool:
        return False

    @property
    def contextual(self) -> bool:
        return False


class RandomSpec(_Baseline):
    """Any arm with equal probability."""

    kind: Literal["random"] = "random"

    def build(self, setup: Setup, rng: np.random.Generator) -> Agent:
        model = FixedModel(setup.catalogue, np.zeros(setup.n_arms))
        return self._with_initial_pulls(ModelAgent(model, Uniform(rng), generators_from(rng)))


class AlwaysSpec(_Baseline):
    """One fixed arm wherever it is offered, and elsewhere an arm at random."""

    kind: Literal["always"] = "always"
    arm: str
    """The arm's name."""

    @property
    def explores(self) -> bool:
        return False

    def check(self, outline: Outline, cache: Cache) -> None:
        if not outline.ids:
            raise InputError(f"arm = {self.arm}: these options have no ids, so none can be named.")
        if self.arm not in outline.ids:
            raise InputError(
                f"arm = {self.arm}: there is no such arm. {suggest(self.arm, outline.ids[:1000])}"
            )

    def build(self, setup: Setup, rng: np.random.Generator) -> Agent:
        model = FixedModel(setup.catalogue, np.array([float(arm == self.arm) for arm in setup.catalogue.ids]))
        generators = generators_from(rng)
        return self._with_initial_pulls(ModelAgent(model, GreedySpec().build(generators), generators))


class OracleSpec(_Baseline):
    """The arm with the best expected reward, or the best reward where only that is known. It is only a mark."""

    kind: Literal["oracle"] = "oracle"

    def unused_keys(self) -> dict[str, str]:
        return super().unused_keys() | {"initial_pulls": "the oracle has nothing to find out."}

    def build(self, setup: Setup, rng: np.random.Generator) -> Agent:
        return OracleAgent(setup.catalogue, generators_from(rng))

    def to_play(self, rounds: Rounds) -> Rounds:
        return rounds if rounds.expected is None else Rounds(rounds.offers, rounds.expected)

    @property
    def is_oracle(self) -> bool:
        return True


class UserPolicySpec(CodeSpec, PolicyBase):
    """Your own class, with `choose` and `update` methods."""

    params: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the class."""

    @model_validator(mode="after")
    def _check_carry(self) -> Self:
        if self.carry == "learned":
            reason = "a prior needs a model's predictions, and this class gives only choices."
            raise refuse("carry", f"{reason} Use `all`, or write it as a `model`.")
        return self

    def preload(self, cache: Cache) -> None:
        check_class(self, self.params, "choose", cache)

    def wants_raw(self, cache: Cache) -> bool:
        methods = (getattr(self.code(cache), method) for method in ("choose", "update"))
        return any("row" in signature_of(method).parameters for method in methods)

    def build(self, setup: Setup, rng: np.random.Generator) -> Agent:
        return self._with_initial_pulls(
            UserAgent(self.code(setup.cache), self.params, setup, generators_from(rng))
        )
