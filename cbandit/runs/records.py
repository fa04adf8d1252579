"""Format 1 of a run's folder: its manifest, and what a job leaves. Every later release must read these."""

import re
import zlib
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictFloat, model_validator

Label = str | bool | int | float

_CHECKSUM = re.compile(rb'\{"crc32":(\d+),')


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

    @property
    def setting(self) -> dict[str, Label]:
        """The swept values that describe the problem, as opposed to a policy."""
        return {key: value for key, value in self.values.items() if not key.startswith("policies")}


class Manifest(_Record):
    format: Literal[1] = 1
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


class JobRecord(_Record):
    replication: int
    fitted: dict[str, Any] = Field(default_factory=dict)  # what the environment fitted, such as a vine
    policies: dict[str, PolicyRecord]  # by key

    def to_bytes(self) -> bytes:
        """JSON whose first key is a checksum of all that follows it."""
        rest = self.model_dump_json().encode().removeprefix(b"{")
        return b'{"crc32":%d,%b' % (zlib.crc32(rest), rest)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Raises ValueError if it is damaged. Where there is no checksum, only its shape can tell."""
        job = cls.model_validate_json(content)
        if found := _CHECKSUM.match(content):
            if zlib.crc32(content[found.end() :]) != int(found[1]):
                raise ValueError("the checksum does not match")
            return job
        for record in job.policies.values():
            if not record.results.keys() >= {"report", "baselines", "log", "contextual"}:
                _Played.model_validate(record.results)
        return job
