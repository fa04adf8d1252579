"""Computes confidence intervals over replications, and paired t-tests between policies."""

from bisect import bisect_left
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from cbandit.core.arrays import Floats

ALPHA = 0.05  # the significance level, before any correction


def alpha_at_look(look: int) -> float:
    """Return the significance level of a run's k-th verdict: 5% for the first, then 5% / (k (k + 1)).

    Adding replications to a run gives another look at the same comparison. The later levels sum to 2.5%, so the
    total chance of error is at most 7.5% however often that is done (alpha spending).
    """
    return ALPHA if look == 1 else ALPHA / (look * (look + 1))


def half_width(sd: Floats, n: int, alpha: float = ALPHA) -> Floats:
    """Return half the width of Student's t interval for a mean of n values. It is NaN if n is 1."""
    return np.asarray(stdtrit(n - 1, 1 - alpha / 2) * sd / np.sqrt(n))


def mean_interval(values: Floats, alpha: float = ALPHA) -> tuple[Floats, Floats, Floats]:
    """Return the mean over the first axis, and the ends of its Student's t interval. One value gives NaN ends."""
    n = len(values)
    mean = values.mean(axis=0)
    half = half_width(values.std(axis=0, ddof=1), n, alpha) if n > 1 else np.nan
    return mean, mean - half, mean + half


def paired_test(differences: Floats, alpha: float) -> tuple[float, float, float, float]:
    """Run a two-sided paired t-test. Returns the mean difference, the ends of its interval, and the p-value.

    If the differences are all equal and not zero, the sign test is used instead. The interval is then a single
    point if that test is significant, and unbounded if it is not.
    """
    n = len(differences)
    mean, low, high = map(float, mean_interval(differences, alpha))
    if n == 1:
        return mean, low, high, np.nan
    if not differences.any():
        return 0.0, 0.0, 0.0, 1.0
    if np.ptp(differences) <= 1e-12 * abs(mean):
        # A few whole-number differences can agree by chance, which the t-test would take for certainty.
        p_value = 2.0 ** (1 - n)
        return (mean, mean, mean, p_value) if p_value < alpha else (mean, -np.inf, np.inf, p_value)
    return mean, low, high, float(2 * stdtr(n - 1, -abs(mean) * np.sqrt(n) / differences.std(ddof=1)))


def count_pairs(n_policies: int) -> int:
    return n_policies * (n_policies - 1) // 2


def compare(regrets: pd.DataFrame, alpha: float = ALPHA, family: int | None = None) -> pd.DataFrame:
    """Test each pair of policies, given final regrets with a row for each replication and a column for each policy.

    Differences are `policy` minus `other`. Bonferroni's correction makes the intervals hold all at once. `family`
    is the number of comparisons to correct for, by default the number of pairs here. The p-values are scaled so
    that one is below 0.05 exactly when its interval excludes zero.
    """
    pair_alpha = alpha / (family or count_pairs(regrets.shape[1]) or 1)
    columns = dict(zip(regrets.columns, regrets.to_numpy(dtype=float).T, strict=True))
    rows = [(a, b, *paired_test(columns[a] - columns[b], pair_alpha)) for a, b in combinations(columns, 2)]
    table = pd.DataFrame(rows, columns=["policy", "other", "difference", "low", "high", "p_value"])
    return table.assign(p_value=(table["p_value"] * (ALPHA / pair_alpha)).clip(upper=1))


def replications_to_settle(differences: Floats, alpha: float, most: int) -> int:
    """Return how many replications in all would detect the observed mean difference with 80% power.

    The answer is more than have been run so far, and is `most` + 1 if `most` would not be enough.
    """
    mean, sd = abs(differences.mean()), differences.std(ddof=1)

    def is_enough(n: int) -> bool:
        quantiles = stdtrit(n - 1, 1 - alpha / 2) + stdtrit(n - 1, 0.8)
        sign_test_can_reject = 2.0 ** (1 - n) < alpha
        return bool(quantiles * sd < mean * np.sqrt(n) and sign_test_can_reject)

    return bisect_left(range(most + 1), True, lo=min(len(differences) + 1, most + 1), key=is_enough)
