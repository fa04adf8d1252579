"""Means over replications, and paired differences between policies."""

from bisect import bisect_left
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from cbandit.core.arrays import Floats

ALPHA = 0.05


def alpha_at_look(look: int) -> float:
    """The chance of error allowed to a run's k-th verdict: 5% for the first, then 5% / (k (k + 1)).

    The later shares sum to 2.5%, however often replications are added.
    """
    return ALPHA if look == 1 else ALPHA / (look * (look + 1))


def half_width(sd: Floats, n: int, alpha: float = ALPHA) -> Floats:
    """Of Student's interval for a mean of n values. One value gives no interval."""
    return np.asarray(stdtrit(n - 1, 1 - alpha / 2) * sd / np.sqrt(n))


def mean_interval(values: Floats, alpha: float = ALPHA) -> tuple[Floats, Floats, Floats]:
    """The mean over the first axis, and Student's interval for it. One value gives no interval."""
    n, mean = len(values), values.mean(axis=0)
    half = half_width(values.std(axis=0, ddof=1), n, alpha) if n > 1 else np.nan
    return mean, mean - half, mean + half


def paired_test(differences: Floats, alpha: float) -> tuple[float, float, float, float]:
    """The mean difference, its interval, and the two-sided p-value of the paired t-test."""
    n = len(differences)
    mean, low, high = map(float, mean_interval(differences, alpha))
    if n == 1:
        return mean, low, high, np.nan
    if not differences.any():
        return 0.0, 0.0, 0.0, 1.0
    if np.ptp(differences) <= 1e-12 * abs(mean):
        # A few whole-number differences can agree by chance, which the t-test would take for certainty.
        sign_test = 2.0 ** (1 - n)
        return (mean, mean, mean, sign_test) if sign_test < alpha else (mean, -np.inf, np.inf, sign_test)
    return mean, low, high, float(2 * stdtr(n - 1, -abs(mean) * np.sqrt(n) / differences.std(ddof=1)))


def count_pairs(n_policies: int) -> int:
    return n_policies * (n_policies - 1) // 2


def compare(regrets: pd.DataFrame, alpha: float = ALPHA, family: int | None = None) -> pd.DataFrame:
    """Each pair of columns of a replication by policy table, as policy minus other.

    Bonferroni's correction over `family` comparisons, by default these, makes the intervals hold all at once.
    The p-values are scaled so that one is below 0.05 just when its interval leaves out zero.
    """
    each = alpha / (family or count_pairs(regrets.shape[1]) or 1)
    columns = dict(zip(regrets.columns, regrets.to_numpy(dtype=float).T, strict=True))
    rows = [(a, b, *paired_test(columns[a] - columns[b], each)) for a, b in combinations(columns, 2)]
    table = pd.DataFrame(rows, columns=["policy", "other", "difference", "low", "high", "p_value"])
    return table.assign(p_value=(table["p_value"] * (ALPHA / each)).clip(upper=1))


def replications_to_settle(differences: Floats, alpha: float, most: int) -> int:
    """How many replications would show a difference like this one four times in five, or `most` + 1."""
    mean, sd = abs(differences.mean()), differences.std(ddof=1)

    def enough(n: int) -> bool:
        quantiles = stdtrit(n - 1, 1 - alpha / 2) + stdtrit(n - 1, 0.8)
        return bool(quantiles * sd < mean * np.sqrt(n) and 2.0 ** (1 - n) < alpha)

    return bisect_left(range(most + 1), True, lo=min(len(differences) + 1, most + 1), key=enough)
