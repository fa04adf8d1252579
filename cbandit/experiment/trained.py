"""Trains a policy of a finished run on all the run's rows, to recommend actions or to be saved."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from cbandit.agents.agent import Agent
from cbandit.agents.kinds import AlwaysSpec, PolicyBase
from cbandit.agents.presets import PRESETS
from cbandit.agents.training import Trainer
from cbandit.core.arrays import Ints
from cbandit.core.conclusion import Conclusion
from cbandit.core.errors import InputError, alert, note, suggest
from cbandit.core.offers import Catalogue, Logged, Rounds
from cbandit.core.policy_names import ALWAYS, arm_of, is_single_arm
from cbandit.core.streams import Streams
from cbandit.experiment.execution.interrupts import careful_interrupts
from cbandit.experiment.execution.jobs import policy_errors
from cbandit.experiment.execution.worker import one_thread
from cbandit.experiment.planning import limits
from cbandit.experiment.planning.plan import Plan
from cbandit.experiment.runner import reopen
from cbandit.logs.reading.log import Log
from cbandit.logs.splitting import Split, split_log
from cbandit.problems.decisions import DecisionsSpec
from cbandit.problems.log import LogSpec
from cbandit.problems.table.loading import Table
from cbandit.problems.table.long import LongTable
from cbandit.problems.table.settings import LabelledSpec, TableSpec
from cbandit.problems.twin.settings import TwinSpec
from cbandit.report.run_findings import run_findings
from cbandit.runs.folder import Run, RunFolder
from cbandit.serving.arms import Arms, spellings_of
from cbandit.serving.cursor import Cursor
from cbandit.serving.definition import define, read_settings
from cbandit.serving.file import PolicyParts
from cbandit.serving.history import History, Review, file_bounds, fingerprints
from cbandit.serving.policy import Policy, policy_from
from cbandit.tables.arms import Action, ArmNames
from cbandit.tables.columns import find_column
from cbandit.tables.encoding.items import ItemEncoding
from cbandit.tables.reading.notation import notation_of
from cbandit.tables.reading.sheet import Sheet


class RunPolicy:
    """A policy of a finished run on a table or a log. The data is read at once, and `train` fits the policy."""

    def __init__(self, folder: RunFolder, name: str | None, plan: Plan | None = None) -> None:
        """Find the policy called `name`, or with None the run's best.

        Give the run's `plan` if its data may be a data frame, which cannot be read again from a file.
        """
        manifest = folder.finished_manifest()
        if manifest.cells[0].values or manifest.cells[0].kind in ("copula", "logged"):
            raise InputError(
                f"{folder.path} is a sweep or a simulation. Training a policy needs one run on a table or a log."
            )
        plan = plan or reopen(folder, manifest)
        self._plan = plan
        problem = plan.config.environment
        if isinstance(problem, TwinSpec) and problem.action is not None:
            problem = problem.as_log()  # a policy for use learns from the real rows, and not from the twin's
        assert isinstance(problem, LabelledSpec | LogSpec)
        self._problem = problem
        source = problem.log(plan.cache) if isinstance(problem, LogSpec) else problem.source(plan.cache)
        self._source = source
        self._sheet = problem.sheet(plan.cache)
        self.arms = source.arms
        self.budget = source.budget if isinstance(source, Log) else None
        self.items, self._catalogue = _items_and_catalogue(source, self._sheet)
        conclusion = (
            run_findings(Run.read(folder, manifest)).conclusion if manifest.is_log or not name else None
        )
        self.name = name or _best_policy(folder, conclusion)
        self._since = conclusion.since if conclusion else None  # the advice may follow the recent rows
        self._spec = self._find_spec(self.name)
        self._data_name = problem.data_name
        self._run_name = folder.path.resolve().name
        self.encoder = source.encoder.with_notation(notation_of(self._sheet))

    def _find_spec(self, name: str) -> PolicyBase:
        """Return the settings that a name stands for: one of the run's policies, `always:ARM`, or a preset."""
        policies = self._plan.config.policies
        arms = self._source.arms
        if name in policies:
            return policies[name]
        if is_single_arm(name) and (arm := ArmNames(arms).search(arm_of(name))) is not None:
            return AlwaysSpec(arm=arms[arm])
        if isinstance(self._source, Log) and name in self._source.candidates:
            raise InputError(
                f"--policy {name}: a candidate is a column of the log or a saved policy, and cannot be trained."
            )
        if name not in PRESETS:
            known = dict.fromkeys([*policies, *PRESETS, *(ALWAYS + arm for arm in arms[:1000])])
            raise InputError(f"--policy {name}: the run has no such policy. {suggest(name, list(known))}")
        return read_settings(name, self._plan.cache)

    def train(self, seed: int | None) -> Policy:
        """Train the policy on all the rows.

        Training draws from the run's seed, so it is repeatable. `seed` is for the trained policy's choices.
        """
        plan = self._plan
        source = self._source
        problem = self._problem
        is_log = isinstance(source, Log)
        # A log uses the first replication's streams, so that a tree is the one that the run printed.
        streams = Streams(plan.config.seed, 1 if is_log else 0)
        data, rows = self._training_rows(streams)
        catalogue = self._catalogue
        if self._spec.is_tree and isinstance(source, Log):
            catalogue = source.on_offer.catalogue

        support = None
        if isinstance(self._spec, AlwaysSpec) and not (self.budget and self.budget.binds):
            note(f"Every row gets one arm: {self.name}.")
        if self._spec.learns:
            extent = f"all {len(source.contexts):,} rows"
            if self._since is not None and isinstance(source, Log) and source.times:
                extent = f"the rows from {source.times.label(self._since)} on"
            note(f"Training {self.name} on {extent} of {self._data_name}.")
            if isinstance(problem, LogSpec) and problem.support(plan.cache).binds:
                support = problem.support(plan.cache)
        # A row of a log shows one arm's reward, and a row of a table shows every arm's.
        single_rewards = len(rows) if is_log else 0
        full_rounds = 0 if is_log else len(rows)
        outline = problem.outline(plan.cache)
        limits.check_model(self.name, self._spec, outline, plan.cache, single_rewards, full_rounds)
        times = source.times if isinstance(source, Log) else None
        definition, spec = define(
            self.name,
            self._spec,
            self._arms(catalogue),
            self.encoder,
            plan.cache,
            streams,
            support=support,
            budget=self.budget,
            available=source.on_offer.column if isinstance(source, Log) else None,
            weight=getattr(problem, "weight", None),
            outcome_weights=source.outcome_weights if isinstance(source, Log) else {},
            items=self.items,
            item_features=catalogue.features,
            source=f"{self._data_name}, in the run {self._run_name}",
            time=times and times.column,
            calendar=not times or times.calendar,
            unused_columns=tuple(
                name for name in self._sheet.frame.columns if name not in self.encoder.columns
            ),
            takes_seen_columns=not getattr(problem, "features", ()),
        )
        with one_thread(), careful_interrupts(), policy_errors(self.name):
            training = data.training_data(rows, spec.wants_raw(plan.cache))
            if isinstance(data, Split) and isinstance(training, Logged):
                # Rows with unknown times are one period, within which nothing is forgotten.
                training = replace(training, times=np.full(len(rows), np.nan))
                if times and not getattr(problem, "whole_log", False):
                    training = replace(training, times=times.values[data.rows[rows]])
            setup = definition.setup(plan.cache, streams, training.offers.contexts)
            trainer = Trainer(replace(setup, first=training.offers if catalogue.items else None))
            if spec.carry == "learned":
                agent = self._train_by_task(trainer.agent(self.name, spec), streams)
            else:
                agent = trainer.agent(self.name, spec, training)
        if agent.kept_share is not None and agent.kept_share < 1:
            alert(
                f"The arms' effects changed during the log, so {self.name} has gone by its later rows, and keeps "
                f"{agent.kept_share:.0%} of the rows' weight. The run's estimates are for one that forgets nothing."
            )
        return policy_from(PolicyParts(definition, spec, agent, self._history(len(rows), data)), seed)

    def _arms(self, catalogue: Catalogue) -> Arms:
        """Return the policy's arms, with a log's costs. Each action keeps the type that it has in the data."""
        source = self._source
        problem = self._problem
        names = catalogue.ids
        column = (
            getattr(problem, "action", None)
            or getattr(problem, "item", None)
            or getattr(problem, "target", None)
        )
        actions: tuple[Action, ...] = names
        if column:
            actions = self._sheet.actions(find_column(self._sheet.frame, column, "environment"), names)
        arms = Arms(actions, (0.0,) * len(names), spellings=spellings_of(actions, names))
        if not isinstance(source, Log):
            return arms
        costs = source.costs
        fixed = (*costs.fixed.tolist(), *arms.costs[len(costs.fixed) :])
        return replace(
            arms, costs=fixed, sign=source.sign, cost_columns=costs.columns, cost_weight=costs.weight
        )

    def _history(self, rows_learned: int, data: Table | LongTable | Split) -> History:
        """Return the record of what the policy was trained on.

        A log is recorded as one batch, and so is each of its files, so that an update can recognise a repeat.
        """
        source = self._source
        history = History()
        if not isinstance(source, Log):
            history.add_rewards(float(source.rewards.min()), float(source.rewards.max()), source.rewards.size)
            return history
        if isinstance(database := self._problem.data, DecisionsSpec):
            history.cursors[database.id] = Cursor(*database.cursor)
        history.rows_per_weight = rows_learned / (
            data.sample.rows if isinstance(data, Split) else source.size
        )
        earned = source.sign * float(np.average(source.rewards, weights=source.counts))
        history.add_update(self._data_name, source.outcomes, Review(earned))
        row_hashes = fingerprints(
            self.encoder, source.frame, source.arms, source.actions, source.outcomes, source.counts
        )
        for start, stop in [(0, len(row_hashes)), *pairwise(file_bounds(self._sheet, source.frame))]:
            counts = None if source.counts is None else source.counts[start:stop]
            history.add_batch(row_hashes[start:stop], counts)
        return history

    def _train_by_task(self, agent: Agent, streams: Streams) -> Agent:
        """Train the agent on each of the table's tasks in turn, and leave it at the start of a new task."""
        problem = self._problem
        assert isinstance(problem, TableSpec)
        environment = problem.but(T=None).open(self._plan.cache, streams)
        rounds = Rounds.joined(list(environment.chunks))
        for rows in np.split(np.arange(len(rounds)), environment.task_starts):
            agent.update(rounds[rows].revealed())
            agent.next_task()
        agent.clock = len(rounds)
        return agent

    def _training_rows(self, streams: Streams) -> tuple[Table | LongTable | Split, Ints]:
        """Return the data, and the indices of its rows in the order to train on them.

        The rows are shuffled, unless the policy forgets old rows or the table is played in the file's order.
        """
        source = self._source
        problem = self._problem
        if isinstance(source, Log):
            assert isinstance(problem, LogSpec)
            with one_thread():
                split = split_log(
                    source, problem.support(self._plan.cache), problem.n_folds(source.size), streams
                )
            if self._since is not None:
                split = split.since(self._since)
            return split, split.decisions(oldest_first=self._spec.forgets)
        rows = np.arange(len(source.contexts))
        if self._spec.forgets or (isinstance(problem, TableSpec) and not problem.shuffle):
            return source, rows
        return source, streams("rows").permutation(rows)


def _items_and_catalogue(
    source: Table | LongTable | Log, sheet: Sheet
) -> tuple[ItemEncoding | None, Catalogue]:
    """Return how items' features are encoded, or None for fixed arms, and the catalogue of the policy's arms."""
    if isinstance(source, Log):
        return source.on_offer.encoding, source.on_offer.listed or source.on_offer.catalogue
    if isinstance(source, LongTable) and source.catalogue.items:
        option_encoder = source.option_encoder.with_notation(notation_of(sheet))
        return ItemEncoding(source.item, option_encoder), source.catalogue
    return None, Catalogue(source.arms)


def _best_policy(folder: RunFolder, conclusion: Conclusion | None) -> str:
    """Return the name of the policy that the run's verdict recommends. Raises InputError if there is none."""
    assert conclusion
    if conclusion.best is None:
        raise InputError(
            f'{folder.path} has no policy to recommend. Its verdict: "{" ".join(conclusion.verdict.split())}" '
            "To use a policy all the same, name it with --policy."
        )
    return conclusion.best
