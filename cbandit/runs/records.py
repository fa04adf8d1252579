"""Defines the JSON files of a run's folder: the manifest, and the results of jobs and tallies.

Every later release must be able to read these. Format 2 is format 1 with suites and tallies, and format 3 adds tuning
replications and `logged` runs. A run is written in the lowest format that can hold it.
"""

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, model_validator

from cbandit.runs.appearance import PlotsSpec
from cbandit.runs.tuning import TuningSpec, tuning_key

Label = str | bool | int | float
"""The value of a swept key, as tables show it."""
FORMAT = 3
"""The newest format that this release reads."""
MOST_CURVES = 500
"""A run with more curves than this (results times replications) is tallied. This many take about 40 MB."""
_FEWEST_TALLIED = 4
"""A run with fewer replications than this is never tallied, since a tally is as large as two jobs."""
ENVIRONMENT = "environment"
"""In a suite, the key of `CellRecord.values` that holds the environment's label."""

_CHECKSUM = re.compile(rb'\{"crc32":(\d+),')


def short_paths(paths: Iterable[str]) -> dict[str, str]:
    """Map each path to its shortest ending, in whole components, that no other path shares."""
    parts = {path: PurePath(path).parts for path in paths}
    endings = Counter(components[start:] for components in parts.values() for start in range(len(components)))
    return {
        path: "/".join(
            next(
                (components[-n:] for n in range(1, len(components)) if endings[components[-n:]] == 1),
                components[-2:],
            )
        )
        for path, components in parts.items()
    }


def short_key(key: str, keys: Iterable[str]) -> str:
    """Return the shortest ending of a dotted key that no other of `keys` shares. It is never just "kind"."""
    parts = key.split(".")
    dotted = [f".{other}" for other in keys]
    for start in reversed(range(len(parts) - (parts[-1] == "kind"))):
        ending = ".".join(parts[start:])
        if sum(other.endswith(f".{ending}") for other in dotted) == 1:
            return ending
    return key


def describe(values: Mapping[str, Label]) -> str:
    """Format swept values as a label, such as "wine, epsilon=0.1"."""
    return ", ".join(f"{v}" if k == ENVIRONMENT else f"{short_key(k, values)}={v}" for k, v in values.items())


class _Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants", defer_build=True)


class CellRecord(_Record):
    """One point of a sweep's grid, or the whole of a run that has no sweep."""

    values: dict[str, Label]  # the value of each swept key
    kind: str  # the kind of its environment
    scope: str = ""  # a sentence on what varies between replications, and so what the intervals cover
    rounds: int  # the number of scored rounds, or of a log's rows
    arms: list[str]
    policies: dict[str, str]  # the key of each policy's results, by its name. Cells may share a key
    columns: dict[str, str] = Field(default_factory=dict)  # as in `Outline`, in a run with no sweep
    labelled: bool = False
    marks: list[str] = Field(default_factory=list)  # oracle baselines, which do not compete
    uniform: list[str] = Field(default_factory=list)  # policies that play at random
    # A hash of the environment, the protocol and the seed. Cells that share it played the same rounds, in any run.
    problem: str = ""

    @property
    def setting(self) -> dict[str, Label]:
        """The swept values that describe the problem, as opposed to a policy."""
        return {key: value for key, value in self.values.items() if not key.startswith("policies")}

    def policy_values(self, policy: str) -> dict[str, Label]:
        """Return the swept values that apply to one policy."""
        prefix = f"policies.{policy}."
        return {
            key: value
            for key, value in self.values.items()
            if prefix.startswith(f"{key}.") or key.startswith(prefix)
        }


