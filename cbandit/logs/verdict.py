"""What a log shows, in plain sentences. A gain is an improvement, whichever way the user's reward runs."""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import pandas as pd

from cbandit.logs.comparisons import ALWAYS, LOGGED, RANDOM
from cbandit.logs.leaks import Leak
from cbandit.logs.periods import Change
from cbandit.logs.phrases import (
    arm_name,
    gain_text,
    gives,
    outlook,
    p_text,
    percent,
    period_name,
    signed_text,
    some,
    with_interval,
)
from cbandit.logs.pooling import Pooled

_FEW_EVENTS = 200
_COPY = 0.9
"""A policy with this share of the log's rows as effective rows does little but copy the logger."""


class LogVerdict(NamedTuple):
    sentences: list[str]
    winner: str | None  # the policy to take away
    doubts: list[str]  # those of the sentences that limit the others


def judge(
    pooled: Pooled, contextual: Container[str], leaks: Sequence[Leak], rows: int, events: int, sign: int = 1
) -> LogVerdict:
    """`contextual` has the policies that can personalise. `events` counts the rows whose reward is not the
    commonest one, such as the clicks. `sign` is -1 where the user's reward is better when lower."""
    field, candidates = contenders(pooled, contextual), _candidates(pooled, rows)
    doubts = [] if pooled.change is None else [_change(pooled.change, sign)]
    over_log = pooled.against(LOGGED).drop(
        [*pooled.families.candidates, *pooled.over_budget], errors="ignore"
    )
    better = list(over_log.index[over_log["low"] > 0])
    proven = [name for name in field if name in better]
    departs = pooled.overlap["effective_sample_size"][field] < _COPY * rows
    if not field or (pooled.best_arm is None and not proven and not departs.any()):
        refusal = "No verdict: the overlap is too poor. The log supports an estimate for none of the arms."
        if not pooled.arms:
            refusal = (
                "No verdict: the overlap is too poor. The log supports an estimate for no trained policy."
            )
        if pooled.best_arm is not None:
            refusal = "No verdict: the log supports an estimate for no policy that is within the budget."
        doubts += [leak.note for leak in leaks]
        if set(pooled.families.candidates) & set(pooled.supported):
            refusal = refusal.replace("No verdict", "No verdict but on your candidates")
        return LogVerdict([refusal, *candidates, *doubts], None, [refusal, *doubts])

    guess = best_guess(pooled, field)
    affordable = LOGGED not in pooled.over_budget  # or else keeping the logging policy is no option
    worse = affordable and over_log["high"][guess] < 0
    if worse:
        sentences = [
            f"There is no winner, so keep the logging policy: {guess} is shown to be worse than it, with "
            f"{gain_text(pooled, guess, LOGGED)}."
        ]
    else:
        sentences = [_guess(pooled, guess)]
    sentences += _against_baseline(pooled, guess, rows)
    if affordable:
        sentences += _against_log(pooled, better, proven, guess, rows)
    else:
        sentence = "The logging policy treated more rows than the budget allows, so it is no rival."
        if pooled.baseline not in pooled.supported:
            sentence += f" Against it, {guess} has {gain_text(pooled, guess, LOGGED)}."
        sentences.append(sentence)
    sentences += [*_arms(pooled, contextual, guess, rows), *candidates]
    if guess == pooled.default:
        sentences += [
            f"Your candidate {name} is shown to beat {guess}, so prefer it. It cannot be the winner, as it has no "
            "rule for new rows."
            for name in pooled.families.candidates
            if name not in pooled.over_budget and beats(pooled, name, guess)
        ]
    for _, later in pooled.part(guess, "future").dropna().iterrows():
        (doubts if later["high"] < 0 else sentences).append(_future(pooled, guess, later))
    if not better and events < min(_FEW_EVENTS, rows / 10):
        doubts.append(
            f"This log can tell little: the reward differs from its usual value in only {events:,} of "
            f"{rows:,} rows. Large gains and large losses both remain possible."
        )
    if suspects := [repr(leak.column) for leak in leaks]:
        doubts.append(f"All this holds only if {some(suspects)} could be known before the action was chosen.")
    return LogVerdict([*sentences, *doubts], None if worse else guess, doubts)


def _guess(pooled: Pooled, guess: str) -> str:
    if guess == pooled.default:
        return f"The best guess is {guess}, as no policy that was tried is shown to beat it. {gives(pooled, guess)}"
    reason = ""
    if pooled.default and pooled.default not in pooled.supported:
        reason = f", as the log cannot judge {pooled.default}"
    elif pooled.default and beats(pooled, guess, pooled.default):
        reason = f", which is shown to beat {pooled.default}"
    return f"The best guess is {guess}{reason}."


