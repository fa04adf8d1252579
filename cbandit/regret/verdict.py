"""Writes the verdict on one problem: which policy is best, by how much, and how certain that is."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from cbandit.core.conclusion import Conclusion
from cbandit.core.wording import counted, figure, joined, span
from cbandit.regret.paired import (
    alpha_at_look,
    count_pairs,
    mean_interval,
    paired_test,
    replications_to_settle,
)

_MOST_REPLICATIONS = 10_000  # a difference that would take more than this to settle is treated as a tie
_CLOSE_RATIO = 1.25  # a rival is close if its regret is at most this many times the lowest
ONE_REPLICATION = "No verdict: one replication cannot tell merit from luck. Ask for more with --replications."


def undecided(best: str, ratios: Mapping[str, float], replications: int, if_close: str) -> str:
    """Return the opening words of a verdict that names no winner.

    `ratios` holds each unbeaten rival's regret divided by that of `best`. The words start with `if_close` if every
    rival is close. A wide gap that the test cannot confirm is reported as too few replications instead.
    """
    all_close = all(ratio <= _CLOSE_RATIO for ratio in ratios.values())
    opening = if_close if all_close else f"Not settled by {replications:,} replications between"
    return f"{opening} {joined([best, *ratios])}"


def judge(
    regrets: pd.DataFrame, measure: str = "regret", look: int = 1, family: int | None = None
) -> Conclusion:
    """Name the best policy, or say why there is none and how many replications would settle it.

    `regrets` has a row for each replication and a column for each policy. A winner beats every other policy in the
    tests of `paired.compare`. Their level is corrected for `look`, which counts the verdicts on this run, and for
    `family`, the number of comparisons, which by default is the number of pairs here.
    """
    columns = dict(zip(regrets.columns, regrets.to_numpy(dtype=float).T, strict=True))
    if not columns:
        return Conclusion("No verdict: no competing policy ran.")
    best, *others = sorted(columns, key=lambda name: columns[name].mean())
    lowest = figure(columns[best].mean())
    if len(regrets) == 1:
        return Conclusion(f"{ONE_REPLICATION} In this one, {best} had the lowest {measure}, {lowest}.")
    if not others:
        _, low, high = map(float, mean_interval(columns[best]))
        return Conclusion(
            f"No verdict: only {best} ran. Its {measure} is {lowest} (95% interval {span(low, high)})."
        )

    family = family or count_pairs(len(columns))
    alpha = alpha_at_look(look) / family
    gaps = {name: columns[name] - columns[best] for name in others}
    tests = {name: paired_test(gap, alpha) for name, gap in gaps.items()}
    unbeaten = [name for name, (_, gap_low, _, _) in tests.items() if not gap_low > 0]
    rival = (unbeaten or others)[0]
    gap, low, high, _ = tests[rival]
    lead = f"{figure(gap)} below that of {rival} (95% interval {span(low, high)})"
    if not unbeaten:
        return Conclusion(f"{best} is best: its {measure} of {lowest} is {lead}, which comes next.", best)

    # Adding replications is another look at the data, which is tested at a stricter level.
    next_alpha = alpha_at_look(look + 1) / family
    needed = max(replications_to_settle(gaps[name], next_alpha, _MOST_REPLICATIONS) for name in unbeaten)
    if not gaps[rival].any():
        outlook = "The two did alike in every replication."
    elif needed > _MOST_REPLICATIONS:
        outlook = f"It would take over {_MOST_REPLICATIONS:,} replications to settle, so treat the closest as equal."
    else:
        rounded = float(f"{needed:.2g}")
        outlook = f"About {max(rounded, len(regrets) + 1):,.0f} replications would settle it."
    best_mean = columns[best].mean()
    ratios = {
        name: columns[name].mean() / best_mean if best_mean else np.inf
        for name in unbeaten
        if gaps[name].any()
    }
    opening = undecided(
        best, dict.fromkeys(unbeaten, 1.0) | ratios, len(regrets), "Too close to call between"
    )
    return Conclusion(f"{opening}: {best} has the lowest {measure}, {lowest}, which is {lead}. {outlook}")


def pick_setting(regrets: pd.DataFrame, measure: str, alpha: float, tuning: pd.DataFrame) -> Conclusion:
    """Pick the best of many settings on the `tuning` replications, and report its regret and lead on `regrets`.

    Both tables have a row for each replication and a column for each setting. The lowest of many noisy means is biased
    low, which the split avoids. The pick and the runner-up are fixed before `regrets` is read, so their test needs no
    correction for the number of settings.
    """
    best, rival = tuning.mean().sort_values(kind="stable").index[:2]
    if len(regrets) == 1:
        return Conclusion(f"{ONE_REPLICATION} The tuning replications picked {best}.")
    mean, low, high = map(float, mean_interval(regrets[best].to_numpy()))
    gap, gap_low, gap_high, _ = paired_test((regrets[rival] - regrets[best]).to_numpy(), alpha)
    if gap_low > 0:
        outcome = "confirms the pick"
    elif gap_high < 0:
        outcome = "overturns the pick"
    elif abs(gap) <= (_CLOSE_RATIO - 1) * mean:
        outcome = "is too close to call"
    else:
        outcome = f"is not settled by {len(regrets):,} replications"
    return Conclusion(
        f"Picked on {counted(len(tuning), 'tuning replication')}: {best}. On {len(regrets):,} others its {measure} "
        f"is {figure(mean)} (95% interval {span(low, high)}). Its lead there over the runner-up, {rival}, is "
        f"{figure(gap)} ({span(gap_low, gap_high)}), which {outcome}.",
        best if gap_low > 0 else None,
    )
