"""A job is one environment and one replication, for some policies."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cbandit.config.environment import EnvironmentSpec
from cbandit.config.own_code import describe_error
from cbandit.config.policies import PolicyBase
from cbandit.config.protocol import ProtocolSpec
from cbandit.errors import InputError, RunError
from cbandit.results.records import JobRecord

if TYPE_CHECKING:
    from cbandit.streams import Streams


@dataclass(frozen=True)
class Entry:
    """One policy under one protocol."""

    name: str
    policy: PolicyBase
    protocol: ProtocolSpec
    key: str  # names everything that its results depend on, but for the replication


@dataclass(frozen=True)
class Job:
    environment: EnvironmentSpec
    entries: tuple[Entry, ...]
    seed: int
    replication: int
    trace: bool

    @property
    def streams(self) -> "Streams":
        from cbandit.streams import Streams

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


def _explain(error: BaseException) -> str:
    if isinstance(error, RunError) and error.__cause__:
        return f", {error}{_explain(error.__cause__)}"
    if isinstance(error, RunError | InputError):
        return f": {str(error).rstrip('.')}."
    return f": {describe_error(error)}."
