"""From a config to the jobs that it calls for. Everything that can be refused is refused here."""

import json
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from cbandit.core.cache import Cache, fingerprint
from cbandit.core.errors import InputError
from cbandit.core.memory import refuse_beyond_memory
from cbandit.core.named_files import content_key, digests
from cbandit.core.settings import Spec
from cbandit.experiment import limits
from cbandit.experiment.config import Config
from cbandit.experiment.drafts import Cell, Draft, resolve
from cbandit.experiment.jobs import Entry, Job
from cbandit.problems.base import ProblemSpec
from cbandit.problems.twin.settings import TwinSpec
from cbandit.runs.records import CellRecord, Label
from cbandit.version import __version__


@dataclass
class _Stage:
    """The distinct entries that meet one environment. They share a job, and so its draws and fits."""

    environment: ProblemSpec
    memory: float
    entries: dict[str, Entry] = field(default_factory=dict)


class Plan:
    def __init__(self, draft: Draft, cache: Cache | None = None) -> None:
        self.config, cells = resolve(draft)
        self.cache = cache or Cache(self.config.seed)
        self.digests: dict[str, str] = {}
        self.cells: list[CellRecord] = []
        self.notes: list[str] = []
        self.caveats: list[str] = []
        self._stages: dict[str, _Stage] = {}
        try:
            for cell in cells:
                self._add(cell)
            refuse_beyond_memory(self.job_memory, "policies: together they", "Run fewer at once.")
            limits.check_results(
                len(self.entries) * self.config.replications, max(c.rounds for c in self.cells)
            )
        except InputError as error:
            raise draft.refusal(error) from error

    @property
    def entries(self) -> dict[str, Entry]:
        return {key: entry for stage in self._stages.values() for key, entry in stage.entries.items()}

    @property
    def job_memory(self) -> float:
        return max(stage.memory for stage in self._stages.values())

    def _content(self, spec: Spec) -> str:
        """Load what a spec needs, and name it by its settings and the content of its files."""
        parts = [part for part in spec.walk() if isinstance(part, Spec)]
        for part in parts:
            part.preload(self.cache)
        self.digests |= digests(spec, self.cache)
        # Other libraries may fit another twin from the same seed, and its results must not join the first's.
        fitted = spec.fidelity(self.cache) if isinstance(spec, TwinSpec) else None
        return fingerprint([content_key(spec, self.cache), fitted])

    def _add(self, cell: Cell) -> None:
        config: Config = cell.config
        environment = self._content(config.environment)
        outline = config.environment.outline(self.cache)
        self.notes += [note for note in outline.notes if note not in self.notes]
        self.caveats += [caveat for caveat in outline.caveats if caveat not in self.caveats]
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
        self.cells.append(
            CellRecord(
                values={key: _label(value, self.config.sweep[key]) for key, value in cell.values.items()},
                kind=config.environment.kind,
                scope=config.environment.scope,
                rounds=outline.rounds - config.protocol.training_rounds(outline.rounds),
                arms=list(outline.arms),
                policies=keys,
                marks=[name for name, policy in config.policies.items() if policy.is_mark],
            )
        )

    def jobs(self, done: Container[tuple[str, int]] = ()) -> Iterator[Job]:
        """The jobs for whatever keys and replications are not done."""
        for replication in range(1, self.config.replications + 1):
            for stage in self._stages.values():
                if missing := tuple(e for key, e in stage.entries.items() if (key, replication) not in done):
                    yield Job(stage.environment, missing, self.config.seed, replication, self.config.trace)


def _label(value: object, values: list[object]) -> Label:
    """A swept value as a table shows it. A file goes by its name, if that tells it from the others."""
    if isinstance(value, str) and Path(value).is_absolute():
        name = Path(value).name
        return name if sum(Path(str(other)).name == name for other in values) == 1 else value
    return value if isinstance(value, Label) else json.dumps(value, ensure_ascii=False).replace('"', "")
