"""Writes the sentences of a log's verdict.

A gain is always an improvement, even if the user minimises the reward. Throughout, `guess` names the policy that is
the best guess, and `rows` is the number of rows in the log.
"""

from collections.abc import Container
from typing import Any

import pandas as pd

from cbandit.core.policy_names import LOGGED, RANDOM, is_single_arm
from cbandit.logs.phrases import (
    abridged,
    allocation_text,
    arm_name,
    gain_text,
    limit_text,
    p_text,
    percent,
    period_name,
    settling_text,
    signed_text,
    with_interval,
)
from cbandit.logs.pooling import Pooled, beats
from cbandit.logs.records import Change


def on_best_guess(pooled: Pooled, guess: str) -> str:
    """Name the best guess and, if there is a default policy, say why the default was or was not chosen."""
    if guess == pooled.default:
        allocation = allocation_text(pooled, guess)
        return f"The best guess is {guess}, as no policy that was tried is shown to beat it. {allocation}"
    reason = ""
    if pooled.default and pooled.default not in pooled.supported:
        reason = f", as the log cannot judge {pooled.default}"
    elif pooled.default and beats(pooled, guess, pooled.default):
        reason = f", which is shown to beat {pooled.default}"
    elif pooled.default and beats(pooled, guess, pooled.rival):
        reason = f", which is proven where {pooled.default} is not"
    return f"The best guess is {guess}{reason}."


def against_baseline(pooled: Pooled, guess: str, rows: int) -> list[str]:
    """Compare the best guess with the baseline arm and, under a budget, with treating rows at random."""
    baseline = pooled.baseline
    sentences = []
    if baseline and guess != baseline and pooled.gain(guess, baseline) is not None:
        opening = f"Within {limit_text(pooled)}, and against" if pooled.is_rationed else "Against"
        gain = gain_text(pooled, guess, baseline)
        settling = settling_text(pooled, guess, baseline, rows)
        sentences.append(f"{opening} {arm_name(baseline)} for all, {guess} has {gain}. {settling}".strip())
    if lead := pooled.lead_over_random_targeting(guess):
        sentences.append(
            f"Treating the {percent(pooled.budget)} that it ranks highest, against as many at random, has a gain "
            f"of {with_interval(*lead)}."
        )
    if baseline:
        sentences += [
            f"{arm_name(arm)} does harm. Against {arm_name(baseline)} it has {gain_text(pooled, arm, baseline)}."
            for arm in pooled.harmful[-3:]
        ]
    if pooled.is_rationed and (others := [name for name in pooled.proven_within_budget if name != guess]):
        sentences.append(f"Within the budget, these are shown to beat treating nobody: {abridged(others)}.")
    return sentences


def on_given_up_arms(pooled: Pooled, sign: int) -> list[str]:
    """Give the values of the arms that an adaptive logging policy gave up, which take no part in any comparison."""
    values = pooled.estimator("dr")[["value", "low", "high"]]
    parts = [
        f"{arm_name(arm)} earns {signed_text(values.loc[arm].tolist(), sign)}"
        for arm in pooled.overlap.index[pooled.overlap["fault"] == "given up"]
    ]
    return (
        [f"The log gave up some arms. If their rewards did not change while it ran, {abridged(parts)}."]
        if parts
        else []
    )


def on_candidates(pooled: Pooled, rows: int) -> list[str]:
    """Compare each of the user's candidates with the log, and the best candidate with the second best."""
    supported = [name for name in pooled.supported if name in pooled.families.candidates]
    pairs = [(name, LOGGED) for name in supported] + [(supported[0], name) for name in supported[1:2]]
    sentences = []
    for name, other in pairs:
        gain = pooled.gain(name, other)
        if gain is None or gain["low"] == gain["high"]:
            continue
        if gain["low"] > 0:
            relation = "better than"
        elif gain["high"] < 0:
            relation = "worse than"
        else:
            relation = "not shown to differ from"
        rival = "the logging policy" if other == LOGGED else other
        budget_note = " It is over the budget." if name in pooled.over_budget and other == LOGGED else ""
        sentences.append(
            f"Your candidate {name} is {relation} {rival}, with "
            f"{gain_text(pooled, name, other)}.{budget_note} {settling_text(pooled, name, other, rows)}".strip()
        )
    if unsupported := [name for name in pooled.families.candidates if name not in supported]:
        sentences.append(
            f"The log overlaps these candidates too little to judge them: {abridged(unsupported)}."
        )
    return sentences


def in_latest_rows(pooled: Pooled, guess: str, later: pd.Series[Any]) -> str:
    """State the best guess's gain in the log's latest rows. `later` is its row of the `future` table."""
    cutoff = pooled.logged["past_ends"]
    trained = "" if is_single_arm(guess) else ", and trained only on the earlier ones"
    rival = "the log" if pooled.baseline is None else f"{arm_name(pooled.baseline)} for all"
    gain = with_interval(later["gain"], later["low"], later["high"])
    return f"In the rows after {cutoff}{trained}, {guess} has a gain of {gain} over {rival}."


