"""A job is one environment and one replication, for some policies."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cbandit.agents.kinds import PolicyBase
from cbandit.agents.protocol import ProtocolSpec
from cbandit.core.errors import InputError, RunError
from cbandit.core.own_code import describe_error
from cbandit.problems.base import ProblemSpec
from cbandit.runs.records import JobRecord

if TYPE_CHECKING:
    from cbandit.core.streams import Streams


@dataclass(frozen=True)
class Entry:
    """One policy under one protocol."""

    name: str
    policy: PolicyBase
    protocol: ProtocolSpec
    key: str  # names everything that its results depend on, but for the replication


@dataclass(frozen=True)
class Job:
    environment: ProblemSpec
    entries: tuple[Entry, ...]
    seed: int
    replication: int
    trace: bool
    spare_cores: int = 0  # that no other job needs. They change no number

    @property
    def streams(self) -> Streams:
        from cbandit.core.streams import Streams

        return Streams(self.seed, self.replication)


@dataclass
class Outcome:
    """What a job sends back. Workers write no files."""

    record: JobRecord
    failures: dict[str, str] = field(default_factory=dict)  # by key
    traces: dict[str, bytes] = field(default_factory=dict)  # CSV files, by key

    @contextmanager
    def isolating(self, entry: Entry) -> Iterator[None]:
        """Note a policy's error and go on, so that it does not cost the others their results."""
        try:
            yield
        except (Exception, SystemExit) as error:
            self.failures[entry.key] = (
                f"the policy {entry.name} failed in replication {self.record.replication}{_explain(error)}"
            )


@contextmanager
def policy_errors(name: str) -> Iterator[None]:
    """Outside a run, a policy's own error ends the command with one message."""
    try:
        yield
    except InputError, OSError, MemoryError:
        raise
    except (Exception, SystemExit) as error:
        raise RunError(f"the policy {name} failed{_explain(error)}") from error


def _explain(error: BaseException) -> str:
    if isinstance(error, RunError) and error.__cause__:
        return f", {error}{_explain(error.__cause__)}"
    if isinstance(error, RunError | InputError):
        return f": {str(error).rstrip('.')}."
    return f": {describe_error(error)}."
