"""Defines the `metrics` of a config: the user's own measures of a policy that has finished playing."""

import re
from typing import Any

from pydantic import Field

from cbandit.core.cache import Cache
from cbandit.core.code import CodeSpec
from cbandit.core.settings import refuse

_NAME = re.compile(r"[^\W\d_][\w -]{0,59}")
_TAKEN = re.compile(
    r"policy|policies|environment|protocol|replications?|reward|optimal_actions|uniform_variance"
    r"|((pseudo|simple|uniform)_)?regret|(final|mean_cumulative|sd_cumulative)_(reward|(pseudo_)?regret)|.*_(low|high)"
)
"""The names that results and CSV files already use."""


class MetricSpec(CodeSpec):
    """Your own function, from the finished policy and the problem to a number."""

    params: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments for the function."""

    def preload(self, cache: Cache) -> None:
        self.check_call(cache, "policy", "problem", **self.params)


def check_metric_name(name: str) -> None:
    """Refuse a name that cannot head a new column of summary.csv."""
    if not _NAME.fullmatch(name):
        raise refuse(
            f"metrics.{name}", "a metric's name is a letter, and then letters, digits, spaces, _ or -."
        )
    if _TAKEN.fullmatch(name):
        raise refuse(f"metrics.{name}", "the results already use this name. Give the metric another.")
