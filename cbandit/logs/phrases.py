"""A log's figures and names as they stand in sentences and tables."""

from collections.abc import Sequence

import numpy as np

from cbandit.core.policy_names import arm_of
from cbandit.core.wording import joined
from cbandit.logs.pooling import Pooled
from cbandit.logs.records import Period

_HOPELESS = 100


def gives(pooled: Pooled, policy: str) -> str:
    """A sentence on its commonest arms."""
    shares = pooled.shares(policy)
    if len(shares) == 1:
        return f"It gives {shares.index[0]!r} to every row."
    parts = [f"{arm!r} to {percent(share)}" for arm, share in shares.head(3).items()]
    return f"It gives {joined(parts)} of the rows." if parts else ""


def outlook(pooled: Pooled, policy: str, other: str, rows: int) -> str:
    """What it would take to settle a comparison, or nothing if it is settled."""
    needed = pooled.rows_to_settle(policy, other, rows)
    if needed is None:
        return ""
    if needed > _HOPELESS * rows:
        return f"The gap looks so small that {_HOPELESS} times the rows would not settle it."
    return f"If the gap is as it looks, about {needed:,.0f} rows in all would settle that."


def period_name(period: Period) -> str:
    return period["start"] if period["start"] == period["end"] else f"{period['start']} to {period['end']}"


def signed_text(estimate: Sequence[float], sign: int) -> str:
    """A mean reward and the ends of its interval, in the user's own sign."""
    value, low, high = estimate
    return with_interval(value, low, high) if sign > 0 else with_interval(-value, -high, -low)


def arm_name(policy: str) -> str:
    return repr(arm_of(policy))


def p_text(p_value: float) -> str:
    return f"p = {p_value:.2g}" if p_value >= 1e-4 else "p < 0.0001"


def gain_text(pooled: Pooled, policy: str, other: str) -> str:
    gain = pooled.gain(policy, other)
    assert gain is not None
    return f"a gain of {with_interval(*gain.iloc[:3])}"


def percent(share: float) -> str:
    """Never rounded to none or to all."""
    return f"{share:.0%}" if 0.01 <= share <= 0.99 else f"{100 * share:.{2 if share < 0.01 else 4}g}%"


def with_interval(value: float, low: float, high: float, width: float | None = None) -> str:
    """To as many places as show a width, by default its own, to two figures, however large the value."""
    if np.isnan(value):
        return ""
    width = width or max(2 * min(value - low, high - value), (high - low) / 20)  # by its shorter side
    places = int(np.clip(1 - np.floor(np.log10(width)), 0, 15)) if width > 0 else 3
    style = f"z,.{places}f" if width < 1e12 else ".3g"
    return "{} ({} to {})".format(*(f"{number:{style}}" for number in (value, low, high)))


def some(names: Sequence[str], shown: int = 4) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")
