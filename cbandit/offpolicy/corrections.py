"""Bonferroni's correction for a log's comparisons.

Arms are corrected for the arms alone, so a two-arm trial gets its plain p-value however many policies were
trained beside it. Those policies are corrected for everything that was tried.
"""

from collections.abc import Collection
from dataclasses import dataclass
from math import comb
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from cbandit.offpolicy.study import ALWAYS, LEVELS, LOGGED, Report
from cbandit.regret.paired import ALPHA


@dataclass(frozen=True)
class Families:
    """How many comparisons each kind is corrected for."""

    arm_with_arm: int
    arm_with_log: int
    policy_with_arm: int
    policy_with_log: int

    @classmethod
    def count(
        cls, policies: Collection[str], judged: Collection[str], logs: Collection[Report]
    ) -> "Families":
        """From the policies' names, those of them that the log supports, and the logging policy's reports.

        Policies meet only the arm that looks best, but every arm that might have looked best counts.
        """
        n_policies = len(set(policies) - {LOGGED})
        n_arms = sum(name.startswith(ALWAYS) for name in policies)
        with_an_arm = n_arms * (n_policies - n_arms) + comb(n_arms, 2)
        # A job of format 1 kept no 95% interval, so its arms count with the rest.
        if any("blind" not in log for log in logs):
            return cls(with_an_arm, n_policies, with_an_arm, n_policies)
        arms = sum(name.startswith(ALWAYS) for name in judged)
        # A blind logger earns a mix of the arms' values, so with two arms there is but one question.
        with_log = 1 if arms == 2 and all(log["blind"] for log in logs) else arms
        return cls(max(comb(arms, 2), 1), max(with_log, 1), with_an_arm, n_policies)

    def size(self, policy: str, other: str) -> int:
        if policy.startswith(ALWAYS):
            return self.arm_with_log if other == LOGGED else self.arm_with_arm
        return self.policy_with_log if other == LOGGED else self.policy_with_arm


def corrected(comparison: dict[str, Any], family: int) -> tuple[float, float, float]:
    """The interval and the p-value of one of a report's comparisons, as one of `family`."""
    intervals = comparison["intervals"]
    # An interval's ends are nearly straight in the normal scores of its levels. Format 1 lacks the first level.
    normal_scores = -ndtri(np.divide(LEVELS[-len(intervals) :], 2))
    wanted = -ndtri(ALPHA / family / 2)
    low, high = (float(np.interp(wanted, normal_scores, ends)) for ends in np.transpose(intervals))
    return low, high, min(1.0, family * comparison["p_value"])


def gated(comparisons: pd.DataFrame, mixes: Collection[str]) -> pd.DataFrame:
    """Under a blind logger, holds back claims that could be true only if the arms differ, until they are shown to.

    Such a log earns a mix of the arms' values, as do the policies in `mixes`, which ignore the row. And of two
    arms, neither differs from the log unless it does from the other.
    """
    arms = comparisons["policy"].str.startswith(ALWAYS)
    between = arms & (comparisons["other"] != LOGGED)
    if between.sum() == 1:
        comparisons = _held(comparisons, arms, comparisons["p_value"][between].min())
    if between.any():
        comparisons = _held(
            comparisons, comparisons["policy"].isin(mixes), comparisons["p_value"][arms].min()
        )
    return comparisons


def _held(comparisons: pd.DataFrame, rows: "pd.Series[bool]", gate: float) -> pd.DataFrame:
    """Unless the p-value `gate` is significant, these rows' intervals reach zero and their p-values reach it."""
    if gate < ALPHA:
        return comparisons
    low, high, p_value = (comparisons[key] for key in ("low", "high", "p_value"))
    return comparisons.assign(
        low=low.mask(rows & (low > 0), 0.0),
        high=high.mask(rows & (high < 0), 0.0),
        p_value=p_value.mask(rows & (p_value < gate), gate),
    )
