"""Format 1 of a run's folder: its manifest, and what a job leaves. Every later release must read these."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Label = str | bool | int | float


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
    data_sha256: dict[str, str]
    notes: list[str]
    cells: list[CellRecord] = Field(min_length=1)
    failures: dict[str, str] = Field(default_factory=dict)  # by key
    verdict: str | None = None

    @property
    def look(self) -> int:
        """Which verdict this is, from 1."""
        return len({*self.looks, self.replications} - {1}) or 1

    @property
    def is_log(self) -> bool:
        return self.cells[0].kind == "log"


class PolicyRecord(_Record):
    name: str
    seconds: float
    results: dict[str, Any]


class JobRecord(_Record):
    replication: int
    fitted: dict[str, Any] = Field(default_factory=dict)  # what the environment fitted, such as a vine
    policies: dict[str, PolicyRecord]  # by key
