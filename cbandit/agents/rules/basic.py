"""The general decision rules: greedy, ε-greedy, Thompson sampling, UCB, softmax and SquareCB.

Each turns the options' means and standard deviations into a choice, and the probability of each option. A rule
consists of a spec, a compiled `RuleFunction`, and an entry in the union `RuleSpec` in kinds.py. The spec passes its
settings to the function in `chooser.numbers`, and the first line of its docstring appears in a run's report.
"""

import math
from abc import abstractmethod
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from cbandit.agents.rules.thompson import chances_of_highest, count_joint_wins, draw_jointly
from cbandit.core.arrays import Floats, Ints
from cbandit.core.compiling import compiled, inlined
from cbandit.core.draws import draw_slot
from cbandit.core.prediction import Beliefs, Chooser, CompiledRule, Needs, Prediction, Rule, RuleFunction
from cbandit.core.settings import Share, Spec

Generators = tuple[np.random.Generator, np.random.Generator]
"""One generator for the choices, and another for estimating their probabilities without disturbing the first."""


def generators_from(rng: np.random.Generator) -> Generators:
    return rng, rng.spawn(1)[0]


class RuleBase(Spec):
    """The base class of every rule's settings."""

    only_model: ClassVar[str | None] = None
    """The one kind of model that the rule works with, if it reads more than means and standard deviations."""

    @abstractmethod
    def build(self, generators: Generators) -> Rule:
        """Build the rule, which draws from these generators."""

    def after_training(self) -> RuleBase:
        """Return the rule to use from the end of training until the next reward is shown."""
        return self


@inlined
def highest(scores: Floats, rng: np.random.Generator) -> int:
    """Return the index of the highest score, breaking ties uniformly at random."""
    best = 0
    ties = 1
    for a in range(1, len(scores)):
        if scores[a] > scores[best]:
            best = a
            ties = 1
        elif scores[a] == scores[best]:
            ties += 1
            if rng.random() * ties < 1:
                best = a
    return best


@inlined
def epsilon_greedy_choice(
    scores: Floats, epsilon: float, rng: np.random.Generator, p: Floats, fill: bool
) -> int:
    """Return a random option with probability `epsilon`, and otherwise the one with the highest score.

    If `fill` is true, write each option's probability into `p`. `scores` may be `p` itself.
    """
    best = highest(scores, rng)
    if fill:
        top = scores[best]
        ties = 0
        for a in range(len(p)):
            ties += scores[a] == top
        for a in range(len(p)):
            p[a] = epsilon / len(p) + (1 - epsilon) * (scores[a] == top) / ties
    if epsilon > 0 and rng.random() < epsilon:
        return int(rng.random() * len(p))
    return best


class Greedy(CompiledRule):
    """The rule that never explores. It has its own type so that an agent can tell."""


class GreedySpec(RuleBase):
    """The highest mean."""

    kind: Literal["greedy"] = "greedy"

    def build(self, generators: Generators) -> Rule:
        return Greedy(_epsilon_greedy, [0], Needs(), *generators)


class EpsilonGreedySpec(RuleBase):
    """Any arm with a fixed probability, and otherwise the highest mean."""

    kind: Literal["epsilon_greedy"] = "epsilon_greedy"
    epsilon: Share = 0.1
    """The probability of choosing at random."""

    def build(self, generators: Generators) -> Rule:
        return CompiledRule(_epsilon_greedy, [self.epsilon], Needs(), *generators)


@compiled
def _epsilon_greedy(chooser: Chooser, beliefs: Beliefs, t: int, p: Floats, fill: bool) -> int:
    return epsilon_greedy_choice(beliefs.mean, chooser.numbers[0], chooser.rng, p, fill)


class DecayingEpsilonSpec(RuleBase):
    """Epsilon-greedy that explores less as it goes: in round t with probability min(1, scale / t^power)."""

    kind: Literal["decaying_epsilon"] = "decaying_epsilon"
    scale: PositiveFloat = 2.0
    """How much to explore. With a power of 1, this many first rounds are wholly random."""
    power: PositiveFloat = 0.75
    """How fast the probability of exploring falls."""

    def build(self, generators: Generators) -> Rule:
        return CompiledRule(_decaying_epsilon, [self.scale, self.power], Needs(), *generators)


