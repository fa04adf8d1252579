"""Whether the order of the arms changed over time: one surely led in one period, and another in a later one.

The log is cut into blocks with equal numbers of rows, and a period is any run of blocks but the whole. If the
order never changed, one of the two leads is false, so the greater of their one-sided p-values tests both. It
is corrected for every period and every pair of arms.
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
    """`arms` has the policy that always plays each arm, and `policies` its (K,) probabilities if some are missing.

    A row with no time is left out.
    """
    names, found = list(arms), list(arms.values())
    policies = policies or dict(zip(names, np.eye(len(names)), strict=True))
    tried = [arm for arm, one in enumerate(found) if one.overlap.effective_sample_size >= 2 * LEAST_ROWS]
    blocks = _blocks(times, evaluator.sample.counts)
    if len(tried) < 2 or len(blocks) < 2:
        return None
    periods = [slice(*ends) for ends in combinations(range(len(blocks) + 1), 2)]
    periods.remove(slice(0, len(blocks)))
    tests = len(periods) * len(tried) * (len(tried) - 1) // 2
    leads = _leads([found[arm].scores for arm in tried], evaluator.sample.counts, blocks, periods)

    for early, late, first, second in _reversals(leads, periods):
        described: list[Period] = []
        p_values = []
        for period, leader, other in (
            (early, tried[first], tried[second]),
            (late, tried[second], tried[first]),
        ):
            rows = np.concatenate(blocks[period])
            part = evaluator.subset(rows)
            within = {arm: part.assess(policies[names[arm]]) for arm in tried}
            judged = {arm: one for arm, one in within.items() if not one.overlap.fault}
            lead = part.sample.difference(within[leader].scores, within[other].scores)
            p_values.append(lead.p_value() / 2 if {leader, other} <= set(judged) and lead.value > 0 else 1.0)
            described.append(
                {
                    "start": label(float(times[rows].min())),
                    "end": label(float(times[rows].max())),
                    "leader": names[leader],
                    "values": {names[arm]: list(one.estimates[0][1:4]) for arm, one in judged.items()},
                }
            )
        if (p_value := tests * max(p_values)) < ALPHA:
            return {"p_value": p_value, "periods": described}
    return None


def _blocks(times: Floats, counts: Floats) -> list[Ints]:
    """The rows of each block, from the earliest. Rows of the same time stay together."""
    order = np.argsort(times, kind="stable")[: np.count_nonzero(~np.isnan(times))]
    if not len(order):
        return []
    ends = np.r_[0, np.flatnonzero(np.diff(times[order])) + 1, len(order)]
    shares = np.r_[0, np.cumsum(counts[order])][ends] / counts[order].sum()
    cuts = np.unique([ends[np.abs(shares - share).argmin()] for share in np.linspace(0, 1, _BLOCKS + 1)])
    return [order[start:stop] for start, stop in pairwise(cuts)]


def _leads(scores: list[Scores], counts: Floats, blocks: list[Ints], periods: list[slice]) -> Floats:
    """(periods, K, K): each arm's lead over each other, in standard errors. Zero where either is little tried."""
    centre = scores[0].values.mean()
    moments = []
    for rows in blocks:
        values = np.column_stack([arm.values[rows] for arm in scores]) - centre
        weights, n = np.column_stack([arm.slopes[rows] for arm in scores]), counts[rows]
        moments.append((n.sum(), n @ values, values.T * n @ values, n @ weights, n @ weights**2))
    leads = []
    for period in periods:
        n, totals, products, weight, square = (
            np.sum(part, axis=0) for part in zip(*moments[period], strict=True)
        )
        differences, own = totals[:, None] - totals, np.diag(products)
        variances = own[:, None] + own - 2 * products - differences**2 / n
        tried = (weight**2 > LEAST_ROWS * square) & (weight > n / 2)
        known = np.outer(tried, tried) & (variances > 0)
        leads.append(known * differences / np.sqrt(np.where(known, variances, 1)))
    return np.array(leads)


def _reversals(leads: Floats, periods: list[slice]) -> Iterator[tuple[slice, slice, int, int]]:
    """An early and a late period, and the arm that leads the other in each. The clearest come first."""
    candidates = []
    for (early, before), (late, after) in combinations(zip(periods, leads, strict=True), 2):
        if early.stop <= late.start:
            weaker = np.minimum(before, after.T)
            first, second = np.unravel_index(weaker.argmax(), weaker.shape)
            if weaker.max() > 2:
                # Both leads count, so that the periods grow to the whole of what they share.
                clarity = weaker.max() + max(before[first, second], after[second, first]) / 10
                candidates.append((clarity, (early, late, int(first), int(second))))
    candidates.sort(key=lambda candidate: -candidate[0])
    return (reversal for _, reversal in candidates[:_TRIES])
