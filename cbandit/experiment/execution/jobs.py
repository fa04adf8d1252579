"""Defines a job, which is one replication of one environment for some policies, and what a job returns."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cbandit.agents.kinds import PolicyBase
from cbandit.agents.protocol import ProtocolSpec
from cbandit.core.errors import InputError, RunError
from cbandit.core.own_code import describe_error
from cbandit.experiment.configs.metrics import MetricSpec
from cbandit.problems.base import ProblemSpec
from cbandit.runs.records import JobRecord
from cbandit.runs.tuning import reported_key

if TYPE_CHECKING:
    from cbandit.core.streams import Streams

_FIRST_TUNING_STREAM = 10**9  # far beyond the number of any reported replication


@dataclass(frozen=True)
class Entry:
    """One policy of a run, with the protocol that it plays under."""

    name: str
    policy: PolicyBase
    protocol: ProtocolSpec
    key: str  # a hash of everything that its results depend on, except the replication
    setting: str = ""  # its values of swept keys or of its grid, for messages
    environment: str = ""  # its environment's label and swept values, likewise


@dataclass(frozen=True)
class Job:
    """One replication of one environment, for the entries that still lack its results."""

    environment: ProblemSpec
    entries: tuple[Entry, ...]
    seed: int
    replication: int
    trace: bool
    spare_cores: int = 0  # cores that no other job needs. Using them changes no result
    is_tuning: bool = False  # whether this is a tuning replication, which has streams of its own
    metrics: Mapping[str, MetricSpec] = field(default_factory=dict)
    times_apart: bool = False  # see `Config.timings`

    @property
    def streams(self) -> Streams:
        from cbandit.core.streams import Streams

        return Streams(self.seed, self.replication + (_FIRST_TUNING_STREAM if self.is_tuning else 0))


@dataclass
class Outcome:
    """What a job returns. The main process saves it, since workers write no files."""

    record: JobRecord
    failures: dict[str, str] = field(default_factory=dict)  # error messages, by the entry's key
    traces: dict[str, bytes] = field(default_factory=dict)  # CSV files, by the entry's key

    @contextmanager
    def isolating(self, entry: Entry) -> Iterator[None]:
        """Record an error in the block as this policy's failure, and go on, so that the others keep their results."""
        try:
            yield
        except (Exception, SystemExit) as error:
            setting = f" with {entry.setting}" if entry.setting else ""
            environment = f" on {entry.environment}" if entry.environment else ""
            replication = "replication" if reported_key(entry.key) == entry.key else "tuning replication"
            self.failures[entry.key] = (
                f"the policy {entry.name}{setting} failed{environment} in {replication} "
                f"{self.record.replication}{_explain(error)}"
            )


@contextmanager
def policy_errors(name: str) -> Iterator[None]:
    """Turn an error in a policy's code into a RunError that names the policy. This is for use outside a run."""
    try:
        yield
    except InputError, OSError, MemoryError:
        raise
    except (Exception, SystemExit) as error:
        raise RunError(f"the policy {name} failed{_explain(error)}") from error


def _explain(error: BaseException) -> str:
    """Describe an error and its causes, as the end of a sentence that begins "the policy ... failed"."""
    if isinstance(error, RunError) and error.__cause__:
        return f", {error}{_explain(error.__cause__)}"
    if isinstance(error, RunError | InputError):
        return f": {str(error).rstrip('.')}."
    return f": {describe_error(error)}."
