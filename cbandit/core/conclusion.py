"""The record of what a run concludes. The terminal, the report and `Result` only display it, and decide nothing."""

from dataclasses import dataclass
from typing import NamedTuple


class Gain(NamedTuple):
    """One policy's gain over another, as text."""

    figure: str  # the estimate and its interval
    over: str  # which two policies are compared, and in what unit
    standing: str  # whether the gain is proven


@dataclass(frozen=True)
class Conclusion:
    """A run's verdict, its advice, and the doubts about them."""

    verdict: str  # the evidence and the most serious doubts, one paragraph to a line
    winner: str | None = None  # the policy that the verdict names as best
    best: str | None = None  # the policy that `train` and `recommend` use, even if its lead is not proven
    advice: tuple[str, ...] = ()  # what to do, and then how
    gains: tuple[Gain, ...] = ()
    doubts: tuple[str, ...] = ()  # everything that could overturn the verdict
