"""The record of what a run concludes. The terminal, the report and `Result` only display it, and decide nothing."""

from dataclasses import dataclass
from typing import NamedTuple


class Gain(NamedTuple):
    """One policy's gain over another, in plain words."""

    over: str  # what is compared, such as "Against 'none' for all"
    figure: str  # such as "27 more visits for every 1,000 customers"
    standing: str  # its interval, and whether it is proven

    def __str__(self) -> str:
        return f"{self.over}: {self.figure}. {self.standing}"


@dataclass(frozen=True)
class Conclusion:
    """A run's verdict, its advice, and the doubts about them."""

    verdict: str  # the whole account, one paragraph to a line
    winner: str | None = None  # the policy that the verdict names as best
    best: str | None = None  # the policy that `train` and `recommend` use, even if its lead is not proven
    advice: tuple[str, ...] = ()  # what to do, and then how
    gains: tuple[Gain, ...] = ()
    doubts: tuple[str, ...] = ()  # what could overturn the advice
    evidence: tuple[str, ...] = ()  # the comparisons behind the advice
    limits: tuple[str, ...] = ()  # what the figures do not cover
    since: float | None = (
        None  # if the advice follows a log's recent rows, their first time, as in `Times.values`
    )
