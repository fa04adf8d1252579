"""The rules that turn a model's beliefs into a choice."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from cbandit.config.spec import BareWord, Share, Spec

if TYPE_CHECKING:
    from cbandit.policies.rules import Rule


def _rule(kind: str, *numbers: float) -> "Rule":
    from cbandit.policies import rules

    return rules.Rule(getattr(rules, kind), *map(float, numbers))


class GreedySpec(Spec):
    kind: Literal["greedy"] = "greedy"

    def build(self) -> "Rule":
        return _rule("EPSILON_GREEDY", 0)


class EpsilonGreedySpec(Spec):
    kind: Literal["epsilon_greedy"] = "epsilon_greedy"
    epsilon: Share = 0.1

    def build(self) -> "Rule":
        return _rule("EPSILON_GREEDY", self.epsilon)


class ThompsonSpec(Spec):
    kind: Literal["thompson"] = "thompson"
    scale: PositiveFloat = 1.0

    def build(self) -> "Rule":
        return _rule("THOMPSON", self.scale)


class UCBSpec(Spec):
    kind: Literal["ucb"] = "ucb"
    alpha: NonNegativeFloat | Literal["log", "ellipsoid"] = 1.0
    delta: Annotated[float, Field(gt=0, lt=1)] = 0.05
    noise: NonNegativeFloat = 0.5  # holds for any reward in [0, 1]
    norm_bound: NonNegativeFloat = 1.0

    def unused_keys(self) -> dict[str, str]:
        unused = () if self.alpha == "ellipsoid" else ("delta", "noise", "norm_bound")
        return dict.fromkeys(unused, "only `alpha: ellipsoid` uses it.")

    def build(self) -> "Rule":
        if self.alpha == "ellipsoid":
            return _rule("UCB_ELLIPSOID", self.noise, self.delta, self.norm_bound)
        return _rule("UCB_LOG", 0) if self.alpha == "log" else _rule("UCB", self.alpha)


class SoftmaxSpec(Spec):
    kind: Literal["softmax"] = "softmax"
    temperature: PositiveFloat = 0.1

    def build(self) -> "Rule":
        return _rule("SOFTMAX", self.temperature)


class SquareCBSpec(Spec):
    kind: Literal["squarecb"] = "squarecb"
    gamma: NonNegativeFloat = 10.0

    def build(self) -> "Rule":
        return _rule("SQUARECB", self.gamma)


RuleSpec = Annotated[
    GreedySpec | EpsilonGreedySpec | ThompsonSpec | UCBSpec | SoftmaxSpec | SquareCBSpec,
    Field(discriminator="kind"),
    BareWord,
]
