"""Policies: a preset's name, a model with a rule, or a user's class."""

from abc import abstractmethod
from copy import deepcopy
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from cbandit.config.code import CodeSpec
from cbandit.config.estimator import SklearnSpec
from cbandit.config.models import GPSpec, LinearSpec, LogisticSpec, SparseGPSpec, Workshop
from cbandit.config.rules import RuleSpec
from cbandit.config.shelf import Shelf
from cbandit.config.spec import BareWord, Spec, refuse, spell_out
from cbandit.config.transforms import PlainTransformSpec, TransformSpec
from cbandit.errors import InputError, suggest

if TYPE_CHECKING:
    import numpy as np

    from cbandit.policies.base import Policy
    from cbandit.policies.composed import Model

_SCALE_FREE = {"kind": "linear", "mean": "pooled", "variance": "pooled"}
PRESETS: dict[str, dict[str, Any]] = {
    "auto": {"kind": "auto"},
    "linucb": {"model": "linear", "rule": "ucb"},
    "lints": {"model": _SCALE_FREE, "rule": "thompson"},
    "gp_ucb": {"model": "gp", "rule": {"kind": "ucb", "alpha": 2}},
    "gp_thompson": {"model": "gp", "rule": "thompson"},
    "greedy": {"model": _SCALE_FREE, "rule": "greedy"},
    "context_free": {"model": _SCALE_FREE | {"features": "arms"}, "rule": "thompson"},
    "random": {"kind": "random"},
}
DEFAULT_POLICIES = ("auto", "linucb", "lints", "gp_thompson", "greedy", "context_free", "random")

ModelSpec = Annotated[
    GPSpec | SparseGPSpec | LinearSpec | LogisticSpec | SklearnSpec, Field(discriminator="kind"), BareWord
]


class PolicyBase(Spec):
    transform: TransformSpec = Field(default_factory=PlainTransformSpec)

    @abstractmethod
    def build(self, workshop: Workshop, rng: "np.random.Generator") -> "Policy": ...


class ComposedSpec(PolicyBase):
    model: ModelSpec
    rule: RuleSpec

    @model_validator(mode="after")
    def _check_pair(self) -> Self:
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

    def build(self, workshop: Workshop, rng: "np.random.Generator") -> "Policy":
        return self.with_model(self.model.build(workshop), rng)

    def with_model(self, model: "Model", rng: "np.random.Generator") -> "Policy":
        from cbandit.policies.composed import Chooser, ComposedPolicy

        return ComposedPolicy(model, Chooser(self.rule.build(), rng, rng.spawn(1)[0]))


class AutoSpec(PolicyBase):
    kind: Literal["auto"] = "auto"

    def build(self, workshop: Workshop, rng: "np.random.Generator") -> "Policy":
        from cbandit.policies.auto import Auto

        return Auto(workshop.problem, rng)


class RandomSpec(PolicyBase):
    kind: Literal["random"] = "random"

    def unused_keys(self) -> dict[str, str]:
        return {"transform": "the random policy does not look at the context."}

    def build(self, workshop: Workshop, rng: "np.random.Generator") -> "Policy":
        from cbandit.policies.uniform import UniformPolicy

        return UniformPolicy(workshop.problem.n_arms, rng)


class PythonPolicySpec(CodeSpec, PolicyBase):
    params: dict[str, Any] = Field(default_factory=dict)

    def stock(self, shelf: Shelf) -> None:
        for method in ("choose", "update"):
            if not hasattr(self.code(shelf), method):
                raise InputError(f"{self.python} needs `choose` and `update` methods, and has no `{method}`.")
        self.check_call(shelf, "n_arms", "n_features", "rng", **self.params)

    def build(self, workshop: Workshop, rng: "np.random.Generator") -> "Policy":
        from cbandit.policies.custom import CustomPolicy

        n_arms, n_features = workshop.problem.n_arms, workshop.problem.n_features
        user = self.code(workshop.shelf)(n_arms, n_features, rng.spawn(1)[0], **deepcopy(self.params))
        return CustomPolicy(user, n_arms, rng)


def _expand_preset(given: Any) -> Any:
    """A preset, with any of its keys changed. A part of another `kind` replaces the preset's whole part."""
    given = spell_out(given)
    if not isinstance(given, dict) or "kind" not in given:
        return given
    if not isinstance(name := given["kind"], str) or name not in PRESETS:
        raise ValueError(f"there is no such preset. {suggest(name, PRESETS)} Or give a `model` and a `rule`.")
    policy = dict(PRESETS[name])
    for key, change in given.items():
        old, new = spell_out(policy.get(key)), spell_out(change)
        if key != "kind":
            merge = isinstance(old, dict) and isinstance(new, dict) and new.get("kind") in (None, old["kind"])
            policy[key] = old | new if merge else change
    return policy


def _form(given: Any) -> str:
    keys = vars(given) if isinstance(given, Spec) else given if isinstance(given, dict) else {}
    return "python" if "python" in keys else keys.get("kind", "composed")


PolicySpec = Annotated[
    Annotated[ComposedSpec, Tag("composed")]
    | Annotated[AutoSpec, Tag("auto")]
    | Annotated[RandomSpec, Tag("random")]
    | Annotated[PythonPolicySpec, Tag("python")],
    Discriminator(_form),
    BeforeValidator(_expand_preset),
]
