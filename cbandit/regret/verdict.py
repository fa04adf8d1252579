"""Which policy is best, by how much, and how sure to be, in a plain sentence."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from cbandit.core.conclusion import Conclusion
from cbandit.core.wording import figure, joined, span
from cbandit.regret.paired import (
    ALPHA,
    alpha_at_look,
    count_pairs,
    mean_interval,
    paired_test,
    replications_to_settle,
)
from cbandit.regret.suite import HELD_OUT, PICKING

_TOO_MANY = 10_000
_CLOSE = 1.25  # a regret of up to this many times the lowest
ONE_REPLICATION = "No verdict: one replication cannot tell merit from luck. Ask for more with --replications."


def undecided(best: str, ratios: Mapping[str, float], replications: int, if_close: str) -> str:
    """A wide gap that the test cannot confirm is a want of replications, not a close result.

    `ratios` holds each unbeaten rival's regret over the best one's.
    """
    close = all(ratio <= _CLOSE for ratio in ratios.values())
    return f"{if_close if close else f'Not settled by {replications:,} replications between'} {joined([best, *ratios])}"


def judge(
    regrets: pd.DataFrame, measure: str = "regret", look: int = 1, family: int | None = None
) -> Conclusion:
    """From a replication by policy table. A winner beats every other policy, as `paired.compare` judges it."""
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
    close = [name for name in others if not tests[name][1] > 0]
    rival = (close or others)[0]
    gap, low, high, _ = tests[rival]
    lead = f"{figure(gap)} below that of {rival} (95% interval {span(low, high)})"
    if not close:
        return Conclusion(f"{best} is best: its {measure} of {lowest} is {lead}, which comes next.", best)

    # Adding replications is a further look, with less room for error.
    needed = max(
        replications_to_settle(gaps[name], alpha_at_look(look + 1) / family, _TOO_MANY) for name in close
    )
    if not gaps[rival].any():
        outlook = "The two did alike in every replication."
    elif needed > _TOO_MANY:
        outlook = f"It would take over {_TOO_MANY:,} replications to settle, so treat the closest as equal."
    else:
        outlook = f"About {max(float(f'{needed:.2g}'), len(regrets) + 1):,.0f} replications would settle it."
    least = columns[best].mean()
    ratios = {name: columns[name].mean() / least if least else np.inf for name in close if gaps[name].any()}
    opening = undecided(best, dict.fromkeys(close, 1.0) | ratios, len(regrets), "Too close to call between")
    return Conclusion(f"{opening}: {best} has the lowest {measure}, {lowest}, which is {lead}. {outlook}")


def pick_setting(regrets: pd.DataFrame, measure: str = "regret", alpha: float = ALPHA) -> Conclusion:
    """Pick among many settings on the odd replications, and report on the even ones.

    The lowest of many noisy means is too low. The pick and its rival are fixed before the second half is read,
    so that half needs no correction for the number of settings.
    """
    if len(regrets) < 4:
        return Conclusion(
            "No best setting is named: picking on half and reporting on half takes 4 replications."
        )
    best, rival = regrets.iloc[PICKING].mean().sort_values(kind="stable").index[:2]
    held_out = regrets.iloc[HELD_OUT]
    mean, low, high = map(float, mean_interval(held_out[best].to_numpy()))
    gap, gap_low, gap_high, _ = paired_test((held_out[rival] - held_out[best]).to_numpy(), alpha)
    doubt = (
        "too close to call"
        if abs(gap) <= (_CLOSE - 1) * mean
        else f"not settled by {len(regrets):,} replications"
    )
    outcome = "confirms the pick" if gap_low > 0 else "overturns the pick" if gap_high < 0 else f"is {doubt}"
    return Conclusion(
        f"Picked on half of the replications: {best}. On the other half its {measure} is {figure(mean)} "
        f"(95% interval {span(low, high)}). Its lead there over the runner-up, {rival}, is {figure(gap)} "
        f"({span(gap_low, gap_high)}), which {outcome}.",
        best if gap_low > 0 else None,
    )
