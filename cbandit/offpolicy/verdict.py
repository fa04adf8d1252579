"""What a log shows, in plain sentences. A gain is an improvement, whichever way the user's reward runs."""

from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cbandit.core.wording import joined
from cbandit.offpolicy.estimators import LEAST_ROWS
from cbandit.offpolicy.leaks import Leak
from cbandit.offpolicy.periods import Change
from cbandit.offpolicy.pooling import Pooled
from cbandit.offpolicy.study import ALWAYS, LOGGED, RANDOM

_FEW_EVENTS = 200
_COPY = 0.9
"""A policy with this share of the log's rows as effective rows does little but copy the logger."""
_FAULTS = {
    "few rows": f"under {LEAST_ROWS} effective rows",
    "unseen actions": (
        "in some rows the log never takes the action in question, as for a protected segment or under a "
        "deterministic logger, or else the propensities are too large. The bounds allow any reward there"
    ),
    "excess weight": (
        "a mean weight well over 1. The propensities are too small, or the log lacks the rows of some arm, "
        "or a feature was recorded after the action"
    ),
    "contradicted": "a feature settles the action in rows whose propensities say that it was left to chance",
}


class LogVerdict(NamedTuple):
    sentences: list[str]
    winner: str | None  # the policy to take away


def judge(
    pooled: Pooled, contextual: Container[str], leaks: Sequence[Leak], rows: int, events: int, sign: int = 1
) -> LogVerdict:
    """`contextual` has the policies that can personalise. `events` counts the rows whose reward is not the
    commonest one, such as the clicks. `sign` is -1 where the user's reward is better when lower."""
    over_log, best = pooled.against(LOGGED), pooled.best_arm
    better = list(over_log.index[over_log["low"] > 0])
    # A policy that ignores the row is a mix of the arms, and cannot earn more than the best of them.
    contenders = [name for name in over_log.index if name.startswith(ALWAYS) or name in contextual]
    contenders = [name for name in contenders if name != RANDOM]
    proven = [name for name in contenders if name in better]
    change = [] if pooled.change is None else [_change(pooled.change, sign)]
    departs = pooled.overlap["effective_sample_size"][contenders] < _COPY * rows
    if best is None and not proven and not departs.any():
        refusal = "No verdict: the overlap is too poor. The log supports an estimate for none of the arms."
        return LogVerdict([refusal, *change, *(leak.note for leak in leaks)], None)

    winner, details = (proven or contenders)[0], ["No single arm can be judged in every row."]
    if best is not None:
        over_arm = pooled.against(best)
        trained = [name for name in over_arm.index if name in contextual]
        personal = [name for name in trained if over_arm["low"][name] > 0]
        winner = next(iter(personal or ([] if best in better else proven)), best)
        keep = winner == best == pooled.favourite and over_log["high"].get(best, 0) >= 0
        details = [_best_arm(pooled, best, keep), *_personalising(over_arm, trained, personal)]

    sentences = [*_against_log(over_log, better, proven, winner), *details, *change]
    worse = over_log["high"].get(winner, 0) < 0
    if worse:
        sentences.append(
            f"There is no winner, so keep the logging policy: {winner} is shown to be worse than it, with "
            f"{_gain(over_log, winner)}."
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
    return LogVerdict(sentences, None if worse else winner)


def correction_note(pooled: Pooled) -> list[str]:
    """Which intervals are corrected, and for how many comparisons."""
    pairs, sizes = pooled.comparisons, {}
    for policy, other in zip(pairs["policy"], pairs["other"], strict=True):
        kind = "an arm" if policy.startswith(ALWAYS) else "other policies"
        sizes[f"{kind} against {'the log' if other == LOGGED else 'the best arm'}"] = pooled.families.size(
            policy, other
        )
    plain = [kind for kind in sorted(sizes) if sizes[kind] == 1]
    corrected = [f"{sizes[kind]:,} for {kind}" for kind in sorted(sizes) if sizes[kind] > 1]
    note = "The estimates have plain 95% intervals"
    note += f", as has the gain of {joined(plain)}." if plain else "."
    if corrected:
        note += (
            f" {'Other gains' if plain else 'Gains'} are corrected (Bonferroni) for the number of comparisons "
            f"of their kind: {joined(corrected)}."
        )
    return [note] if sizes else []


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


def _against_log(over_log: pd.DataFrame, better: list[str], proven: list[str], winner: str) -> list[str]:
    if proven:
        lead = winner if winner in proven else proven[0]
        others = [name for name in better if name not in (lead, RANDOM)]
        sentence = f"{lead} is better than the logging policy, with {_gain(over_log, lead)}."
        return [sentence, *([f"Also better than it: {_some(others)}."] if others else [])]
    if better:
        return [
            "No arm and no personalised policy is shown to be better than the logging policy. A mix of the arms "
            f"is ({_some(better)}), and no mix can earn more than the best arm."
        ]
    lead = next(name for name in over_log.index if name != RANDOM)
    return [
        "No policy is shown to be better than the logging policy. "
        f"The most promising, {lead}, has {_gain(over_log, lead)}."
    ]


def _best_arm(pooled: Pooled, best: str, keep: bool) -> str:
    """`keep` says that it is the winner, and what the logger gave to most rows."""
    name, over_arm = _arm(best), pooled.against(best)
    others = [arm for arm in pooled.arms if arm != best and arm in pooled.supported]
    if not others and keep:
        return (
            f"The log gives most rows {name}, and that is the only arm that it knows well: keep that one. "
            "It tried the others too little, or not in every kind of row, to say whether they are worse."
        )
    if not others:
        return f"The only single arm that can be judged in every row is {name}."
    among = f" of the {len(others) + 1} that the log supports" if len(others) + 1 < len(pooled.arms) else ""
    beaten = over_arm.index[over_arm["high"] < 0]
    if close := [_arm(arm) for arm in others if arm not in beaten]:
        rivals = "any of the others" if len(close) == len(others) > 1 else _some(close)
        sentence = f"The best single arm{among} looks to be {name}, but it is not shown to beat {rivals}."
    else:
        sentence = f"The best single arm{among} is {name}."
    if others[0] not in over_arm.index:
        return sentence
    difference, low, high, p_value = (
        over_arm[key][others[0]] for key in ("difference", "low", "high", "p_value")
    )
    gain = with_interval(-difference, -high, -low)
    return f"{sentence} Against {_arm(others[0])} it has a gain of {gain}, with {_p(p_value)}."


def _personalising(over_arm: pd.DataFrame, trained: list[str], personal: list[str]) -> list[str]:
    if personal:
        return [
            f"Personalising beats that arm. Against it, {personal[0]} has {_gain(over_arm, personal[0])}."
        ]
    if trained and over_arm["low"][trained[0]] == over_arm["high"][trained[0]] == 0:
        return [
            f"Personalising is not shown to beat that arm. The best attempt, {trained[0]}, gives it to every row."
        ]
    if trained:
        return [
            "Personalising is not shown to beat that arm. "
            f"Against it the best attempt, {trained[0]}, has {_gain(over_arm, trained[0])}."
        ]
    return []


def _change(change: Change, sign: int) -> str:
    leaders = [period["leader"] for period in change["periods"]]
    sentences = [f"The arms' order changed over time ({_p(change['p_value'])}, corrected for the search)."]
    for period, order in zip(change["periods"], (leaders, leaders[::-1]), strict=True):
        ahead, behind = (f"{_arm(arm)} at {signed_text(period['values'][arm], sign)}" for arm in order)
        sentences.append(f"In the rows of {period_name(period)}, {ahead} beat {behind}.")
    return " ".join([*sentences, "The other figures are means over the whole log, and may not hold now."])


def period_name(period: dict[str, str]) -> str:
    return period["start"] if period["start"] == period["end"] else f"{period['start']} to {period['end']}"


def signed_text(estimate: Sequence[float], sign: int) -> str:
    """A mean reward and the ends of its interval, in the user's own sign."""
    value, low, high = estimate
    return with_interval(value, low, high) if sign > 0 else with_interval(-value, -high, -low)


def _arm(policy: str) -> str:
    return repr(policy.removeprefix(ALWAYS))


def _p(p_value: float) -> str:
    return f"p = {p_value:.2g}" if p_value >= 1e-4 else "p < 0.0001"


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
