"""From a config to the jobs that it calls for. Everything that can be refused is refused here."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, product

from cbandit.agents.kinds import RandomSpec
from cbandit.core.cache import Cache, fingerprint
from cbandit.core.errors import InputError
from cbandit.core.libraries import versions_behind
from cbandit.core.memory import refuse_beyond_memory
from cbandit.core.named_files import content_key, digests
from cbandit.core.outline import Outline
from cbandit.core.settings import Spec, preload
from cbandit.experiment.configs.config import Config
from cbandit.experiment.configs.drafts import Cell, Draft, resolve
from cbandit.experiment.execution.jobs import Entry, Job
from cbandit.experiment.planning import limits
from cbandit.experiment.planning.descriptions import arm_feature_notes, describe_policy, describe_rounds
from cbandit.experiment.planning.holding import sources_of, turn_to
from cbandit.problems.base import ProblemSpec
from cbandit.problems.simulator.fitted import FittedSpec
from cbandit.problems.sources import source_names
from cbandit.problems.twin.settings import TwinSpec
from cbandit.runs.records import ENVIRONMENT, CellRecord
from cbandit.version import __version__

MOST_ARMS_NAMED = 1000  # beyond this a run keeps no names of arms, and draws no shares of pulls


@dataclass
class _Stage:
    """The distinct entries that meet one environment. They share a job, and so its draws and fits."""

    environment: ProblemSpec
    memory: float
    entries: dict[str, Entry] = field(default_factory=dict)


class Plan:
    def __init__(self, draft: Draft, cache: Cache | None = None, adjustments: Sequence[str] = ()) -> None:
        """`adjustments` say how the draft's defaults were fitted to the data."""
        self.config, cells = resolve(draft)
        self.cache = cache or Cache(self.config.seed)
        self.adjustments = list(adjustments)
        self.digests: dict[str, str] = {}
        self.notes: list[str] = []
        self.caveats: list[str] = []
        self.rows_used: list[str] = []
        self.descriptions: dict[str, str] = {}
        self._stages: dict[str, _Stage] = {}
        by_data: dict[object, list[int]] = defaultdict(list)  # so that each table is read once
        for place, cell in enumerate(cells):
            by_data[sources_of(cell.config.environment)].append(place)
        self._has_many_tables = sum(map(bool, by_data)) > 1
        try:
            records = {place: self._add(cells[place]) for places in by_data.values() for place in places}
            self.cells = [records[place] for place in range(len(cells))]
            refuse_beyond_memory(self.job_memory, "policies: together they", "Run fewer at once.")
            limits.check_results(
                len(self.entries), self.config.replications, max(c.rounds for c in self.cells)
            )
        except InputError as error:
            raise draft.refusal(error) from error
        if self._has_many_tables:
            self.cache.forget_rows()

    @property
    def entries(self) -> dict[str, Entry]:
        return {key: entry for stage in self._stages.values() for key, entry in stage.entries.items()}

    @property
    def job_memory(self) -> float:
        return max(stage.memory for stage in self._stages.values())

    def _content(self, spec: Spec) -> str:
        """Load what a spec needs, and name it by its settings, its files' content and its libraries' versions."""
        preload(spec, self.cache)
        self.digests |= digests(spec, self.cache)
        # Another machine may fit another twin or copula from the same seed, whose results must not be pooled.
        fitted: object = spec.fidelity(self.cache) if isinstance(spec, TwinSpec) else None
        if isinstance(dependence := getattr(spec, "dependence", None), FittedSpec):
            fitted = {
                model: round(value, 3) for model, value in dependence.fit(self.cache).likelihoods.items()
            }
        return fingerprint([content_key(spec, self.cache), fitted, versions_behind(spec)])

    def _add(self, cell: Cell) -> CellRecord:
        try:
            return self._record(cell)
        except InputError as error:
            if not self.config.environments:
                raise
            raise InputError(f"in {cell.values[ENVIRONMENT]}: {error}") from error

    def _note(self, cell: Cell, outline: Outline) -> None:
        """Where there are several tables, each sentence starts with the name of its own."""
        config, about = cell.config, ""
        if self.config.environments:
            about = f"{cell.values[ENVIRONMENT]}: "
        elif self._has_many_tables and (sources := sources_of(config.environment)):
            about = f"{' + '.join(source_names(sources))}: "
        rounds = [] if config.environment.kind == "log" else [describe_rounds(config, outline, self.cache)]
        for said, sentences in (
            (self.notes, [*outline.notes, *arm_feature_notes(config, outline)]),
            (self.caveats, outline.caveats),
            (self.rows_used, rounds),
        ):
            said += [about + line for line in dict.fromkeys(sentences) if about + line not in said]
        for name, policy in config.policies.items():
            self.descriptions.setdefault(name, describe_policy(policy))

    def _record(self, cell: Cell) -> CellRecord:
        config: Config = cell.config
        turn_to(config.environment, self.cache)
        environment = self._content(config.environment)
        outline = config.environment.outline(self.cache)
        memory = limits.environment_memory(config, outline)
        stage = self._stages.setdefault(environment, _Stage(config.environment, memory))
        shared = [__version__, config.seed, config.trace, environment, config.protocol.plain()]
        keys = {
            name: fingerprint([shared, name, self._content(spec)]) for name, spec in config.policies.items()
        }
        for name, key in keys.items():
            if key not in stage.entries:
                stage.memory += limits.check_policy(name, config, outline, self.cache)
                stage.entries[key] = Entry(name, config.policies[name], config.protocol, key)
        self._note(cell, outline)
        return CellRecord(
            values=cell.values,
            kind=config.environment.kind,
            scope=config.environment.scope,
            rounds=outline.rounds - config.protocol.training_rounds(outline.rounds),
            arms=list(outline.arms) if len(outline.arms) <= MOST_ARMS_NAMED else [],
            policies=keys,
            marks=[name for name, policy in config.policies.items() if policy.is_mark],
            uniform=[name for name, policy in config.policies.items() if isinstance(policy, RandomSpec)],
        )

    def jobs(self, done: Container[tuple[str, int]] = ()) -> Iterator[Job]:
        """The jobs for whatever keys and replications are not done. Those on the same table come together."""
        for _, group in groupby(self._stages.values(), lambda stage: sources_of(stage.environment)):
            for replication, stage in product(range(1, self.config.replications + 1), group):
                if missing := tuple(e for key, e in stage.entries.items() if (key, replication) not in done):
                    yield Job(stage.environment, missing, self.config.seed, replication, self.config.trace)
