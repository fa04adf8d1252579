"""Applies Bonferroni's correction to a log's comparisons, within each family of comparisons.

Single arms are corrected only for the number of arms, so a two-arm trial gets its plain p-value however many policies
were trained beside it. Trained policies are corrected for everything that was tried.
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
    """The number of comparisons that each kind of comparison is corrected for."""

    arm_with_arm: int
    arm_with_log: int
    policy_with_arm: int
    policy_with_log: int
    # The user's candidates. They were named before the log was read, so they are corrected only for each other.
    candidates: tuple[str, ...] = ()

    @classmethod
    def count(
        cls,
        policies: Collection[str],
        supported: Collection[str],
        logs: Sequence[LoggedReport],
        n_rivals: int = 0,
    ) -> Families:
        """Count the comparisons, from the names of all policies and of those that the log supports.

        `logs` holds the logging policy's report in each replication. A policy is compared only with the arm that
        looks best, but every arm that might have looked best is counted. The same family holds the trained policies'
        comparisons with the candidates, and with the `n_rivals` trained rivals, such as the default.
        """
        n_policies = len(set(policies) - {LOGGED})
        n_arms = sum(is_single_arm(name) for name in policies)
        with_an_arm = n_arms * (n_policies - n_arms) + comb(n_arms, 2)
        if logs[-1].get("one_family"):
            return cls(with_an_arm, n_policies, with_an_arm, n_policies)
        n_supported_arms = sum(is_single_arm(name) for name in supported)
        # A context-free logging policy earns a mix of the arms' values. With two arms, comparing either of them with
        # the log therefore asks the same question.
        with_log = 1 if n_supported_arms == 2 and all(log["blind"] for log in logs) else n_supported_arms
        candidates = tuple(logs[-1]["candidates"])
        n_trained = n_policies - n_arms - len(candidates) - 1  # the 1 is `random`
        with_an_arm += n_trained * len(candidates) + (n_trained - 1) * n_rivals
        return cls(
            max(comb(n_supported_arms, 2), 1), max(with_log, 1), max(with_an_arm, 1), n_policies, candidates
        )

    def size(self, policy: str, other: str) -> int:
        """Return the number of comparisons that the comparison of `policy` with `other` is corrected for."""
        if policy in self.candidates and other == LOGGED:
            return len(self.candidates)
        if policy in self.candidates and other in self.candidates:
            return comb(len(self.candidates), 2)
        if is_single_arm(policy):
            return self.arm_with_log if other == LOGGED else self.arm_with_arm
        return self.policy_with_log if other == LOGGED else self.policy_with_arm


def corrected(comparison: Comparison, family: int) -> tuple[float, float, float]:
    """Return a comparison's (low, high, p-value), corrected for a family of `family` comparisons."""
    intervals = comparison["intervals"]
    # An interval's ends are nearly linear in the normal quantile of its level, so interpolate on that scale.
    saved_z = -ndtri(np.divide(LEVELS, 2))
    wanted_z = -ndtri(ALPHA / family / 2)
    low, high = (float(np.interp(wanted_z, saved_z, ends)) for ends in np.transpose(intervals))
    return low, high, min(1.0, family * comparison["p_value"])


def standing(interval: Sequence[float]) -> int:
    """Return 1 if a (gain, low, high) is surely above zero, -1 if it is surely below, and otherwise 0."""
    return int(interval[1] > 0) - int(interval[2] < 0)


def rows_to_settle(rows: float, gain: pd.Series[float], family: int) -> float:
    """Return the number of rows n at which a gain of this size would be significant with 80% power.

    It is infinite if the difference is zero. The corrected interval extends z s + e towards zero, where s is the
    standard error, which shrinks as 1/√n. The excess e allows for outcomes that the log lacks, and shrinks as 1/n. So
    n = rows / u², where u solves b u + e u² = |difference|, with b = (z + z₀.₈) s.
    """
    difference = abs(gain["difference"])
    z = -ndtri(ALPHA / family / 2)
    if not difference:
        return np.inf
    margin = difference - (gain["low"] if gain["difference"] > 0 else -gain["high"])
    s = np.fmin(gain["standard_error"], margin / z)
    b = (z + ndtri(0.8)) * s
    e = max(margin - z * s, 0)
    return float(rows * ((b + np.sqrt(b**2 + 4 * e * difference)) / (2 * difference)) ** 2)


def gated(comparisons: pd.DataFrame, context_free: Collection[str]) -> pd.DataFrame:
    """Withhold claims that can be true only if the arms differ, until the arms are shown to differ (gatekeeping).

    This is for a context-free logging policy. It earns a mix of the arms' values, as do the policies named in
    `context_free`. And of two arms, neither can differ from the log unless it differs from the other.
    """
    is_arm = comparisons["policy"].map(is_single_arm).astype(bool)
    is_between_arms = is_arm & (comparisons["other"] != LOGGED)
    if len({*comparisons["policy"][is_between_arms], *comparisons["other"][is_between_arms]}) == 2:
        comparisons = _withheld(comparisons, is_arm, comparisons["p_value"][is_between_arms].min())
    if is_between_arms.any():
        comparisons = _withheld(
            comparisons, comparisons["policy"].isin(context_free), comparisons["p_value"][is_arm].min()
        )
    return comparisons


def _withheld(comparisons: pd.DataFrame, rows: pd.Series[bool], gate: float) -> pd.DataFrame:
    """Make the marked rows non-significant, unless the p-value `gate` is significant.

    Their intervals are stretched to include zero, and their p-values are raised to at least `gate`.
    """
    if gate < ALPHA:
        return comparisons
    low, high, p_value = (comparisons[key] for key in ("low", "high", "p_value"))
    return comparisons.assign(
        low=low.mask(rows & (low > 0), 0.0),
        high=high.mask(rows & (high < 0), 0.0),
        p_value=p_value.mask(rows & (p_value < gate), gate),
    )
