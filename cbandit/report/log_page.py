"""The top of a log's page, for whoever decides, and the glossary at its foot."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from cbandit.logs.comparisons import ALWAYS, LOGGED, RANDOM
from cbandit.logs.phrases import arm_name, gives, outlook, percent, with_interval
from cbandit.logs.pooling import Pooled
from cbandit.logs.verdict import beats
from cbandit.report.findings import Findings, Picture, TextTable

_BASELINES = {
    LOGGED: "What was really done: the policy that wrote the log.",
    RANDOM: "Any arm on offer, with equal probability.",
    ALWAYS + "ARM": "That arm in every row.",
}
_TERMS = {
    "dr": "Doubly robust, and the headline: a model of the reward, corrected by the rows in which the log did "
    "what the policy would.",
    "dr_shrunk": "The same, with the heaviest rows damped. It is steadier, and a little biased.",
    "snips": "The mean reward where the log did what the policy would, with more weight on unlikely actions.",
    "ips": "The same rows and weights, divided by the number of all rows. It is unbiased, and noisy.",
    "dm": "The model of the reward alone. It is as biased as the model.",
    "replay": "What the policy earns as it learns from nothing, in the rows where it chose as the log did.",
    "effective rows": "How many plain rows the weighted ones are worth. An estimate needs 30.",
    "mean weight": "It is near 1 if the propensities are right and the log tries what the policy does.",
    "trained policy": "It is scored only on rows that it was not trained on.",
    "corrected": "The interval is widened for the number of comparisons, so that luck among many is not proof.",
}


class Gain(NamedTuple):
    figure: str  # with its interval
    over: str
    standing: str  # what is proven of it


@dataclass(frozen=True)
class LogFindings(Findings):
    page: str = "log.html"
    advice: list[str] = field(default_factory=list)
    gains: list[Gain] = field(default_factory=list)
    who: list[TextTable] = field(default_factory=list)  # those of `tables` that say who gets what
    curves: list[Picture] = field(default_factory=list)  # those of `pictures` that go with the gains
    doubts: list[str] = field(default_factory=list)  # what cannot be trusted


def advice(pooled: Pooled, winner: str | None) -> list[str]:
    own = [name for name in pooled.families.candidates if name not in pooled.over_budget]
    if better := [name for name in pooled.supported if name in own and beats(pooled, name, winner or LOGGED)]:
        return [f"Use your candidate {better[0]}.", f"It is shown to beat {winner or 'what was done'}."]
    if winner is None:
        return ["Keep to what you do now.", "This log gives no ground for a change."]
    one_arm = winner.startswith(ALWAYS)
    what = f"give {arm_name(winner)} to every row" if one_arm else f"use the policy {winner}"
    within = f" That is within the budget of {percent(pooled.budget)}." * (pooled.budget < 1)
    how = f"{'' if one_arm else gives(pooled, winner)}{within} The command cbandit recommend writes the list.".strip()
    rival = pooled.baseline if LOGGED in pooled.over_budget and pooled.baseline else LOGGED
    if beats(pooled, winner, rival):
        return [f"{what[0].upper()}{what[1:]}.", how]
    name = "what was done" if rival == LOGGED else "doing nothing"
    return [f"The best guess is to {what}. It is not shown to beat {name}.", how]


def gains(pooled: Pooled, winner: str | None, measure: str, rows: int) -> list[Gain]:
    """The winner's, over the log, the baseline and the best single arm, and the candidates' over the log."""
    found = []
    others = {LOGGED: "what was done"} | {
        arm: f"{arm_name(arm)} for all"
        for arm in (pooled.best_arm, pooled.baseline)
        if arm and arm not in pooled.over_budget
    }
    if pooled.reference:
        others[pooled.reference] = pooled.reference
    if pooled.budget < 1 and LOGGED in pooled.over_budget and len(others) > 1:
        del others[LOGGED]
    pairs = [(winner, other) for other in others if winner and winner != other]
    for policy, other in [*pairs, *((name, LOGGED) for name in pooled.families.candidates)]:
        if (gain := pooled.gain(policy, other)) is not None:
            standing = "Shown to be a gain." if gain["low"] > 0 else "Shown to be a loss."
            if gain["low"] <= 0 <= gain["high"]:
                standing = f"Not proven. {outlook(pooled, policy, other, rows)}"
            over = f"{policy} against {others.get(other, 'what was done')}, in {measure} for each row"
            found.append(Gain(with_interval(*gain.iloc[:3]), over, standing))
    return found


def fixed_policies(pooled: Pooled) -> dict[str, str]:
    """A line on each policy that the config does not list."""
    return (
        dict.fromkeys(pooled.families.candidates, "Your own candidate, as its columns give it.") | _BASELINES
    )


def glossary(columns: Mapping[str, str]) -> list[TextTable]:
    tables = {
        "The estimators, and other terms": ("term", _TERMS),
        "What was done with each column": ("column", columns),
    }
    return [
        TextTable(title, pd.DataFrame(lines.items(), columns=[name, ""]), labels=2, detail=True)
        for title, (name, lines) in tables.items()
        if lines
    ]
