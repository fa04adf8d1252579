"""Takes a policy to a list of new rows, and the list's outcomes back to the policy."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cbandit.core.errors import InputError
from cbandit.core.named_files import sha256
from cbandit.experiment.drafts import Draft
from cbandit.experiment.jobs import policy_errors
from cbandit.experiment.trained import Trainee
from cbandit.lists.reading import NewRows, read_list
from cbandit.policies.frames import latest_column, with_decisions
from cbandit.policies.policy import Policy
from cbandit.policies.terms import read_budget
from cbandit.problems.data import DataSpec
from cbandit.runs.folder import RunFolder
from cbandit.tables.encoding import Encoder
from cbandit.tables.reading import ReadOptions

Tell = Callable[[str], None]


@dataclass(frozen=True)
class ListFile:
    path: Path
    settings: Mapping[str, Any] = field(default_factory=dict)  # environment.read.KEY
    allow_new: Sequence[str] = ()  # columns whose values may all be unfamiliar

    def read(self, encoder: Encoder, tell: Tell) -> NewRows:
        rows = read_list(self.path, encoder, self._options(), self.allow_new)
        for note in rows.notes:
            tell(note)
        return rows

    def _options(self) -> ReadOptions:
        if odd := [key for key in self.settings if not key.startswith("environment.read")]:
            raise InputError(f"--set {odd[0]}: here only the keys under environment.read can be set.")
        table = {"kind": "table", "data": str(self.path.absolute()), "target": "-"}
        new = Draft({"environment": table}, source="").changed(self.settings).validate().environment
        assert isinstance(new, DataSpec)
        return new.read.build()


@dataclass(frozen=True)
class Request:
    policy: str | None = None  # the run's best
    explore: float | None = None  # the share of rows that get an arm at random. By default the policy's own
    seed: int | None = None  # a fresh one: lists that share their draws would have false propensities
    scores: bool = False
    allow_code: bool = False
    baseline: str | None = None  # by default the run's or the saved policy's, as is the budget
    budget: float | None = None


def recommend(source: Path, new_file: ListFile, request: Request, tell: Tell) -> pd.DataFrame:
    """The new file's cells as written, with an action and its probability. `source` is a run or a saved policy."""
    seed = secrets.randbelow(10**12) if request.seed is None else request.seed
    if source.is_file():
        if request.policy is not None:
            raise InputError(
                f"--policy {request.policy}: {source} is one policy. That option picks among a run's."
            )
        with policy_errors(source.name):
            policy = Policy.load(source, seed, request.allow_code)
        policy.set_budget(request.budget, request.baseline)
        rows = new_file.read(policy.blueprint.encoder, tell)
    else:
        trainee = Trainee(RunFolder(source), request.policy)
        trainee.budget = read_budget(trainee.arms, request.baseline, request.budget, trainee.budget)
        rows = new_file.read(trainee.encoder, tell)  # first, so that a bad file is refused at once
        policy = trainee.train(seed, tell)
    if request.explore is not None:
        policy.explore = request.explore
    tell(f"Seed {seed}. To repeat this list, give --seed {seed}.")
    with policy_errors(policy.name):
        made = policy.decide_rows(rows.values, None, request.scores)
    if budget := policy.blueprint.budget:
        treated, limit = (
            (made.arms != budget.baseline).sum(),
            f" The budget is {budget.share:g}." * budget.binds,
        )
        baseline = policy.arms[budget.baseline]
        tell(f"{treated:,} of the {len(made.arms):,} rows get another arm than {baseline!r}.{limit}")
    if np.mean(made.propensities > 0.999) > 0.5:
        tell("Most actions are certain, so their log could not show what others would earn. See --explore.")
    return with_decisions(rows.written, policy.blueprint.terms, made)


@dataclass(frozen=True)
class OutcomeColumns:
    reward: str
    action: str | None = None  # by default, those that `recommend` added last
    propensity: str | None = None


def teach(path: Path, log: ListFile, columns: OutcomeColumns, allow_code: bool, tell: Tell) -> Policy:
    """A saved policy, once it has learned a list's outcomes in the order of the rows."""
    with policy_errors(path.name):
        policy = Policy.load(path, "saved", allow_code)
    rows = log.read(policy.blueprint.encoder, tell)
    digest = sha256(log.path) if log.path.is_file() else ""
    if digest and digest in policy.blueprint.taught:
        raise InputError(f"{path} has already learned from {log.path}, whose outcomes would count twice.")
    action = columns.action or latest_column(rows.written, "action") or "action"
    propensity = columns.propensity or latest_column(rows.written, "propensity")
    outcomes = rows.outcomes(action, columns.reward, propensity)
    with policy_errors(policy.name):
        policy.learn_rows(rows.values, outcomes, action, columns.reward, propensity)
    policy.blueprint = replace(policy.blueprint, taught=(*policy.blueprint.taught, digest))
    tell(f"{policy.name} learned from {len(outcomes):,} rows, which makes {policy.rounds:,} in all.")
    return policy