def on_single_arms(pooled: Pooled, contextual: Container[str], guess: str, rows: int) -> list[str]:
    """Say which single arm is best, and whether personalising beats that arm or the reference policy."""
    on_reference = _against_reference(pooled, contextual, guess, rows)
    best = pooled.best_arm
    if best is None:
        return ["No single arm can be judged in every row.", *on_reference]
    if pooled.is_rationed:
        return []
    is_in_use = best == pooled.favourite and pooled.against(LOGGED)["high"].get(best, 0) >= 0
    is_unbeaten = guess == best or (guess == pooled.default and not beats(pooled, guess, best))
    keep = is_in_use and is_unbeaten
    trained = [name for name in pooled.against(best).index if name in contextual]
    trained.sort(key=lambda name: name != guess)
    return [
        _on_best_arm(pooled, best, keep, rows),
        *_on_personalising(pooled, best, trained, rows),
        *on_reference,
    ]


def _against_reference(pooled: Pooled, contextual: Container[str], guess: str, rows: int) -> list[str]:
    """Compare one personalised policy with the context-free reference, if there is one.

    A policy that is shown to beat the reference is preferred, and after that the best guess.
    """
    reference = pooled.reference
    if reference is None:
        return []
    over_reference = pooled.against(reference)
    trained = [name for name in over_reference.index if name in contextual]
    if not trained:
        return []
    name = min(trained, key=lambda name: (over_reference["low"][name] <= 0, name != guess))
    # The sentence does not claim that personalising pays. The reference still explores, and may lose only because it
    # ranks the arms less well.
    relation = "beats" if over_reference["low"][name] > 0 else "is not shown to beat"
    settling = settling_text(pooled, name, reference, rows) if over_reference["difference"][name] > 0 else ""
    return [
        f"{name} {relation} {reference}, which looks only at the arms on offer, with "
        f"{gain_text(pooled, name, reference)}. {settling}".strip()
    ]


def against_log(pooled: Pooled, better: list[str], proven: list[str], guess: str, rows: int) -> list[str]:
    """Say which policies are shown to beat the logging policy, or else how the best guess compares with it.

    `better` names those policies, and `proven` the ones among them that may win.
    """
    if proven:
        leader = guess if guess in proven else proven[0]
        others = [name for name in better if name not in (leader, RANDOM)]
        sentence = f"{leader} is better than the logging policy, with {gain_text(pooled, leader, LOGGED)}."
        return [sentence, *([f"Also better than it: {abridged(others)}."] if others else [])]
    if better:
        return [
            "No arm and no personalised policy is shown to be better than the logging policy. A mix of the arms "
            f"is ({abridged(better)}), and no mix can earn more than the best arm."
        ]
    subject = "No arm and no trained policy" if pooled.families.candidates else "No policy"
    sentence = f"{subject} is shown to be better than the logging policy."
    if pooled.against(LOGGED)["high"][guess] <= 0:
        return [sentence]
    gain = gain_text(pooled, guess, LOGGED)
    settling = settling_text(pooled, guess, LOGGED, rows)
    return [f"{sentence} Against it, {guess} has {gain}. {settling}".strip()]


def _on_best_arm(pooled: Pooled, best: str, keep: bool, rows: int) -> str:
    """Name the best single arm, and compare it with the second best.

    `keep` says that the logging policy gave this arm to most rows, and that neither the log nor the best guess is
    shown to beat it.
    """
    name = arm_name(best)
    over_arm = pooled.against(best)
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
    if unbeaten := [arm_name(arm) for arm in others if arm not in beaten]:
        rivals = "any of the others" if len(unbeaten) == len(others) > 1 else abridged(unbeaten)
        sentence = f"The best single arm{among} looks to be {name}, but it is not shown to beat {rivals}."
    else:
        sentence = f"The best single arm{among} is {name}."
    if others[0] not in over_arm.index:
        return sentence
    gain = gain_text(pooled, best, others[0])
    p_value = over_arm["p_value"][others[0]]
    settling = settling_text(pooled, best, others[0], rows)
    return (
        f"{sentence} Against {arm_name(others[0])} it has {gain}, with {p_text(p_value)}. {settling}".strip()
    )


def _on_personalising(pooled: Pooled, best: str, trained: list[str], rows: int) -> list[str]:
    """Say whether any of the `trained` personalised policies is shown to beat the best single arm."""
    over_arm = pooled.against(best)
    if better := [name for name in trained if over_arm["low"][name] > 0]:
        return [
            f"Personalising beats that arm. Against it, {better[0]} has {gain_text(pooled, better[0], best)}."
        ]
    if not trained:
        return []
    name = trained[0]
    sentence = "Personalising is not shown to beat that arm."
    attempt = name if name == pooled.default else f"The best attempt, {name},"
    if pooled.acts_as(name) == best or over_arm["low"][name] == over_arm["high"][name] == 0:
        return [f"{sentence} {attempt} gives it to every row."]
    settling = settling_text(pooled, name, best, rows) if over_arm["difference"][name] > 0 else ""
    return [f"{sentence} {attempt} has {gain_text(pooled, name, best)} against it. {settling}".strip()]


def on_change(change: Change, sign: int, is_followed: bool) -> str:
    """Describe a change in the arms' order over time, with the two leaders' values in each period.

    `is_followed` says that the advice goes by the recent rows alone.
    """
    leaders = [period["leader"] for period in change["periods"]]
    sentences = [
        f"The arms' order changed over time ({p_text(change['p_value'])}, corrected for the search)."
    ]
    for period, order in zip(change["periods"], (leaders, leaders[::-1]), strict=True):
        ahead, behind = (f"{arm_name(arm)} at {signed_text(period['values'][arm], sign)}" for arm in order)
        sentences.append(f"In the rows of {period_name(period)}, {ahead} beat {behind}.")
    if not is_followed:
        sentences.append("The other figures are means over the whole log, and may not hold now.")
    return " ".join(sentences)