@compiled
def _decaying_epsilon(chooser: Chooser, beliefs: Beliefs, t: int, p: Floats, fill: bool) -> int:
    scale, power = chooser.numbers[0], chooser.numbers[1]
    return epsilon_greedy_choice(beliefs.mean, min(1.0, scale / t**power), chooser.rng, p, fill)


class ThompsonSpec(RuleBase):
    """The highest draw from the model's posterior."""

    kind: Literal["thompson"] = "thompson"
    scale: PositiveFloat = 1.0
    """A factor on the posterior's standard deviations. A higher one explores more."""

    def build(self, generators: Generators) -> Rule:
        needs = Needs(sd=True, joint=True)
        return CompiledRule(_thompson, [self.scale], needs, *generators, choice_only=_thompson_choice)


def _thompson_rule(can_fill: bool) -> RuleFunction:
    """Compile Thompson sampling (Thompson 1933), with or without the code for its probabilities.

    numba treats `can_fill` as a constant, and so does not compile the branch that it rules out.
    """

    def thompson(chooser: Chooser, beliefs: Beliefs, t: int, p: Floats, fill: bool) -> int:
        mean, sd, root = beliefs.mean, beliefs.sd, beliefs.root
        scale = chooser.numbers[0]
        if len(root):
            draw_jointly(mean, sd, root, scale, chooser.rng, p)
        else:
            for a in range(len(p)):
                p[a] = mean[a] + scale * sd[a] * chooser.rng.standard_normal()
        best = highest(p, chooser.rng)
        if can_fill:
            if fill and len(root):
                count_joint_wins(mean, sd, root, scale, best, chooser.spare_rng, p)
            elif fill:
                chances_of_highest(mean, sd, scale, p)
        return best

    thompson.__qualname__ += f"_{can_fill}"  # processes that compile both must not write to one cache file
    return compiled(thompson)


_thompson = _thompson_rule(can_fill=True)
_thompson_choice = _thompson_rule(can_fill=False)


class UCBSpec(RuleBase):
    """The highest upper confidence bound, mean + α sd."""

    kind: Literal["ucb"] = "ucb"
    alpha: NonNegativeFloat | Literal["log", "ellipsoid"] = 1.0
    """α: a number, log for √(2 log t), or ellipsoid for the radius of a linear model's confidence set."""
    delta: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """For `alpha: ellipsoid`, the probability that the confidence set misses the true parameters."""
    noise: NonNegativeFloat = 0.5
    """For `alpha: ellipsoid`, a bound on the noise's sub-Gaussian scale. 0.5 holds for any reward from 0 to 1."""
    norm_bound: NonNegativeFloat = 1.0
    """For `alpha: ellipsoid`, a bound on the Euclidean norm of all arms' parameters together."""
    frozen: Literal["ucb", "greedy"] = "ucb"
    """How to choose from the end of training until the next reward is shown. `greedy` drops the bonus α sd."""

    def unused_keys(self) -> dict[str, str]:
        unused = () if self.alpha == "ellipsoid" else ("delta", "noise", "norm_bound")
        return dict.fromkeys(unused, "only `alpha: ellipsoid` uses it.")

    def after_training(self) -> RuleBase:
        return GreedySpec() if self.frozen == "greedy" else self

    def build(self, generators: Generators) -> Rule:
        if self.alpha == "ellipsoid":
            numbers = [self.noise, self.delta, self.norm_bound]
            return CompiledRule(_ucb_ellipsoid, numbers, Needs(sd=True, ellipsoid=True), *generators)
        if self.alpha == "log":
            return CompiledRule(_ucb_log, [], Needs(sd=True), *generators)
        return CompiledRule(_ucb, [self.alpha], Needs(sd=True, bonus=self.alpha), *generators)


@inlined
def _highest_bound(chooser: Chooser, beliefs: Beliefs, alpha: float, p: Floats, fill: bool) -> int:
    """Choose the option with the highest mean + alpha × sd."""
    for a in range(len(p)):
        p[a] = beliefs.mean[a] + alpha * beliefs.sd[a]
    return epsilon_greedy_choice(p, 0.0, chooser.rng, p, fill)