def _against_baseline(pooled: Pooled, guess: str, rows: int) -> list[str]:
    baseline, sentences = pooled.baseline, []
    if baseline and pooled.gain(guess, baseline) is not None:
        within = (
            f"Within the budget of {percent(pooled.budget)}, and against" if pooled.budget < 1 else "Against"
        )
        gain, more = gain_text(pooled, guess, baseline), outlook(pooled, guess, baseline, rows)
        sentences.append(f"{within} {arm_name(baseline)} for all, {guess} has {gain}. {more}".strip())
    curve = pooled.part(guess, "curve", ["treated"]).reindex(columns=["lead", "lead_low", "lead_high"])
    for lead in curve.dropna().itertuples(index=False):
        sentences.append(
            f"Treating the {percent(pooled.budget)} that it ranks highest, against as many at random, has a gain "
            f"of {with_interval(*lead)}."
        )
    return sentences


def _candidates(pooled: Pooled, rows: int) -> list[str]:
    """Each against the log, and the best against the next."""
    judged = [name for name in pooled.supported if name in pooled.families.candidates]
    pairs = [(name, LOGGED) for name in judged] + [(judged[0], name) for name in judged[1:2]]
    sentences = []
    for name, other in pairs:
        if (gain := pooled.gain(name, other)) is not None:
            found = "better than" if gain["low"] > 0 else "worse than" if gain["high"] < 0 else ""
            rival = "the logging policy" if other == LOGGED else other
            over = " It is over the budget." * (name in pooled.over_budget and other == LOGGED)
            sentences.append(
                f"Your candidate {name} is {found or 'not shown to differ from'} {rival}, with "
                f"{gain_text(pooled, name, other)}.{over} {outlook(pooled, name, other, rows)}".strip()
            )
    if unjudged := [name for name in pooled.families.candidates if name not in judged]:
        sentences.append(f"The log overlaps these candidates too little to judge them: {some(unjudged)}.")
    return sentences


def _future(pooled: Pooled, guess: str, later: pd.Series[Any]) -> str:
    ends = pooled.reports[LOGGED][0]["past_ends"]
    trained = "" if guess.startswith(ALWAYS) else ", and trained only on the earlier ones"
    over = "the log" if pooled.baseline is None else f"{arm_name(pooled.baseline)} for all"
    gain = with_interval(later["gain"], later["low"], later["high"])
    return f"In the rows after {ends}{trained}, {guess} has a gain of {gain} over {over}."


def _arms(pooled: Pooled, contextual: Container[str], guess: str, rows: int) -> list[str]:
    ranking = _against_reference(pooled, contextual, guess, rows)
    if (best := pooled.best_arm) is None:
        return ["No single arm can be judged in every row.", *ranking]
    if pooled.budget < 1:
        return []
    keep = best == pooled.favourite and pooled.against(LOGGED)["high"].get(best, 0) >= 0
    keep &= guess == best or (guess == pooled.default and not beats(pooled, guess, best))
    trained = [name for name in pooled.against(best).index if name in contextual]
    trained.sort(key=lambda name: name != guess)
    return [_best_arm(pooled, best, keep, rows), *_personalising(pooled, best, trained, rows), *ranking]


def _against_reference(pooled: Pooled, contextual: Container[str], guess: str, rows: int) -> list[str]:
    if (reference := pooled.reference) is None:
        return []
    over = pooled.against(reference)
    trained = [name for name in over.index if name in contextual]
    if not trained:
        return []
    name = min(trained, key=lambda name: (over["low"][name] <= 0, name != guess))
    # It is not said that personalising pays: the reference still explores, and may rank the arms less well.
    found = "beats" if over["low"][name] > 0 else "is not shown to beat"
    more = outlook(pooled, name, reference, rows) if over["difference"][name] > 0 else ""
    return [
        f"{name} {found} {reference}, which looks only at the arms on offer, with "
        f"{gain_text(pooled, name, reference)}. {more}".strip()
    ]


def _against_log(pooled: Pooled, better: list[str], proven: list[str], guess: str, rows: int) -> list[str]:
    if proven:
        lead = guess if guess in proven else proven[0]
        others = [name for name in better if name not in (lead, RANDOM)]
        sentence = f"{lead} is better than the logging policy, with {gain_text(pooled, lead, LOGGED)}."
        return [sentence, *([f"Also better than it: {some(others)}."] if others else [])]
    if better:
        return [
            "No arm and no personalised policy is shown to be better than the logging policy. A mix of the arms "
            f"is ({some(better)}), and no mix can earn more than the best arm."
        ]
    subject = "No arm and no trained policy" if pooled.families.candidates else "No policy"
    sentence = f"{subject} is shown to be better than the logging policy."
    if pooled.against(LOGGED)["high"][guess] < 0:
        return [sentence]
    gain, more = gain_text(pooled, guess, LOGGED), outlook(pooled, guess, LOGGED, rows)
    return [f"{sentence} Against it, {guess} has {gain}. {more}".strip()]


