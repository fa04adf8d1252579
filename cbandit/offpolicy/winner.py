"""The policy to take away from a log. It is a best guess, whatever is proven."""

from collections.abc import Container

from cbandit.offpolicy.pooling import Pooled
from cbandit.offpolicy.study import ALWAYS, LOGGED, RANDOM


def contenders(pooled: Pooled, contextual: Container[str]) -> list[str]:
    """Those that can be judged and are within the budget, from the highest estimate.

    A policy that ignores the row is a mix of the arms, and cannot earn more than the best of them. Under a budget
    it can, since a mix may be all that is affordable. So it can where arms come and go.
    """
    excluded = {LOGGED, RANDOM, *pooled.over_budget, *pooled.families.candidates}
    return [
        name
        for name in pooled.against(LOGGED).index
        if name not in excluded
        and (name.startswith(ALWAYS) or name in contextual or pooled.budget < 1 or name == pooled.reference)
    ]


def beats(pooled: Pooled, policy: str, other: str) -> bool:
    """By their paired difference or, where there is none, by their gains over the log lying apart."""
    if (gain := pooled.gain(policy, other)) is not None and gain["low"] > 0:
        return True
    own, rival = pooled.gain(policy, LOGGED), pooled.gain(other, LOGGED)
    return own is not None and rival is not None and bool(own["low"] > rival["high"])


def best_guess(pooled: Pooled, field: list[str]) -> str:
    """The default, unless another of the contenders is shown to beat it. It was named before any was scored,
    so its estimate is not the luckiest of many. Without it the best single arm has that place."""
    if pooled.default in field:
        return next((name for name in field if beats(pooled, name, pooled.default)), pooled.default)
    proven = [name for name in field if pooled.against(LOGGED)["low"][name] > 0]
    if (best := pooled.best_arm) not in field:
        return (proven or field)[0]
    over_arm = pooled.against(best)
    personal = [name for name in field if not name.startswith(ALWAYS) and over_arm["low"].get(name, 0) > 0]
    return next(iter(personal or ([] if best in proven else proven)), best)
