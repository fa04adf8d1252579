"""Formats numbers and names for sentences and tables."""

import math
import unicodedata
from collections.abc import Iterable, Sequence


def figure(value: float) -> str:
    """Format a number to three significant digits, or more if its whole part is longer. NaN gives ""."""
    if math.isnan(value):
        return ""
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if value == 0 or not 1e-4 <= abs(value) < 1e12:
        return f"{value + 0.0:.3g}"  # adding 0.0 turns -0.0 into 0.0
    rounded = float(f"{value:.3g}")  # rounding may add a digit, as from 9.996 to 10.0
    decimals = max(2 - math.floor(math.log10(abs(rounded))), 0)
    return f"{value:,.{decimals}f}"


def span(low: float, high: float) -> str:
    """Format an interval as "low to high", or as "" if `low` is NaN."""
    return "" if math.isnan(low) else f"{figure(low)} to {figure(high)}"


def with_span(value: float, low: float, high: float) -> str:
    """Format an estimate as "value (low to high)", or alone if `low` is NaN."""
    return figure(value) if math.isnan(low) else f"{figure(value)} ({span(low, high)})"


def joined(items: Sequence[str]) -> str:
    """Join items as "a, b and c"."""
    return " and ".join([", ".join(items[:-1]), items[-1]] if len(items) > 1 else items)


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Iterable[str], shown: int = 6) -> str:
    """List the first `shown` names, and say how many more there are."""
    all_names = list(names)
    more = f" and {len(all_names) - shown:,} more" if len(all_names) > shown else ""
    return ", ".join(all_names[:shown]) + more


def fold(name: str) -> str:
    """Normalise a name for matching, so that case, extra spaces and Unicode form make no difference."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
