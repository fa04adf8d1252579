"""Turns a config into jobs. Whatever can be refused before the run starts is refused here."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, product

from cbandit.agents.kinds import RandomSpec
from cbandit.core.cache import Cache, fingerprint
from cbandit.core.errors import InputError
from cbandit.core.libraries import versions_used_by
from cbandit.core.memory import refuse_beyond_memory
from cbandit.core.named_files import content_key, digests
from cbandit.core.outline import Outline
from cbandit.core.settings import Spec, preload
from cbandit.experiment.configs.config import Config
from cbandit.experiment.configs.resolving import Cell, RawConfig, resolve
from cbandit.experiment.execution.jobs import Entry, Job
from cbandit.experiment.planning import limits
from cbandit.experiment.planning.cached_rows import sources_of, switch_rows
from cbandit.experiment.planning.descriptions import arm_feature_notes, describe_policy, describe_rounds
from cbandit.problems.base import ProblemSpec
from cbandit.problems.logged import LoggedSpec
from cbandit.problems.simulator.fitted import FittedSpec
from cbandit.problems.sources import source_names
from cbandit.problems.twin.settings import TwinSpec
from cbandit.regret.scorecard import SIMPLE_REGRET
from cbandit.runs.records import ENVIRONMENT, CellRecord, describe
from cbandit.runs.tuning import TuningSpec, tuning_key
from cbandit.version import __version__

MOST_ARMS_NAMED = 1000  # beyond this a run keeps no names of arms, and draws no shares of pulls


@dataclass
class _Group:
    """The distinct entries that run on one environment. They share a job, and so its random draws and fits."""

    environment: ProblemSpec
    memory: float  # the bytes that one job needs
    entries: dict[str, Entry] = field(default_factory=dict)  # by key


class Plan:
    """A checked config, with the jobs that it needs and the notes on its data.

    Making a plan reads the data and loads the user's code. Each policy in each cell is an `Entry`, whose key is a hash
    of all that its results depend on. So cells share what they have in common, and a resumed run keeps only the
    results that are still valid.
    """

    def __init__(
        self, raw_config: RawConfig, cache: Cache | None = None, adjustments: Sequence[str] = ()
    ) -> None:
        """Check the config. `adjustments` are sentences on how its defaults were adjusted to the data."""
        self.config, cells = resolve(raw_config)
        self.cache = cache or Cache(self.config.seed)
        self.adjustments = list(adjustments)
        self.digests: dict[str, str] = {}  # the SHA-256 of each file of data or code, by its full path
        self.notes: list[str] = []
        self.caveats: list[str] = []
        self.rows_used: list[str] = []
        self.descriptions: dict[str, str] = {}  # of the policies, by name
        self.code_digests: dict[str, str] = {}  # a hash of the files of each policy that has any, by name
        self._groups: dict[tuple[str, int], _Group] = {}  # by the environment's key and the test rounds
        # Cells with the same data are planned together, so that each table is read once.
        by_data: dict[object, list[int]] = defaultdict(list)
        for index, cell in enumerate(cells):
            by_data[sources_of(cell.config.environment)].append(index)
        self._has_many_tables = sum(map(bool, by_data)) > 1
        try:
            records = {index: self._add(cells[index]) for indices in by_data.values() for index in indices}
            self.cells = [records[index] for index in range(len(cells))]
            self.tuned = self._tuned_keys()
            refuse_beyond_memory(self.job_memory, "policies: together they", "Run fewer at once.")
            limits.check_results(
                len(self.entries) + len(self.tuned),
                self.config.replications,
                max(c.rounds for c in self.cells),
            )
        except InputError as error:
            raise raw_config.refusal(error) from error
        if self._has_many_tables:
            self.cache.forget_rows()

    @property
    def entries(self) -> dict[str, Entry]:
        """Every distinct entry of the run, by key."""
        return {key: entry for group in self._groups.values() for key, entry in group.entries.items()}

    @property
    def job_memory(self) -> float:
        """The bytes that the largest job needs."""
        return max(group.memory for group in self._groups.values())

    @property
    def tuning(self) -> TuningSpec:
        """The config's `tuning`, with the default of `pick` filled in."""
        default = "overall" if self.config.is_suite else "per_environment"
        return self.config.tuning.but(pick=self.config.tuning.pick or default)

    @property
    def measures(self) -> list[str]:
        """The names of what is measured of each finished policy: simple regret, and the user's metrics."""
        is_tested = any(entry.protocol.test for entry in self.entries.values())
        return [SIMPLE_REGRET, *self.config.metrics] if is_tested else list(self.config.metrics)

    def _tuned_keys(self) -> list[str]:
        """Return the keys of the entries that also play tuning replications, in the order of the cells.

        In a suite they are those of the policies that have several settings. A sweep's verdict picks among the settings
        of all its policies, so there every policy is tuned if any is.
        """
        if self.cells[0].kind == "logged":  # every setting is evaluated, and none is picked
            return []
        settings: dict[tuple[str, str], set[str]] = defaultdict(set)
        for cell in self.cells:
            for name, key in cell.policies.items():
                settings[describe(cell.setting), name].add(key)
        names = {name for (_, name), keys in settings.items() if len(keys) > 1}
        tunes_all = bool(names) and not self.config.is_suite
        keys = (
            key for cell in self.cells for name, key in cell.policies.items() if tunes_all or name in names
        )
        return list(dict.fromkeys(keys))

    def _load_and_hash(self, spec: Spec) -> str:
        """Load what a spec needs. Returns a hash of its settings, its files' content and its libraries' versions."""
        preload(spec, self.cache)
        self.digests |= digests(spec, self.cache)
        # Another machine may fit a different twin or copula from the same seed. The hash covers the fit, so that
        # results from the two are not pooled.
        played = spec.problem if isinstance(spec, LoggedSpec) else spec
        fitted: object = played.fidelity(self.cache) if isinstance(played, TwinSpec) else None
        dependence = getattr(played, "dependence", None)
        if isinstance(dependence, FittedSpec):
            likelihoods = dependence.fit(self.cache).likelihoods
            fitted = {model: round(value, 3) for model, value in likelihoods.items()}
        return fingerprint([content_key(spec, self.cache), fitted, versions_used_by(spec)])

    def _add(self, cell: Cell) -> CellRecord:
        """Add a cell to the plan. In a suite, an error names the cell's environment."""
        try:
            return self._plan_cell(cell)
        except InputError as error:
            if not self.config.environments:
                raise
            raise InputError(f"in {cell.values[ENVIRONMENT]}: {error}") from error

    def _add_notes(self, cell: Cell, outline: Outline) -> None:
        """Collect a cell's notes, caveats and descriptions, without repeats.

        If the run has several environments or tables, each sentence starts with the name of the one that it is about.
        """
        config = cell.config
        prefix = ""
        if self.config.environments:
            prefix = f"{cell.values[ENVIRONMENT]}: "
        elif self._has_many_tables and (sources := sources_of(config.environment)):
            prefix = f"{' + '.join(source_names(sources))}: "
        rounds = [] if config.environment.kind == "log" else [describe_rounds(config, outline, self.cache)]
        for collected, sentences in (
            (self.notes, [*outline.notes, *arm_feature_notes(config, outline)]),
            (self.caveats, outline.caveats),
            (self.rows_used, rounds),
        ):
            collected += [
                prefix + line for line in dict.fromkeys(sentences) if prefix + line not in collected
            ]
        for name, policy in config.policies.items():
            self.descriptions.setdefault(name, describe_policy(policy))
            if files := digests(policy, self.cache):
                self.code_digests.setdefault(name, fingerprint(list(files.values())))

    def _plan_cell(self, cell: Cell) -> CellRecord:
        """Check a cell, and add its new entries to its environment's group. Returns its record for the manifest."""
        config: Config = cell.config
        switch_rows(config.environment, self.cache)
        config = config.but(environment=config.environment.reserving(config.protocol.test, self.cache))
        cell = replace(cell, config=config)
        environment_key = self._load_and_hash(config.environment)
        outline = config.environment.outline(self.cache)
        memory = limits.environment_memory(config, outline) + limits.check_logging(
            config, outline, self.cache
        )
        group = self._groups.setdefault(
            (environment_key, config.protocol.test), _Group(config.environment, memory)
        )
        shared = [__version__, config.seed, config.trace, environment_key, config.protocol.plain()]
        shared += [
            config.timings,
            {name: self._load_and_hash(metric) for name, metric in config.metrics.items()},
        ]
        keys = {
            name: fingerprint([shared, name, self._load_and_hash(spec)])
            for name, spec in config.policies.items()
        }
        record = CellRecord(
            values=cell.values,
            kind=config.environment.kind,
            scope=config.environment.scope,
            rounds=outline.rounds - config.protocol.training_rounds(outline.rounds),
            arms=list(outline.arms) if len(outline.arms) <= MOST_ARMS_NAMED else [],
            policies=keys,
            columns={} if cell.values else outline.columns,
            labelled=outline.labelled,
            marks=[name for name, policy in config.policies.items() if policy.is_oracle],
            uniform=[name for name, policy in config.policies.items() if isinstance(policy, RandomSpec)],
            problem=fingerprint([__version__, config.seed, environment_key, config.protocol.plain()]),
        )
        for name, key in keys.items():
            if key not in group.entries:
                group.memory += limits.check_policy(name, config, outline, self.cache)
                where = describe(record.policy_values(name)), describe(record.setting)
                group.entries[key] = Entry(name, config.policies[name], config.protocol, key, *where)
        self._add_notes(cell, outline)
        return record

    def jobs(self, done: Container[tuple[str, int]] = ()) -> Iterator[Job]:
        """Yield the jobs for every (key, replication) that is not in `done`. Jobs on the same data come together."""
        config = self.config
        tuned = set(self.tuned)
        for _, on_same_data in groupby(self._groups.values(), lambda group: sources_of(group.environment)):
            groups = list(on_same_data)
            for replication, group in product(range(1, config.replications + 1), groups):
                entries = group.entries.values()
                if missing := tuple(entry for entry in entries if (entry.key, replication) not in done):
                    yield Job(
                        group.environment,
                        missing,
                        config.seed,
                        replication,
                        config.trace,
                        metrics=config.metrics,
                        times_apart=config.timings == "apart",
                    )
            for group in groups:
                tuning = [replace(e, key=tuning_key(key)) for key, e in group.entries.items() if key in tuned]
                for replication in range(1, config.tuning.count(config.replications) + 1 if tuning else 1):
                    if missing := tuple(entry for entry in tuning if (entry.key, replication) not in done):
                        yield Job(group.environment, missing, config.seed, replication, False, is_tuning=True)
