"""A policy's gain in parts of a log: by segment, by the share of rows treated, and in the latest rows.

The intervals are plain 95% ones. Each function gives rows of a table, as JSON.
"""

from collections.abc import Sequence

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.budget import Budget
from cbandit.core.offers import MAX_ARMS
from cbandit.logs.estimators import LEAST_ROWS, Evaluator
from cbandit.logs.records import Row

_FUTURE = 1 / 3


def gain(evaluator: Evaluator, policy: Floats, other: Floats | None, instability: float = 0.0) -> Row:
    """Over another policy, or else over the log. It is NaN if the rows do not support both."""
    sample = evaluator.sample
    own, overlap = evaluator.robust(policy, instability)
    rival, shared = (evaluator.observed, overlap) if other is None else evaluator.robust(other)
    if overlap.fault or shared.fault or (sample.groups is not None and not sample.groups.any()):
        return dict.fromkeys(("gain", "low", "high"), np.nan)
    mean = sample.difference(own, rival)
    most = max(sample.span, abs(mean.value))
    low, high = np.clip(mean.interval(), -most, most).tolist()
    return {"gain": mean.value, "low": low, "high": high}


def arm_shares(counts: Floats, policy: Floats, layout: Ints | None = None) -> Floats:
    """By arm. `layout` has the arm in each of the policy's cells, where that is not simply its column."""
    if layout is None:
        return np.asarray(counts @ policy / counts.sum())
    return np.asarray(np.bincount(layout.ravel() + 1, (counts[:, None] * policy).ravel())[1:] / counts.sum())


def named_shares(shares: Floats, arms: Sequence[str]) -> dict[str, float]:
    """The greatest, in the arms' order."""
    greatest = np.sort(np.argsort(-shares, kind="stable")[:MAX_ARMS])
    return {arms[arm]: float(shares[arm]) for arm in greatest if shares[arm]}


def by_segment(
    evaluator: Evaluator,
    policy: Floats,
    other: Floats | None,
    instability: float,
    names: Sequence[str],
    members: Ints,
    layout: Ints | None = None,
) -> list[Row]:
    """Each segment's rows, the gain in it, and the arm that the policy gives most often there."""
    table = []
    for place, name in enumerate(names):
        rows = np.flatnonzero(members == place)
        part = evaluator.subset(rows)
        shares = arm_shares(part.sample.counts, policy[rows], None if layout is None else layout[rows])
        found = {
            "segment": name,
            "rows": part.sample.rows,
            "arm": int(shares.argmax()),
            "share": shares.max(),
        }
        table.append(found | gain(part, policy[rows], other, instability))
    return table


def rationed_by_fold(
    budget: Budget, policy: Floats, priorities: Floats, counts: Floats, folds: Ints
) -> Floats:
    """Each fold spends its own share, or a row's rank would depend on models that have seen its reward."""
    rationed = np.empty(policy.shape)
    for fold in np.unique(folds):
        rows = folds == fold
        rationed[rows] = budget.rationed(policy[rows], priorities[rows], counts[rows])
    return rationed


def gain_curve(
    evaluator: Evaluator,
    budget: Budget,
    treatments: Ints,
    priorities: Floats,
    folds: Ints,
    instability: float,
) -> list[Row]:
    """The gain over the baseline as ever more rows get their treatment, from the highest priority down.

    `random` is the gain if as many rows, picked at random, got theirs. At the budget, `lead` is the difference.
    """
    one_hot, sample = np.eye(evaluator.expected.shape[1]), evaluator.sample
    nobody, everybody = one_hot[budget.baseline], one_hot[treatments]
    table = []
    for share in sorted({tenths / 10 for tenths in range(11)} | {budget.share}):
        policy = rationed_by_fold(Budget(budget.baseline, share), everybody, priorities, sample.counts, folds)
        row = {"treated": share} | gain(evaluator, policy, nobody, instability)
        if budget.binds and share == budget.share:
            lead = gain(evaluator, policy, share * everybody + (1 - share) * nobody, instability)
            row |= {"lead": lead["gain"], "lead_low": lead["low"], "lead_high": lead["high"]}
        table.append(row)
    return [row | {"random": row["treated"] * table[-1]["gain"]} for row in table]


def latest_rows(times: Floats, counts: Floats) -> Bools | None:
    """About the last third, with rows of the same time kept together. None if either part would be tiny."""
    moments, places = np.unique(times, return_inverse=True)
    after = counts.sum() - np.cumsum(np.bincount(places, counts))
    cuts = np.flatnonzero(np.minimum(after, counts.sum() - after) >= 2 * LEAST_ROWS)
    if not len(cuts):
        return None
    return np.asarray(times > moments[cuts[np.abs(after[cuts] - _FUTURE * counts.sum()).argmin()]])
