"""Says what the advised policy does to a log's other outcomes, and above all when it harms one."""

from typing import NamedTuple

from cbandit.core.amounts import Units, plural_of
from cbandit.core.conclusion import Gain
from cbandit.core.policy_names import LOGGED
from cbandit.core.wording import joined
from cbandit.logs.corrections import standing
from cbandit.logs.phrases import arm_name
from cbandit.logs.pooling import Pooled
from cbandit.logs.records import LogFacts, OutcomeFacts


class Effect(NamedTuple):
    """What a policy does to one outcome."""

    outcome: str
    change: int  # 1 if it is shown to raise the outcome, -1 if to lower it, and otherwise 0
    direction: int  # 1 if higher is better, -1 if lower is, and 0 if that is not known
    is_counted: bool  # whether the outcome counts in the reward
    words: Gain

    @property
    def harms(self) -> bool:
        return self.change * self.direction < 0


def effects_of(pooled: Pooled, policy: str | None, facts: LogFacts) -> list[Effect]:
    """Return a policy's effect on each outcome, against the baseline or the log: whichever tells most against it."""
    if policy is None or not (outcomes := facts.get("outcomes")):
        return []
    reward: OutcomeFacts = {"weight": 1.0, "direction": facts["sign"], "binary": facts.get("binary", False)}
    changes = pooled.breakdown(policy, "outcomes", ["outcome", "other"])
    changes = changes[(changes["other"] != "") & (changes["low"] < changes["high"])]
    effects: dict[str, list[Effect]] = {}
    for name, other, *interval in changes[["outcome", "other", "value", "low", "high"]].to_numpy():
        known = outcomes.get(name, reward)
        plural = plural_of(name)
        measure = plural or (f"cases of {name!r}" if known["binary"] else f"in {name!r}")
        units = Units(measure, bool(plural) or known["binary"], facts.get("subject", "row"), known["binary"])
        figure, ends = units.amount(*interval)
        change = standing(interval)
        proof = "That is proven" if change else "No change is proven"
        rival = "what was done" if other == LOGGED else f"{arm_name(other)} for all"
        words = Gain(f"Its effect on {name!r}, against {rival}", figure, f"{proof} (95% interval: {ends}).")
        effect = Effect(name, change, known["direction"], bool(known["weight"]), words)
        effects.setdefault(name, []).append(effect)
    return [max(found, key=lambda effect: (effect.harms, abs(effect.change))) for found in effects.values()]


def with_guardrails(advice: list[str], effects: list[Effect]) -> list[str]:
    """Add to the advice each outcome that the policy harms, or may harm. A guardrail goes into its first line."""
    harmed = [repr(effect.outcome) for effect in effects if effect.harms and not effect.is_counted]
    traded = [repr(effect.outcome) for effect in effects if effect.harms and effect.is_counted]
    warnings = [f"But it harms {joined(harmed)}."] if harmed else []
    warnings += [
        f"It {'raises' if effect.change > 0 else 'lowers'} {effect.outcome!r}, which is a harm if "
        f"{'less' if effect.change > 0 else 'more'} is better."
        for effect in effects
        if effect.change and not effect.direction
    ]
    further = []
    if warnings:
        further.append("To have the policies weigh such an outcome, give it a weight with --outcome.")
    if traded:
        further.append(f"It does worse on {joined(traded)}, and its gain already counts that harm.")
    return [" ".join([advice[0], *warnings]), *advice[1:], *further]
