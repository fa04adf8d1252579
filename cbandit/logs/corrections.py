"""Bonferroni's correction for a log's comparisons.

Arms are corrected for the arms alone, so a two-arm trial gets its plain p-value however many policies were
trained beside it. Those policies are corrected for everything that was tried.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import comb

import numpy as np
import pandas as pd
from scipy.special import ndtri

from cbandit.core.policy_names import LOGGED, is_single_arm
from cbandit.logs.comparisons import LEVELS
from cbandit.logs.records import Comparison, LoggedReport
from cbandit.regret.paired import ALPHA


@dataclass(frozen=True)
class Families:
    """How many comparisons each kind is corrected for."""

    arm_with_arm: int
    arm_with_log: int
    policy_with_arm: int
    policy_with_log: int
    candidates: tuple[str, ...] = ()  # named before the log was read, so they pay only for each other

    @classmethod
    def count(
        cls, policies: Collection[str], judged: Collection[str], logs: Sequence[LoggedReport], rivals: int = 0
    ) -> Families:
        """From the policies' names, those of them that the log supports, and the logging policy's reports.

        Policies meet only the arm that looks best, but every arm that might have looked best counts. Their
        comparisons with the candidates, and with the trained `rivals` such as the default, join that family.
        """
        n_policies = len(set(policies) - {LOGGED})
        n_arms = sum(is_single_arm(name) for name in policies)
        with_an_arm = n_arms * (n_policies - n_arms) + comb(n_arms, 2)
        if logs[-1].get("one_family"):
            return cls(with_an_arm, n_policies, with_an_arm, n_policies)
        arms = sum(is_single_arm(name) for name in judged)
        # A blind logger earns a mix of the arms' values, so with two arms there is but one question.
        with_log = 1 if arms == 2 and all(log["blind"] for log in logs) else arms
        candidates = tuple(logs[-1]["candidates"])
        trained = n_policies - n_arms - len(candidates) - 1
        with_an_arm += trained * len(candidates) + (trained - 1) * rivals
        return cls(max(comb(arms, 2), 1), max(with_log, 1), max(with_an_arm, 1), n_policies, candidates)

    def size(self, policy: str, other: str) -> int:
        if policy in self.candidates and other == LOGGED:
            return len(self.candidates)
        if policy in self.candidates and other in self.candidates:
            return comb(len(self.candidates), 2)
        if is_single_arm(policy):
            return self.arm_with_log if other == LOGGED else self.arm_with_arm
        return self.policy_with_log if other == LOGGED else self.policy_with_arm


def corrected(comparison: Comparison, family: int) -> tuple[float, float, float]:
    """The interval and the p-value of one of a report's comparisons, as one of `family`."""
    intervals = comparison["intervals"]
    # An interval's ends are nearly straight in the normal scores of its levels.
    normal_scores = -ndtri(np.divide(LEVELS, 2))
    wanted = -ndtri(ALPHA / family / 2)
    low, high = (float(np.interp(wanted, normal_scores, ends)) for ends in np.transpose(intervals))
    return low, high, min(1.0, family * comparison["p_value"])


def rows_to_settle(rows: float, gain: pd.Series[float], family: int) -> float:
    """How many rows would show a gain like this one four times in five. It is infinite where the two did alike.

    The corrected interval reaches z s + e towards zero, for a standard error s. The excess e, which allows for
    outcomes that the log lacks, shrinks as 1/n. So n = rows / u², where (z + z₀.₈) s u + e u² = |difference|.
    """
    difference, z = abs(gain["difference"]), -ndtri(ALPHA / family / 2)
    if not difference:
        return np.inf
    reach = difference - (gain["low"] if gain["difference"] > 0 else -gain["high"])
    s = np.fmin(gain["standard_error"], reach / z)
    b, e = (z + ndtri(0.8)) * s, max(reach - z * s, 0)
    return float(rows * ((b + np.sqrt(b**2 + 4 * e * difference)) / (2 * difference)) ** 2)


def gated(comparisons: pd.DataFrame, mixes: Collection[str]) -> pd.DataFrame:
    """Under a blind logger, holds back claims that could be true only if the arms differ, until they are shown to.

    Such a log earns a mix of the arms' values, as do the policies in `mixes`, which ignore the row. And of two
    arms, neither differs from the log unless it does from the other.
    """
    arms = comparisons["policy"].map(is_single_arm).astype(bool)
    between = arms & (comparisons["other"] != LOGGED)
    if len({*comparisons["policy"][between], *comparisons["other"][between]}) == 2:
        comparisons = _held(comparisons, arms, comparisons["p_value"][between].min())
    if between.any():
        comparisons = _held(
            comparisons, comparisons["policy"].isin(mixes), comparisons["p_value"][arms].min()
        )
    return comparisons


def _held(comparisons: pd.DataFrame, rows: pd.Series[bool], gate: float) -> pd.DataFrame:
    """Unless the p-value `gate` is significant, these rows' intervals reach zero and their p-values reach it."""
    if gate < ALPHA:
        return comparisons
    low, high, p_value = (comparisons[key] for key in ("low", "high", "p_value"))
    return comparisons.assign(
        low=low.mask(rows & (low > 0), 0.0),
        high=high.mask(rows & (high < 0), 0.0),
        p_value=p_value.mask(rows & (p_value < gate), gate),
    )
