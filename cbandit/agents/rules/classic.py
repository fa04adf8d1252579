"""The rules of the classic baselines: KL-UCB, Beta Thompson sampling, Exp3 and Student t Thompson sampling.

Each works with only one model, whose statistics it reads from `Beliefs.statistics`.
"""

import math
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from cbandit.agents.rules.basic import Generators, RuleBase, epsilon_greedy_choice, highest
from cbandit.agents.rules.quadrature import beta_chances, student_chances
from cbandit.core.arrays import Floats
from cbandit.core.compiling import compiled, inlined
from cbandit.core.draws import draw_slot
from cbandit.core.prediction import Beliefs, Chooser, CompiledRule, Needs, Rule
from cbandit.core.settings import Share
from cbandit.models.average import FAILURES, SUCCESSES
from cbandit.models.bayesian_linear import DEGREES_OF_FREEDOM

BetaShape = Annotated[float, Field(ge=0.1, le=1e9)]


class KLUCBSpec(RuleBase):
    """Garivier and Cappé's KL-UCB: the highest q for which n KL(mean, q) ≤ log t + c log log t."""

    only_model: ClassVar[str | None] = "average"

    kind: Literal["kl_ucb"] = "kl_ucb"
    c: NonNegativeFloat = 0.0
    """The factor of log log t. Garivier and Cappé's proof needs 3, but they advise 0 in practice."""

    def build(self, generators: Generators) -> Rule:
        return CompiledRule(_kl_ucb, [self.c], Needs(), *generators)


@inlined
def _x_log_x(x: float) -> float:
    return x * math.log(x) if x > 0 else 0.0


@inlined
def _kl_bound(mean: float, divergence: float, to_beat: float) -> float:
    """Solve KL(mean, q) = divergence for the q above the mean, where KL is between Bernoulli distributions.

    Returns -1 without solving if q is clearly below `to_beat`.
    """
    if mean == 1 or divergence == 0:
        return mean
    q = mean + math.sqrt(divergence / 2)  # an upper bound, by Pinsker's inequality
    if q < to_beat:
        return -1.0
    # KL(mean, q) - divergence = offset - mean log q - (1 - mean) log(1 - q)
    offset = _x_log_x(mean) + _x_log_x(1 - mean) - divergence
    if mean < to_beat < 1 and offset - mean * math.log(to_beat) - (1 - mean) * math.log1p(-to_beat) > 1e-9:
        return -1.0
    q = min(q, -math.expm1(offset / (1 - mean)))  # another upper bound, from dropping the term in log q
    if q > 1 - 1e-12:
        return q
    for _ in range(50):  # KL is convex, so Newton's steps from above never overshoot
        step = (offset - mean * math.log(q) - (1 - mean) * math.log1p(-q)) * q * (1 - q) / (q - mean)
        q -= step
        if step < 1e-7 * (q - mean):
            break
    return q


@compiled
def _kl_ucb(chooser: Chooser, beliefs: Beliefs, t: int, p: Floats, fill: bool) -> int:
    """Choose the highest KL-UCB index (Garivier and Cappé 2011). An untried arm gets 2, which beats any index."""
    allowance = math.log(t) + chooser.numbers[0] * math.log(max(math.log(t), 1.0))
    best = 0.0
    first = beliefs.mean.argmax()
    # The highest mean swaps turns with arm 0. It usually wins, and then the others' bounds need not be solved.
    for turn in range(len(p)):
        a = first if turn == 0 else 0 if turn == first else turn
        n = beliefs.statistics[a, SUCCESSES] + beliefs.statistics[a, FAILURES]
        p[a] = _kl_bound(beliefs.statistics[a, SUCCESSES] / n, allowance / n, best) if n else 2.0
        best = max(best, p[a])
    return epsilon_greedy_choice(p, 0.0, chooser.rng, p, fill)


