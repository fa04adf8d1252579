"""Takes a policy to a list of new rows, and the list's outcomes back to the policy."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cbandit.core.arrays import Ints
from cbandit.core.errors import InputError
from cbandit.core.named_files import sha256
from cbandit.core.offers import NO_ARM, compacted
from cbandit.core.wording import fold, listing
from cbandit.experiment.configs.drafts import Draft
from cbandit.experiment.execution.jobs import policy_errors
from cbandit.experiment.trained import Trainee
from cbandit.problems.data import DataSpec
from cbandit.runs.folder import RunFolder
from cbandit.serving.arms import Terms
from cbandit.serving.batches import NewRows, read_list
from cbandit.serving.definition import Blueprint
from cbandit.serving.frames import availability, available_column, latest_column, with_decisions
from cbandit.serving.item_frames import key_column
from cbandit.serving.options import Menu
from cbandit.serving.policy import Policy
from cbandit.tables.arms import read_budget
from cbandit.tables.columns import find_column
from cbandit.tables.encoding.encoder import Encoder
from cbandit.tables.encoding.items import ItemEncoding, check_ids
from cbandit.tables.outcomes import refuse_rows
from cbandit.tables.reading.formats import read_grid
from cbandit.tables.reading.grid import as_text
from cbandit.tables.reading.sheet import ReadOptions
from cbandit.tables.reading.stored import as_text_or_lists

Tell = Callable[[str], None]


@dataclass(frozen=True)
class ListFile:
    path: Path
    settings: Mapping[str, Any] = field(default_factory=dict)  # environment.read.KEY
    allow_new: Sequence[str] = ()  # columns whose values may all be unfamiliar
    items: Path | None = None  # in place of the policy's own
    available: str | None = None  # the column of each row's arms. By default, as in the policy's log

    def read(
        self, encoder: Encoder, encoding: ItemEncoding | None, tell: Tell, keep_rows: bool = True
    ) -> tuple[NewRows, pd.DataFrame | None]:
        """The rows, and any items."""
        own = {fold(name) for name in encoding.encoder.columns} if encoding and self.items else set()
        options = self._options()
        rows = read_list(
            self.path,
            encoder,
            options,
            [name for name in self.allow_new if fold(name) not in own],
            keep_rows,
        )
        for note in rows.notes:
            tell(note)
        if self.items is None:
            return rows, None
        options = options.for_another_file()
        if encoding is None:
            return rows, read_grid(self.items, options).cells.apply(as_text)
        try:
            items = read_list(
                self.items,
                encoding.encoder,
                options,
                [n for n in self.allow_new if fold(n) in own],
                keep_rows=False,
            )
        except InputError as error:
            raise InputError(f"--items {self.items}: {error}") from None
        for note in items.notes:
            tell(f"{self.items.name}: {note}")
        if encoding.key is None:
            return rows, items.values
        ids = as_text(items.grid.cells[key_column(list(items.grid.cells.columns), encoding)])
        check_ids(ids, f"--items {self.items}")
        return rows, items.values.assign(**{encoding.key: ids})

    def offers(self, rows: NewRows, blueprint: Blueprint, terms: Terms) -> pd.DataFrame:
        """The column of each row's arms, or no column."""
        cells = rows.grid.cells
        name = self.available or available_column(cells, blueprint, terms)
        names = [] if name is None else [find_column(cells, name, "--available")]
        return pd.DataFrame({name: as_text_or_lists(cells[name]) for name in names}, cells.index)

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
    exclude: Sequence[str] = ()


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
        rows, items = new_file.read(policy.blueprint.encoder, policy.blueprint.items, tell)
    else:
        trainee = Trainee(RunFolder(source), request.policy)
        trainee.budget = read_budget(trainee.arms, request.baseline, request.budget, trainee.budget)
        # First, so that a bad file is refused at once.
        rows, items = new_file.read(trainee.encoder, trainee.items, tell)
        policy = trainee.train(seed, tell)
    if request.explore is not None:
        policy.explore = request.explore
    menu = policy.menu(items)
    offered = _on_offer(
        policy, menu, new_file.offers(rows, policy.blueprint, menu.terms), request.exclude, tell
    )
    if (
        menu.own is not None
        and not menu.catalogue.anonymous
        and (new := np.flatnonzero(menu.own == NO_ARM)).size
    ):
        tell(f"Items that are new to the policy: {listing(menu.terms.names[place] for place in new)}.")
    tell(f"Seed {seed}. To repeat this list, give --seed {seed}.")
    with policy_errors(policy.name):
        made = policy.decide_rows(rows.values, menu, offered, request.scores)
    if budget := menu.budget(policy.blueprint):
        treated, limit = (
            (made.arms != budget.baseline).sum(),
            f" The budget is {budget.share:g}." * budget.binds,
        )
        baseline = menu.terms.actions[budget.baseline]
        tell(f"{treated:,} of the {len(made.arms):,} rows get another arm than {baseline!r}.{limit}")
    if np.mean(made.propensities > 0.999) > 0.5:
        tell("Most actions are certain, so their log could not show what others would earn. See --explore.")
    return with_decisions(rows.written, menu.terms, made)