def _best_arm(pooled: Pooled, best: str, keep: bool, rows: int) -> str:
    """`keep` says that it is the winner, and what the logger gave to most rows."""
    name, over_arm = arm_name(best), pooled.against(best)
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
    if close := [arm_name(arm) for arm in others if arm not in beaten]:
        rivals = "any of the others" if len(close) == len(others) > 1 else some(close)
        sentence = f"The best single arm{among} looks to be {name}, but it is not shown to beat {rivals}."
    else:
        sentence = f"The best single arm{among} is {name}."
    if others[0] not in over_arm.index:
        return sentence
    gain, p_value = gain_text(pooled, best, others[0]), over_arm["p_value"][others[0]]
    more = outlook(pooled, best, others[0], rows)
    return f"{sentence} Against {arm_name(others[0])} it has {gain}, with {p_text(p_value)}. {more}".strip()


def _personalising(pooled: Pooled, best: str, trained: list[str], rows: int) -> list[str]:
    over_arm = pooled.against(best)
    if personal := [name for name in trained if over_arm["low"][name] > 0]:
        return [
            f"Personalising beats that arm. Against it, {personal[0]} has {gain_text(pooled, personal[0], best)}."
        ]
    if not trained:
        return []
    name, sentence = trained[0], "Personalising is not shown to beat that arm."
    attempt = name if name == pooled.default else f"The best attempt, {name},"
    if over_arm["low"][name] == over_arm["high"][name] == 0:
        return [f"{sentence} {attempt} gives it to every row."]
    more = outlook(pooled, name, best, rows) if over_arm["difference"][name] > 0 else ""
    return [f"{sentence} {attempt} has {gain_text(pooled, name, best)} against it. {more}".strip()]


def _change(change: Change, sign: int) -> str:
    leaders = [period["leader"] for period in change["periods"]]
    sentences = [
        f"The arms' order changed over time ({p_text(change['p_value'])}, corrected for the search)."
    ]
    for period, order in zip(change["periods"], (leaders, leaders[::-1]), strict=True):
        ahead, behind = (f"{arm_name(arm)} at {signed_text(period['values'][arm], sign)}" for arm in order)
        sentences.append(f"In the rows of {period_name(period)}, {ahead} beat {behind}.")
    return " ".join([*sentences, "The other figures are means over the whole log, and may not hold now."])


def contenders(pooled: Pooled, contextual: Container[str]) -> list[str]:
    """Those that can be judged and are within the budget, from the highest estimate.

    A policy that ignores the row is a mix of the arms, and cannot earn more than the best of them. Under a budget
    it can, since a mix may be all that is affordable. So it can where arms come and go.
    """
    excluded = {LOGGED, RANDOM, *pooled.over_budget, *pooled.families.candidates}
    return [
        name
        for name in pooled.against(LOGGED).index
        if name not in excluded
        and (name.startswith(ALWAYS) or name in contextual or pooled.budget < 1 or name == pooled.reference)
    ]


def beats(pooled: Pooled, policy: str, other: str) -> bool:
    """By their paired difference or, where there is none, by their gains over the log lying apart."""
    if (gain := pooled.gain(policy, other)) is not None and gain["low"] > 0:
        return True
    own, rival = pooled.gain(policy, LOGGED), pooled.gain(other, LOGGED)
    return own is not None and rival is not None and bool(own["low"] > rival["high"])


def best_guess(pooled: Pooled, field: list[str]) -> str:
    """The default, unless another of the contenders is shown to beat it. It was named before any was scored,
    so its estimate is not the luckiest of many. Without it the best single arm has that place."""
    if pooled.default in field:
        return next((name for name in field if beats(pooled, name, pooled.default)), pooled.default)
    proven = [name for name in field if pooled.against(LOGGED)["low"][name] > 0]
    if (best := pooled.best_arm) not in field:
        return (proven or field)[0]
    over_arm = pooled.against(best)
    personal = [name for name in field if not name.startswith(ALWAYS) and over_arm["low"].get(name, 0) > 0]
    return next(iter(personal or ([] if best in proven else proven)), best)
