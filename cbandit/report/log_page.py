"""Defines what the page of a log has that other pages lack: its extra sections, and the glossary at its foot."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from cbandit.core.policy_names import ALWAYS, LOGGED, RANDOM
from cbandit.logs.estimators import LEAST_ROWS
from cbandit.logs.pooling import Pooled
from cbandit.report.findings import Findings, Picture, TextTable
from cbandit.report.opening import columns_tables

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
    "effective rows": f"How many plain rows the weighted ones are worth. An estimate needs {LEAST_ROWS}.",
    "mean weight": "It is near 1 if the propensities are right and the log tries what the policy does.",
    "trained policy": "It is scored only on rows that it was not trained on.",
    "corrected": "The interval is widened for the number of comparisons, so that luck among many is not proof.",
}


@dataclass(frozen=True)
class Section:
    """A part of the page that only some settings call for, with its CSV files."""

    title: str
    note: str
    tables: list[TextTable]
    pictures: list[Picture]
    frames: dict[str, pd.DataFrame]


@dataclass(frozen=True)
class LogFindings(Findings):
    """Findings that also say which tables and pictures belong in the special sections of a log's page."""

    page: str = "log.html"
    who: list[TextTable] = field(default_factory=list)  # those of `tables` that say who gets what
    budgets: list[TextTable] = field(default_factory=list)  # those that say what other budgets would buy
    curves: list[Picture] = field(default_factory=list)  # those of `pictures` that go with the gains
    sections: list[Section] = field(default_factory=list)  # their tables and pictures are among the rest too


def fixed_policies(pooled: Pooled) -> dict[str, str]:
    """Return a line on each policy that the config does not list: the candidates and the built-in baselines."""
    return (
        dict.fromkeys(pooled.families.candidates, "Your own candidate, as its columns or its file give it.")
        | _BASELINES
    )


def glossary(columns: Mapping[str, str]) -> list[TextTable]:
    """Return the tables that explain the terms, and what was done with each column."""
    terms = pd.DataFrame(_TERMS.items(), columns=["term", ""])
    return [
        TextTable("The estimators, and other terms", terms, labels=2, detail=True),
        *columns_tables(columns),
    ]
