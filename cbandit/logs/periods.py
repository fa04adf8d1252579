"""Tests whether the order of the arms changed over time: one arm led in one period, and another in a later one.

The log is cut into blocks with equal numbers of rows, and a period is any run of blocks but the whole. If the order
never changed, at least one of the two leads is false, so the greater of their one-sided p-values tests both (an
intersection-union test). It has Bonferroni's correction for every period and every pair of arms.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import combinations, pairwise

import numpy as np

from cbandit.core.arrays import Floats, Ints
from cbandit.logs.estimators import LEAST_ROWS, Assessment, Evaluator
from cbandit.logs.intervals import Scores
from cbandit.logs.records import Change, Period
from cbandit.regret.paired import ALPHA

_BLOCKS = 6
_TRIES = 3
"""How many of the clearest reversals, by a normal approximation, get the full test."""


def order_change(
    evaluator: Evaluator,
    arms: Mapping[str, Assessment],
    times: Floats,
    label: Callable[[float], str],
    policies: Mapping[str, Floats] | None = None,
) -> Change | None:
    """Return a significant change in the arms' order, or None. Rows with no time are left out.

    `arms` holds the assessment of each `always:` policy, and `policies` their probabilities by the same names.
    `policies` may be omitted if `arms` has every arm, in order. `label` formats a time.
    """
    names = list(arms)
    assessments = list(arms.values())
    policies = policies or dict(zip(names, np.eye(len(names)), strict=True))
    tried = [
        arm
        for arm, assessment in enumerate(assessments)
        if assessment.overlap.effective_sample_size >= 2 * LEAST_ROWS
    ]
    blocks = _blocks(times, evaluator.sample.counts)
    if len(tried) < 2 or len(blocks) < 2:
        return None
    periods = [slice(*ends) for ends in combinations(range(len(blocks) + 1), 2)]
    periods.remove(slice(0, len(blocks)))
    n_tests = len(periods) * len(tried) * (len(tried) - 1) // 2
    leads = _leads([assessments[arm].scores for arm in tried], evaluator.sample.counts, blocks, periods)

    for early, late, first, second in _reversals(leads, periods):
        described: list[Period] = []
        p_values = []
        for period, leader, other in (
            (early, tried[first], tried[second]),
            (late, tried[second], tried[first]),
        ):
            rows = np.concatenate(blocks[period])
            period_evaluator = evaluator.subset(rows)
            within = {arm: period_evaluator.assess(policies[names[arm]]) for arm in tried}
            supported = {arm: within[arm] for arm in tried if not within[arm].overlap.fault}
            lead = period_evaluator.sample.difference(within[leader].scores, within[other].scores)
            is_ahead = {leader, other} <= set(supported) and lead.value > 0
            p_values.append(lead.p_value() / 2 if is_ahead else 1.0)
            dr = {arm: assessment.estimates[0] for arm, assessment in supported.items()}
            described.append(
                {
                    "start": label(float(times[rows].min())),
                    "end": label(float(times[rows].max())),
                    "leader": names[leader],
                    "values": {names[arm]: [dr[arm].value, dr[arm].low, dr[arm].high] for arm in dr},
                }
            )
        p_value = n_tests * max(p_values)
        if p_value < ALPHA:
            return {"p_value": p_value, "periods": described}
    return None


def _blocks(times: Floats, counts: Floats) -> list[Ints]:
    """Return the rows of each block, earliest first. Rows of the same time stay together."""
    order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
    if not len(order):
        return []
    ends = np.r_[0, np.flatnonzero(np.diff(times[order])) + 1, len(order)]
    shares = np.r_[0, np.cumsum(counts[order])][ends] / counts[order].sum()
    cuts = np.unique([ends[np.abs(shares - share).argmin()] for share in np.linspace(0, 1, _BLOCKS + 1)])
    return [order[start:stop] for start, stop in pairwise(cuts)]


def _leads(scores: list[Scores], counts: Floats, blocks: list[Ints], periods: list[slice]) -> Floats:
    """Return each arm's lead over each other arm in each period, as a z-score, (periods, K, K).

    It is zero where either arm has too few effective rows in the period, or a mean weight of 1/2 or less.
    """
    centre = scores[0].values.mean()
    moments = []
    for rows in blocks:
        values = np.column_stack([arm.values[rows] for arm in scores]) - centre
        weights = np.column_stack([arm.slopes[rows] for arm in scores])
        n = counts[rows]
        moments.append((n.sum(), n @ values, values.T * n @ values, n @ weights, n @ weights**2))
    leads = []
    for period in periods:
        n, totals, products, sum_w, sum_w2 = (
            np.sum(part, axis=0) for part in zip(*moments[period], strict=True)
        )
        differences = totals[:, None] - totals
        squares = np.diag(products)
        variances = squares[:, None] + squares - 2 * products - differences**2 / n
        tried = (sum_w**2 > LEAST_ROWS * sum_w2) & (sum_w > n / 2)
        known = np.outer(tried, tried) & (variances > 0)
        leads.append(known * differences / np.sqrt(np.where(known, variances, 1)))
    return np.array(leads)


def _reversals(leads: Floats, periods: list[slice]) -> Iterator[tuple[slice, slice, int, int]]:
    """Yield the clearest reversals as (early period, late period, the early leader, the late leader)."""
    candidates = []
    for (early, before), (late, after) in combinations(zip(periods, leads, strict=True), 2):
        if early.stop <= late.start:
            weaker = np.minimum(before, after.T)
            first, second = np.unravel_index(weaker.argmax(), weaker.shape)
            if weaker.max() > 2:  # both leads exceed two standard errors
                # The stronger lead counts a little too, so that each period grows to the whole stretch in which its
                # leader is ahead.
                clarity = weaker.max() + max(before[first, second], after[second, first]) / 10
                candidates.append((clarity, (early, late, int(first), int(second))))
    candidates.sort(key=lambda candidate: -candidate[0])
    return (reversal for _, reversal in candidates[:_TRIES])
