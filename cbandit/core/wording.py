"""Numbers and names as they appear in sentences and tables."""

import math
import unicodedata
from collections.abc import Iterable, Sequence


def figure(value: float) -> str:
    """Three significant digits, but never fewer than a whole number has."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else "∞" if value > 0 else "-∞"
    if value == 0 or not 1e-4 <= abs(value) < 1e12:
        return f"{value + 0.0:.3g}"
    return f"{value:,.{max(2 - math.floor(math.log10(abs(float(f'{value:.3g}')))), 0)}f}"


def span(low: float, high: float) -> str:
    return "" if math.isnan(low) else f"{figure(low)} to {figure(high)}"


def with_span(value: float, low: float, high: float) -> str:
    return figure(value) if math.isnan(low) else f"{figure(value)} ({span(low, high)})"


def joined(items: Sequence[str]) -> str:
    return " and ".join([", ".join(items[:-1]), items[-1]] if len(items) > 1 else items)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Iterable[str], shown: int = 6) -> str:
    """A few of the names, for a note."""
    every = list(names)
    more = f" and {len(every) - shown:,} more" if len(every) > shown else ""
    return ", ".join(every[:shown]) + more


def fold(name: str) -> str:
    """A name without its case, its padding or the way its accents are stored."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
