"""Breaks a policy's gain down by segment, by the share of rows treated, and into the log's latest rows.

The intervals are 95% ones, not corrected for multiple comparisons. Tables are lists of rows that can be saved as
JSON.
"""

from collections.abc import Sequence

import numpy as np

from cbandit.core.arrays import Bools, Floats, Ints
from cbandit.core.budget import Budget
from cbandit.core.offers import MAX_ARMS
from cbandit.logs.estimators import LEAST_ROWS, Evaluator
from cbandit.logs.records import Row

_FEWEST_EVENTS = 5
_LATEST_SHARE = 1 / 3
"""The share of the log, from its end, that is held out to test policies trained on the earlier rows."""


def gain(evaluator: Evaluator, policy: Floats, other: Floats | None, instability: float = 0.0) -> Row:
    """Return a policy's doubly robust gain over `other`, or over the logging policy if that is None.

    The gain and the ends of its interval are NaN if either policy has poor overlap, or if all rows are in one group.
    """
    sample = evaluator.sample
    scores, overlap = evaluator.doubly_robust_scores(policy, instability)
    other_scores, other_overlap = (
        (evaluator.observed, overlap) if other is None else evaluator.doubly_robust_scores(other)
    )
    is_one_group = sample.groups is not None and not sample.groups.any()
    if overlap.fault or other_overlap.fault or is_one_group:
        return dict.fromkeys(("gain", "low", "high"), np.nan)
    mean = sample.difference(scores, other_scores)
    limit = max(sample.span, abs(mean.value))
    low, high = np.clip(mean.interval(), -limit, limit).tolist()
    return {"gain": mean.value, "low": low, "high": high}


def arm_shares(counts: Floats, policy: Floats, layout: Ints | None = None) -> Floats:
    """Return the share of the rows that a policy gives to each arm, where row i stands for `counts[i]` rows.

    `layout` holds the arm in each row and column of `policy`. Without it, column k is arm k.
    """
    if layout is None:
        return np.asarray(counts @ policy / counts.sum())
    return np.asarray(np.bincount(layout.ravel() + 1, (counts[:, None] * policy).ravel())[1:] / counts.sum())


def named_shares(shares: Floats, arms: Sequence[str]) -> dict[str, float]:
    """Return the non-zero shares by arm name, in the arms' order. Only the MAX_ARMS greatest are kept."""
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
    """Return a row for each segment, with its size, the arm that the policy gives most often there, and the gain.

    `members` holds each row's segment, as an index into `names`.
    """
    table = []
    for index, name in enumerate(names):
        rows = np.flatnonzero(members == index)
        if not len(rows):  # the recent rows may lack a segment
            continue
        segment = evaluator.subset(rows)
        shares = arm_shares(segment.sample.counts, policy[rows], None if layout is None else layout[rows])
        summary = {
            "segment": name,
            "rows": segment.sample.rows,
            "arm": int(shares.argmax()),
            "share": shares.max(),
        }
        table.append(summary | gain(segment, policy[rows], other, instability))
    return table


def leaf_gain(evaluator: Evaluator, rows: Ints, arm: int, baseline: Floats | None, is_event: Bools) -> Row:
    """Return the gain of giving one arm to these rows, as `gain` does.

    It is NaN also if those that got the arm had only a few events, such as clicks, which `is_event` marks.
    """
    events = evaluator.sample.counts[rows] @ (is_event & (evaluator.actions == arm))[rows]
    if events < _FEWEST_EVENTS:
        return dict.fromkeys(("gain", "low", "high"), np.nan)
    return gain(evaluator.subset(rows), np.eye(evaluator.expected.shape[1])[arm], baseline)


def rationed_by_fold(
    budget: Budget, policy: Floats, priorities: Floats, counts: Floats, folds: Ints
) -> Floats:
    """Hold a policy to the budget within each fold.

    If rows were ranked across folds, a row's rank would depend on models that were trained on its own reward.
    """
    rationed = np.empty(policy.shape)
    for fold in np.unique(folds):
        rows = folds == fold
        rationed[rows] = budget.rationed(policy[rows], priorities[rows], counts[rows])
    return rationed


def gain_curve(
    evaluator: Evaluator,
    budget: Budget,
    everybody: Floats,
    priorities: Floats,
    folds: Ints,
    instability: float,
) -> list[Row]:
    """Return the gain over the baseline as 0%, 10%, ... 100% of the rows are treated, highest priority first.

    `everybody` holds each row's probabilities of the arms if it is treated. The column `random` is the gain from
    treating as many rows picked at random. The budget's own share also gets a row, in which `lead` is the gain over
    such random targeting.
    """
    sample = evaluator.sample
    nobody = np.eye(evaluator.expected.shape[1])[budget.baseline]
    table = []
    for share in sorted({tenths / 10 for tenths in range(11)} | {budget.share}):
        policy = rationed_by_fold(Budget(budget.baseline, share), everybody, priorities, sample.counts, folds)
        row = {"treated": share} | gain(evaluator, policy, nobody, instability)
        if share == budget.share < 1:
            lead = gain(evaluator, policy, share * everybody + (1 - share) * nobody, instability)
            row |= {"lead": lead["gain"], "lead_low": lead["low"], "lead_high": lead["high"]}
        table.append(row)
    return [row | {"random": row["treated"] * table[-1]["gain"]} for row in table]


def latest_rows(times: Floats, counts: Floats) -> Bools | None:
    """Mark about the latest third of the rows, keeping rows of the same time together.

    Returns None if no cut leaves 2 * LEAST_ROWS rows on each side.
    """
    moments, places = np.unique(times, return_inverse=True)
    rows_after = counts.sum() - np.cumsum(np.bincount(places, counts))
    cuts = np.flatnonzero(np.minimum(rows_after, counts.sum() - rows_after) >= 2 * LEAST_ROWS)
    if not len(cuts):
        return None
    return np.asarray(times > moments[cuts[np.abs(rows_after[cuts] - _LATEST_SHARE * counts.sum()).argmin()]])
