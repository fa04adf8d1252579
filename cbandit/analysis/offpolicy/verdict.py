"""What a log shows, in plain sentences. A gain is an improvement, whichever way the user's reward runs."""

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbandit.analysis.offpolicy.estimators import LEAST_ROWS
from cbandit.analysis.offpolicy.leaks import Leak
from cbandit.analysis.offpolicy.pooling import Pooled
from cbandit.analysis.offpolicy.study import ALWAYS, LOGGED, RANDOM

_FEW_EVENTS = 200
_FAULTS = {
    "few rows": f"under {LEAST_ROWS} effective rows",
    "unseen actions": (
        "a mean weight well under 1. In some contexts the log never takes the action in question, as under a "
        "deterministic logger, or else the propensities are too large"
    ),
    "excess weight": (
        "a mean weight well over 1. The propensities are too small, or the log lacks the rows of some arm, "
        "or a feature was recorded after the action"
    ),
    "contradicted": "a feature settles the action in rows whose propensities say that it was left to chance",
}


class Verdict(NamedTuple):
    sentences: list[str]
    winner: str | None  # the policy to take away


def judge(
    pooled: Pooled, contextual: Container[str], leaks: Sequence[Leak], rows: int, events: int
) -> Verdict:
    """`contextual` has the policies that can personalise. `events` counts the rows whose reward is not the
    commonest one, such as the clicks."""
    arms = [name for name in pooled.supported if name.startswith(ALWAYS)]
    over_log = pooled.against(LOGGED)
    better = [name for name in over_log.index[over_log["low"] > 0] if name != RANDOM]
    if pooled.best_arm is None and better:
        lead = f"{better[0]} is better than the logging policy, with {_gain(over_log, better[0])}."
        return Verdict([lead, *(leak.note for leak in leaks)], better[0])
    if pooled.best_arm is None or (len(arms) < 2 and not better):
        only = f"only {arms[0]}" if arms else "none of the arms"
        refusal = f"No verdict: the overlap is too poor. The log supports an estimate for {only}."
        return Verdict([refusal, *(leak.note for leak in leaks)], None)

    best = pooled.best_arm
    over_arm = pooled.against(best)
    trained = [name for name in over_arm.index if name in contextual]
    personal = [name for name in trained if over_arm["low"][name] > 0]
    winner = next(iter(personal or ([] if best in better else better)), best)

    if better:
        lead = winner if winner in better else better[0]
        sentences = [f"{lead} is better than the logging policy, with {_gain(over_log, lead)}."]
        if others := [name for name in better if name != lead]:
            sentences.append(f"Also better than it: {_some(others)}.")
    else:
        lead = over_log.index[0]
        sentences = [
            "No policy is shown to be better than the logging policy. "
            f"The most promising, {lead}, has {_gain(over_log, lead)}."
        ]
    sentences.append(
        _best_arm(best, arms, over_arm, len(arms) < pooled.overlap.index.str.startswith(ALWAYS).sum())
    )
    if personal:
        sentences.append(f"Personalising beats that arm. Against it, {winner} has {_gain(over_arm, winner)}.")
    elif trained:
        sentences.append(
            "Personalising does not beat that arm, as far as this log can tell. "
            f"Against it the best attempt, {trained[0]}, has {_gain(over_arm, trained[0])}."
        )
    if not better and events < min(_FEW_EVENTS, rows / 10):
        sentences.append(
            f"This log can tell little: the reward differs from its usual value in only {events:,} of "
            f"{rows:,} rows. Large gains and large losses both remain possible."
        )
    if suspects := [repr(leak.column) for leak in leaks]:
        sentences.append(
            f"All this holds only if {_some(suspects)} could be known before the action was chosen."
        )
    return Verdict(sentences, winner)


def overlap_notes(pooled: Pooled) -> list[str]:
    """Which policies the log cannot speak for, and why."""
    notes = []
    for fault, reason in _FAULTS.items():
        if names := list(pooled.overlap.index[pooled.overlap["fault"] == fault]):
            notes.append(f"The overlap is too poor to support an estimate for {_some(names)}: {reason}.")
    return notes


def replay_notes(pooled: Pooled) -> list[str]:
    replay = pooled.estimator("replay")
    kept = replay["effective_sample_size"][replay["value"].isna()]
    if kept.empty:
        return []
    counts = _some([f"{name} {count:,.0f}" for name, count in kept.items()])
    if kept.max() < LEAST_ROWS:
        return [f"Replay kept too few rows for an estimate, which needs {LEAST_ROWS}: {counts}."]
    return [
        f"Replay gives no estimate, as it needs a log in which every arm had a chance. Rows kept: {counts}."
    ]


def _best_arm(best: str, arms: list[str], over_arm: pd.DataFrame, some_unknown: bool) -> str:
    name = best.removeprefix(ALWAYS)
    among = f" of the {len(arms)} that the log supports" if some_unknown else ""
    beaten = over_arm.index[over_arm["high"] < 0]
    if close := [arm.removeprefix(ALWAYS) for arm in arms if arm != best and arm not in beaten]:
        rivals = (
            "any of the others" if len(close) == len(arms) - 1 > 1 else _some([repr(arm) for arm in close])
        )
        return f"The best single arm{among} looks to be {name!r}, but the log cannot tell it from {rivals}."
    return f"The best single arm{among} is {name!r}."


def _gain(comparisons: pd.DataFrame, policy: str) -> str:
    return f"a gain of {with_interval(*comparisons.loc[policy, ['difference', 'low', 'high']])}"


def with_interval(value: float, low: float, high: float, width: float | None = None) -> str:
    """To as many places as show a width, by default its own, to two figures, however large the value."""
    if np.isnan(value):
        return ""
    width = width or high - low
    places = int(np.clip(1 - np.floor(np.log10(width)), 0, 15)) if width > 0 else 3
    style = f"z,.{places}f" if width < 1e12 else ".3g"
    return "{} ({} to {})".format(*(f"{number:{style}}" for number in (value, low, high)))


def _some(names: Sequence[str], shown: int = 4) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")
