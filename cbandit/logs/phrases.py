"""Formats a log's figures and names for sentences and tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cbandit.core.policy_names import arm_of
from cbandit.core.wording import joined
from cbandit.logs.pooling import Pooled
from cbandit.logs.records import Period

_SMALL_GAP = 0.05
"""A gap is called small only if its interval reaches no further than this share of the rival's value."""
_HOPELESS_FACTOR = 100
"""A comparison that needs more than this many times the log's rows is reported as one that cannot be settled."""


def allocation_text(pooled: Pooled, policy: str) -> str:
    """Return a sentence on the three arms that a policy gives most often, with their shares of the rows."""
    shares = pooled.shares(policy)
    if len(shares) == 1:
        return f"It gives {shares.index[0]!r} to every row."
    parts = [f"{arm!r} to {percent(share)}" for arm, share in shares.head(3).items()]
    return f"It gives {joined(parts)} of the rows." if parts else ""


def limit_text(pooled: Pooled) -> str:
    """Name the budget or the cost limit, with its size."""
    if pooled.cost_limit is None:
        return f"the budget of {percent(pooled.budget)}"
    return f"the cost limit of {pooled.cost_limit:g} a row"


def settling_text(pooled: Pooled, policy: str, other: str, rows: int) -> str:
    """Return a sentence on how many rows would settle a comparison, or "" if it is settled."""
    needed = pooled.rows_to_settle(policy, other, rows)
    if needed is None:
        return ""
    if needed > _HOPELESS_FACTOR * rows:
        gain = pooled.gain(policy, other)
        assert gain is not None
        if gain["low"] == gain["high"]:
            return ""
        if gain["high"] - gain["low"] < 2 * _SMALL_GAP * abs(pooled.estimator("dr")["value"][other]):
            return f"Any gap is so small that {_HOPELESS_FACTOR} times the rows may not settle it."
        return "The log is too short to tell. Four times the rows would halve the interval."
    return f"If the gap is as it looks, about {needed:,.0f} rows in all would settle that."


def period_name(period: Period) -> str:
    return period["start"] if period["start"] == period["end"] else f"{period['start']} to {period['end']}"


def signed_text(estimate: Sequence[float], sign: int) -> str:
    """Format a (value, low, high) of the reward in the user's own sign, which is -1 if lower is better."""
    value, low, high = estimate
    return with_interval(value, low, high) if sign > 0 else with_interval(-value, -high, -low)


def arm_name(policy: str) -> str:
    """Return the arm of an `always:` policy, in quotes."""
    return repr(arm_of(policy))


def p_text(p_value: float) -> str:
    return f"p = {p_value:.2g}" if p_value >= 1e-4 else "p < 0.0001"


def gain_text(pooled: Pooled, policy: str, other: str) -> str:
    """Return "a gain of ..." with its interval, for two policies that were compared."""
    gain = pooled.gain(policy, other)
    assert gain is not None
    return f"a gain of {with_interval(*gain.iloc[:3])}"


def percent(share: float) -> str:
    """Format a share as a percentage, with enough digits that a rare case does not round to 0% or 100%."""
    return f"{share:.0%}" if 0.01 <= share <= 0.99 else f"{100 * share:.{2 if share < 0.01 else 4}g}%"


def with_interval(value: float, low: float, high: float, width: float | None = None) -> str:
    """Format "value (low to high)", or return "" if the value is NaN.

    However large the value, it gets enough decimal places to show `width` to two significant figures. By default that
    is twice the interval's shorter side, and at least a twentieth of the whole interval.
    """
    if np.isnan(value):
        return ""
    width = width or max(2 * min(value - low, high - value), (high - low) / 20)
    places = int(np.clip(1 - np.floor(np.log10(width)), 0, 15)) if width > 0 else 3
    style = f"z,.{places}f" if width < 1e12 else ".3g"
    return "{} ({} to {})".format(*(f"{number:{style}}" for number in (value, low, high)))


def interval_texts(frame: pd.DataFrame, value: str = "value") -> pd.Series[str]:
    """Format the column `value` with its interval, to the same decimal places in every row.

    An interval of no width about zero is a policy against itself, and reads "the same". NaN gives "".
    """
    widths = frame["high"] - frame["low"]
    narrowest = widths.where(widths > 0).min()
    width = float(
        np.nan_to_num(max(narrowest, widths.median() / 10, widths.where(widths > 0).quantile(0.75) / 100))
    )
    texts = [
        "the same" if low == high == 0 else with_interval(gain, low, high, width)
        for gain, low, high in zip(frame[value], frame["low"], frame["high"], strict=True)
    ]
    return pd.Series(texts, frame.index, dtype="str")


def abridged(names: Sequence[str], shown: int = 4) -> str:
    """Join the first few names with commas, and say how many more there are."""
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")