@compiled
def _ucb(chooser: Chooser, beliefs: Beliefs, t: int, p: Floats, fill: bool) -> int:
    return _highest_bound(chooser, beliefs, chooser.numbers[0], p, fill)


@compiled
def _ucb_log(chooser: Chooser, beliefs: Beliefs, t: int, p: Floats, fill: bool) -> int:
    return _highest_bound(chooser, beliefs, math.sqrt(2 * math.log(t)), p, fill)


@inlined
def ellipsoid_radius(numbers: Floats, ellipsoid: Floats) -> float:
    """Return the radius √β of a linear model's confidence ellipsoid (Lattimore and Szepesvári 2020, Theorem 20.5).

    √β = √λ m + σ √(2 log(1/δ) + log(det V / λ^p)), where σ bounds the noise and m the norm of the parameters.
    """
    σ, δ, m = numbers[0], numbers[1], numbers[2]
    λ, log_det = ellipsoid[0], ellipsoid[1]
    return float(math.sqrt(λ) * m + σ * math.sqrt(log_det - 2 * math.log(δ)))


@compiled
def _ucb_ellipsoid(chooser: Chooser, beliefs: Beliefs, t: int, p: Floats, fill: bool) -> int:
    return _highest_bound(chooser, beliefs, ellipsoid_radius(chooser.numbers, beliefs.ellipsoid), p, fill)


class SoftmaxSpec(RuleBase):
    """Each arm with a probability in proportion to exp(mean / temperature)."""

    kind: Literal["softmax"] = "softmax"
    temperature: PositiveFloat = 0.1
    """The temperature, in the rewards' units. A higher one explores more."""

    def build(self, generators: Generators) -> Rule:
        return CompiledRule(_softmax, [self.temperature], Needs(), *generators)


@compiled
def _softmax(chooser: Chooser, beliefs: Beliefs, t: int, p: Floats, fill: bool) -> int:
    top = beliefs.mean[highest(beliefs.mean, chooser.rng)]  # subtracted so that exp cannot overflow
    total = 0.0
    for a in range(len(p)):
        p[a] = math.exp((beliefs.mean[a] - top) / chooser.numbers[0])
        total += p[a]
    for a in range(len(p)):
        p[a] /= total
    return draw_slot(p, chooser.rng)


class SquareCBSpec(RuleBase):
    """Foster and Rakhlin's inverse gap weighting."""

    kind: Literal["squarecb"] = "squarecb"
    gamma: NonNegativeFloat = 10.0
    """Each arm but the best has probability 1 / (K + gamma √t × its gap from the best). A higher one explores less."""

    def build(self, generators: Generators) -> Rule:
        return CompiledRule(_squarecb, [self.gamma], Needs(), *generators)


@compiled
def _squarecb(chooser: Chooser, beliefs: Beliefs, t: int, p: Floats, fill: bool) -> int:
    """Draw by inverse gap weighting (Foster and Rakhlin 2020).

    p(a) = 1 / (K + γ (top - mean(a))) with γ = gamma √t, and the arms with the top mean share the rest.
    """
    mean = beliefs.mean
    γ = chooser.numbers[0] * math.sqrt(t)
    top = mean[highest(mean, chooser.rng)]
    rest = 1.0
    ties = 0
    for a in range(len(p)):
        if mean[a] == top:
            ties += 1
        else:
            p[a] = 1 / (len(p) + γ * (top - mean[a]))
            rest -= p[a]
    for a in range(len(p)):
        if mean[a] == top:
            p[a] = rest / ties
    return draw_slot(p, chooser.rng)


class Uniform(Rule):
    """Chooses any option with equal probability. It is not compiled, since no model's loop needs to call it."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng

    def choose(
        self, prediction: Prediction, counts: Ints, rounds: Ints, slots: Ints, probabilities: Floats
    ) -> None:
        slots[:] = self._rng.integers(counts)
        if len(probabilities):
            probabilities[:] = (np.arange(probabilities.shape[1]) < counts[:, None]) / counts[:, None]