class Manifest(_Record):
    """The content of manifest.json: what a run consists of, how far it has got, and its verdict."""

    format: Literal[1, 2, 3] = 1
    status: Literal["running", "failed", "complete"] = "running"
    name: str
    started: str
    versions: dict[str, str]
    seed: int
    replications: int = Field(ge=1)
    looks: list[int] = Field(default_factory=list)  # the number of replications at each verdict so far
    config_sha256: str
    data_sha256: dict[str, str]  # the hash of each data or code file, by its path in config.yaml
    folder: str | None = None  # where the run's folder was when those paths were written
    notes: list[str]
    # The notes about defaults that were adapted to the data.
    adjustments: list[str] = Field(default_factory=list)
    rows_used: list[str] = Field(default_factory=list)  # a sentence on each environment's rows
    descriptions: dict[str, str] = Field(default_factory=dict)  # a line on each policy, by name
    code_sha256: dict[str, str] = Field(default_factory=dict)  # of each policy's own files, by name
    suite: bool = False
    tuning: TuningSpec | None = None  # None if no setting is picked, and before format 3
    tuned: list[str] = Field(default_factory=list)  # the keys that also play tuning replications
    measures: list[str] = Field(default_factory=list)  # simple regret and the user's metrics, by name
    plots: PlotsSpec = Field(default_factory=PlotsSpec)
    caveats: list[str] = Field(default_factory=list)  # warnings on the data, appended to the verdict
    cells: list[CellRecord] = Field(min_length=1)
    failures: dict[str, str] = Field(default_factory=dict)  # the error message of each key that failed
    verdict: str | None = None

    @property
    def look(self) -> int:
        """Which look at the results this is, counting from 1. A single replication gives no verdict, so is no look."""
        return len({*self.looks, self.replications} - {1}) or 1

    @property
    def judged_replications(self) -> int:
        """The number of replications at the last verdict, or 0. Any added since then can be taken back."""
        return max(self.looks, default=0)

    @property
    def is_log(self) -> bool:
        return self.cells[0].kind == "log"

    @property
    def has_regret(self) -> bool:
        """Whether its policies played rounds, as opposed to being evaluated on logs."""
        return self.cells[0].kind not in ("log", "logged")

    @property
    def keys(self) -> list[str]:
        """The distinct keys of the results, in the order of the cells."""
        return list(dict.fromkeys(key for cell in self.cells for key in cell.policies.values()))

    def counts(self, replications: int | None = None) -> dict[str, int]:
        """Return the number of replications that each key plays, the keys of tuning replications included.

        `replications` replaces the run's own number.
        """
        reported = self.replications if replications is None else replications
        counts = dict.fromkeys(self.keys, reported)
        if self.tuning:
            counts |= {tuning_key(key): self.tuning.count(reported) for key in self.tuned if key in counts}
        return counts

    def without_failures(self) -> Manifest:
        """Return a copy whose cells lack the policies that failed. A cell that has no other is left out."""
        cells = []
        for cell in self.cells:
            policies = {name: key for name, key in cell.policies.items() if key not in self.failures}
            if policies:
                cells.append(cell.model_copy(update={"policies": policies}))
        return self.model_copy(update={"cells": cells})

    @property
    def is_tallied(self) -> bool:
        """Whether the run has too many curves to keep each one."""
        curves = len(self.keys) * self.replications
        return curves > MOST_CURVES and self.replications >= _FEWEST_TALLIED and self.has_regret

    def results(self) -> list[tuple[CellRecord, str, str]]:
        """Return the cell, the policy's name and the key for each row of summary.csv.

        A sweep repeats a result in every cell that shares it. A suite lists it once, and gives its cell only the
        values that apply to the environment or to that policy.
        """
        rows, seen = [], set()
        for cell in self.cells:
            for name, key in cell.policies.items():
                if not self.suite:
                    rows.append((cell, name, key))
                    continue
                result = (*cell.setting.values(), key)
                if result not in seen:
                    seen.add(result)
                    values = cell.setting | cell.policy_values(name)
                    rows.append((cell.model_copy(update={"values": values}), name, key))
        return rows

    def text(self) -> str:
        """Return the manifest as JSON."""
        return self.model_dump_json(indent=2) + "\n"


class PolicyRecord(_Record):
    """One policy's results in one replication, and the time that it took."""

    name: str
    seconds: float
    phases: dict[str, float] = Field(default_factory=dict)  # the parts of `seconds`, such as fitting
    results: dict[str, Any]


class _PlayedResults(_Record):
    """The shape that the results of a policy that played rounds must have. It is used only to validate them."""

    rounds: list[int]
    pulls: list[int]
    curves: dict[str, list[StrictFloat]]

    @model_validator(mode="after")
    def _check_curves(self) -> Self:
        lengths = {len(curve) for curve in self.curves.values()}
        if lengths != {len(self.rounds)} or not self.curves.keys() >= {"reward", "regret"}:
            raise ValueError("a curve is missing or cut short")
        return self


class _Checksummed(_Record):
    """A record that is saved with a CRC-32 checksum, so that damage is noticed."""

    def to_bytes(self) -> bytes:
        """Return the record as JSON whose first key is a checksum of all the bytes that follow it."""
        rest = self.model_dump_json().encode().removeprefix(b"{")
        return b'{"crc32":%d,%b' % (zlib.crc32(rest), rest)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Parse what `to_bytes` wrote. Raises ValueError if it is damaged."""
        record = cls.model_validate_json(content)
        checksum = _CHECKSUM.match(content)
        if not checksum:
            record._check_shape()
        elif zlib.crc32(content[checksum.end() :]) != int(checksum[1]):
            raise ValueError("the checksum does not match")
        return record

    def _check_shape(self) -> None:
        """Validate a record that has no checksum. By default such a record counts as damaged."""
        raise ValueError("there is no checksum")


class JobRecord(_Checksummed):
    """The results of one job: one or more policies in one replication."""

    replication: int
    fitted: dict[str, Any] = Field(default_factory=dict)  # what the environment fitted, such as a vine
    policies: dict[str, PolicyRecord]  # by key

    def _check_shape(self) -> None:
        """Check that the results are a log's or are whole curves. The first release wrote jobs without a checksum."""
        for record in self.policies.values():
            if not record.results.keys() >= {"report", "baselines", "log", "contextual"}:
                _PlayedResults.model_validate(record.results)


class TallyRecord(_Checksummed):
    """The saved form of a `runs.tally.Tally`, which replaces the jobs of one policy's first replications."""

    rounds: list[int]
    seconds: list[float]
    totals: dict[str, list[float]]
    sums: dict[str, list[float]]
    squares: dict[str, list[float]]
    pulls: list[int]
    fitted: dict[int, dict[str, Any]]
    phases: dict[str, list[float]] = Field(default_factory=dict)