class BetaThompsonSpec(RuleBase):
    """The highest draw from Beta(alpha + successes, beta + failures)."""

    only_model: ClassVar[str | None] = "average"

    kind: Literal["beta_thompson"] = "beta_thompson"
    alpha: BetaShape = 1.0
    """The number of successes that the prior counts for each arm."""
    beta: BetaShape = 1.0
    """The number of failures that the prior counts for each arm."""

    def build(self, generators: Generators) -> Rule:
        return CompiledRule(_beta_thompson, [self.alpha, self.beta], Needs(), *generators)


@compiled
def _beta_thompson(chooser: Chooser, beliefs: Beliefs, t: int, p: Floats, fill: bool) -> int:
    prior = chooser.numbers
    seen = beliefs.statistics
    # A ratio of two Gamma draws is the odds of a Beta draw. Odds are compared because a draw itself can round to 1.
    for a in range(len(p)):
        successes = chooser.rng.standard_gamma(prior[SUCCESSES] + seen[a, SUCCESSES])
        p[a] = successes / chooser.rng.standard_gamma(prior[FAILURES] + seen[a, FAILURES])
    best = highest(p, chooser.rng)
    if fill:
        beta_chances(seen + prior, p)
    return best


class Exp3Spec(RuleBase):
    """Exponential weights: p ∝ exp(-η L), where L sums an arm's importance-weighted losses, 1 - reward."""

    only_model: ClassVar[str | None] = "average"

    kind: Literal["exp3"] = "exp3"
    eta: PositiveFloat | None = None
    """The learning rate η. By default √(log K / (t K)), which needs no horizon."""
    gamma: Share = 0.0
    """The share of the probability that is spread evenly over the arms."""

    def build(self, generators: Generators) -> Rule:
        return CompiledRule(_exp3, [self.eta or 0, self.gamma], Needs(), *generators)


@compiled
def _exp3(chooser: Chooser, beliefs: Beliefs, t: int, p: Floats, fill: bool) -> int:
    """Draw from p = (1 - γ) softmax(-η L) + γ / K, where L is each arm's estimated loss (Auer et al. 2002)."""
    K = len(p)
    η = chooser.numbers[0] or math.sqrt(math.log(K) / (t * K))
    γ = chooser.numbers[1]
    lowest_loss = math.inf  # subtracted so that the weights cannot all underflow
    total = 0.0
    for a in range(K):
        lowest_loss = min(lowest_loss, beliefs.statistics[a, FAILURES])
    for a in range(K):
        p[a] = math.exp(-η * (beliefs.statistics[a, FAILURES] - lowest_loss))
        total += p[a]
    for a in range(K):
        p[a] = (1 - γ) * p[a] / total + γ / K
    return draw_slot(p, chooser.rng)


class StudentThompsonSpec(RuleBase):
    """The highest draw from a posterior in which the noise variance is unknown too."""

    only_model: ClassVar[str | None] = "bayesian_linear"

    kind: Literal["student_thompson"] = "student_thompson"

    def build(self, generators: Generators) -> Rule:
        return CompiledRule(_student_thompson, [], Needs(sd=True), *generators)


@compiled
def _student_thompson(chooser: Chooser, beliefs: Beliefs, t: int, p: Floats, fill: bool) -> int:
    """Choose the highest of one Student t draw for each arm.

    Such a draw has the same distribution as drawing σ², then θ given σ², and taking xᵀθ. Its scale is sd × √(1 - 2 /
    df).
    """
    df = beliefs.statistics[:, DEGREES_OF_FREEDOM]
    for a in range(len(p)):
        p[a] = beliefs.mean[a] + beliefs.sd[a] * math.sqrt(1 - 2 / df[a]) * chooser.rng.standard_t(df[a])
    best = highest(p, chooser.rng)
    if fill:
        student_chances(beliefs.mean, beliefs.sd * np.sqrt(1 - 2 / df), df.copy(), p)
    return best
