"""A run's policy, trained on all its rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cbandit.agents.agent import Agent
from cbandit.agents.batch import TreeSpec
from cbandit.agents.kinds import AlwaysSpec, PolicyBase
from cbandit.agents.presets import PRESETS
from cbandit.agents.tasks import carried_model
from cbandit.agents.training import Trainer
from cbandit.core.arrays import Ints
from cbandit.core.errors import InputError, suggest
from cbandit.core.offers import Catalogue, Rounds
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
from cbandit.problems.log import LogSpec
from cbandit.problems.table.loading import Table
from cbandit.problems.table.long import LongTable
from cbandit.problems.table.settings import LabelledSpec, TableSpec
from cbandit.report.run_findings import run_findings
from cbandit.runs.folder import Run, RunFolder
from cbandit.serving.arms import Terms
from cbandit.serving.definition import draw_up, read_settings
from cbandit.serving.policy import Policy
from cbandit.tables.arms import ArmNames
from cbandit.tables.encoding.items import ItemEncoding
from cbandit.tables.reading.notation import notation_of
from cbandit.tables.reading.sheet import Sheet


class Trainee:
    """A policy of a finished run. Its data is read at once, and it is trained only when asked."""

    def __init__(self, folder: RunFolder, name: str | None, plan: Plan | None = None) -> None:
        """No name means the run's best. `plan` is the run's, if its data may not be in a file."""
        manifest = folder.finished_manifest()
        if manifest.cells[0].values or manifest.cells[0].kind == "copula":
            raise InputError(
                f"{folder.path} is a sweep or a simulation. Training a policy needs one run on a table or a log."
            )
        self._plan = plan = plan or reopen(folder, manifest)
        problem = plan.config.environment
        assert isinstance(problem, LabelledSpec | LogSpec)
        self._source = source = (
            problem.log(plan.cache) if isinstance(problem, LogSpec) else problem.source(plan.cache)
        )
        self.arms, self.budget = source.arms, source.budget if isinstance(source, Log) else None
        self.items, self._listed = _items(source, problem.sheet(plan.cache))
        self.name = name or _best(Run.read(folder, manifest))
        self._spec, self._data_name = self._find(self.name), problem.data_name
        self.encoder = source.encoder.with_notation(notation_of(problem.sheet(plan.cache)))

    def _find(self, name: str) -> PolicyBase:
        policies, arms = self._plan.config.policies, self._source.arms
        if name in policies:
            return policies[name]
        if is_single_arm(name) and (arm := ArmNames(arms).search(arm_of(name))) is not None:
            return AlwaysSpec(arm=arms[arm])
        if isinstance(self._source, Log) and name in self._source.candidates:
            raise InputError(
                f"--policy {name}: a candidate is a column of the log, and has no rule for new rows."
            )
        if name not in PRESETS:
            known = dict.fromkeys([*policies, *PRESETS, *(ALWAYS + arm for arm in arms[:1000])])
            raise InputError(f"--policy {name}: the run has no such policy. {suggest(name, list(known))}")
        return read_settings(name, self._plan.cache)

    def train(self, seed: int | None, tell: Callable[[str], None]) -> Policy:
        """Training draws from the run's seed, so it repeats. `seed` is for the choices after it."""
        plan, source, problem = self._plan, self._source, self._plan.config.environment
        # On a log, those of the first replication, so that a tree is the one that the run printed.
        streams, support = Streams(plan.config.seed, int(isinstance(source, Log))), None
        teacher, rows = self._lessons(streams)
        listed = self._listed
        if isinstance(self._spec, TreeSpec) and isinstance(source, Log):  # it can name only the log's arms
            listed = source.on_offer.catalogue
        terms = Terms(listed.ids, (0.0,) * len(listed))
        if isinstance(source, Log):
            terms = Terms(listed.ids, (*source.costs.tolist(), *terms.costs[len(source.arms) :]), source.sign)
        if isinstance(self._spec, AlwaysSpec) and not (self.budget and self.budget.binds):
            tell(f"Every row gets one arm: {self.name}.")
        if self._spec.learns:
            tell(f"Training {self.name} on all {len(source.contexts):,} rows of {self._data_name}.")
            if isinstance(problem, LogSpec) and problem.support(plan.cache).binds:
                support = problem.support(plan.cache)

        shown = (len(rows), 0) if isinstance(source, Log) else (0, len(rows))
        limits.check_model(self.name, self._spec, problem.outline(plan.cache), plan.cache, *shown)
        blueprint, spec = draw_up(
            self.name,
            self._spec,
            terms,
            self.encoder,
            plan.cache,
            streams,
            support=support,
            budget=self.budget,
            available=source.on_offer.column if isinstance(source, Log) else None,
            items=self.items,
            item_features=listed.features,
        )
        with one_thread(), careful_interrupts(), policy_errors(self.name):
            training = teacher.shown(rows, spec.wants_raw(plan.cache))
            setup = blueprint.setup(plan.cache, streams, training.offers.contexts)
            trainer = Trainer(replace(setup, first=training.offers if listed.items else None))
            if spec.carry == "learned":
                return Policy.assemble(
                    blueprint, self._by_task(trainer.agent(self.name, spec), streams), seed
                )
            return Policy.assemble(blueprint, trainer.agent(self.name, spec, training), seed)

    def _by_task(self, agent: Agent, streams: Streams) -> Agent:
        """Taught each of the table's tasks in turn, and left at the start of a new one."""
        problem, model = self._plan.config.environment, carried_model(agent)
        assert isinstance(problem, TableSpec) and model
        environment = problem.but(T=None).open(self._plan.cache, streams)
        rounds = Rounds.joined(list(environment.chunks))
        for rows in np.split(np.arange(len(rounds)), environment.task_starts):
            agent.update(rounds[rows].revealed())
            model.next_task()
        agent.clock = len(rounds)
        return agent

    def _lessons(self, streams: Streams) -> tuple[Table | LongTable | Split, Ints]:
        """The rows are oldest first where the order counts, and otherwise shuffled."""
        source, problem = self._source, self._plan.config.environment
        if isinstance(source, Log):
            assert isinstance(problem, LogSpec)
            with one_thread():
                split = split_log(
                    source, problem.support(self._plan.cache), problem.n_folds(source.size), streams
                )
            return split, split.single(oldest_first=self._spec.forgets)
        rows = np.arange(len(source.contexts))
        if self._spec.forgets or (isinstance(problem, TableSpec) and not problem.shuffle):
            return source, rows
        return source, streams("rows").permutation(rows)


def _items(source: Table | LongTable | Log, sheet: Sheet) -> tuple[ItemEncoding | None, Catalogue]:
    """How items are read, if the arms are items, and the arms that the policy will have."""
    if isinstance(source, Log):
        return source.on_offer.encoding, source.on_offer.listed or source.on_offer.catalogue
    if isinstance(source, LongTable) and source.catalogue.items:
        return ItemEncoding(
            source.item, source.option_encoder.with_notation(notation_of(sheet))
        ), source.catalogue
    return None, Catalogue(source.arms)


def _best(run: Run) -> str:
    findings = run_findings(run)
    if findings.conclusion.best is None:
        raise InputError(
            f'{run.folder.path} has no policy to recommend. Its verdict: "{" ".join(findings.verdict.split())}" '
            "To use a policy all the same, name it with --policy."
        )
    return findings.conclusion.best
