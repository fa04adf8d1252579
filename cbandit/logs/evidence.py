"""The sentences of a log's verdict. A gain is an improvement, whichever way the user's reward runs."""

from collections.abc import Container
from typing import Any

import pandas as pd

from cbandit.core.policy_names import LOGGED, RANDOM, is_single_arm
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
from cbandit.logs.pooling import Pooled, beats
from cbandit.logs.records import Change


def state_best_guess(pooled: Pooled, guess: str) -> str:
    if guess == pooled.default:
        return f"The best guess is {guess}, as no policy that was tried is shown to beat it. {gives(pooled, guess)}"
    reason = ""
    if pooled.default and pooled.default not in pooled.supported:
        reason = f", as the log cannot judge {pooled.default}"
    elif pooled.default and beats(pooled, guess, pooled.default):
        reason = f", which is shown to beat {pooled.default}"
    return f"The best guess is {guess}{reason}."


def against_baseline(pooled: Pooled, guess: str, rows: int) -> list[str]:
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


def on_candidates(pooled: Pooled, rows: int) -> list[str]:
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


def in_latest_rows(pooled: Pooled, guess: str, later: pd.Series[Any]) -> str:
    ends = pooled.logged["past_ends"]
    trained = "" if is_single_arm(guess) else ", and trained only on the earlier ones"
    over = "the log" if pooled.baseline is None else f"{arm_name(pooled.baseline)} for all"
    gain = with_interval(later["gain"], later["low"], later["high"])
    return f"In the rows after {ends}{trained}, {guess} has a gain of {gain} over {over}."


def on_single_arms(pooled: Pooled, contextual: Container[str], guess: str, rows: int) -> list[str]:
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


def against_log(pooled: Pooled, better: list[str], proven: list[str], guess: str, rows: int) -> list[str]:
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


def on_change(change: Change, sign: int) -> str:
    leaders = [period["leader"] for period in change["periods"]]
    sentences = [
        f"The arms' order changed over time ({p_text(change['p_value'])}, corrected for the search)."
    ]
    for period, order in zip(change["periods"], (leaders, leaders[::-1]), strict=True):
        ahead, behind = (f"{arm_name(arm)} at {signed_text(period['values'][arm], sign)}" for arm in order)
        sentences.append(f"In the rows of {period_name(period)}, {ahead} beat {behind}.")
    return " ".join([*sentences, "The other figures are means over the whole log, and may not hold now."])
