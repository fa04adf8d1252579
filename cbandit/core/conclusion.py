"""What a run concludes. The terminal, the page and `Result` all render this, and decide nothing themselves."""

from dataclasses import dataclass
from typing import NamedTuple


class Gain(NamedTuple):
    """One policy's gain over another, as text."""

    figure: str  # with its interval
    over: str  # which two policies are compared, and in what unit
    standing: str  # whether the gain is proven


@dataclass(frozen=True)
class Conclusion:
    """What to do, what is proven, and what is doubtful."""

    verdict: str  # the evidence and the gravest doubts, with a paragraph on each line
    winner: str | None = None  # the policy that the verdict names as best
    best: str | None = None  # the policy that `train` and `recommend` use, even if its lead is not proven
    advice: tuple[str, ...] = ()  # what to do, and then how
    gains: tuple[Gain, ...] = ()
    doubts: tuple[str, ...] = ()  # everything that could overturn the verdict