def _on_offer(
    policy: Policy, menu: Menu, column: pd.DataFrame, exclude: Sequence[str], tell: Tell
) -> Ints | None:
    """(n, width): each row's arms, less the excluded ones."""
    name = next(iter(column.columns), None)
    offered = availability(menu.terms, column, name)
    if name is not None:
        tell(f"Each row gets one of the arms in its {name!r}.")
    elif policy.blueprint.available:
        tell(f"The list lacks the policy's column {policy.blueprint.available!r}, so any arm may be given.")
    if not exclude:
        return offered
    barred = []
    for arm in exclude:
        try:
            barred.append(menu.terms.place(arm))
        except InputError as error:
            if policy.blueprint.terms.finder.find(arm) is None:  # or else --items has left it out already
                raise InputError(f"--exclude {arm}: {error}") from None
    if offered is None:
        left = np.setdiff1d(np.arange(len(menu.catalogue)) if menu.usual is None else menu.usual, barred)
        if not len(left):
            raise InputError("--exclude: no arm is left. A decision needs at least one.")
        return np.broadcast_to(left, (len(column), len(left)))
    kept = (offered != NO_ARM) & ~np.isin(offered, barred)
    refuse_rows(
        column[name], ~kept.any(axis=1), "--exclude leaves no arm", "Offer another, or remove the row."
    )
    return compacted(offered, kept)


@dataclass(frozen=True)
class OutcomeColumns:
    reward: str
    action: str | None = None  # by default, those that `recommend` added last
    propensity: str | None = None


def teach(path: Path, log: ListFile, columns: OutcomeColumns, allow_code: bool, tell: Tell) -> Policy:
    """A saved policy, once it has learned a list's outcomes in the order of the rows."""
    with policy_errors(path.name):
        policy = Policy.load(path, "saved", allow_code)
    rows, items = log.read(policy.blueprint.encoder, policy.blueprint.items, tell, keep_rows=False)
    digest = sha256(log.path) if log.path.is_file() or log.path.is_dir() else ""  # a pipe is read only once
    if digest and digest in policy.blueprint.taught:
        raise InputError(f"{path} has already learned from {log.path}, whose outcomes would count twice.")
    action = columns.action or latest_column(rows.written, "action") or "action"
    propensity = columns.propensity or latest_column(rows.written, "propensity")
    offers = log.offers(
        rows, policy.blueprint, policy.blueprint.terms if items is None else policy.menu(items).terms
    )
    outcomes = rows.outcomes(action, columns.reward, propensity).join(offers)
    with policy_errors(policy.name):
        policy.learn_rows(
            rows.values,
            outcomes,
            action,
            columns.reward,
            propensity,
            available=next(iter(offers.columns), None),
            items=items,
        )
    policy.blueprint = replace(policy.blueprint, taught=(*policy.blueprint.taught, digest))
    tell(f"{policy.name} learned from {len(outcomes):,} rows, which makes {policy.rounds:,} in all.")
    return policy
