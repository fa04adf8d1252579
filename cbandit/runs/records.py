"""The format of a run's folder: its manifest, and what a job leaves. Every later release must read these.

Format 2 is format 1 with suites and tallies. A run that has neither is still written as format 1.
"""

import re
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, model_validator

from cbandit.runs.appearance import PlotsSpec

Label = str | bool | int | float
FORMAT = 2
MOST_CURVES = 500  # some 40 MB
_FEWEST_TALLIED = 4  # a tally is the size of two jobs
ENVIRONMENT = "environment"
"""The key, among a cell's values, of its label in a suite."""

_CHECKSUM = re.compile(rb'\{"crc32":(\d+),')


def short_paths(paths: Iterable[str]) -> dict[str, str]:
    """For each path, the fewest last parts that tell it from the others."""
    parts = {path: PurePath(path).parts for path in paths}
    endings = Counter(each[start:] for each in parts.values() for start in range(len(each)))
    return {
        path: "/".join(next((each[-n:] for n in range(1, len(each)) if endings[each[-n:]] == 1), each[-2:]))
        for path, each in parts.items()
    }


class _Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants", defer_build=True)


class CellRecord(_Record):
    """One point of a sweep's grid, or the whole of a run that has no sweep."""

    values: dict[str, Label]  # of the swept keys
    kind: str  # of its environment
    scope: str = ""  # a sentence on what its replications vary, and so what the intervals cover
    rounds: int  # scored; for a log, its rows
    arms: list[str]
    policies: dict[str, str]  # from each name to the key of its results, which cells may share
    marks: list[str] = Field(default_factory=list)  # policies, such as an oracle, that do not compete
    uniform: list[str] = Field(default_factory=list)  # policies that play at random

    @property
    def setting(self) -> dict[str, Label]:
        """The swept values that describe the problem, as opposed to a policy."""
        return {key: value for key, value in self.values.items() if not key.startswith("policies")}

    def own(self, policy: str) -> dict[str, Label]:
        """The swept values that describe one policy."""
        own = f"policies.{policy}."
        return {k: v for k, v in self.values.items() if own.startswith(f"{k}.") or k.startswith(own)}


class Manifest(_Record):
    format: Literal[1, 2] = 1
    status: Literal["running", "failed", "complete"] = "running"
    name: str
    started: str
    versions: dict[str, str]
    seed: int
    replications: int = Field(ge=1)
    looks: list[int] = Field(default_factory=list)  # the replications at each verdict so far
    config_sha256: str
    data_sha256: dict[str, str]  # of data and code, by the names in config.yaml
    folder: str | None = None  # where the run was when those names were written
    notes: list[str]
    adjustments: list[str] = Field(default_factory=list)  # the notes on defaults that were fitted to the data
    rows_used: list[str] = Field(default_factory=list)  # a sentence for each environment
    descriptions: dict[str, str] = Field(default_factory=dict)  # of the policies, by name
    suite: bool = False
    plots: PlotsSpec = Field(default_factory=PlotsSpec)
    caveats: list[str] = Field(default_factory=list)  # about the data, and grave enough to end the verdict
    cells: list[CellRecord] = Field(min_length=1)
    failures: dict[str, str] = Field(default_factory=dict)  # by key
    verdict: str | None = None

    @property
    def look(self) -> int:
        """Which verdict this is, from 1."""
        return len({*self.looks, self.replications} - {1}) or 1

    @property
    def judged(self) -> int:
        """The replications at the last verdict, or 0. Any added since then can be taken back."""
        return max(self.looks, default=0)

    @property
    def is_log(self) -> bool:
        return self.cells[0].kind == "log"

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for cell in self.cells for key in cell.policies.values()))

    @property
    def is_tallied(self) -> bool:
        """Whether the run has too many curves to keep each one."""
        curves = len(self.keys) * self.replications
        return curves > MOST_CURVES and self.replications >= _FEWEST_TALLIED and not self.is_log

    def results(self) -> list[tuple[CellRecord, str, str]]:
        """The cell, policy and key of each row of summary.csv. A sweep repeats what its cells share."""
        rows, seen = [], set()
        for cell in self.cells:
            for name, key in cell.policies.items():
                if not self.suite:
                    rows.append((cell, name, key))
                elif (result := (*cell.setting.values(), key)) not in seen:
                    seen.add(result)
                    rows.append(
                        (cell.model_copy(update={"values": cell.setting | cell.own(name)}), name, key)
                    )
        return rows

    def text(self) -> str:
        return self.model_dump_json(indent=2) + "\n"


class PolicyRecord(_Record):
    name: str
    seconds: float
    results: dict[str, Any]


class _Played(_Record):
    """The results of a policy that played rounds."""

    rounds: list[int]
    pulls: list[int]
    curves: dict[str, list[StrictFloat]]

    @model_validator(mode="after")
    def _check_curves(self) -> Self:
        lengths = {len(curve) for curve in self.curves.values()}
        if lengths != {len(self.rounds)} or not self.curves.keys() >= {"reward", "regret"}:
            raise ValueError("a curve is missing or cut short")
        return self


class _Checked(_Record):
    def to_bytes(self) -> bytes:
        """JSON whose first key is a checksum of all that follows it."""
        rest = self.model_dump_json().encode().removeprefix(b"{")
        return b'{"crc32":%d,%b' % (zlib.crc32(rest), rest)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Raises ValueError if it is damaged."""
        record = cls.model_validate_json(content)
        if not (found := _CHECKSUM.match(content)):
            record._check_shape()
        elif zlib.crc32(content[found.end() :]) != int(found[1]):
            raise ValueError("the checksum does not match")
        return record

    def _check_shape(self) -> None:
        raise ValueError("there is no checksum")


class JobRecord(_Checked):
    replication: int
    fitted: dict[str, Any] = Field(default_factory=dict)  # what the environment fitted, such as a vine
    policies: dict[str, PolicyRecord]  # by key

    def _check_shape(self) -> None:
        """The first release wrote no checksum."""
        for record in self.policies.values():
            if not record.results.keys() >= {"report", "baselines", "log", "contextual"}:
                _Played.model_validate(record.results)


class TallyRecord(_Checked):
    """One policy's first replications, in place of their jobs. See `runs.tally.Tally`."""

    rounds: list[int]
    seconds: list[float]
    totals: dict[str, list[float]]
    sums: dict[str, list[float]]
    squares: dict[str, list[float]]
    pulls: list[int]
    fitted: dict[int, dict[str, Any]]
