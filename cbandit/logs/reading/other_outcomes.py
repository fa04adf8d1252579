"""Reads a log's other outcomes: guardrails such as unsubscribes, and those that a weight trades against the reward."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbandit.core.arrays import Floats
from cbandit.tables.columns import find_column
from cbandit.tables.outcomes import read_rewards

_PREFIX = r"((is|has|did|n|num|total)[ _])?"
_LOWER_IS_BETTER = re.compile(
    _PREFIX
    + r"(unsub|churn|complain|refund|cancel|opt.?out|spam|bounce|error|fail|fraud|death|died|adverse|toxic"
    r"|cost|latency)[a-z]*([ _](rate|count|ms|s|usd|eur))?",
    re.IGNORECASE,
)
_HIGHER_IS_BETTER = re.compile(
    _PREFIX
    + r"(revenue|profit|margin|sale|retain|retention|renew|visit|click|conver|purchase|satisf|quality)[a-z]*"
    r"([ _](rate|count|usd|eur))?",
    re.IGNORECASE,
)


class OtherOutcome(NamedTuple):
    """An outcome that is estimated for every policy, beside the reward."""

    values: Floats  # (n,)
    weight: float  # what one unit of it adds to the reward. 0 for a guardrail
    direction: int  # 1 if higher is better, -1 if lower is, and 0 if that is not known


def read_other_outcomes(
    frame: pd.DataFrame, given: Mapping[str, float | str | None], sign: int
) -> dict[str, OtherOutcome]:
    """Read the outcomes, by column. Each is given with its weight, with "lower" or "higher" for the better, or bare.

    `sign` is -1 if a lower reward is better.
    """
    outcomes = {}
    for name, setting in given.items():
        column = find_column(frame, name, "environment.outcomes")
        weight = 0.0 if isinstance(setting, str) else setting or 0.0
        if weight:
            direction = sign * int(np.sign(weight))
        elif isinstance(setting, str):
            direction = 1 if setting == "higher" else -1
        else:
            direction = bool(_HIGHER_IS_BETTER.fullmatch(column)) - bool(_LOWER_IS_BETTER.fullmatch(column))
        outcomes[column] = OtherOutcome(read_rewards(frame[column], "outcome"), weight, direction)
    return outcomes


def weighted_total(rewards: Floats, outcomes: Mapping[str, OtherOutcome]) -> Floats:
    """Return the rewards plus each outcome times its weight."""
    return sum((outcome.weight * outcome.values for outcome in outcomes.values()), rewards)
