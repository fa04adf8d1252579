"""Defines the JSON that a job on a log saves. These keys are part of the format of a run's folder."""

from typing import Any, NotRequired, TypedDict

Row = dict[str, Any]
"""One row of a table, as a value for each column name."""


class Comparison(TypedDict):
    """A policy's doubly robust gain over another, before any correction for the number of comparisons."""

    other: str
    difference: float
    intervals: list[list[float]]  # one at each of `comparisons.LEVELS`
    p_value: float
    standard_error: float


class Period(TypedDict):
    """A stretch of a log's time, and the arm that led in it."""

    start: str
    end: str
    leader: str
    values: dict[str, list[float]]  # each arm's estimate, and the ends of its interval


class Change(TypedDict):
    """Two periods in which the arms' order differs."""

    p_value: float
    periods: list[Period]


class Turn(TypedDict):
    """A time from which what had worked in a log no longer did."""

    since: float  # as in `Times.values`
    label: str  # that time, as text
    rows: int  # how many rows there are from then on
    policy: str | None  # the `always:` policy that stopped working, or None for a personalised one
    before: float  # its gain over a random choice, before that time and after it
    after: float


class Pending(TypedDict):
    """A time from which every arm's outcomes fade, as they do if the latest are not all in."""

    label: str
    share: float  # the mean outcome from then on, over the mean before


class Sensitivity(TypedDict):
    """Columns on which the comparison of two arms rests."""

    columns: list[str]
    gives_away: bool  # each of them all but determines the action
    arms: list[str]  # the two `always:` policies
    adjusted: list[float]  # the first one's gain over the second, and its interval. NaN with poor overlap
    without: list[float]  # the same, if the log lacked the columns


class Targeting(TypedDict):
    """How well an order of the rows picks out those that gain most from treatment."""

    areas: list[Row]  # the area under its gain curve less that of each `other`, where "" is random targeting
    deciles: list[Row]
    curve: NotRequired[list[Row]]  # for a user's ranking. A trained policy's is in its report


class Report(TypedDict):
    """One policy's results on one split of a log into folds."""

    estimates: list[Row]  # the fields of `Estimate`
    overlap: Row  # the fields of `Overlap`
    comparisons: list[Comparison]
    default: NotRequired[bool]  # this policy wins unless another is shown to beat it
    reference: NotRequired[bool]  # this is the context-free rival, where arms come and go
    shares: NotRequired[dict[str, float]]  # the share of the rows that get each arm
    segments: NotRequired[list[Row]]  # its gain in each segment
    future: NotRequired[list[Row]]  # its gain in the latest rows, when trained on the earlier ones
    drivers: NotRequired[list[Row]]  # each column's permutation importance
    curve: NotRequired[list[Row]]  # the gain at each treated share
    profile: NotRequired[list[Row]]  # how the rows that it treats differ from the rest
    outcomes: NotRequired[list[Row]]  # see `Guardrails.estimates`
    spend: NotRequired[float]  # its mean cost for each row
    spend_curve: NotRequired[list[Row]]  # see `Spending.curve`
    targeting: NotRequired[Targeting]  # its own order, if the user gave rankings to compare it with
    rankings: NotRequired[dict[str, Targeting]]  # the user's, in the logging policy's report
    rules: NotRequired[list[Row] | None]  # a tree's leaves


class LoggedReport(Report):
    """The logging policy's report, which also describes the log."""

    favourite: str | None  # the `always:` policy of an arm that most rows got
    blind: bool  # the logging policy is context-free: each arm had the same probability in every row
    change: Change | None
    unsteady_arms: int  # how many arms have no `always:` policy, since they are not always on offer
    candidates: list[str]
    one_family: NotRequired[bool]  # single arms are corrected for all policies, as in runs of version 0.1
    past_ends: NotRequired[str]  # the last time among the rows that train the policies in `future`
    turn: NotRequired[Turn | None]
    pending: NotRequired[Pending | None]
    baseline: NotRequired[str]
    budget: NotRequired[float]
    cost_limit: NotRequired[float]
    over_budget: NotRequired[list[str]]


class OutcomeFacts(TypedDict):
    """One of a log's other outcomes."""

    weight: float  # 0 unless it counts in the reward
    direction: int  # 1 if higher is better, -1 if lower is, and 0 if that is not known
    binary: bool


class LogFacts(TypedDict):
    """Facts about the log itself, which are the same for every policy."""

    reward: str  # the column's name
    sign: int  # -1 if a lower reward is better
    costs: bool  # whether any arm has a cost
    estimated: bool  # whether the propensities were estimated
    rows: int
    events: int  # the number of rows whose reward is not the commonest one, such as clicks
    leaks: list[Row]  # the fields of `Leak`
    columns: dict[str, str]  # what was done with each column of the file
    caveats: list[str]
    flattered: NotRequired[list[str]]  # the candidates that have learned from the log's own rows
    binary: NotRequired[bool]  # whether every outcome is 0 or 1
    subject: NotRequired[str]  # what a row stands for, such as "customer"
    sequential: NotRequired[bool]
    outcomes: NotRequired[dict[str, OutcomeFacts]]  # the other outcomes, by column
    sensitivity: NotRequired[Sensitivity | None]
